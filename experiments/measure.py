"""Time one solver on one case. It is meant to be the first thing that a new process does."""

import importlib
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from experiments.cases import CASES, Case

HOMES = {"jaxsmo": "jaxsmo", "libsvm": "sklearn.svm", "intelex": "sklearnex.svm"}
PREDICTED_ROWS = 5_000
# A peer's call is not repeated once it has had this many seconds.
PATIENCE = 4


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def model_for(tool: str, settings: dict[str, Any], case: Case) -> Any:
    home = importlib.import_module(HOMES[tool])
    model = getattr(home, case.estimator)(**case.parameters, **settings)
    if case.grid is None:
        return model
    from sklearn.model_selection import GridSearchCV

    return home.SweepCV(model, case.grid) if tool == "jaxsmo" else GridSearchCV(model, case.grid, n_jobs=2)


def measure(tool: str, settings: dict[str, Any], name: str, folder: Path | None, repeats: int) -> dict[str, Any]:
    case = CASES[name]
    (X, y), model = case.load(folder), model_for(tool, settings, case)
    if tool != "jaxsmo":
        warnings.simplefilter("ignore")

    def given(X: Any) -> Any:
        return X.astype(np.float32) if tool == "intelex" else X

    def repeated(function: Callable[[], Any]) -> list[tuple[float, Any]]:
        runs = [timed(function)]
        while len(runs) <= repeats and (tool == "jaxsmo" or sum(seconds for seconds, _ in runs) < PATIENCE):
            runs.append(timed(function))
        return runs

    fits = [seconds for seconds, _ in repeated(lambda: model.fit(given(X), y))]
    result = {"cold": fits[0], "warm": min(fits), "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}
    if case.grid is not None:
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor().shutdown()  # or this process would wait for the workers to time out
        return result | {"answers": model.cv_results_["mean_test_score"].tolist()}
    batch, row = X[:PREDICTED_ROWS], X[:1]
    predictions = repeated(lambda: model.predict(given(batch)))
    return result | {
        "predict": min(seconds for seconds, _ in predictions),
        "one_row": min(seconds for seconds, _ in repeated(lambda: model.predict(given(row)))),
        "answers": predictions[0][1].tolist(),
    }
