"""A fitted model: f(x) = Σ coefᵢ k(xᵢ, x) + b."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsmo.arrays import COMPILER_OPTIONS, Array, full_precision, is_traced, namespace, pad_rows, padded_size
from jaxsmo.dual import Solution
from jaxsmo.inputs import as_matrix, finite, require
from jaxsmo.kernels import Kernel, Precomputed
from jaxsmo.rows import Subset
from jaxsmo.status import Status

# Rows to predict × support vectors, in one block of kernel values.
TILE = 2048, 256


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Model:
    """A pytree. Its leaves are float64 NumPy arrays after a concrete fit, and JAX arrays after a traced one."""

    coef: Array = field(repr=False)  # (n,) yᵢαᵢ
    b: Array
    objective: Array  # of the dual, which is maximised
    gap: Array  # the largest violation of the optimality conditions, in float64
    steps: Array
    status: Array  # a value of `Status`
    kernel: Kernel
    X: Array = field(repr=False)  # the training rows; no columns if the kernel is precomputed
    classes: Array  # the negative and the positive label, as they were given
    weights: Array = field(repr=False)  # w, or None

    @staticmethod
    def of(solution: Solution, kernel: Kernel, X: Array, classes: Array) -> "Model":
        kept = namespace(X).zeros((len(X), 0), X.dtype) if isinstance(kernel, Precomputed) else X
        return Model(*solution[:-1], kernel, kept, classes, solution.w)

    @property
    def alpha(self) -> Array:
        return abs(self.coef)

    @property
    def converged(self) -> Array:
        """Whether the gap, recomputed in float64, is within 1.5 × tol."""
        return self.status == int(Status.CONVERGED)

    @property
    def w(self) -> Array:
        """The normal of the separating plane, Σ coefᵢ xᵢ."""
        if self.weights is None:
            raise AttributeError("w exists only for the Linear kernel")
        return self.weights

    def decision_function(self, X: Array) -> Array:
        """f(x) for each row of X. Outside a trace, it is computed in float64 and returned as a NumPy array."""
        if self.coef.ndim != 1:
            raise ValueError("this is a batch of models: call jax.vmap(lambda m: m.decision_function(X))(models)")
        traced = is_traced(self, X) or self.kernel.closes_over_tracer(self.X)
        X, precomputed = as_matrix(X, traced), isinstance(self.kernel, Precomputed)
        width = len(self.X) if precomputed else self.X.shape[1]
        if X.shape[1] != width:
            unit = "training rows, and a precomputed kernel needs a column for each" if precomputed else "features"
            raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {width} {unit}")
        if not traced:
            require([finite("X", X)])
        model = self if traced else jax.tree.map(np.asarray, self)
        if precomputed or model.weights is not None:
            with jax.default_matmul_precision("highest"):
                return X @ (model.coef if precomputed else model.weights) + model.b
        expand = _expand if traced else _expand_from_host
        return expand(model.kernel, model.X, model.coef, X) + model.b

    def predict(self, X: Array) -> Array:
        """The label of each row of X. A decision of exactly 0 gives the positive one."""
        decision = self.decision_function(X)
        return namespace(decision).where(decision >= 0, self.classes[1], self.classes[0])


def _expand(kernel: Kernel, rows: Array, coef: Array, X: jax.Array) -> jax.Array:
    """Σ coefᵢ k(rowsᵢ, x) over the support vectors, in tiles. Its loops have a fixed length, so it has a gradient."""
    rows, coef, kernel = jnp.asarray(rows, X.dtype), jnp.asarray(coef, X.dtype), kernel.astype(X.dtype)
    support, size = Subset.where(coef != 0), min(TILE[1], len(coef))
    positions = jnp.arange(-(-len(coef) // size) * size).reshape(-1, size)
    tiles = support.members[jnp.minimum(positions, support.size - 1)], positions < support.size
    centre = kernel.centre(lax.stop_gradient(rows), support.sample())

    def decide(queries: jax.Array) -> jax.Array:
        def product(index: jax.Array, real: jax.Array) -> jax.Array:
            return kernel(queries - centre, rows[index] - centre) @ jnp.where(real, coef[index], 0)

        @jax.checkpoint
        def add(total: jax.Array, tile: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            return lax.cond(tile[1][0], lambda: total + product(*tile), lambda: total), None

        return lax.scan(add, jnp.zeros(len(queries), X.dtype), tiles)[0]

    parts = max(1, -(-len(X) // TILE[0]))
    padded = jnp.pad(X, ((0, -len(X) % parts), (0, 0)), mode="edge")
    with jax.default_matmul_precision("highest"):
        return lax.map(decide, padded.reshape(parts, len(padded) // parts, X.shape[1])).reshape(-1)[: len(X)]


_compiled_expand = partial(jax.jit, compiler_options=COMPILER_OPTIONS)(_expand)


def _expand_from_host(kernel: Kernel, rows: np.ndarray, coef: np.ndarray, X: np.ndarray) -> np.ndarray:
    """`_expand` in float64, on shapes that are rounded up so that few need compiling."""
    support = np.flatnonzero(coef)
    if not len(support) or not len(X):
        return np.zeros(len(X))
    size = padded_size(len(support))
    with full_precision():
        rows, coef = jax.device_put((pad_rows(rows[support], size), np.pad(coef[support], (0, size - len(support)))))
        tiles = (X[start : start + TILE[0]] for start in range(0, len(X), TILE[0]))
        parts = [_compiled_expand(kernel, rows, coef, pad_rows(tile, padded_size(len(tile)))) for tile in tiles]
    return np.concatenate(parts)[: len(X)]
