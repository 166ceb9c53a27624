"""Equal rows with equal targets are one row with wider boxes."""

from typing import NamedTuple

import numpy as np

from jaxsmo.arrays import Array
from jaxsmo.dual import Dual
from jaxsmo.sparse import is_sparse

# Rows compared at a time, to bound the memory that comparing takes.
CHUNK = 4096


class Duplicates(NamedTuple):
    first: np.ndarray  # for each row, the first live row that equals it

    @staticmethod
    def find(X: Array, dual: Dual) -> "Duplicates":
        n, live, target = X.shape[0], np.flatnonzero(dual.live), dual.y[0]
        if is_sparse(X):
            digest = type(X)((X.data * np.sin(X.indices + 1.0), X.indices, X.indptr), shape=X.shape).sum(axis=1)
        else:  # not `@`: BLAS rounds a row by its place, and its threads would go on spinning beside the solver's
            digest = np.einsum("ij,j->i", X, np.sin(np.arange(1.0, X.shape[1] + 1)))
        _, earliest, group = np.unique((digest + np.e * target)[live], return_index=True, return_inverse=True)
        first = np.arange(n)
        first[live] = live[earliest[group]]
        suspects = np.flatnonzero(first != np.arange(n))
        for start in range(0, len(suspects), CHUNK):
            rows = suspects[start : start + CHUNK]
            differ = ((X[rows] != X[first[rows]]).sum(axis=1) > 0) | (target[rows] != target[first[rows]])
            first[rows[differ]] = rows[differ]
        return Duplicates(first)

    def total(self, values: np.ndarray) -> np.ndarray:
        """On each side, each group's sum at its first row, and 0 at the others."""
        return np.stack([np.bincount(self.first, side, len(self.first)) for side in values])

    def merge(self, dual: Dual) -> Dual:
        return dual._replace(lo=self.total(dual.lo), hi=self.total(dual.hi))

    def split(self, a: np.ndarray, dual: Dual) -> np.ndarray:
        """Share each group's variable out, filling one row at a time so that support vectors stay few."""
        bound: Array = np.where(a[:, self.first] > 0, dual.hi, dual.lo)
        full = (a == self.total(bound))[:, self.first]
        shares, left = np.where(full, bound, a), a.copy()
        partly = ~full & (a != 0)[:, self.first] & (np.bincount(self.first)[self.first] > 1)
        for side, row in zip(*np.nonzero(partly), strict=True):
            shares[side, row] = min(left[side, self.first[row]], bound[side, row], key=abs)
            left[side, self.first[row]] -= shares[side, row]
        return shares
