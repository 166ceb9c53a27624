"""Support vector machines trained with SMO, in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxsmo import reference
    from jaxsmo.fit import fit_svc
    from jaxsmo.kernels import RBF, Linear, Polynomial, Precomputed, Sigmoid
    from jaxsmo.model import Model
    from jaxsmo.status import ConvergenceWarning, Status

__all__ = [
    "RBF",
    "ConvergenceWarning",
    "Linear",
    "Model",
    "Polynomial",
    "Precomputed",
    "Sigmoid",
    "Status",
    "fit_svc",
    "reference",
]

# Names load on first use, so that a caller pays only for what it touches.
_HOMES = {
    "fit": ["fit_svc"],
    "kernels": ["RBF", "Linear", "Polynomial", "Precomputed", "Sigmoid"],
    "model": ["Model"],
    "status": ["ConvergenceWarning", "Status"],
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jaxsmo' has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxsmo.{home}"), name)
    return import_module(f"jaxsmo.{name}")


def __dir__() -> list[str]:
    return __all__
