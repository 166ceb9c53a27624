"""The training rows, seen through a kernel."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsmo.arrays import Array
from jaxsmo.kernels import Kernel, Precomputed
from jaxsmo.rows.subset import Subset

# Rows measured at a time, so that no centred copy of X is made.
STRIP = 1024


class Taken(NamedTuple):
    """Some rows, ready for the kernel."""

    members: jax.Array
    X: jax.Array
    squares: jax.Array

    def at(self, positions: jax.Array) -> "Taken":
        return Taken(*(part[positions] for part in self))


class Points(NamedTuple):
    kernel: Kernel
    X: Array
    live: Subset
    centre: jax.Array  # subtracted in float64, before any rounding to float32
    squares: jax.Array  # (n,) ‖x − centre‖²
    magnitude: jax.Array  # (n,) see `Kernel.magnitude`

    @staticmethod
    def of(kernel: Kernel, X: jax.Array, live: jax.Array) -> "Points":
        rows, zeros = Subset.where(live), jnp.zeros(len(X))
        if isinstance(kernel, Precomputed):
            return Points(kernel, X, rows, zeros[:0], zeros, jnp.abs(jnp.diagonal(X)).astype(jnp.float64))
        centre = kernel.centre(X, rows.sample()).astype(jnp.float64)

        def measure(sizes: jax.Array, positions: jax.Array, _real: jax.Array) -> jax.Array:
            index = rows.members[positions]
            centred = X[index] - centre
            squares = (centred * centred).sum(axis=1)
            return sizes.at[:, index].set(jnp.stack([squares, kernel.magnitude(centred, squares)]))

        return Points(kernel, X, rows, centre, *rows.fold(STRIP, measure, jnp.stack([zeros, zeros])))

    def take(self, index: jax.Array, dtype: Any) -> Taken:
        X = self.X[index, : len(self.centre)] - self.centre
        return Taken(index, X.astype(dtype), self.squares[index].astype(dtype))

    def between(self, left: Taken, right: Taken, dtype: Any) -> jax.Array:
        if isinstance(self.kernel, Precomputed):
            return self.X[left.members[:, None], right.members].astype(dtype)
        return self.kernel.astype(dtype).given_squares(left.X, right.X, left.squares, right.squares)

    def block(self, index: jax.Array, dtype: Any) -> jax.Array:
        """K[index, index]"""
        taken = self.take(index, dtype)
        return self.between(taken, taken, dtype)

    def rounded_sizes(self, live: jax.Array) -> jax.Array:
        """For each row, the size of the numbers that are rounded in computing its values against the live rows."""
        own = jnp.where(live, self.magnitude, 0)
        return own if self.kernel.local else jnp.sqrt(own) * jnp.sqrt(own.max())

    def float32_error(self) -> jax.Array:
        """The typical error in a sample of float32 kernel values. It shows what `magnitude` cannot know."""
        sample = self.live.sample()
        return jnp.abs(self.block(sample, jnp.float32) - self.block(sample, jnp.float64)).mean()
