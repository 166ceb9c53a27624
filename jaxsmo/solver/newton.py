"""Newton steps on the free variables, for working sets on which pair steps only zigzag.

That happens when the free variables' kernel block is nearly singular: unscaled data, or a very large C. The
objective then rises along directions that involve many variables at once, until one of them meets a bound.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsmo.solver.inner import Subproblem

MOST_VARIABLES = 128
# Added to the diagonal, as a share of it: more than the rounding of kernel values can take away.
RIDGE = {"float32": 2e-6, "float64": 1e-11}


class Search(NamedTuple):
    a: jax.Array
    g: jax.Array
    free: jax.Array
    inverse: jax.Array  # of the free variables' block
    blocked: jax.Array  # the last step ended at a bound


def improve(K: jax.Array, problem: Subproblem, before: jax.Array, a: jax.Array, wanted: jax.Array) -> jax.Array:
    """Variables that are no worse than `a`, with the same sums. `problem.g` holds at `before`."""
    free = (problem.lo < a) & (a < problem.hi) & wanted
    _, index = lax.top_k(jnp.where(free, abs(a - before), -1).astype(jnp.float32), min(MOST_VARIABLES, len(a)))
    rows, lo, hi, free = K[index].astype(jnp.float64), problem.lo[index], problem.hi[index], free[index]
    block = jnp.where(free & free[:, None], rows[:, index], 0)
    g = jnp.where(free, problem.g[index] - jnp.where(a != before, rows, 0) @ (a - before), 0)
    group = jnp.zeros(len(index)) if problem.group is None else problem.group[index]
    together, places = (group == group[:, None]).astype(jnp.float64), lax.iota(jnp.int32, len(index))

    def balanced(vector: jax.Array, free: jax.Array) -> jax.Array:
        """Its part that keeps each group's sum."""
        sums = together @ jnp.stack([jnp.where(free, vector, 0), free], axis=1)
        return jnp.where(free, vector - sums[:, 0] / sums[:, 1], 0)

    def step(search: Search) -> Search:
        a, g, free, inverse, _ = search
        pull = balanced(g, free)
        direction = balanced(inverse @ pull, free)
        bend = block @ direction
        slope, curvature = pull @ direction, direction @ bend
        edge = jnp.where(direction > 0, hi, lo)
        reach = jnp.where(direction == 0, jnp.inf, (edge - a) / direction)
        t = jnp.minimum(jnp.where(curvature > 0, slope / curvature, jnp.inf), reach.min())
        useful = (slope > 0) & jnp.isfinite(t * slope)
        k = jnp.where(reach <= t, places, len(places) - 1).min()
        new_a = jnp.where(reach <= t, edge, jnp.clip(a + t * direction, lo, hi))
        smaller = inverse - jnp.outer(inverse[k], inverse[k] / inverse[k, k])
        return Search(
            jnp.where(useful, new_a, a), g - t * bend, free & (places != k), smaller, useful & (reach[k] <= t)
        )

    size = jnp.abs(block).max()
    ridge = RIDGE[K.dtype.name] * size
    # A price on changing a group's sum keeps the direction close to one that does not.
    inverse = _invert(block + size * together + ridge * jnp.eye(len(index)), free.sum(dtype=jnp.int32), ridge)
    found = lax.while_loop(lambda search: search.blocked, step, Search(a[index], g, free, inverse, free.any()))
    return a.at[index].set(found.a)


def _invert(matrix: jax.Array, count: jax.Array, least_pivot: jax.Array) -> jax.Array:
    """The inverse of the leading `count` rows and columns, by Gauss-Jordan sweeps, at a cost that follows `count`."""
    places = lax.iota(jnp.int32, len(matrix))

    def sweep(k: jax.Array, matrix: jax.Array) -> jax.Array:
        column, here = jnp.where(places == k, -1, matrix[k]), places == k
        return jnp.where(here | here[:, None], 0, matrix) - jnp.outer(
            column, column / jnp.maximum(matrix[k, k], least_pivot)
        )

    return -lax.fori_loop(jnp.int32(0), count, sweep, matrix)
