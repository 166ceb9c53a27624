"""The data as a search's SVMs see it: one view for all folds or, behind a pipeline's earlier steps, one for each."""

import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array

from jaxsmo.arrays import Array
from jaxsmo.estimators.base import SVM
from jaxsmo.multiclass.training import Data
from jaxsmo.sparse import as_csr


class Sample(NamedTuple):
    """The arguments of `fit`, and the folds."""

    X: Any
    y: Any
    splits: list[tuple[np.ndarray, np.ndarray]]
    fit_params: dict[str, Any]

    def at(self, rows: np.ndarray) -> tuple[Any, Any]:
        return _safe_indexing(self.X, rows), None if self.y is None else _safe_indexing(self.y, rows)


class View(NamedTuple):
    reader: SVM  # which has read `data`, and holds what that tells: classes and feature names
    data: Data
    weight: dict[int, np.ndarray]  # for each fold that it serves, the weight of each row of `data`
    front: Pipeline | None  # fitted on its one fold

    @staticmethod
    def of_all_folds(svm: SVM, sample: Sample, weight: Any) -> "View":
        """A fold is a set of weights, so its held-out rows take no part."""
        reader = clone(svm)
        data, weight = reader._read(sample.X, sample.y, weight)
        counts = (np.bincount(np.arange(len(weight))[train], minlength=len(weight)) for train, _ in sample.splits)
        return View(
            reader, reader._with_kernel_values(data), {fold: weight * own for fold, own in enumerate(counts)}, None
        )

    @staticmethod
    def of_fold(svm: SVM, X: Any, y: Any, weight: Any, fold: int, front: Pipeline) -> "View":
        reader = clone(svm)
        data, weight = reader._read(X, y, weight)
        return View(reader, reader._with_kernel_values(data), {fold: weight}, front)

    def rows(self, sample: Sample, index: np.ndarray) -> Array:
        """These rows of the sample, as an `Expansion` takes them."""
        if self.front is None:
            return self.data.X[index]
        X = self.front.transform(sample.at(index)[0])
        if callable(self.reader.kernel):
            return self.reader._apply_function(X)
        X = check_array(X, accept_sparse="csr", dtype=float)
        return as_csr(X) if sparse.issparse(X) else X

    def informed(self, svm: SVM) -> SVM:
        """A copy of `svm` that stands where it would after reading the data."""
        informed = copy.copy(self.reader)
        informed.__dict__.update(svm.get_params(deep=False))
        return informed


def fit_front(front: Pipeline, sample: Sample, fold: int) -> tuple[Pipeline, Any, Any]:
    """The earlier steps, fitted on one fold's training rows alone; those rows, transformed; and their targets."""
    train, front = sample.splits[fold][0], clone(front)
    X, y = sample.at(train)
    own = {name: value for name, value in sample.fit_params.items() if name.split("__")[0] in front.named_steps}
    own = {name: _safe_indexing(value, train) if np.ndim(value) else value for name, value in own.items()}
    return front, front.fit_transform(X, y, **own), y
