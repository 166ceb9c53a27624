"""Equal rows with equal labels are one variable with a wider box."""

from typing import NamedTuple

import numpy as np

from jaxsmo.arrays import Array
from jaxsmo.dual import Dual

# Rows compared at a time, to bound the memory that comparing takes.
CHUNK = 4096


class Duplicates(NamedTuple):
    first: np.ndarray  # for each row, the first live row that equals it

    @staticmethod
    def find(X: np.ndarray, dual: Dual) -> "Duplicates":
        live = np.flatnonzero(dual.live)
        # Not `@`: BLAS rounds a row by its place, and its threads would go on spinning beside the solver's.
        digest = np.einsum("ij,j->i", X, np.sin(np.arange(1.0, X.shape[1] + 1))) + np.e * dual.y
        _, earliest, group = np.unique(digest[live], return_index=True, return_inverse=True)
        first = np.arange(len(X))
        first[live] = live[earliest[group]]
        suspects = np.flatnonzero(first != np.arange(len(X)))
        for start in range(0, len(suspects), CHUNK):
            rows = suspects[start : start + CHUNK]
            differ = (X[rows] != X[first[rows]]).any(axis=1) | (dual.y[rows] != dual.y[first[rows]])
            first[rows[differ]] = rows[differ]
        return Duplicates(first)

    def total(self, values: Array) -> np.ndarray:
        """Each group's sum at its first row, and 0 at the others."""
        return np.bincount(self.first, values, len(self.first))

    def merge(self, dual: Dual) -> Dual:
        return Dual(dual.y, self.total(dual.lo), self.total(dual.hi))

    def split(self, a: np.ndarray, dual: Dual) -> np.ndarray:
        """Share each group's variable out, filling one row at a time so that support vectors stay few."""
        bound = np.where(a[self.first] > 0, dual.hi, dual.lo)
        full = (a == self.total(bound))[self.first]
        shares = np.where(full, bound, a)
        rows = np.flatnonzero(~full & (a != 0)[self.first] & (np.bincount(self.first)[self.first] > 1))
        left = a.copy()
        for row, group in zip(rows.tolist(), self.first[rows].tolist(), strict=True):
            shares[row] = min(left[group], bound[row], key=abs)
            left[group] -= shares[row]
        return shares
