"""Solving concrete duals, one or thousands: which solver takes each, what they share, and on which core."""

import numpy as np

from jaxsmo.engine.many import Series, solve_many
from jaxsmo.engine.one import solve_one

__all__ = ["Series", "solve_many", "solve_one"]

# Once glibc has freed a block this large, it recycles smaller ones. Fresh pages would cost a small fit a third.
np.empty(2**25 - 2**16, np.uint8)
