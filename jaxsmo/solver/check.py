"""The honest stop: recompute g from scratch in float64 wherever it could bear on the gap."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxsmo.arrays import Array, in_any_member
from jaxsmo.dual import Dual, Solution
from jaxsmo.kernels import Linear
from jaxsmo.rows import Change, ComputedRows, Rows, Subset
from jaxsmo.solver.plan import Plan
from jaxsmo.solver.state import Problem, Progress, State, bias, extremes, objective
from jaxsmo.status import GAP_SLACK, status_of

# A row is left alone only if it is further from setting the gap than this many times the error expected in g,
# and than this many times the largest error found in the rows that were recomputed.
EXPECTED_ERROR_FACTOR = 10
FOUND_ERROR_FACTOR = 4
# Each run starts from corrected errors and moves less than the last, so rounding disturbs it less.
RUNS_A_PRECISION = 3
ALWAYS_RECOMPUTED_ROWS = 1024


def check(plan: Plan, problem: Problem, exact: Rows, last: Progress, state: State) -> Progress:
    dual, returned = problem.dual, jnp.finfo(plan.result_dtype)
    a = lax.reduce_precision(state.a, returned.nexp, returned.nmant)  # the promise is about what is returned
    coef = a.sum(axis=0)
    if exact.shrinks and len(coef) > ALWAYS_RECOMPUTED_ROWS:
        g, doubt = _recompute_near_extremes(problem, exact, a, state.g, last.doubt)
    else:
        g, doubt = dual.y - exact.product(problem.points, problem.points.live, Change.of(coef)), last.doubt

    top, bottom = extremes(dual, a, g, dual.live)
    finite = (jnp.isfinite(g + problem.rounded_sizes) | ~dual.live).all()
    allowance = EXPECTED_ERROR_FACTOR * problem.noise(coef, "float64")  # float64 has its limits too
    gap = jnp.where(finite, jnp.maximum((top - bottom).max(), 0) + allowance, jnp.nan)
    unsettled = ~(gap <= GAP_SLACK * problem.tol) & (state.steps < problem.max_steps)
    runs = last.runs + 1
    rerun = unsettled & (runs % RUNS_A_PRECISION != 0)
    return Progress(a, a, g, gap, doubt, state.steps, runs, unsettled, rerun, state.trace)


def near_extremes(dual: Dual, a: Array, g: Array, top: Array, bottom: Array, doubt: Array) -> Array:
    """The live rows that could set the gap, if g were wrong by `doubt`."""
    safe = ((a == dual.hi) | (g < top - doubt)) & ((a == dual.lo) | (g > bottom + doubt))
    return dual.live & ~safe.all(axis=-2)


def _recompute_near_extremes(
    problem: Problem, exact: Rows, a: jax.Array, g: jax.Array, doubt: jax.Array
) -> tuple[jax.Array, jax.Array]:
    dual, support = problem.dual, Change.of(a.sum(axis=0))
    Carry = tuple[jax.Array, jax.Array, jax.Array, jax.Array]

    def recompute(carry: Carry) -> Carry:
        g, doubt, done, _ = carry
        due = near_extremes(dual, a, g, *extremes(dual, a, g, dual.live), doubt) & ~done
        shared = in_any_member(due)
        fresh = jnp.where(shared, dual.y, g) - exact.product(problem.points, Subset.where(shared), support)
        doubt = jnp.maximum(doubt, FOUND_ERROR_FACTOR * jnp.where(due, jnp.abs(fresh - g), 0).max())
        return fresh, doubt, done | shared, shared.any()

    doubt = jnp.maximum(doubt, EXPECTED_ERROR_FACTOR * problem.noise(support.dense, "float32"))
    start = g, doubt, jnp.zeros(a.shape[1], bool), jnp.bool(True)
    return lax.while_loop(lambda carry: carry[3], recompute, start)[:2]


def conclude(plan: Plan, problem: Problem, progress: Progress) -> Solution:
    dual, a, g, gap = problem.dual, progress.a, progress.g, progress.gap
    b, w = bias(dual, a, g, dual.live, *extremes(dual, a, g, dual.live)), None
    if isinstance(problem.points.kernel, Linear):
        w = ComputedRows("float64", plan.tile).weights(problem.points, Change.of(a.sum(axis=0)))
        b -= problem.points.centre @ w
    status = status_of(gap, problem.tol, progress.steps >= problem.max_steps)
    value, trace = objective(dual, a, g), progress.trace
    if trace is not None:  # which has added up gains, from a start that shrinking leaves unknown
        trace = trace._replace(objective=trace.objective + (value - trace.objective[trace.length - 1]))
    return Solution(a, b, value, gap, progress.steps.astype(jnp.int32), status, w, trace)
