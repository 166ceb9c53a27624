"""The benchmark's problems: public data sets from a folder, or generated ones."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # ±1
    C: float
    gamma: float | None  # None for the linear kernel


def standardised(X: np.ndarray) -> np.ndarray:
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)


def signs(positive: np.ndarray) -> np.ndarray:
    return np.where(positive, 1.0, -1.0)


# name: the file that holds X and y, and the case that they make
PUBLIC: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray], Case]]] = {
    "a9a": ("a9a", lambda X, y: Case(X, signs(y > 0), 1, 0.05)),
    "a9a-linear": ("a9a", lambda X, y: Case(X, signs(y > 0), 0.05, None)),
    "w8a": ("w8a", lambda X, y: Case(X, signs(y > 0), 10, 0.05)),
    "ijcnn1": ("ijcnn1", lambda X, y: Case(X, signs(y > 0), 32, 2)),
    "cod-rna": ("cod_rna", lambda X, y: Case(X, signs(y > 0), 10, 0.125)),
    "mnist-parity": ("mnist", lambda X, y: Case(X / 255, signs(y % 2 == 0), 10, 0.02)),
    "letter-halves": ("letter", lambda X, y: Case(standardised(X), signs(y < 13), 10, 0.25)),
}


def clusters(n: int, features: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Standardised Gaussian clusters, four a class, with 1 % of the labels drawn at random."""
    from sklearn.datasets import make_classification

    informative = min(features, 20)
    X, y = make_classification(
        n,
        features,
        n_informative=informative,
        n_redundant=(features - informative) // 2,
        n_clusters_per_class=4,
        random_state=seed,
    )
    return standardised(X), signs(y == 1)


GENERATED: dict[str, Callable[[], Case]] = {
    "small": lambda: Case(*clusters(150, 6), 1, 1 / 6),
    "medium": lambda: Case(*clusters(3_000, 20), 10, 1 / 20),
    "narrow": lambda: Case(*clusters(40_000, 8), 10, 1 / 8),
    "wide": lambda: Case(*clusters(12_000, 500), 10, 1 / 500),
    "linear": lambda: Case(*clusters(15_000, 50), 0.1, None),
}


def load(name: str, folder: Path | None) -> Case:
    if folder is None:
        return GENERATED[name]()
    file, make = PUBLIC[name]
    with np.load(folder / f"{file}.npz") as data:
        return make(data["X"].astype(float), data["y"].astype(float))
