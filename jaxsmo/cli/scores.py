"""LIBSVM's measures of predictions against labels."""

import math
from typing import Any

import numpy as np


def accuracy(predicted: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    if not (predicted.dtype.kind in "biuf" and y.dtype.kind in "biuf"):
        predicted, y = predicted.astype(str), y.astype(str)
    correct = int((predicted == y).sum())
    return {"accuracy": correct / len(y), "correct": correct}


def regression(predicted: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    ours, theirs = predicted - predicted.mean(), y - y.mean()
    spread = float(ours @ ours) * float(theirs @ theirs)
    return {
        "mean_squared_error": float(np.mean((predicted - y) ** 2)),
        "squared_correlation": float(ours @ theirs) ** 2 / spread if spread else math.nan,
    }
