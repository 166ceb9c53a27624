"""Inner products of sparse rows. SciPy is never imported here: a caller who has such rows has done so.

In text and its like, a few columns hold most of the work. Those, the head, are multiplied as dense strips.
The rest, the tail, stay sparse.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Sparse: TypeAlias = Any  # a `scipy.sparse.csr_array`

# A column that is filled at least this much is quicker to multiply as a dense one.
HEAD_FILL = 1 / 48
PREDICTION_HEAD_FILL = 1 / 28  # where the tail is multiplied in larger strips
# Up to this many columns in use, all of them are the head, which saves the tail's passes.
ALL_HEAD = 320


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def as_csr(X: Any) -> Sparse:
    """A float64 copy with sorted indices, and with no entry stored twice."""
    from scipy.sparse import csr_array

    copy = csr_array(X, dtype=float, copy=True)
    copy.sum_duplicates()
    return copy


def row_squares(X: Sparse) -> np.ndarray:
    return np.bincount(np.arange(X.shape[0]).repeat(np.diff(X.indptr)), X.data**2, X.shape[0])


@dataclass(frozen=True)
class Split:
    head: Sparse
    tail: Sparse
    squares: np.ndarray  # of whole rows

    @property
    def shape(self) -> tuple[int]:
        return self.squares.shape

    def __getitem__(self, rows: Any) -> "Split":
        return Split(self.head[rows], self.tail[rows], self.squares[rows])


class Columns(NamedTuple):
    """The columns that some rows use. No other can add to a product with them, so the nominal width costs nothing."""

    used: np.ndarray
    in_head: np.ndarray

    @staticmethod
    def of(X: Sparse, fill: float = HEAD_FILL) -> "Columns":
        used, counts = np.unique(X.indices if X.nnz else [0], return_counts=True)
        in_head = (counts >= min(fill * X.shape[0], counts.max())) | (len(used) <= ALL_HEAD)
        return Columns(used, in_head)

    def split(self, X: Sparse) -> Split:
        if self.used[-1] < 16 * X.nnz:  # a table is quicker than a search
            table = np.zeros(self.used[-1] + 1, np.int32)
            table[self.used] = np.arange(len(self.used))
            place = table.take(X.indices, mode="clip")
        else:
            place = np.minimum(np.searchsorted(self.used, X.indices), len(self.used) - 1)
        known, in_head = self.used[place] == X.indices, self.in_head[place]

        def part(columns: np.ndarray, entries: np.ndarray) -> Sparse:
            starts, numbers = np.concatenate([[0], np.cumsum(entries)])[X.indptr], np.cumsum(columns) - 1
            arrays = X.data[entries], numbers[place[entries]].astype(X.indptr.dtype), starts.astype(X.indptr.dtype)
            return type(X)(arrays, shape=(X.shape[0], columns.sum()))

        return Split(part(self.in_head, known & in_head), part(~self.in_head, known & ~in_head), row_squares(X))


class Factor:
    """Rows Z, ready to give X @ Z.T for one strip X after another."""

    def __init__(self, Z: Split, dtype: Any) -> None:
        self.dtype, self.head, self.tail = dtype, Z.head.astype(dtype).toarray().T, Z.tail.T.tocsr().astype(dtype)

    def products(self, X: Split, out: np.ndarray | None = None) -> np.ndarray:
        out = np.matmul(X.head.astype(self.dtype).toarray(), self.head, out=out)
        if self.tail.nnz:
            out += (X.tail.astype(self.dtype) @ self.tail).toarray()
        return out
