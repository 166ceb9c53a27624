"""The honest stop: recompute g from scratch in float64 wherever it could bear on the gap."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxsmo.arrays import in_any_member
from jaxsmo.dual import Solution
from jaxsmo.kernels import Linear
from jaxsmo.rows import Change, ComputedRows, Rows, Subset
from jaxsmo.solver.plan import Plan
from jaxsmo.solver.state import Problem, Progress, State, bias, extremes
from jaxsmo.status import GAP_SLACK, Status

# A row is left alone only if it is further from setting the gap than this many times the error expected in g,
# and than this many times the largest error found in the rows that were recomputed.
EXPECTED_ERROR_FACTOR = 10
FOUND_ERROR_FACTOR = 4
# Each run starts from corrected errors and moves less than the last, so rounding disturbs it less.
RUNS_A_PRECISION = 3


def check(plan: Plan, problem: Problem, exact: Rows, last: Progress, state: State) -> Progress:
    dual, returned = problem.dual, jnp.finfo(plan.result_dtype)
    a = lax.reduce_precision(state.a, returned.nexp, returned.nmant)  # the promise is about what is returned
    if exact.shrinks and len(a) > plan.working_set:
        g, doubt = _recompute_near_extremes(problem, exact, a, state.g, last.doubt)
    else:
        g, doubt = exact.update(problem.points, dual.y, problem.points.live, Change.of(a)), last.doubt

    top, bottom = extremes(dual, a, g, dual.live)
    finite = (jnp.isfinite(g + problem.magnitude) | ~dual.live).all()
    allowance = EXPECTED_ERROR_FACTOR * problem.noise(a, "float64")  # float64 has its limits too
    gap = jnp.where(finite, jnp.maximum(top - bottom, 0) + allowance, jnp.nan)
    unsettled = ~(gap <= GAP_SLACK * problem.tol) & (state.steps < problem.max_steps)
    runs = last.runs + 1
    return Progress(a, a, g, gap, doubt, state.steps, runs, unsettled, unsettled & (runs % RUNS_A_PRECISION != 0))


def _recompute_near_extremes(
    problem: Problem, exact: Rows, a: jax.Array, g: jax.Array, doubt: jax.Array
) -> tuple[jax.Array, jax.Array]:
    dual, support = problem.dual, Change.of(a)
    Carry = tuple[jax.Array, jax.Array, jax.Array, jax.Array]

    def recompute(carry: Carry) -> Carry:
        g, doubt, done, _ = carry
        top, bottom = extremes(dual, a, g, dual.live)
        safe = ((a == dual.hi) | (g < top - doubt)) & ((a == dual.lo) | (g > bottom + doubt))
        due = dual.live & ~safe & ~done
        shared = in_any_member(due)
        fresh = exact.update(problem.points, jnp.where(shared, dual.y, g), Subset.where(shared), support)
        doubt = jnp.maximum(doubt, FOUND_ERROR_FACTOR * jnp.where(due, jnp.abs(fresh - g), 0).max())
        return fresh, doubt, done | shared, shared.any()

    doubt = jnp.maximum(doubt, EXPECTED_ERROR_FACTOR * problem.noise(a, "float32"))
    return lax.while_loop(lambda carry: carry[3], recompute, (g, doubt, jnp.zeros(len(a), bool), jnp.bool(True)))[:2]


def conclude(plan: Plan, problem: Problem, progress: Progress) -> Solution:
    dual, a, g, gap = problem.dual, progress.a, progress.g, progress.gap
    b, w = bias(dual, a, g, dual.live), None
    if isinstance(problem.points.kernel, Linear):
        w = ComputedRows("float64", plan.tile).weights(problem.points, Change.of(a))
        b -= problem.points.centre @ w
    objective = jnp.where(dual.live, a * (dual.y + g), 0).sum() / 2
    short = jnp.where(progress.steps >= problem.max_steps, Status.OUT_OF_STEPS, Status.PRECISION_LIMIT)
    status = jnp.where(gap <= GAP_SLACK * problem.tol, Status.CONVERGED, short)
    status = jnp.where(jnp.isnan(gap), Status.INVALID_INPUT, status)
    return Solution(a, b, objective, gap, progress.steps.astype(jnp.int32), status.astype(jnp.int32), w)
