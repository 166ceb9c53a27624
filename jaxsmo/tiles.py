"""Kernel values times coefficients, in compiled calls of one shape, whatever the number of rows."""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsmo.arrays import COMPILER_OPTIONS, aligned_empty, padded
from jaxsmo.kernels import Kernel
from jaxsmo.sparse import Sparse

# One block of kernel values is TILE support vectors × STRIP rows.
TILE, STRIP = 128, 512
TILES_A_CALL = 32


class Prepared(NamedTuple):
    """Rows as a kernel takes them."""

    dense: np.ndarray  # centred, or the head of sparse rows
    tail: Sparse | None
    squares: np.ndarray


class Tiles:
    """Support vectors, with each class filled up to whole tiles by copies that have no coefficient."""

    def __init__(self, kernel: Kernel, support: Prepared, coef: np.ndarray, counts: np.ndarray, dtype: Any) -> None:
        rows, tail, squares = support
        self.shape, self.tiles = coef.shape[:-1], -(-np.asarray(counts) // TILE)
        self.starts = np.cumsum(self.tiles) - self.tiles
        count, functions = self.tiles.sum(), int(np.prod(self.shape))
        places = np.arange(len(rows)) + (self.starts * TILE - np.cumsum(counts) + counts).repeat(counts)
        source = np.zeros(count * TILE, int)
        source[places] = np.arange(len(rows))
        self.tail = tail[source].astype(dtype) if tail is not None and tail.nnz else None
        flat = np.zeros((1 if functions == 1 else max(8, 1 << (functions - 1).bit_length()), count * TILE), dtype)
        flat[:functions, places] = coef.reshape(functions, -1)

        def stored(tiles: np.ndarray) -> np.ndarray:
            """With room at the end for any call's view. That room is never read."""
            array = aligned_empty((count + TILES_A_CALL, *tiles.shape[1:]), dtype)
            array[:count] = tiles
            return array

        self.parts = [
            stored(
                padded(rows[source], len(source), kernel.padded_width(rows.shape[1]), dtype).reshape(count, TILE, -1)
            ),
            stored(squares[source].reshape(count, TILE)),
            stored(flat.reshape(-1, count, TILE).swapaxes(0, 1)),
        ]

    def sums(self, kernel: Kernel, X: np.ndarray, squares: np.ndarray, tail: Sparse | None = None) -> np.ndarray:
        """(classes, *coef.shape[:-1], rows) Σ coefᵢ k(zᵢ, x) over each class, for at most STRIP rows."""
        n, dtype = len(X), self.parts[0].dtype
        strip, strip_squares = padded(X, STRIP, self.parts[0].shape[2], dtype), np.resize(squares, STRIP).astype(dtype)
        kernel, sums = kernel.astype(dtype), np.zeros((len(self.tiles), int(np.prod(self.shape)), n))
        parts: list[Any] = [*self.parts, None]
        if self.tail is not None and tail is not None:
            parts[-1] = aligned_empty((len(self.parts[0]), TILE, STRIP), dtype)
            columns = tail.tocsc()
            tail = type(tail)((columns.data.astype(dtype), columns.indices, columns.indptr), (tail.shape[1], STRIP))
            (self.tail @ tail).toarray(out=parts[-1].reshape(-1, STRIP)[: self.tail.shape[0]])
        for total, first, count in zip(sums, self.starts, self.tiles, strict=True):
            for done in range(0, count, TILES_A_CALL):
                views = jax.tree.map(itemgetter(slice(first + done, first + done + TILES_A_CALL)), parts)
                result = _sum_tiles(kernel, views, np.int32(min(count - done, TILES_A_CALL)), strip, strip_squares)
                total += np.asarray(result)[: len(total), :n]
        return sums.reshape(len(sums), *self.shape, n)


@partial(jax.jit, compiler_options=COMPILER_OPTIONS)
def _sum_tiles(kernel: Kernel, tiles: list[Any], count: Any, X: jax.Array, squares: jax.Array) -> jax.Array:
    Z, Z_squares, coef, tail_products = tiles

    def add(k: jax.Array, total: jax.Array) -> jax.Array:
        products = kernel.products(Z[k], X) + (0 if tail_products is None else tail_products[k])
        return total + coef[k] @ kernel.of_products(products, Z_squares[k][:, None], squares)

    return lax.fori_loop(jnp.int32(0), count, add, jnp.zeros((coef.shape[1], STRIP), jnp.float64))
