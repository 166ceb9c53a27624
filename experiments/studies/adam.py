"""Adam (Kingma and Ba, 2015), for the studies that descend a gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

MEAN_DECAY, SQUARE_DECAY = 0.9, 0.999


class Adam(NamedTuple):
    parameters: Any
    mean: Any
    square: Any
    steps: jax.Array

    @staticmethod
    def at(parameters: Any) -> "Adam":
        zeros = jax.tree.map(jnp.zeros_like, parameters)
        return Adam(parameters, zeros, zeros, jnp.int32(0))

    def step(self, gradient: Any, rate: float) -> "Adam":
        steps = self.steps + 1
        mean = jax.tree.map(lambda m, g: MEAN_DECAY * m + (1 - MEAN_DECAY) * g, self.mean, gradient)
        square = jax.tree.map(lambda s, g: SQUARE_DECAY * s + (1 - SQUARE_DECAY) * g * g, self.square, gradient)
        size = rate * jnp.sqrt(1 - SQUARE_DECAY**steps) / (1 - MEAN_DECAY**steps)
        moved = jax.tree.map(lambda p, m, s: p - size * m / (jnp.sqrt(s) + 1e-8), self.parameters, mean, square)
        return Adam(moved, mean, square, steps)
