"""What LIBSVM's -b 1 means where there are no classes: the noise of a regression, and a one-class model's deciles."""

import numpy as np

FOLDS = 5
OUTLIER_DEVIATIONS = 5
SIDE_MARKS = 5
LEAST_PROBABILITY = 0.001


def noise_scale(residuals: np.ndarray) -> float:
    """The σ of a Laplace distribution of held-out residuals, with the outliers of a first estimate left out."""
    sizes = abs(residuals)
    return float(sizes[sizes <= OUTLIER_DEVIATIONS * 2**0.5 * sizes.mean()].mean())


def density_marks(decisions: np.ndarray) -> np.ndarray:
    """Ten decision values, midway between the quintiles of the training rows on each side of 0."""
    outside, inside = np.sort(decisions[decisions < 0]), np.sort(decisions[decisions >= 0])
    if min(len(outside), len(inside)) < SIDE_MARKS:
        raise ValueError(
            f"-b 1 needs {SIDE_MARKS} training rows on each side of the boundary, but {len(outside)} are outside "
            f"and {len(inside)} inside; change -n, or leave -b out"
        )
    steps = np.arange(SIDE_MARKS)
    lower, upper = outside[steps * len(outside) // SIDE_MARKS], inside[(steps + 1) * len(inside) // SIDE_MARKS - 1]
    edges = np.concatenate([lower, [0], upper])
    return (edges[:-1] + edges[1:]) / 2


def normal_probability(decisions: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return np.clip(np.searchsorted(marks, decisions, "right") / len(marks), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
