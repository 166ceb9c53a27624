"""Fits on whole kernel matrices: a stack of small subsets of the rows, with several members on each.

The rounds are the usual ones. Around them, what `outer` and `check` do in compiled code is done here in NumPy,
for the whole stack at once. That leaves little to compile, and little to pay for each of thousands of fits.
Arrays lead with (subsets, members).
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsmo.arrays import COMPILER_OPTIONS, Array
from jaxsmo.dual import Dual, Solution, Task
from jaxsmo.kernels import Kernel, Linear
from jaxsmo.rows import CachedRows, Change, Points, Rows, StoredRows, Subset
from jaxsmo.rows.table import DenseTable, Table, values_of
from jaxsmo.solver import check, outer, rounds
from jaxsmo.solver.plan import Plan
from jaxsmo.solver.state import Problem, State, bias, expected_error, extremes, objective
from jaxsmo.status import GAP_SLACK, status_of
from jaxsmo.watch import Watch

# Steps × working set in one compiled call: a few tenths of a second.
WORK_A_SLICE = 2**28
# Up to this many rows, one dense product is quicker than picking out the rows that changed.
DENSE_MAX_ROWS = 256


class Matrices:
    """One thread's products and kernel matrices. Each is computed when first needed, over the one before."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._products: dict[str, tuple[np.ndarray, Array]] = {}
        self._values: dict[str, tuple[np.ndarray, Kernel, Array, np.ndarray]] = {}

    def get(self, plan: Plan, rows: np.ndarray, counts: np.ndarray, kernel: Kernel) -> tuple[Any, np.ndarray]:
        """The kernel matrices or, if the plan stores none, the one subset's `Points`; and `rounded_sizes`."""
        crowded = plan.dtype not in self._products and 3 * plan.stack_bytes(*rows.shape) > plan.memory
        if crowded or any(kept[0].shape != rows.shape for kept in self._products.values()):
            self._products, self._values = {}, {}
        old = self._values.get(plan.dtype)
        if not old or old[0] is not rows or old[1] is not kernel:
            source, squares = self._compute(plan, rows, counts, kernel, old and old[2])
            real = np.arange(rows.shape[1]) < counts[:, None]
            sizes = kernel.rounded_sizes(np.where(real, kernel.magnitude(np.asarray(squares, float)), 0))
            self._values[plan.dtype] = rows, kernel, source, sizes
        return self._values[plan.dtype][2:]

    def _compute(self, plan: Plan, rows: np.ndarray, counts: np.ndarray, kernel: Kernel, old: Any) -> tuple[Any, Array]:
        if not plan.stored and isinstance(self.table, DenseTable):
            X = self.table.centred(rows[0], plan.dtype, counts[0])
            squares = kernel.squares(X)[None]
            real: Any = Subset(np.arange(len(X), dtype=np.int32), np.int32(counts[0]))  # type: ignore[arg-type]
            return Points(kernel, X, real, None, squares[0], None), squares
        earlier, products = self._products.get(plan.dtype, (None, None))
        if earlier is not rows:
            self._products[plan.dtype] = rows, self.table.products(rows, counts, plan.dtype, products)
        return values_of(kernel, self._products[plan.dtype][1], old if isinstance(old, jax.Array) else None)


