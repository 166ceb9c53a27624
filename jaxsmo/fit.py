"""The public fit: check the input, choose a solver, and build the model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsmo import inputs
from jaxsmo.arrays import Array, device_of, has_tracer, is_traced, namespace, pad_rows, padded_size
from jaxsmo.dual import Solution
from jaxsmo.duplicates import Duplicates
from jaxsmo.formulations import Formulation, classification, feasible_start
from jaxsmo.kernels import KernelLike, Precomputed, as_kernel
from jaxsmo.model import Model
from jaxsmo.reference import smo
from jaxsmo.reference.problem import Problem
from jaxsmo.solver.host import solve_from_host
from jaxsmo.solver.outer import Task
from jaxsmo.solver.pair import SELECTIONS
from jaxsmo.solver.plan import INNER_LOOPS, Options
from jaxsmo.solver.traced import solve_traced
from jaxsmo.status import Status, report


def fit_svc(
    X: Any,
    y: Any,
    C: Any = 1.0,
    *,
    kernel: KernelLike = None,
    tol: Any = 1e-3,
    sample_weight: Any = None,
    selection: str = "max_delta",
    backend: str = "jax",
    init: Model | None = None,
    max_steps: Any = None,
    memory: float | None = None,
    inner_loop: str = "auto",
) -> Model:
    """Fit a two-class SVM: maximise Σαᵢ − ½ Σ αᵢαⱼyᵢyⱼk(xᵢ, xⱼ) with 0 ≤ αᵢ ≤ C × weightᵢ and Σαᵢyᵢ = 0.

    It works under `jax.jit` and `jax.vmap`. There an invalid value sets the model's `status`; a concrete
    call raises `ValueError` for it, and gives a `ConvergenceWarning` if it stops short.

    Args:
        X: (n, features), or the (n, n) kernel matrix for `Precomputed()`.
        y: (n,) labels that are ±1, 0/1 or bool.
        C: The price of a margin violation.
        kernel: One of the package's, or a JAX function k(X, Z) that returns the (len(X), len(Z)) block.
            The default is RBF with scikit-learn's gamma="scale".
        tol: The gap to reach, as in LIBSVM.
        sample_weight: (n,) factors on C. A weight of 0 or less removes its row.
        selection: "max_delta" takes the pair with the largest |Eᵢ − Eⱼ|; "second_order" is LIBSVM's rule.
        backend: "jax", or "numpy" for the plain float64 reference, which cannot be traced.
        init: An earlier model of as many rows, to start from.
        max_steps: The most pair updates; by default 100 n, and at least 10 million (NumPy: 1 million).
        memory: The budget for kept kernel values, in MB; by default 1024 on a CPU, and half of a GPU's.
        inner_loop: "auto", or one of "cpu", "portable" and "pallas" to force that device's code path.
    """
    kernel = as_kernel(kernel)
    traced = is_traced(X, y, C, kernel, tol, sample_weight, init, max_steps) or kernel.closes_over_tracer(X)
    options = _options(selection, inner_loop, memory, traced)
    if inputs.choice("backend", backend, inputs.DEFAULT_STEPS) == "numpy" and traced:
        raise ValueError('backend="numpy" cannot run under jit or vmap')
    problem = classification(X, y, C, kernel, sample_weight, traced)
    task, rules = _task(problem, init, tol, max_steps, traced, backend)
    if traced:
        solution = _solve_traced(options, problem, task, inputs.all_hold(problem.rules + rules))
        return Model.of(solution, problem.kernel, problem.X, problem.classes)

    inputs.require(problem.rules + rules)
    if backend == "numpy":
        plain = Problem(problem.kernel, problem.X, task.dual, options.memory)
        solution, rows = smo.solve(plain, task.a, task.tol, task.max_steps, selection), problem.X.copy()
    else:
        solution, rows = _solve_concrete(options, problem, task, device_of(X))
    report(solution, task.tol, task.dual.unbounded)
    return Model.of(solution, problem.kernel, rows, problem.classes)


def _options(selection: str, inner_loop: str, memory: float | None, traced: bool) -> Options:
    if memory is not None:
        if has_tracer(memory):
            raise ValueError("memory decides shapes, so it must be a plain number and not a traced one")
        budget = inputs.as_scalar("memory", memory, traced=False)
        inputs.require([inputs.positive("memory", budget), inputs.finite("memory", budget)])
        memory = float(budget)
    x64 = jnp.result_type(float) == jnp.float64
    return Options(
        selection=inputs.choice("selection", selection, SELECTIONS),
        inner_loop=inputs.choice("inner_loop", inner_loop, INNER_LOOPS),
        memory=memory,
        x64=x64,
        result_dtype="float32" if traced and not x64 else "float64",
    )


def _task(
    problem: Formulation, init: Model | None, tol: Any, max_steps: Any, traced: bool, backend: str
) -> tuple[Task, list[inputs.Rule]]:
    n, xp = len(problem.X), namespace(problem.X)
    tol, max_steps, rules = inputs.stopping(tol, max_steps, n, traced, backend)
    start: Array = xp.zeros(n)
    if init is not None:
        if not isinstance(init, Model):
            raise ValueError(f"init must be a fitted model, but it is a {type(init).__name__}")
        coef = inputs.one_a_row("init.coef", inputs.as_floats("init.coef", init.coef, traced), n)
        rules.append(inputs.finite("init.coef", coef))
        start = feasible_start(problem.dual, xp.nan_to_num(coef))
    return Task(problem.dual, start, tol, max_steps), rules


def _solve_traced(options: Options, problem: Formulation, task: Task, valid: jax.Array) -> Solution:
    # An invalid fit gets an empty box, so that it ends at once and disturbs no other in its batch.
    task = jax.tree.map(lambda x: jnp.where(valid, x, 0), task)
    solution = solve_traced(options, problem.kernel, problem.X, task)
    valid &= solution.status != int(Status.INVALID_INPUT)
    b, objective, gap = (jnp.where(valid, x, jnp.nan) for x in (solution.b, solution.objective, solution.gap))
    status = jnp.where(valid, solution.status, int(Status.INVALID_INPUT))
    return solution._replace(b=b, objective=objective, gap=gap, status=status)


def _solve_concrete(
    options: Options, problem: Formulation, task: Task, device: jax.Device
) -> tuple[Solution, np.ndarray]:
    """Solve with duplicates merged, on a padded copy of the rows, which is returned for the model to keep."""
    n = len(problem.X)
    if isinstance(problem.kernel, Precomputed):  # its n² values are not worth a copy or a search
        return solve_from_host(options, problem.kernel, problem.X, task, device), problem.X
    rows = pad_rows(problem.X, padded_size(n))
    duplicates = Duplicates.find(rows[:n], task.dual)
    merged = duplicates.merge(task.dual), duplicates.total(task.a)
    dual, start = jax.tree.map(lambda vector: np.pad(vector, (0, len(rows) - n)), merged)
    solution = solve_from_host(options, problem.kernel, rows, task._replace(dual=dual, a=start), device)
    return solution._replace(a=duplicates.split(solution.a[:n], task.dual)), rows[:n]
