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
    return (X * X).sum(axis=1)


@dataclass(frozen=True)
class Split:
    head: Sparse
    tail: Sparse
    squares: np.ndarray  # of whole rows

    def __getitem__(self, rows: Any) -> "Split":
        return Split(self.head[rows], self.tail[rows], self.squares[rows])


class Columns(NamedTuple):
    """The columns that some rows use. No other can add to a product with them, so the nominal width costs nothing."""

    used: np.ndarray
    in_head: np.ndarray

    @staticmethod
    def of(X: Sparse) -> "Columns":
        used, counts = np.unique(X.indices if X.nnz else [0], return_counts=True)
        in_head = (counts >= min(HEAD_FILL * X.shape[0], counts.max())) | (len(used) <= ALL_HEAD)
        return Columns(used, in_head)

    def split(self, X: Sparse) -> Split:
        place = np.minimum(np.searchsorted(self.used, X.indices), len(self.used) - 1)
        values = np.where(self.used[place] == X.indices, X.data, 0)
        narrow = type(X)((values, place.astype(X.indptr.dtype), X.indptr), shape=(X.shape[0], len(self.used)))
        return Split(narrow[:, self.in_head], narrow[:, ~self.in_head], row_squares(X))


class Factor:
    """Rows Z, ready to give X @ Z.T for one strip X after another."""

    def __init__(self, Z: Split, dtype: Any) -> None:
        self.dtype, self.head, self.tail = dtype, Z.head.astype(dtype).toarray().T, Z.tail.T.tocsr().astype(dtype)

    def products(self, X: Split, out: np.ndarray | None = None) -> np.ndarray:
        out = np.matmul(X.head.astype(self.dtype).toarray(), self.head, out=out)
        if self.tail.nnz:
            out += (X.tail.astype(self.dtype) @ self.tail).toarray()
        return out
