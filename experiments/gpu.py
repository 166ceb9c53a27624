"""The GPU tests, and then the GPU benchmark, on generated data, within 8 minutes.

    python -m experiments.gpu FOLDER

It writes tests.log and gpu.json to FOLDER. scikit-learn runs on one core meanwhile; if it has not finished
in time, the speed-up over it is a lower bound.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from experiments.cases import clusters
from experiments.measure import PREDICTED_ROWS, timed
from jaxsmo import RBF, fit_svc
from jaxsmo.solver import inner, one_block, pair

INNER_LOOPS = {"pallas": one_block.solve, "portable": inner.solve_portably}
Figures = Iterator[tuple[str, Any]]


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    C: float
    gamma: float


def cold_and_warm(function: Callable[[], Any], repeats: int = 3) -> tuple[dict[str, float], Any]:
    runs = [timed(lambda: jax.block_until_ready(function())) for _ in range(1 + repeats)]
    return {"cold, s": runs[0][0], "warm, s": min(seconds for seconds, _ in runs[1:])}, runs[0][1]


def large_case() -> Case:
    return Case(*clusters(100_000, 100), C=1, gamma=0.01)


def inner_steps() -> Figures:
    """Microseconds a step on 1,024 variables, with a tol that is never met."""
    X, y = clusters(1024, 20)
    K = jnp.asarray(RBF(0.002)(X, X))
    dual = inner.Subproblem(*map(jnp.asarray, (y, np.minimum(1e4 * y, 0), np.maximum(1e4 * y, 0))))
    for loop, solve in INNER_LOOPS.items():
        for selection, select in pair.SELECTIONS.items():
            run = partial(jax.jit(partial(solve, select=select)), K, dual, jnp.float32(0), jnp.int32(10_000))
            times, (_, steps) = cold_and_warm(run)
            yield f"inner step, {loop}, {selection}, µs", 1e6 * times["warm, s"] / int(steps)


def summary(case: Case, model: Any) -> dict[str, Any]:
    """The labels, and the dual objective from the coefficients alone, in the same way for both solvers."""
    if isinstance(model, SVC):
        rows, coef = model.support_vectors_, model.dual_coef_[0]
    else:
        rows, coef = case.X[model.coef != 0], model.coef[model.coef != 0]
    strips = np.array_split(rows, len(rows) // 1000 + 1)
    decisions = np.concatenate([rbf_kernel(strip, rows, case.gamma) @ coef for strip in strips])
    return {
        "objective": float(abs(coef).sum() - coef @ decisions / 2),
        "labels": model.predict(case.X[:PREDICTED_ROWS]),
    }


def run_scikit_learn(results: Any) -> None:
    case = large_case()
    fit = partial(SVC(C=case.C, gamma=case.gamma, cache_size=4000).fit, case.X, case.y)
    results.put(time.time())
    seconds, model = timed(fit)
    results.put({"seconds": seconds} | summary(case, model))


def large_fit(models: list[Any]) -> Figures:
    X, y, C, gamma = large_case()
    for loop, selection in [("pallas", "second_order"), ("pallas", "max_delta"), ("portable", "second_order")]:
        fit = partial(fit_svc, X, y, C, kernel=RBF(gamma), selection=selection, inner_loop=loop)
        times, model = cold_and_warm(fit)
        models.append(model)
        facts = {"steps": int(model.steps), "support vectors": int(np.count_nonzero(model.coef))}
        yield f"100,000 × 100, {loop}, {selection}", times | facts | {"converged": bool(model.converged)}

    rows, support = jnp.asarray(X), jnp.asarray(X[model.coef != 0])
    with jax.default_matmul_precision("highest"):
        products = jax.jit(lambda X, Z: RBF(gamma)(X, Z).sum(axis=1))
        yield "100,000 × 100, the rows × support vectors block alone", cold_and_warm(lambda: products(rows, support))[0]


def sweep() -> Figures:
    """10 folds × 50 values of C, with each fit's score on its held-out rows."""
    X, y = clusters(10_000, 1_000)
    Cs, training = np.logspace(-3, 3, 50), np.arange(len(X)) % 10 != np.arange(10)[:, None]

    def search(loop: str, X: jax.Array, y: jax.Array) -> Any:
        def cell(C: jax.Array, train: jax.Array) -> Any:
            model = fit_svc(X, y, C, kernel=RBF(1e-3), sample_weight=train, selection="second_order", inner_loop=loop)
            return jnp.mean(model.predict(X) == y, where=~train), model.converged, model.steps

        return jax.vmap(lambda C: jax.vmap(partial(cell, C))(training))(Cs)

    for loop in INNER_LOOPS:
        times, (scores, converged, steps) = cold_and_warm(partial(jax.jit(partial(search, loop)), X, y), repeats=2)
        facts = {"converged": int(converged.sum()), "steps": int(steps.sum()), "best": float(scores.mean(axis=1).max())}
        yield f"500 fits of 10,000 × 1,000, {loop}", times | facts


def against_scikit_learn(results: Any, deadline: float, models: list[Any]) -> Figures:
    started = results.get()
    while results.empty() and time.time() < deadline:
        time.sleep(1)
    if results.empty():
        yield "100,000 × 100, scikit-learn, unfinished after s", time.time() - started
        return
    peer, ours = results.get(), summary(large_case(), models[0])
    yield "100,000 × 100, scikit-learn, s", peer["seconds"]
    yield "its objective, relative error", abs(ours["objective"] / peer["objective"] - 1)
    yield "its labels, share that agree", float(np.mean(ours["labels"] == peer["labels"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=450, help="how long to wait for scikit-learn")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    deadline, context = time.time() + options.seconds, multiprocessing.get_context("spawn")
    results = context.Queue()
    context.Process(target=run_scikit_learn, args=(results,), daemon=True).start()

    workers = max(1, min(12, (os.cpu_count() or 1) - 2))
    command = [sys.executable, "-m", "pytest", "-n", str(workers), "--tb=short", "-k", "gpu or portable"]
    with open(options.folder / "tests.log", "w") as log:
        tests = subprocess.run(command, stdout=log)
    if jax.default_backend() != "gpu":
        sys.exit("JAX sees no GPU; install the cuda extra")

    figures = {"card": jax.devices()[0].device_kind, "jax": jax.__version__, "tests passed": tests.returncode == 0}
    print(figures, flush=True)
    models: list[Any] = []
    for part in (inner_steps(), large_fit(models), sweep(), against_scikit_learn(results, deadline, models)):
        for name, value in part:
            figures[name] = value
            print(f"{name}: {value}", flush=True)
            (options.folder / "gpu.json").write_text(json.dumps(figures, indent=1, ensure_ascii=False))
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
