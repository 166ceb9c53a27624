"""One concrete fit: the reference, a stack of one, or the full solver."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxsmo.arrays import Array, padded, padded_size
from jaxsmo.dual import Dual, Solution, Task
from jaxsmo.duplicates import Duplicates
from jaxsmo.kernels import Kernel, Precomputed
from jaxsmo.reference import smo
from jaxsmo.reference.problem import Problem
from jaxsmo.rows.packed import Packed
from jaxsmo.rows.table import table_of
from jaxsmo.solver.host import solve_from_host
from jaxsmo.solver.matrices import Matrices
from jaxsmo.solver.plan import Options, Plan
from jaxsmo.solver.stack import Stack
from jaxsmo.sparse import Columns, is_sparse
from jaxsmo.status import Status
from jaxsmo.watch import Watch


def solve_one(options: Options, kernel: Kernel, X: Array, task: Task, device: jax.Device, watch: Watch) -> Solution:
    with naming_the_budget("memory"):
        return watch.map(lambda _: solve_alone(options, kernel, X, task, device, watch), [0], 1)[0]


def solve_alone(
    options: Options, kernel: Kernel, X: Array, task: Task, device: jax.Device, watch: Watch, least_size: int = 0
) -> Solution:
    """One fit, with duplicates merged. If it is large, it is padded to `least_size`, to share compiled code."""
    if options.backend == "numpy":
        solution = smo.solve(
            Problem(kernel, X, task.dual, options.memory, options.trace), task, options.selection, watch
        )
    elif isinstance(kernel, Precomputed):  # its n² values are not worth a search
        solution = _solve_distinct(options, kernel, X, task, device, watch, 0)
    else:
        duplicates = Duplicates.find(X, task.dual)
        merged = task._replace(dual=duplicates.merge(task.dual), a=duplicates.total(task.a))
        solution = _solve_distinct(options, kernel, X, merged, device, watch, least_size)
        solution = solution._replace(a=duplicates.split(solution.a, task.dual))
    if is_sparse(X):  # w would be as long as X is wide
        solution = solution._replace(w=None)
    return timed_out(solution, task)


def _solve_distinct(
    options: Options, kernel: Kernel, X: Array, task: Task, device: jax.Device, watch: Watch, least_size: int
) -> Solution:
    n, live = X.shape[0], np.flatnonzero(task.dual.live)
    plan, size = Plan.for_one(options, kernel, X, len(live), device.platform == "cpu")
    if options.inner_loop == "pallas" and device.platform != "gpu":
        raise ValueError(f'inner_loop="pallas" needs an NVIDIA GPU, but this fit is on {device}')
    with jax.default_device(device):
        if plan:
            matrices = Matrices(table_of(kernel, X, [live], plan.memory))
            stack = Stack(plan, matrices, np.resize(live, size)[None], np.array([len(live)]), watch)
            stacked = jax.tree.map(lambda x: np.asarray(x)[None, None], _task_on(task, live, size))
            solution = jax.tree.map(lambda x: x[0, 0], stack.solve(kernel, stacked, always_check=True, threads=1))
            a = np.zeros_like(task.a)
            a[:, live] = solution.a[:, : len(live)]
            return solution._replace(a=a)
        size = n if isinstance(kernel, Precomputed) else padded_size(max(n, least_size))
        rows: Any
        if is_sparse(X):
            rows, _tail = Packed.of(Columns.of(X[live]).split(X), size)
        else:
            rows = X if isinstance(kernel, Precomputed) else padded(X, size, kernel.padded_width(X.shape[1]))
        solution = solve_from_host(options, kernel, rows, _task_on(task, slice(None), size), device, watch)
    return solution._replace(a=solution.a[:, :n], w=None if solution.w is None else solution.w[: X.shape[1]])


def _task_on(task: Task, rows: np.ndarray | slice, size: int) -> Task:
    """The task on these rows, and then removed ones up to `size`."""
    vectors = np.stack([*task.dual[:3], task.a])[..., rows]
    filled = np.zeros((*vectors.shape[:-1], size))
    filled[..., : vectors.shape[-1]] = vectors
    return task._replace(dual=Dual(filled[0], filled[1], filled[2], task.dual.total), a=filled[3])


def timed_out(solution: Solution, task: Task) -> Solution:
    """A solver is stopped at its deadline by taking its remaining steps away."""
    early = (solution.status == Status.OUT_OF_STEPS) & (solution.steps < task.max_steps)
    return solution._replace(status=np.where(early, Status.OUT_OF_TIME, solution.status).astype(np.int32)[()])


@contextmanager
def naming_the_budget(setting: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise MemoryError(
            f"the device ran out of memory; lower {setting}, the budget for kernel values in MB"
        ) from error
