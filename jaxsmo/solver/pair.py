"""One step of SMO: choose a pair, and move it to its optimum.

These are pure functions of a working set. Every device runs them, through its own `Block`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxsmo.dual import TAU


class Block(Protocol):
    """A working set's box and kernel matrix, and a device's ways to read vectors."""

    lo: jax.Array
    hi: jax.Array
    diagonal: jax.Array

    @property
    def index(self) -> jax.Array:
        """0, 1, 2, ..."""

    def row(self, i: jax.Array) -> jax.Array:
        """K[i]"""

    def at(self, vector: jax.Array, i: jax.Array) -> jax.Array:
        """vector[i]"""

    def argmax(self, *candidates: tuple[jax.Array, jax.Array]) -> list[jax.Array]:
        """For each (values, allowed), the first place of the largest allowed value."""


class State(NamedTuple):
    a: jax.Array
    g: jax.Array
    i: jax.Array  # i and j are the most violating pair of a and g
    j: jax.Array
    gap: jax.Array  # g[i] − g[j]


def init(block: Block, a: jax.Array, g: jax.Array) -> State:
    """Find the pair with the largest Eⱼ − Eᵢ = gᵢ − gⱼ in which aᵢ can rise and aⱼ can fall."""
    i, j = block.argmax((g, a < block.hi), (-g, a > block.lo))
    top = block.at(jnp.where(a < block.hi, g, -jnp.inf), i)
    bottom = block.at(jnp.where(a > block.lo, g, jnp.inf), j)
    return State(a, g, i, j, top - bottom)


Selection = Callable[[Block, State, jax.Array, jax.Array], jax.Array]


def max_delta(block: Block, state: State, slope: jax.Array, curvature: jax.Array) -> jax.Array:
    """The partner with the largest |Eᵢ − Eⱼ|."""
    return state.j


def second_order(block: Block, state: State, slope: jax.Array, curvature: jax.Array) -> jax.Array:
    """The partner whose unclipped step would gain the most (Fan, Chen and Lin, 2005)."""
    return block.argmax((slope * slope / curvature, (state.a > block.lo) & (slope > 0)))[0]


SELECTIONS: dict[str, Selection] = {"max_delta": max_delta, "second_order": second_order}


def step(block: Block, state: State, select: Selection) -> State:
    """Move t from aⱼ to aᵢ, with t = min((gᵢ − gⱼ) / (Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ), hiᵢ − aᵢ, aⱼ − loⱼ)."""
    a, g, i = state.a, state.g, state.i
    row_i = block.row(i)
    slope = block.at(g, i) - g
    curvature = jnp.maximum(block.at(block.diagonal, i) + block.diagonal - 2 * row_i, TAU)
    j = select(block, state, slope, curvature)

    can_rise, can_fall = block.hi - a, a - block.lo
    t = jnp.minimum(block.at(can_rise, i), block.at(jnp.minimum(slope / curvature, can_fall), j))

    # A variable that reaches its bound is set to it exactly.
    raised = jnp.where(t >= can_rise, block.hi, a + t)
    lowered = jnp.where(t >= can_fall, block.lo, a - t)
    a = jnp.where(block.index == i, raised, jnp.where(block.index == j, lowered, a))
    return init(block, a, g - t * (row_i - block.row(j)))
