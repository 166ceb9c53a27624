"""How a fit ended."""

import warnings
from enum import IntEnum

from jaxsmo.dual import Solution

# `converged` promises a float64 gap of at most this multiple of `tol`.
GAP_SLACK = 1.5


class Status(IntEnum):
    """The values of `model.status`."""

    CONVERGED = 0
    OUT_OF_STEPS = 1
    PRECISION_LIMIT = 2
    INVALID_INPUT = 3


class ConvergenceWarning(UserWarning):
    """A fit stopped before its gap reached `tol`."""


def report(solution: Solution, tol: float, unbounded: bool) -> None:
    """Turn a concrete fit's bad status into an error, or a warning with a remedy. `unbounded`: C is infinite."""
    if unbounded and solution.status != Status.OUT_OF_STEPS and not solution.gap <= max(1, GAP_SLACK * tol):
        raise ValueError("C is infinite, but this kernel does not separate the classes; use a finite C")
    if solution.status == Status.INVALID_INPUT:
        raise ValueError("the kernel's values are not finite in float64; scale X, or lower gamma or degree")
    if solution.status == Status.CONVERGED:
        return
    cause, remedy = {
        Status.OUT_OF_STEPS: ("ran out of steps", "raise max_steps"),
        Status.PRECISION_LIMIT: ("reached the limit of float64", "raise tol"),
    }[Status(int(solution.status))]
    warnings.warn(
        f"the fit {cause} after {solution.steps} steps, with a gap of {solution.gap:.3g} for a tol of {tol:.3g}; "
        f"scale X, lower C, or {remedy}",
        ConvergenceWarning,
        stacklevel=3,
    )
