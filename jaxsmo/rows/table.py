"""The rows of X on the host, as a source of whole matrices of products for small subsets of them.

A matrix of products serves every kernel of one type, so a sweep over γ computes distances once.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxsmo.arrays import COMPILER_OPTIONS, Array, aligned_empty, padded, sample_of
from jaxsmo.kernels import Custom, Kernel, Precomputed
from jaxsmo.sparse import Columns, Factor, is_sparse
from jaxsmo.tiles import STRIP, Prepared, Tiles

TILE, BAND = 256, 1024  # rows at a time


class DenseTable:
    def __init__(self, kernel: Kernel, X: np.ndarray, used: np.ndarray, reused: bool) -> None:
        self.reused, self.width = reused, kernel.padded_width(X.shape[1])
        self.kernel, self.X, self.centre = kernel, X, kernel.centre(X[sample_of(used)])

    def centred(self, rows: np.ndarray, dtype: str, count: int | None = None) -> np.ndarray:
        """Of these rows, those beyond `count` are padding."""
        if dtype == "float32" and self.reused:
            return np.take(self._rounded, rows, axis=0, out=aligned_empty((len(rows), self.width), dtype), mode="clip")
        return padded(self.X[rows[:count]], len(rows), self.width, dtype, self.centre)

    @cached_property
    def _rounded(self) -> np.ndarray:
        return padded(self.X, len(self.X), self.width, np.float32, self.centre)

    def products(self, rows: np.ndarray, counts: np.ndarray, dtype: str, buffer: Any) -> jax.Array:
        """(subsets, m, m) for (subsets, m) row numbers. `buffer` is an earlier result, to write over."""
        Z = self.centred(rows.ravel(), dtype).reshape(*rows.shape, -1)
        return _all_products(self.kernel if isinstance(self.kernel, Custom) else Kernel(), Z, buffer)

    def exact(self, kernel: Kernel, targets: np.ndarray, support: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """coef @ K[support, targets], in float64."""
        Z, X = self.X[support] - self.centre, self.X[targets] - self.centre
        tiles = Tiles(kernel, Prepared(Z, None, kernel.squares(Z)), coef, np.array([len(Z)]), float)
        strips = (X[start : start + STRIP] for start in range(0, len(X), STRIP))
        return np.concatenate([tiles.sums(kernel, strip, kernel.squares(strip))[0] for strip in strips], axis=-1)

    def weights(self, rows: np.ndarray, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """w for each row of `coef`, and what centring added to its b."""
        w = np.einsum("tm,md->td", coef, self.X[rows] - self.centre)
        return w, np.einsum("td,d->t", w, self.centre)


class HostTable:
    """Products that come from the host: those of sparse rows, or a precomputed kernel's values."""

    def __init__(self, kernel: Kernel, X: Array, used: np.ndarray, keep_all: bool) -> None:
        self.matrix, self.place = None, np.arange(X.shape[0])  # of each row in the matrix
        if isinstance(kernel, Precomputed):
            self.matrix, self.squares = X.T, np.diagonal(X)  # see `Points.between`
            return
        self.split = Columns.of(X[used]).split(X)
        self.squares = self.split.squares
        if keep_all:  # in the order of use, which keeps a class together
            self.matrix, self.place[used] = self._all_products(used), np.arange(len(used))

    def _all_products(self, rows: np.ndarray) -> np.ndarray:
        """One triangle is computed, and mirrored."""
        ordered, matrix = self.split[rows], np.empty((len(rows), len(rows)))
        for start in range(0, len(rows), BAND):
            own, factor = slice(start, start + BAND), Factor(ordered[start : start + BAND], float)
            for first in range(start, len(rows), BAND):
                part = slice(first, first + BAND)
                matrix[own, part] = factor.products(ordered[part], out=matrix[part, own]).T
        return matrix

    def _block(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix[self.place[left, None], self.place[right]]
        factor, block = Factor(self.split[right], float), np.empty((len(left), len(right)))
        for start in range(0, len(left), TILE):
            factor.products(self.split[left[start : start + TILE]], out=block[start : start + TILE])
        return block

    def products(self, rows: np.ndarray, counts: np.ndarray, dtype: str, buffer: Any) -> np.ndarray:
        products = aligned_empty((*rows.shape, rows.shape[1]), dtype)
        for matrix, index, count in zip(products, rows, counts, strict=True):
            matrix[:count, :count] = self._block(index[:count], index[:count])
            matrix[count:], matrix[:count, count:] = 0, 0
        return products

    def exact(self, kernel: Kernel, targets: np.ndarray, support: np.ndarray, coef: np.ndarray) -> np.ndarray:
        values = kernel.of_products(self._block(support, targets), self.squares[support, None], self.squares[targets])
        return np.einsum("ts,sr->tr", coef, values)  # not `@`, whose threads would spin beside the solver's


Table = DenseTable | HostTable


def table_of(kernel: Kernel, X: Array, subsets: Sequence[np.ndarray], memory: int) -> Table:
    rows = np.concatenate(subsets)
    used = rows[np.sort(np.unique(rows, return_index=True)[1])] if len(subsets) > 1 else rows
    if not (is_sparse(X) or isinstance(kernel, Precomputed)):
        return DenseTable(kernel, X, used, reused=len(subsets) > 1)
    return HostTable(kernel, X, used, keep_all=sum(len(own) ** 2 for own in subsets) > len(used) ** 2 <= memory / 16)


# A buffer is donated, because fresh pages cost more than the values that are written to them.
_compile_in_place = partial(jax.jit, donate_argnames="buffer", keep_unused=True, compiler_options=COMPILER_OPTIONS)


@_compile_in_place
def _all_products(kernel: Kernel, Z: jax.Array, buffer: jax.Array | None) -> jax.Array:
    kernel = kernel.astype(Z.dtype)
    return kernel.products(Z[0], Z[0])[None] if len(Z) == 1 else jax.vmap(kernel.products)(Z, Z)


@_compile_in_place
def values_of(kernel: Kernel, products: jax.Array, buffer: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """The kernel matrices, and their rows' squares."""
    squares = products.reshape(len(products), -1)[:, :: products.shape[1] + 1]
    squares = lax.optimization_barrier(squares)  # or each value would fetch its own
    return kernel.astype(products.dtype).of_products(products, squares[:, :, None], squares[:, None]), squares
