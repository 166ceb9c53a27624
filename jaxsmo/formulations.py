"""A learning problem, written as the one dual."""

from typing import Any, NamedTuple

import numpy as np

from jaxsmo import inputs
from jaxsmo.arrays import Array, namespace
from jaxsmo.dual import Dual
from jaxsmo.inputs import Rule
from jaxsmo.kernels import Kernel, KernelLike, Precomputed, as_kernel


class Formulation(NamedTuple):
    kernel: Kernel
    X: Array
    dual: Dual
    classes: Array
    rules: list[Rule]


def classification(X: Any, y: Any, C: Any, kernel: KernelLike, sample_weight: Any, traced: bool) -> Formulation:
    """C-SVC: with y = ±1 and a = yα, the box 0 ≤ αᵢ ≤ C × weightᵢ."""
    X, C, kernel = inputs.as_matrix(X, traced), inputs.as_scalar("C", C, traced), as_kernel(kernel)
    n, xp = len(X), namespace(X)
    if n < 2:
        raise ValueError(f"X must have at least 2 rows, but it has {n}")
    if isinstance(kernel, Precomputed) and X.shape != (n, n):
        raise ValueError(f"a precomputed kernel must be a square matrix, but X has shape {X.shape}")
    y = inputs.one_a_row("y", inputs.as_numbers("y, whose labels must be ±1, 0/1 or bool,", y, traced), n)
    weight = xp.ones(n) if sample_weight is None else inputs.as_floats("sample_weight", sample_weight, traced)
    live = inputs.one_a_row("sample_weight", weight, n) > 0

    label = y.astype(float)
    positive, negative = live & (label == 1), live & (label != 1)
    negative_label = xp.where((negative & (label == 0)).any(), 0, -1)
    rules = [
        inputs.finite("X", X),
        inputs.finite("y", label),
        inputs.finite("sample_weight", weight),
        inputs.positive("C", C),
        Rule(live.any(), "sample_weight has no value above 0"),
        Rule(
            ((label == negative_label) | ~negative).all(),
            "the labels in y must be ±1, 0/1 or bool, but they include {}",
            () if traced else (np.unique(y[live])[:5],),
        ),
        Rule(positive.any() & negative.any(), "y must have two classes, but its rows of weight above 0 have one class"),
    ]
    if not traced:
        inputs.require(rules)
    kernel, kernel_rules = inputs.resolve_kernel(kernel, X, live, traced)

    with np.errstate(over="ignore"):
        bound = xp.where(live, C * xp.where(live, weight, 1), 0)
    dual = Dual(xp.where(positive, 1.0, -1.0), xp.where(negative, -bound, 0), xp.where(positive, bound, 0))
    least = xp.finfo(bound.dtype).tiny
    rules.append(Rule((dual.hi.max() >= least) & (dual.lo.min() <= -least), "C × sample_weight underflows to 0"))
    classes = xp.stack([negative_label, xp.ones_like(negative_label)]).astype(y.dtype)
    return Formulation(kernel, X, dual, classes, rules + kernel_rules)


def feasible_start(dual: Dual, coef: Array) -> Array:
    """Bring an earlier solution into this box, and back to Σa = 0 by scaling down the heavier class."""
    xp = namespace(dual, coef)
    a = xp.clip(coef, dual.lo, dual.hi)
    excess = a.sum()
    heavy = xp.where(a * excess > 0, a, 0)
    free = xp.where((dual.lo < a) & (a < dual.hi), heavy, 0)
    donors = xp.where(abs(free.sum()) >= abs(excess), free, heavy)  # those at a bound stay there if they can
    return xp.clip(a - donors * (excess / xp.where(donors.any(), donors.sum(), 1)), dual.lo, dual.hi)
