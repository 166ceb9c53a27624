"""What the outer loop is given, and what it carries."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsmo.arrays import Array, namespace
from jaxsmo.dual import Dual
from jaxsmo.rows import Points
from jaxsmo.solver import keys
from jaxsmo.trace import Trace

FLOAT64_BLUR = 8


class Problem(NamedTuple):
    points: Points
    dual: Dual
    tol: jax.Array
    max_steps: jax.Array
    rounded_sizes: jax.Array  # (n,) see `Kernel.rounded_sizes`
    float32_error: jax.Array

    def noise(self, change: jax.Array, dtype: str, rows: jax.Array | slice = slice(None)) -> jax.Array:
        """The error to expect in K·change from kernel values rounded to `dtype`."""
        return expected_error(change, self.rounded_sizes[rows], dtype, self.float32_error if dtype == "float32" else 0)

    def blur(self, change: jax.Array, dtype: str, rows: jax.Array | slice = slice(None)) -> jax.Array:
        """The gap that is not worth closing. Float64 has no finer precision to hand over to, so it stops sooner."""
        return self.noise(change, dtype, rows) * (FLOAT64_BLUR if dtype == "float64" else 1)


class Progress(NamedTuple):
    """Where a fit stood when it was last checked."""

    a: jax.Array
    base_a: jax.Array  # the point at which g holds: a itself, except at a warm start
    g: jax.Array
    gap: jax.Array
    doubt: jax.Array  # a generous bound on the error of g, in the rows that were not recomputed
    steps: jax.Array
    runs: jax.Array
    unsettled: jax.Array  # neither converged nor out of steps
    rerun: jax.Array  # unsettled, and worth another run at the same precision
    trace: Trace | None


class State(NamedTuple):
    """A run from one check to the next. Its rows are in three tiers: active ⊂ watched ⊂ live."""

    a: jax.Array
    g: jax.Array  # current for active rows, as of `epoch_a` for watched ones, and void for those asleep
    top: jax.Array  # (groups, 1) the extremes of g
    bottom: jax.Array
    steps: jax.Array
    kept: jax.Array  # half of the last working set
    active: jax.Array  # (n,)
    watched: jax.Array
    epoch_a: jax.Array
    base_a: jax.Array  # the last point at which g was known for every row
    base_g: jax.Array
    work: jax.Array  # kernel values used since then
    epoch_goal: jax.Array
    noise: jax.Array  # the error that rounding is likely to have put into g in this run
    waking: jax.Array  # the sleeping rows are due
    running: jax.Array
    trace: Trace | None = None

    @staticmethod
    def at(problem: Problem, a: jax.Array, g: jax.Array, steps: jax.Array, working_set: int) -> "State":
        live, n = problem.dual.live, a.shape[1]
        return State(
            a,
            g,
            *extremes(problem.dual, a, g, live),
            steps=steps,
            kept=jnp.full(working_set // 2, n, jnp.int32),
            active=live,
            watched=live,
            epoch_a=a,
            base_a=a,
            base_g=g,
            work=jnp.float64(0),
            epoch_goal=jnp.float64(0),
            noise=problem.blur(a.sum(axis=0), "float64"),
            waking=jnp.bool(False),
            running=jnp.bool(True),
        )

    @property
    def gap(self) -> jax.Array:
        return (self.top - self.bottom).max()

    def can_improve(self, problem: Problem) -> jax.Array:
        """A gap within the noise may be no more than noise."""
        return (self.gap > jnp.maximum(problem.tol, self.noise)) & (self.steps < problem.max_steps)


def expected_error(change: Array, rounded_sizes: Array, dtype: str, measured: Array = 0) -> Array:
    xp = namespace(change)
    errors = xp.where(change == 0, 0, change * (float(jnp.finfo(dtype).epsneg) * rounded_sizes + measured))
    return xp.sqrt((errors * errors).sum(axis=-1)) / 2


def extremes(dual: Dual, a: Array, g: Array, among: Array) -> tuple[Array, Array]:
    """In each group, the largest g whose variable can rise, and the smallest whose variable can fall."""
    xp = namespace(a)
    rising = dual.by_group(xp.where(among & (a < dual.hi), g, -jnp.inf))
    falling = dual.by_group(xp.where(among & (a > dual.lo), -g, -jnp.inf))
    top, bottom = (rising.max(axis=-1), falling.max(axis=-1)) if xp is np else keys.maxima(rising, falling)
    return top[..., None], -bottom[..., None]


def middle(top: Array, bottom: Array) -> Array:
    """Halfway between the extremes. Where no variable can rise, or none can fall, it is the other extreme."""
    xp, has_top, has_bottom = namespace(top), top > -jnp.inf, bottom < jnp.inf
    total = xp.where(has_top, top, 0) + xp.where(has_bottom, bottom, 0)
    return xp.where(has_top & has_bottom, total / 2, total)


def slack(dual: Dual, a: jax.Array, centred_g: jax.Array) -> jax.Array:
    """How far each variable is from violating its optimality condition, given g − b."""
    return jnp.minimum(jnp.where(a < dual.hi, -centred_g, jnp.inf), jnp.where(a > dual.lo, centred_g, jnp.inf))


def bias(dual: Dual, a: Array, g: Array, among: Array, top: Array, bottom: Array) -> Array:
    """Each group's b: the mean g of its free variables, where E = 0, or without any the middle of its extremes."""
    xp, free = namespace(a), dual.by_group(among & (dual.lo < a) & (a < dual.hi))
    count = free.sum(axis=-1, keepdims=True)
    mean = xp.where(free, dual.by_group(g), 0).sum(axis=-1, keepdims=True) / xp.maximum(count, 1)
    return xp.where(count > 0, xp.clip(mean, bottom, top), middle(top, bottom))


def objective(dual: Dual, a: Array, g: Array) -> Array:
    return namespace(a).where(a != 0, a * (dual.y + g), 0).sum(axis=(-2, -1)) / 2
