"""Time one solver on one case. It is meant to be the first thing that a new process does."""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from experiments.cases import Case, load

PREDICTED_ROWS = 5_000
# A fit that takes longer than this many seconds is not repeated.
SLOW = 15


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def fitter(tool: str, setting: Any, case: Case) -> Callable[[], Any]:
    """A fit from float64 NumPy arrays. `setting` is the selection rule for jaxsmo, and a peer's cache size."""
    X, y, C, gamma = case
    if tool == "jaxsmo":
        from jaxsmo import RBF, Linear, fit_svc

        return lambda: fit_svc(X, y, C, kernel=Linear() if gamma is None else RBF(gamma), selection=setting)
    if tool == "intelex":
        from sklearnex.svm import SVC
    else:
        from sklearn.svm import SVC
    kernel = {"kernel": "linear"} if gamma is None else {"gamma": gamma}
    return lambda: SVC(C=C, cache_size=setting, **kernel).fit(as_input(tool, X), y)


def as_input(tool: str, X: np.ndarray) -> np.ndarray:
    return X.astype(np.float32) if tool == "intelex" else X


def dual_objective(case: Case, model: Any) -> float:
    """From the coefficients alone, in float64, in the same way for every solver."""
    from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

    if hasattr(model, "coef"):
        rows, coef = case.X[model.coef != 0], model.coef[model.coef != 0]
    else:
        rows, coef = case.X[model.support_], model.dual_coef_[0].astype(float)
    parts = np.array_split(rows, len(rows) // 1000 + 1)
    blocks = (linear_kernel(p, rows) if case.gamma is None else rbf_kernel(p, rows, case.gamma) for p in parts)
    return float(np.abs(coef).sum() - coef @ np.concatenate([block @ coef for block in blocks]) / 2)


def measure(tool: str, setting: Any, name: str, folder: Path | None, repeats: int) -> dict[str, Any]:
    case = load(name, folder)
    fit = fitter(tool, setting, case)
    cold, model = timed(fit)
    warm = min(timed(fit)[0] for _ in range(repeats)) if cold < SLOW or tool == "jaxsmo" else cold
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    predictions = [timed(lambda: model.predict(as_input(tool, case.X[:PREDICTED_ROWS]))) for _ in range(3)]
    return {
        "cold": cold,
        "warm": warm,
        "peak_mb": peak,
        "predict": min(seconds for seconds, _ in predictions),
        "labels": predictions[0][1].tolist(),
        "objective": dual_objective(case, model),
    }
