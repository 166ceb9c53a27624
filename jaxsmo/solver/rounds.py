"""A round: solve a working set with the inner loop, then bring the active rows' g up to date."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsmo.rows import Change, Rows, Subset
from jaxsmo.solver import newton, pair, working_set
from jaxsmo.solver.inner import Subproblem
from jaxsmo.solver.plan import Plan
from jaxsmo.solver.state import Problem, State, extremes, middle, slack
from jaxsmo.trace import Trace

# The share of its gap at which a round ends. Solving further is wasted while other rows wait to join.
REDUCTION = 0.15
# The same when there are so few violators that most are in the working set.
ROOMY_REDUCTION = 0.03
# The same when no row waits. Much below it, the inner loop's keys could not tell the violators apart.
WHOLE_REDUCTION = 0.01
# A round that needs this many steps is zigzagging, and is finished by Newton steps.
STEPS_A_VARIABLE = 16
FEW_FREE_STEPS = STEPS_A_VARIABLE * newton.MOST_VARIABLES  # the same, if those can take in all free variables
ROUNDING_ULPS = 8


def play(plan: Plan, problem: Problem, rows: Rows, active: Subset, state: State) -> tuple[Rows, State]:
    dual, (sides, n) = problem.dual, state.a.shape
    whole = plan.working_set >= n
    centred_g = state.g - middle(state.top, state.bottom)
    # Of a row's two variables, only the one that violates more takes part.
    violation = -slack(dual, state.a, centred_g)
    second = violation[-1] > violation[0] if sides > 1 else jnp.zeros(n, bool)
    row_a, row_lo, row_hi, row_g = (jnp.where(second, x[-1], x[0]) for x in (state.a, dual.lo, dual.hi, centred_g))
    in_group = jnp.stack([~second, second]) if dual.groups > 1 else jnp.ones((1, n), bool)

    if whole:
        working = jnp.minimum(lax.iota(jnp.int32, plan.working_set), n)
    else:
        score, able = (row_g / state.gap).astype(jnp.float32), in_group & state.active
        working = working_set.choose(
            plan.working_set, state.kept, score, able & (row_a < row_hi), able & (row_a > row_lo)
        )

    # An empty place gets a box of width zero, and the kernel row of a real one.
    index = jnp.where(working < n, working, working.min() % n)

    def gather(vector: jax.Array) -> jax.Array:
        return vector if plan.working_set == n else jnp.where(working < n, vector[index], 0)

    a, lo, hi, g = map(gather, (row_a, row_lo, row_hi, jnp.where(row_lo < row_hi, row_g, 0)))
    subproblem = Subproblem(g, lo, hi, gather(second.astype(g.dtype)) if dual.groups > 1 else None)
    reduction: Any = WHOLE_REDUCTION if sides == 1 else REDUCTION
    if not whole:
        violators = (state.active & (violation.max(axis=0) > 0)).sum()
        reduction = jnp.where(violators <= plan.working_set, ROOMY_REDUCTION, REDUCTION)
    tol = jnp.maximum(reduction * state.gap, 0.99 * problem.tol)  # 0.99: its gap is rounded, and must not stop it
    max_steps = problem.max_steps - state.steps
    if whole and state.trace is not None:  # single steps, while there is room to record them
        max_steps = jnp.where(state.trace.length < plan.trace - 1, jnp.minimum(max_steps, 1), max_steps)
    solved, steps = _solve(plan, rows.block(problem.points, index), a, subproblem, tol, max_steps)

    change = Change.of((solved - a)[:n]) if whole else Change.at(index, solved - a, n)
    row_a = solved[:n] if whole else row_a.at[working].set(solved, mode="drop")
    new_a = jnp.where(jnp.stack([~second, second])[:sides], row_a, state.a)
    urgency = jnp.where(state.watched, violation.max(axis=0) / state.gap, -jnp.inf).astype(jnp.float32)
    rows = rows.remember(problem.points, change, urgency)
    new_g = state.g - rows.product(problem.points, active, change)
    top, bottom = extremes(dual, new_a, new_g, state.active)
    noise = jnp.hypot(state.noise, problem.blur(solved - a, plan.dtype, slice(None) if len(a) == n else index))
    stuck = (solved == a).all() & (top > bottom).any()
    after = state._replace(
        a=new_a,
        g=new_g,
        top=top,
        bottom=bottom,
        steps=state.steps + steps,
        kept=state.kept if whole else working_set.keep(working, solved - a, (lo < solved) & (solved < hi)),
        work=state.work + change.rows.size * active.size.astype(float) + plan.working_set**2,
        noise=jnp.where(stuck, jnp.inf, noise),
    )
    return rows, after if state.trace is None else after._replace(trace=_record(state.trace, state, after))


def _record(trace: Trace, before: State, after: State) -> Trace:
    change, single = after.a - before.a, after.steps == before.steps + 1
    gain = jnp.where(change == 0, 0, change * (before.g + after.g)).sum() / 2
    objective = jnp.where(trace.length > 0, trace.objective[trace.length - 1], 0) + gain
    moved = jnp.sign(change.sum(axis=0)).astype(jnp.float32)
    i, j = (jnp.where(single, lax.argmax(sign * moved, 0, jnp.int32), -1) for sign in (1, -1))
    return trace.add(after.steps, objective, jnp.maximum(after.gap, 0), (after.a.sum(axis=0) != 0).sum(), i, j)


def _solve(
    plan: Plan, K: jax.Array, a: jax.Array, problem: Subproblem, tol: jax.Array, max_steps: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Run the inner loop on the change in a, which float32 holds well even when a is large."""
    _, lo, hi, group = problem
    shifted = jax.tree.map(lambda vector: vector.astype(K.dtype), problem._replace(lo=lo - a, hi=hi - a))
    select = pair.selection_of(plan.selection)
    free, longest = ((lo < a) & (a < hi)).sum(), STEPS_A_VARIABLE * len(a)
    patience = jnp.where((free > 0) & (free <= newton.MOST_VARIABLES), min(longest, FEW_FREE_STEPS), longest)
    max_steps = jnp.minimum(max_steps, patience).astype(jnp.int32)
    change, steps = plan.inner_solver(K, shifted, tol.astype(K.dtype), max_steps, select)
    overflowed = ~jnp.isfinite(change).all() & (K.dtype == jnp.float32)  # float64 may yet manage
    change = jnp.where(overflowed, 0, change)

    # A variable that misses a bound by mere rounding would count as free, and would set b.
    largest = jnp.abs(change).max().astype(a.dtype)
    to_lo, to_hi = a + change - lo, hi - a - change
    near = jnp.minimum(to_lo, to_hi) <= ROUNDING_ULPS * float(jnp.finfo(K.dtype).eps) * jnp.minimum(largest, hi - lo)
    moved = jnp.where(change == 0, a, jnp.where(near, jnp.where(to_lo < to_hi, lo, hi), a + change))
    slow = (steps >= patience) & ~overflowed
    moved = lax.cond(slow, lambda: newton.improve(K, problem, a, moved, slow), lambda: moved)
    if group is None:
        return _restore_sum(a, moved, lo, hi, largest), steps
    first, second = (_restore_sum(a, jnp.where(group == k, moved, a), lo, hi, largest) for k in (0, 1))
    return jnp.where(group == 0, first, second), steps


def _restore_sum(before: jax.Array, a: jax.Array, lo: jax.Array, hi: jax.Array, largest: jax.Array) -> jax.Array:
    """Take what rounding added to Σa from one variable that moved: a free one, if there is any."""
    excess = (a - before).sum()
    margin = jnp.minimum(a - lo, hi - a)
    able = (a != before) & (lo <= a - excess) & (a - excess <= hi)
    # Float64's own rounding is no reason to take a variable off its bound.
    able &= (margin > 0) | (jnp.abs(excess) > 1e-13 * largest)
    chosen = lax.argmax(jnp.where(able, margin, -1).astype(jnp.float32), 0, jnp.int32)
    return jnp.where(able & (lax.iota(jnp.int32, len(a)) == chosen), a - excess, a)
