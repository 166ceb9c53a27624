"""Kernel values computed whenever they are needed, a tile at a time."""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from jaxsmo.kernels import Linear
from jaxsmo.rows.points import Points
from jaxsmo.rows.subset import Change, Subset


@jax.tree_util.register_static
@dataclass(frozen=True)
class ComputedRows:
    dtype: str
    tile: tuple[int, int]  # targets × changed variables
    has_room: ClassVar[bool] = False
    shrinks: ClassVar[bool] = True

    def block(self, points: Points, index: jax.Array) -> jax.Array:
        return points.block(index, self.dtype)

    def update(self, points: Points, g: jax.Array, targets: Subset, change: Change) -> jax.Array:
        targets = Subset(targets.members, targets.size * (change.rows.size > 0))
        if isinstance(points.kernel, Linear):
            w = self.weights(points, change)
            return targets.subtract(self.tile[0], g, lambda index: points.take(index, jnp.float64).X @ w)

        def product(index: jax.Array) -> jax.Array:
            left = points.take(index, self.dtype)

            def add(total: jax.Array, rows: jax.Array, values: jax.Array) -> jax.Array:
                tile = points.between(left, points.take(rows, self.dtype), self.dtype)
                if self.dtype == "float64":  # the check: a batch shares the tile, and this becomes one matrix product
                    return total + tile @ values
                return total + (tile * values.astype(self.dtype)).sum(axis=1)  # which a CPU fuses with the kernel

            return change.fold(self.tile[1], add, jnp.zeros(len(index)))

        return targets.subtract(self.tile[0], g, product)

    def remember(self, points: Points, change: Change, urgency: jax.Array) -> Self:
        return self

    def weights(self, points: Points, change: Change) -> jax.Array:
        """Σ changeᵢ xᵢ over the centred rows, which is all that a linear kernel needs of them."""

        def add(total: jax.Array, rows: jax.Array, values: jax.Array) -> jax.Array:
            return total + values @ points.take(rows, jnp.float64).X

        return change.fold(self.tile[1], add, jnp.zeros_like(points.centre))
