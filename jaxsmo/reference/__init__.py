"""SMO in plain float64 NumPy, to read and to check against. It shares no solver code with the JAX path."""

from jaxsmo.reference.textbook import platt_smo, simplified_smo

__all__ = ["platt_smo", "simplified_smo"]