class Stack:
    """`rows` is (subsets, m), of which the first `counts` are real. It may have spare subsets, which get no task."""

    def __init__(self, plan: Plan, matrices: Matrices, rows: np.ndarray, counts: np.ndarray, watch: Watch) -> None:
        self.plan, self.matrices, self.rows, self.counts, self.watch = plan, matrices, rows, counts, watch

    def solve(self, kernel: Kernel, task: Task, always_check: bool, threads: int) -> Solution:
        fit, dual = _Fit(task), task.dual
        for dtype in self.plan.dtypes:
            plan, doubt = self.plan._replace(dtype=dtype), np.zeros_like(fit.gap)
            for run in range(check.RUNS_A_PRECISION):
                if not fit.unsettled.any() or self.watch.expired:
                    break
                K, sizes = self.matrices.get(plan, self.rows, self.counts, kernel)
                sizes = sizes[: len(fit.gap), None]
                if run == 0:
                    fit.base_a[fit.unsettled], fit.g[fit.unsettled] = 0, dual.y[fit.unsettled]
                noise = self._run(plan, K, sizes, fit, threads)

                # Rounding that cannot have opened the gap beyond the promise needs no check.
                error = check.EXPECTED_ERROR_FACTOR * noise
                doubt = np.maximum(doubt, check.EXPECTED_ERROR_FACTOR * expected_error(fit.coef, sizes, dtype))
                sure = (fit.measured_gap() + 2 * np.maximum(error, doubt) <= GAP_SLACK * task.tol) & ~np.isnan(error)
                unsure = fit.unsettled & ~(sure & (dtype == "float64" or not always_check))
                for subset in np.flatnonzero(unsure.any(axis=1)).tolist():
                    self._recompute_near_extremes(kernel, fit, subset, np.flatnonzero(unsure[subset]), doubt)
                allowance = check.EXPECTED_ERROR_FACTOR * expected_error(fit.coef, sizes, "float64")
                finite = (np.isfinite(fit.g + sizes[..., None, :]) | ~fit.live).all(axis=(-2, -1))
                fit.gap = np.where(fit.unsettled, np.where(finite, fit.measured_gap() + allowance, np.nan), fit.gap)
                fit.unsettled &= ~(fit.gap <= GAP_SLACK * task.tol) & (fit.steps < task.max_steps)
        return self._conclude(kernel, fit)

    def _run(self, plan: Plan, K: Array, sizes: np.ndarray, fit: "_Fit", threads: int) -> np.ndarray:
        """Slices of rounds, until each unsettled member can improve no more. Returns the noise in each g."""
        task, noise, pending = fit.task, np.zeros_like(fit.gap), fit.unsettled.copy()
        while pending.any():
            budget = np.minimum(task.max_steps - fit.steps, WORK_A_SLICE // max(plan.working_set, 256)) * pending
            vectors = np.stack([*task.dual[:3], fit.a, fit.base_a, fit.g], axis=2)
            numbers = np.concatenate([np.stack([task.tol, budget, noise], axis=-1), task.dual.total[..., 0]], axis=-1)
            if plan.side_by_side:
                result = np.asarray(_advance_all(plan, K[: len(noise)], sizes[:, 0], vectors, numbers))[pending]
            else:
                matrices = np.asarray(K) if plan.stored else [K]

                def advance(at: tuple[int, int], parts: Any = (matrices, vectors, numbers)) -> np.ndarray:
                    return np.asarray(_advance_one(plan, parts[0][at[0]], sizes[at[0], 0], parts[1][at], parts[2][at]))

                members = list(zip(*np.nonzero(pending), strict=True))
                result = np.stack(
                    self.watch.map(advance, members, threads) if threads > 1 else [*map(advance, members)]
                )
            fit.a[pending], fit.g[pending] = result[:, :-2].reshape(-1, 2, *fit.a.shape[2:]).swapaxes(0, 1)
            fit.base_a[pending], noise[pending] = fit.a[pending], result[:, -1]
            fit.steps[pending] += result[:, -2]
            last = tuple(np.argwhere(pending)[-1])
            go_on = self.watch.go_on(fit.measured_gap()[last] if self.watch.bar is not None else 0, fit.a[last])
            pending[pending] = (result[:, -2] >= budget[pending]) & (fit.steps < task.max_steps)[pending] & go_on
        return noise

    def _recompute_near_extremes(
        self, kernel: Kernel, fit: "_Fit", subset: int, members: np.ndarray, doubt: np.ndarray
    ) -> None:
        """As in `check`, with the members sharing kernel values."""
        at, rows = (subset, members), self.rows[subset]
        dual, a, g, coef = Dual(*(part[at] for part in fit.task.dual)), fit.a[at], fit.g[at], fit.coef[at]
        live, support, done = fit.live[at], np.flatnonzero(coef.any(axis=0)), np.zeros(len(rows), bool)
        while True:
            due = check.near_extremes(dual, a, g, *extremes(dual, a, g, live), doubt[at][:, None, None])
            if not len(targets := np.flatnonzero(due.any(axis=0) & ~done)):
                break
            fresh = dual.y[..., targets]
            if len(support):
                fresh -= self.matrices.table.exact(kernel, rows[targets], rows[support], coef[:, support])[:, None]
            found = np.where(live[..., targets], abs(fresh - g[..., targets]), 0).max(axis=(1, 2))
            doubt[at] = np.maximum(doubt[at], check.FOUND_ERROR_FACTOR * found)
            g[..., targets], done[targets] = fresh, True
        fit.g[at] = g

    def _conclude(self, kernel: Kernel, fit: "_Fit") -> Solution:
        (dual, _, tol, max_steps), a, g, w = fit.task, fit.a, fit.g, None
        b = bias(dual, a, g, fit.live, *extremes(dual, a, g, fit.live))
        if isinstance(kernel, Linear) and isinstance(table := self.matrices.table, DenseTable):
            w, shift = map(np.stack, zip(*map(table.weights, self.rows, fit.coef), strict=False))
            b = b - shift[..., None, None]
        status = status_of(fit.gap, tol, (fit.steps >= max_steps) | self.watch.expired)
        return Solution(a, b, objective(dual, a, g), fit.gap, fit.steps.astype(np.int32), status, w)


class _Fit:
    """Where the members stand."""

    def __init__(self, task: Task) -> None:
        self.task, self.live = task, task.dual.live[..., None, :]
        self.a, self.g = task.a.copy(), task.dual.y.copy()
        self.base_a = np.zeros_like(self.a)  # the point at which g holds
        self.gap, self.steps = np.full(task.tol.shape, np.inf), np.zeros(task.tol.shape)
        self.unsettled = np.ones(task.tol.shape, bool)

    @property
    def coef(self) -> np.ndarray:
        return self.a.sum(axis=-2)

    def measured_gap(self) -> np.ndarray:
        return np.maximum(np.subtract(*extremes(self.task.dual, self.a, self.g, self.live)).max(axis=(-2, -1)), 0)


def _advance(plan: Plan, K: Any, sizes: jax.Array, vectors: jax.Array, numbers: jax.Array) -> jax.Array:
    """One slice of one fit. Arguments and results are packed, because each array costs a call some microseconds."""
    (y, lo, hi, a, base_a, g), (tol, budget, noise) = vectors, numbers[:3]
    points: Any = None if plan.stored else K
    problem = Problem(points, Dual(y, lo, hi, numbers[3:, None]), tol, budget.astype(jnp.int64), sizes, jnp.float64(0))
    if plan.stored:
        rows: Rows = StoredRows(K, dense=plan.side_by_side or len(K) <= DENSE_MAX_ROWS)
        everyone = Subset(lax.iota(jnp.int32, len(K)), jnp.int32(len(K)))
    else:
        rows, everyone = outer.own_rows(plan, problem), points.live
    behind = (a - base_a).sum(axis=0)
    start = rows.computed if isinstance(rows, CachedRows) else rows
    state = State.at(problem, a, g - start.product(points, everyone, Change.of(behind)), jnp.int64(0), plan.working_set)
    state = state._replace(noise=jnp.hypot(state.noise, jnp.hypot(noise, problem.noise(behind, plan.dtype))))
    _, state = lax.while_loop(
        lambda carry: carry[1].can_improve(problem),
        lambda carry: rounds.play(plan, problem, carry[0], everyone, carry[1]),
        (rows, state),
    )
    return jnp.concatenate([state.a.ravel(), state.g.ravel(), jnp.stack([state.steps, state.noise])])


_advance_one = jax.jit(_advance, static_argnums=0, compiler_options=COMPILER_OPTIONS)


@partial(jax.jit, static_argnums=0)
def _advance_all(plan: Plan, *arguments: jax.Array) -> jax.Array:
    return jax.vmap(jax.vmap(partial(_advance, plan), (None, None, 0, 0)))(*arguments)
