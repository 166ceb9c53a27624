"""Decision values for concrete rows: f(x) = Σ coefᵢ k(zᵢ, x) + b, for many f that share their support vectors zᵢ.

With more than two classes, the zᵢ are grouped by class and `coef` has LIBSVM's layout: pair (i, j) takes class i's
coefficients from row j − 1 and class j's from row i. Each kernel value is computed once for all pairs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxsmo.arrays import Array, full_precision, sample_of
from jaxsmo.kernels import Custom, Kernel, Linear, Precomputed
from jaxsmo.sparse import PREDICTION_HEAD_FILL, Columns, Split, as_csr, is_sparse
from jaxsmo.tiles import STRIP, Prepared, Tiles
from jaxsmo.watch import Watch, cores

# Up to this many kernel values, NumPy is done before a compiled call has begun.
FEW_VALUES = 2**19
# A float32 decision is trusted for its sign if it is this many times the expected error away from 0.
ERROR_FACTOR = 10
SUMMATION_ULPS = 16  # from adding up a tile's terms in float32


@dataclass(frozen=True, eq=False)
class Expansion:
    kernel: Kernel
    rows: Array  # the support vectors, dense or sparse; for `Precomputed`, their column numbers
    coef: np.ndarray  # (models, classes − 1, support vectors)
    intercept: np.ndarray  # (models, pairs)
    counts: np.ndarray  # support vectors in each class; one number if there is a single function

    def __reduce__(self) -> tuple[Any, ...]:  # without what is cached
        return Expansion, (self.kernel, self.rows, self.coef, self.intercept, self.counts)

    def decisions(self, X: Array) -> np.ndarray:
        """(models, pairs, rows), in float64."""
        return self.map(lambda decisions: decisions, X, signs_only=False)

    def map(self, finish: Callable[[np.ndarray], np.ndarray], X: Array, signs_only: bool) -> np.ndarray:
        """`finish(decisions)` for strips of rows, joined along the last axis.

        If only their signs matter, decisions are computed in float32, and again in float64 where a sign is in doubt.
        """
        n, kernel = X.shape[0], self.kernel
        if is_sparse(self.rows) and not isinstance(X, Split):
            X = self._frame.split(X if is_sparse(X) else as_csr(X))
        direct = isinstance(kernel, Precomputed) or (isinstance(kernel, Linear) and not is_sparse(self.rows))
        compiled = n * self.coef.shape[-1] > FEW_VALUES and not direct

        def strip(start: int) -> np.ndarray:
            part = X if n <= STRIP else X[start : start + STRIP]
            if is_sparse(part) and not is_sparse(self.rows):
                part = part.toarray()
            if not (compiled and signs_only) or isinstance(kernel, Custom):
                return finish(self._decide(part, np.float64, compiled)[0])
            decisions, squares = self._decide(part, np.float32, compiled)
            sure = (abs(decisions) > self._float32_error[..., None] * self._root_size(squares)).all(axis=(0, 1))
            doubtful.append(start + np.flatnonzero(~(sure & np.isfinite(decisions).all(axis=(0, 1)))))
            return finish(decisions)

        doubtful: list[np.ndarray] = []
        starts = range(0, max(n, 1), STRIP)
        with np.errstate(all="ignore"), full_precision():  # a user's kernel is a JAX function
            result = np.concatenate(Watch().map(strip, starts, cores()) if compiled else [*map(strip, starts)], axis=-1)
        if doubtful and len(again := np.sort(np.concatenate(doubtful))):
            result[..., again] = self.map(finish, X[again], signs_only=False)
        return result

    @cached_property
    def weights(self) -> Array:
        """(models × pairs, features) Σ coefᵢ zᵢ, which is sparse if the rows are."""
        if not is_sparse(self.rows):
            return self._pairs(self._by_class(self._support.dense)).reshape(self.intercept.size, -1)
        (models, width, count), pairs = self.coef.shape, self.intercept.shape[1]
        places = np.zeros((len(self.counts), width), int)  # of each class's rows of `coef`, among the pairs
        first, second = self._pair_classes
        places[first, np.maximum(second - 1, 0)] = places[second, first] = np.arange(pairs)
        pair = places.repeat(self.counts, axis=0).T + pairs * np.arange(models)[:, None, None]
        entries = self.coef.ravel(), (pair.ravel(), np.tile(np.arange(count), models * width))
        return type(self.rows)(entries, shape=(models * pairs, count)) @ self.rows

    def _decide(self, X: Array, dtype: Any, compiled: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The decisions and, from a kernel that has them, the rows' squares."""
        kernel, squares = self.kernel, None
        if isinstance(kernel, Precomputed):
            sums = self._by_class(X[:, self.rows].T)
        elif not (self.coef.size and X.shape[0]):
            sums = self._by_class(np.zeros((self.coef.shape[-1], X.shape[0])))
        elif isinstance(kernel, Linear) and not isinstance(X, Split):
            return (self.weights @ X.T).reshape(*self.intercept.shape, -1) + self.intercept[..., None], None
        else:
            own, (dense, tail, squares) = self._support, self._prepared(X)
            if compiled:
                sums = self._tiles(dtype).sums(kernel, dense, squares, tail)
            else:
                products = kernel.products(own.dense, dense) + (0 if tail is None else (own.tail @ tail.T).toarray())
                sums = self._by_class(kernel.of_products(products, own.squares[:, None], squares))
        return self._pairs(sums) + self.intercept[..., None], squares

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        """(classes, models, classes − 1, columns) from (support vectors, columns)."""
        coef, ends = self.coef.astype(float, copy=False), np.cumsum(self.counts)
        return np.stack([coef[..., a:b] @ values[a:b] for a, b in zip(ends - self.counts, ends, strict=True)])

    def _pairs(self, sums: np.ndarray) -> np.ndarray:
        if len(sums) == 1:
            return sums[0]
        first, second = self._pair_classes
        return (sums[first, :, second - 1] + sums[second, :, first]).swapaxes(0, 1)

    @cached_property
    def _pair_classes(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(len(self.counts), 1 if len(self.counts) > 1 else 0)

    def _prepared(self, X: Array) -> Prepared:
        if isinstance(X, Split):
            return Prepared(X.head.toarray(), X.tail, X.squares)
        centred = X - self._frame
        return Prepared(centred, None, self.kernel.squares(centred))

    @cached_property
    def _frame(self) -> Any:
        """What rows are prepared by: the support vectors' centre, or if they are sparse their columns."""
        if is_sparse(self.rows):
            return Columns.of(self.rows, PREDICTION_HEAD_FILL)
        return self.kernel.centre(sample_of(self.rows)) if len(self.rows) else np.zeros(self.rows.shape[1])

    @cached_property
    def _support(self) -> Prepared:
        return self._prepared(self._frame.split(self.rows) if is_sparse(self.rows) else self.rows)

    @cached_property
    def _float32_error(self) -> np.ndarray:
        """(models, pairs) the bound on a decision's error, for a row of size 1."""
        squared = Expansion(self.kernel, self.rows, self.coef**2, self.intercept, self.counts)
        norms = self._pairs(squared._by_class(self._root_size(self._support.squares)[:, None] ** 2))[..., 0] ** 0.5
        return ERROR_FACTOR * np.finfo(np.float32).epsneg / 2 * norms

    def _root_size(self, squares: Array) -> np.ndarray:
        kernel = self.kernel
        return (kernel.magnitude(squares) + SUMMATION_ULPS * abs(kernel.of_products(squares, squares, squares))) ** 0.5

    def _tiles(self, dtype: Any) -> Tiles:
        key = f"_tiles_{np.dtype(dtype)}"
        if key not in self.__dict__:
            self.__dict__[key] = Tiles(self.kernel, self._support, self.coef, self.counts, dtype)
        return self.__dict__[key]
