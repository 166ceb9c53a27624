"""What the outer loop is given, and what it carries."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsmo.dual import Dual
from jaxsmo.rows import Points
from jaxsmo.solver import keys


class Problem(NamedTuple):
    points: Points
    dual: Dual
    tol: jax.Array
    max_steps: jax.Array
    magnitude: jax.Array  # (n,) see `Points.rounded_sizes`
    float32_error: jax.Array

    def noise(self, change: jax.Array, dtype: str, rows: jax.Array | slice = slice(None)) -> jax.Array:
        """The error to expect in K·change from kernel values rounded to `dtype`."""
        errors = jnp.finfo(dtype).epsneg * self.magnitude[rows] + (self.float32_error if dtype == "float32" else 0)
        return jnp.linalg.norm(change * errors) / 2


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


class State(NamedTuple):
    """A run from one check to the next. Its rows are in three tiers: active ⊂ watched ⊂ live."""

    a: jax.Array
    g: jax.Array  # current for active rows, as of `epoch_a` for watched ones, and void for those asleep
    top: jax.Array  # the extremes of g
    bottom: jax.Array
    steps: jax.Array
    kept: jax.Array  # half of the last working set
    active: jax.Array
    watched: jax.Array
    epoch_a: jax.Array
    base_a: jax.Array  # the last point at which g was known for every row
    base_g: jax.Array
    work: jax.Array  # kernel values used since then
    epoch_goal: jax.Array
    noise: jax.Array  # the error that rounding is likely to have put into g in this run
    waking: jax.Array  # the sleeping rows are due
    running: jax.Array

    @staticmethod
    def resume(problem: Problem, progress: Progress, working_set: int) -> "State":
        a, g, live, n = progress.a, progress.g, problem.dual.live, len(progress.a)
        return State(
            a,
            g,
            *extremes(problem.dual, a, g, live),
            steps=progress.steps,
            kept=jnp.full(working_set // 2, n, jnp.int32),
            active=live,
            watched=live,
            epoch_a=a,
            base_a=a,
            base_g=g,
            work=jnp.float64(0),
            epoch_goal=jnp.float64(0),
            noise=problem.noise(a, "float64"),
            waking=jnp.bool(False),
            running=jnp.bool(True),
        )

    @property
    def gap(self) -> jax.Array:
        return self.top - self.bottom

    def can_improve(self, problem: Problem) -> jax.Array:
        """A gap within the noise may be no more than noise."""
        return (self.gap > jnp.maximum(problem.tol, self.noise)) & (self.steps < problem.max_steps)


def extremes(dual: Dual, a: jax.Array, g: jax.Array, among: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The largest g whose variable can rise, and the smallest whose variable can fall."""
    top, bottom = keys.maxima(
        jnp.where(among & (a < dual.hi), g, -jnp.inf), jnp.where(among & (a > dual.lo), -g, -jnp.inf)
    )
    return top, -bottom


def bias(dual: Dual, a: jax.Array, g: jax.Array, among: jax.Array) -> jax.Array:
    """b: the mean g of the free variables, where E = 0, or without any the middle of the extremes."""
    top, bottom = extremes(dual, a, g, among)
    free = among & (dual.lo < a) & (a < dual.hi)
    mean = jnp.clip(jnp.where(free, g, 0).sum() / jnp.maximum(free.sum(), 1), bottom, top)
    return jnp.where(free.any(), mean, (top + bottom) / 2)
