"""A traced fit, and its derivative, which comes from the optimality conditions and never from the loop."""

from jaxsmo.gradients.solve import solve_differentiably

__all__ = ["solve_differentiably"]
