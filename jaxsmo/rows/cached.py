"""A bounded cache of whole kernel rows, for data so wide that reading a row is far cheaper than computing it.

Nothing is evicted. A whole row costs more than the part that a round needs, so a cache that turned over
would be slower than none; once this one is full, the other rows are computed as they are needed.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxsmo.rows.computed import ComputedRows
from jaxsmo.rows.points import Points
from jaxsmo.rows.stored import combine_rows
from jaxsmo.rows.subset import Change, Subset


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CachedRows:
    computed: ComputedRows
    matrix: jax.Array  # (capacity, n), its columns in the order of `points.live`
    slot: jax.Array  # (n,) each variable's row of `matrix`, or −1
    used: jax.Array
    shrinks: ClassVar[bool] = True

    @staticmethod
    def empty(computed: ComputedRows, n: int, capacity: int) -> "CachedRows":
        return CachedRows(computed, jnp.empty((capacity, n), computed.dtype), jnp.full(n, -1, jnp.int32), jnp.int32(0))

    def block(self, points: Points, index: jax.Array) -> jax.Array:
        return self.computed.block(points, index)

    def update(self, points: Points, g: jax.Array, targets: Subset, change: Change) -> jax.Array:
        hits, misses = self._split(change)
        n = len(g)
        live = jnp.where(lax.iota(jnp.int32, n) < points.live.size, points.live.index, n)
        product = jnp.zeros(n).at[live].set(combine_rows(self.matrix, hits), mode="drop")
        g = targets.subtract(n, g, lambda index: product[index])
        return self.computed.update(points, g, targets, misses)

    def remember(self, points: Points, change: Change, urgency: jax.Array) -> "CachedRows":
        """Add the missing rows. A part of a tile would cost as much as a whole, so the most urgent others fill it."""
        dtype, (width, height) = self.computed.dtype, self.computed.tile
        capacity, n = self.matrix.shape
        needed = change.dense != 0
        urgency = jnp.where(needed, jnp.inf, urgency)

        def add_rows(cache: CachedRows) -> CachedRows:
            _, index = lax.top_k(jnp.where(cache.slot < 0, urgency, -jnp.inf), height)
            left = points.take(index, dtype)

            def add_columns(number: jax.Array, matrix: jax.Array) -> jax.Array:
                start = jnp.minimum(number * width, n - width)
                right = points.take(lax.dynamic_slice_in_dim(points.live.index, start, width), dtype)
                return lax.dynamic_update_slice(matrix, points.between(left, right, dtype), (cache.used, start))

            matrix = lax.fori_loop(jnp.int32(0), (points.live.size + width - 1) // width, add_columns, cache.matrix)
            slot = cache.slot.at[index].set(cache.used + lax.iota(jnp.int32, height))
            return CachedRows(self.computed, matrix, slot, cache.used + height)

        return lax.while_loop(lambda cache: (needed & (cache.slot < 0)).any() & (cache.used < capacity), add_rows, self)

    def _split(self, change: Change) -> tuple[Change, Change]:
        """The cached part, by slot, and the rest, by variable."""
        slots = self.slot[change.rows.index]
        hits = Change.at(slots, jnp.where(slots >= 0, change.values, 0), len(self.matrix))
        return hits, Change.at(change.rows.index, jnp.where(slots < 0, change.values, 0), len(self.slot))
