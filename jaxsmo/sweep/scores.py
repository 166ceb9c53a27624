"""A search's table of scores: filling it in, keeping it in a checkpoint, and presenting it as `cv_results_`."""

import os
import zipfile
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from jaxsmo.files import replacing


class Scores:
    """`columns` holds a (cells, folds) array for each of "fit_time", "score_time", "test_accuracy" and so on."""

    def __init__(self, cells: int, folds: int, checkpoint: str | os.PathLike[str] | None, search: Any) -> None:
        """`search` is everything that decides the scores. A checkpoint of another search is refused."""
        self.done, self.failed = np.zeros((2, cells, folds), bool)
        self.columns: dict[str, np.ndarray] = {}
        self.starts: dict[str, np.ndarray] = {}  # the coefficients that unfinished series go on from
        self.path = None if checkpoint is None else Path(checkpoint)
        if self.path is not None:
            self.fingerprint = joblib.hash(_describe(search))
            if self.path.exists() and self.path.stat().st_size:
                self._load(self.path)
            self.save()  # so that a path that cannot be written fails before any work

    def record(self, cell: int, fold: int, values: dict[str, float] | None) -> None:
        """None is a fit that failed."""
        for name, value in (values or {}).items():
            self.columns.setdefault(name, np.full(self.done.shape, np.nan))[cell, fold] = value
        self.done[cell, fold], self.failed[cell, fold] = True, values is None

    def save(self) -> None:
        if self.path is not None:
            parts = {f"column {name}": column for name, column in self.columns.items()}
            parts |= {f"start {name}": start for name, start in self.starts.items()}
            with replacing(self.path) as file:
                np.savez(file, allow_pickle=False, search=self.fingerprint, done=self.done & ~self.failed, **parts)

    def _load(self, path: Path) -> None:
        try:
            with np.load(path) as file:
                saved = dict(file)
            fingerprint, done = saved["search"], saved["done"]
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise ValueError(f"{path} is not a checkpoint of a search, or is damaged; choose another path") from None
        if fingerprint != self.fingerprint:
            raise ValueError(
                f"the checkpoint {path} is from another search: its data, grid, estimator, folds or scoring differ "
                "(shuffled folds need a random_state); delete it or choose another path"
            )
        self.done = done
        for kind, target in (("column ", self.columns), ("start ", self.starts)):
            target.update({name.removeprefix(kind): saved[name] for name in saved if name.startswith(kind)})

    def results(self, candidates: list[dict[str, Any]], error_score: Any) -> dict[str, Any]:
        """As `GridSearchCV.cv_results_`."""
        results: dict[str, Any] = {}
        for name in ("fit_time", "score_time"):
            column = np.nan_to_num(self.columns[name])
            results |= {f"mean_{name}": column.mean(axis=1), f"std_{name}": column.std(axis=1)}
        for name in dict.fromkeys(name for candidate in candidates for name in candidate):
            results[f"param_{name}"] = _parameter_column(candidates, name)
        results["params"] = candidates
        for name in (name for name in self.columns if not name.endswith("_time") or name.startswith(("test", "train"))):
            column = np.where(self.failed, error_score, self.columns[name]) if self.failed.any() else self.columns[name]
            results |= {f"split{fold}_{name}": own for fold, own in enumerate(column.T)}
            results |= {f"mean_{name}": column.mean(axis=1), f"std_{name}": column.std(axis=1)}
            if name.startswith("test_"):
                loss = np.nan_to_num(-column.mean(axis=1), nan=np.inf)
                results[f"rank_{name}"] = rankdata(loss, method="min").astype(np.int32)
        return results


def _parameter_column(candidates: list[dict[str, Any]], name: str) -> np.ma.MaskedArray:
    values = {cell: candidate[name] for cell, candidate in enumerate(candidates) if name in candidate}
    numeric = all(isinstance(value, int | float | np.number | np.bool) for value in values.values())
    column = np.ma.masked_all(len(candidates), np.array([*values.values()]).dtype if numeric else object)
    for cell, value in values.items():
        column[cell] = value
    return column


def _describe(value: Any) -> Any:
    """Something to hash that is the same in another process, for functions and fitted estimators too."""
    if isinstance(value, BaseEstimator):
        ignored = ("verbose", "device")
        return type(value).__name__, _describe({k: v for k, v in value.get_params(False).items() if k not in ignored})
    if isinstance(value, dict):
        return [(key, _describe(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | set):
        return [_describe(item) for item in (sorted(value) if isinstance(value, set) else value)]
    if code := getattr(value, "__code__", None):
        return value.__qualname__, code.co_code, code.co_names, [c for c in code.co_consts if np.isscalar(c)]
    if callable(value):
        return (
            getattr(value, "__qualname__", type(value).__name__),
            _describe(getattr(value, "_kwargs", None)),
            repr(value).split(" at 0x")[0],
        )
    return value
