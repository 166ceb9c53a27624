"""The training rows, seen through a kernel."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsmo.kernels import Kernel, Precomputed
from jaxsmo.rows.subset import Subset

STRIP = 1024


class Points(NamedTuple):
    kernel: Kernel
    X: jax.Array
    centre: jax.Array  # subtracted in float64, before any rounding to float32
    live: Subset

    @staticmethod
    def of(kernel: Kernel, X: jax.Array, live: jax.Array) -> "Points":
        rows = Subset.where(live)
        return Points(kernel, X, kernel.centre(X, rows.sample()).astype(jnp.float64), rows)

    def take(self, index: jax.Array, dtype: Any) -> jax.Array:
        """What `between` needs to know of these rows."""
        if isinstance(self.kernel, Precomputed):
            return index
        return (self.X[index] - self.centre).astype(dtype)

    def between(self, left: jax.Array, right: jax.Array, dtype: Any) -> jax.Array:
        if isinstance(self.kernel, Precomputed):
            return self.X[left[:, None], right].astype(dtype)
        return self.kernel.astype(dtype)(left, right)

    def block(self, left: jax.Array, right: jax.Array, dtype: Any) -> jax.Array:
        """K[left, right]"""
        return self.between(self.take(left, dtype), self.take(right, dtype), dtype)

    def magnitude(self, live: jax.Array) -> jax.Array:
        """For each row, the size of the numbers that are rounded in computing its kernel values."""
        if isinstance(self.kernel, Precomputed):
            own = jnp.abs(jnp.diagonal(self.X)).astype(jnp.float64)
        else:
            own = lax.map(lambda i: self.kernel.magnitude(self.take(i[None], float))[0], jnp.arange(len(live)), batch_size=STRIP)
        own = jnp.where(live, own, 0)
        return own if self.kernel.local else jnp.sqrt(own) * jnp.sqrt(own.max())

    def float32_error(self) -> jax.Array:
        """The typical error in a sample of float32 kernel values. It shows what `magnitude` cannot know."""
        sample = self.live.sample()
        return jnp.abs(self.block(sample, sample, jnp.float32) - self.block(sample, sample, jnp.float64)).mean()
