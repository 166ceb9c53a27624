"""A grid search whose fits share their work."""

from jaxsmo.sweep.search import SweepCV

__all__ = ["SweepCV"]
