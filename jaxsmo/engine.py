"""Solving concrete duals, one or thousands: which solver takes each, what they share, and on which core."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxsmo.arrays import Array, close_size, padded, padded_size
from jaxsmo.dual import Dual, Solution, Task
from jaxsmo.duplicates import Duplicates
from jaxsmo.formulations import feasible_start
from jaxsmo.kernels import Kernel, Precomputed
from jaxsmo.reference import smo
from jaxsmo.reference.problem import Problem
from jaxsmo.rows.packed import Packed
from jaxsmo.rows.table import table_of
from jaxsmo.solver.host import solve_from_host
from jaxsmo.solver.plan import MB, Options, Plan
from jaxsmo.solver.stack import Matrices, Stack
from jaxsmo.sparse import Columns, is_sparse
from jaxsmo.status import Status
from jaxsmo.watch import Watch

# Each padded size is a compilation. So a subset is padded to another's size if it fills this share of it,
# or if little work is left.
SHARED_SIZE = 0.66
SMALL_ROWS, FEW_SUBSETS = 1024, 16

# Once glibc has freed a block this large, it recycles smaller ones. Fresh pages would cost a small fit a third.
np.empty(2**25 - 2**16, np.uint8)


class Stage(Protocol):
    """One setting of the parameters, for several members, such as folds, on each subset of the rows.

    `subsets` are numbers in the list of subsets. `rows` is (subsets, m) row numbers, padded where `real` is false.
    """

    members: int

    def pose(self, subsets: np.ndarray, rows: np.ndarray, real: np.ndarray) -> Task:
        """Tasks that lead with (subsets, members). Their starts need not be feasible."""

    def receive(self, subsets: np.ndarray, rows: np.ndarray, real: np.ndarray, solution: Solution) -> None: ...


class Series(NamedTuple):
    """Stages that share a kernel matrix. Each starts from the solution of the one before."""

    kernel: Kernel
    stages: list[Stage]


class _Batch(NamedTuple):
    """Subsets that are solved together."""

    subsets: np.ndarray
    rows: np.ndarray
    counts: np.ndarray
    plan: Plan | None  # of a stack; None if each fit is solved alone


def solve_one(options: Options, kernel: Kernel, X: Array, task: Task, device: jax.Device, watch: Watch) -> Solution:
    with _naming_the_budget("memory"):
        return watch.map(lambda _: _solve_alone(options, kernel, X, task, device, watch), [0], 1)[0]


def solve_many(
    options: Options,
    X: Array,
    subsets: Sequence[np.ndarray],
    series: Sequence[Series],
    devices: Sequence[jax.Device],
    watch: Watch,
) -> None:
    """Solve every stage of every series on every subset. The series' kernels are of one type, as are the devices."""
    kernel, fits = series[0].kernel, max(sum(stage.members for stage in own.stages) for own in series)
    on_cpu = devices[0].platform == "cpu"
    batches, memory = (
        _batches(options, kernel, X, subsets, fits, on_cpu),
        Plan.of(options, kernel, X.shape, on_cpu).memory,
    )
    needs = [batch.plan.stack_bytes(*batch.rows.shape) for batch in batches if batch.plan]
    table = table_of(kernel, X, subsets, memory) if needs else None
    workers = max(len(devices), min(watch.workers, memory // max(needs, default=1)) if on_cpu else 1)
    # A thread takes all the series of a batch, which share its products, if that leaves work for the others.
    groups = [series] if len(batches) >= 4 * workers else [[own] for own in series]
    units = [(batch, group) for batch in batches for group in groups]
    threads = max(1, watch.workers // min(workers, len(units))) if on_cpu else 1  # for each unit's members
    if on_cpu:  # fits that run at once share the budget
        members = max(stage.members for own in series for stage in own.stages)
        options = options._replace(memory=memory / MB / min(watch.workers, len(units) * members))
    local, turns, size = threading.local(), itertools.cycle(devices), max(map(len, subsets))

    def work(unit: tuple[_Batch, Sequence[Series]]) -> None:
        batch, group = unit
        rows = batch.rows[: len(batch.subsets)]
        real = np.arange(rows.shape[1]) < batch.counts[: len(rows), None]
        if not hasattr(local, "device"):
            local.device, local.matrices = next(turns), table and Matrices(table)
        device = local.device
        if batch.plan:
            stack = Stack(batch.plan, local.matrices, batch.rows, batch.counts, watch)

            def solve(kernel: Kernel, task: Task) -> Solution:
                return _timed_out(stack.solve(kernel, task, stack.plan.side_by_side, threads), task)
        else:
            part = _take_rows(kernel, X, rows[0])

            def solve(kernel: Kernel, task: Task) -> Solution:
                return _each_member(
                    lambda own: _solve_alone(options, kernel, part, own, device, watch, size), task, watch, threads
                )

        with jax.default_device(device):
            for own in group:
                earlier = None
                for stage in own.stages:
                    task = stage.pose(batch.subsets, rows, real)
                    start = feasible_start(task.dual, task.a if earlier is None else earlier)
                    solution = solve(own.kernel, task._replace(a=start))
                    stage.receive(batch.subsets, rows, real, solution)
                    earlier = np.where(np.isfinite(solution.gap)[..., None, None], solution.a, 0)
                    watch.solved(solution.gap.size)

    with _naming_the_budget("cache_size"):
        watch.map(work, units, workers)


@contextmanager
def _naming_the_budget(setting: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise MemoryError(
            f"the device ran out of memory; lower {setting}, the budget for kernel values in MB"
        ) from error


def _batches(
    options: Options, kernel: Kernel, X: Array, subsets: Sequence[np.ndarray], fits: int, on_cpu: bool
) -> list[_Batch]:
    """Stacks of subsets with one padded size, and the others one by one. The largest come first."""
    counts = np.array([len(rows) for rows in subsets])
    waiting, batches = counts > 0, []
    while waiting.any():
        size = close_size(int(counts[waiting].max()))
        plan = None if len(subsets) * fits == 1 else Plan.for_stack(options, kernel, X, size, fits, on_cpu)
        numbers = np.flatnonzero(waiting & (counts >= min(SHARED_SIZE * size if plan else size, counts[waiting].max())))
        if plan and size <= SMALL_ROWS and waiting.sum() <= FEW_SUBSETS:
            numbers = np.flatnonzero(waiting)
        waiting[numbers] = False
        depth = plan.stack_depth(size, len(numbers)) if plan else 1
        for start in range(0, len(numbers), depth):
            chosen = numbers[start : start + depth]
            filled = np.resize(chosen, depth)
            rows = np.stack([np.resize(subsets[k], size if plan else counts[k]) for k in filled.tolist()])
            batches.append(_Batch(chosen, rows, counts[filled], plan))
    return batches


def _take_rows(kernel: Kernel, X: Array, rows: np.ndarray) -> Array:
    if len(rows) == X.shape[0] and (np.diff(rows) > 0).all():
        return X
    return X[np.ix_(rows, rows)] if isinstance(kernel, Precomputed) else X[rows]


def _each_member(solve: Callable[[Task], Solution], task: Task, watch: Watch, threads: int) -> Solution:
    members = [jax.tree.map(lambda x, k=k: x[0, k], task) for k in range(task.tol.shape[1])]
    solutions = watch.map(solve, members, threads) if len(members) > 1 else [solve(members[0])]
    return jax.tree.map(lambda *parts: np.stack(parts)[None], *solutions)


def _solve_alone(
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
    return _timed_out(solution, task)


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
        if is_sparse(X):
            split = Columns.of(X[live]).split(X)
            rows: Any = Packed.of(split, size)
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


def _timed_out(solution: Solution, task: Task) -> Solution:
    """A solver is stopped at its deadline by taking its remaining steps away."""
    early = (solution.status == Status.OUT_OF_STEPS) & (solution.steps < task.max_steps)
    return solution._replace(status=np.where(early, Status.OUT_OF_TIME, solution.status).astype(np.int32)[()])
