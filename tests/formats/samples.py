"""Small data, all of one padded size, so that the tests share their compiled code."""

import numpy as np

RANDOM = np.random.RandomState(0)
LABELS = np.array([7, -2, 3, 11])[np.arange(96) % 4]  # not in sorted order
X = RANDOM.randn(96, 3) + 3 + 0.1 * LABELS[:, None]
TARGETS = np.sin(X[:, 0]) + X[:, 1]
QUERIES = RANDOM.randn(200, 3) * 1.5 + 3.5


def libsvm_text(X, y, first_index=1):
    items = (" ".join(f"{j}:{x!r}" for j, x in enumerate(row, first_index) if x) for row in X.tolist())
    return "".join(f"{label} {own}\n" for label, own in zip(np.asarray(y).tolist(), items, strict=True))


def table_text(rows, header=None, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in ([header] if header else []) + list(rows))


def assert_alike(first, second, X, **tolerance):
    """In every kind of prediction that the first makes; exactly, unless a tolerance is given."""
    for method in "predict", "decision_function", "predict_proba":
        if hasattr(first, method):
            expected, actual = getattr(first, method)(X), getattr(second, method)(X)
            if tolerance:
                np.testing.assert_allclose(actual, expected, **tolerance)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
