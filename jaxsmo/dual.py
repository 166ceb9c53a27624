"""The one problem that the solvers know.

    maximise  y·a − ½ a·Ka   subject to   lo ≤ a ≤ hi  and  Σa = 0

For classification a = yα. The gradient g = y − Ka is the textbook's error vector, negated and without
the bias: Eᵢ = f(xᵢ) − yᵢ = b − gᵢ. So Eⱼ − Eᵢ = gᵢ − gⱼ, and b is needed only at the end.
"""

from typing import NamedTuple

from jaxsmo.arrays import Array

# The least curvature that a step divides by. Duplicate rows have none, and an indefinite kernel can have
# less: the step then runs to the edge of the box.
TAU = 1e-12


class Dual(NamedTuple):
    y: Array  # (n,) the linear term
    lo: Array  # (n,)
    hi: Array  # (n,)

    @property
    def live(self) -> Array:
        """The rows that take part. A box of width zero removes a row: zero weights, padding, duplicates."""
        return self.lo < self.hi

    @property
    def unbounded(self) -> Array:
        return (self.hi - self.lo == float("inf")).any()


class Solution(NamedTuple):
    a: Array  # (n,)
    b: Array
    objective: Array
    gap: Array  # the largest gᵢ − gⱼ over the pairs that can move, or 0
    steps: Array
    status: Array
    w: Array = None  # Σ aᵢxᵢ, for the linear kernel
