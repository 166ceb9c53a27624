"""LIBSVM's model text. Its classes come in any order, and an estimator's are sorted."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from jaxsmo.estimators.parameters import KERNELS
from jaxsmo.expansion import Expansion
from jaxsmo.formats import libsvm_rows
from jaxsmo.formats.parts import ESTIMATORS, Parts
from jaxsmo.kernels import AnchoredLinear, Precomputed
from jaxsmo.multiclass.voting import in_order

KERNEL_NAMES = {name: name for name in KERNELS} | {"poly": "polynomial"}
DENSITY_MARKS = 10
BALANCE = 1e-13  # what rounding leaves of a sum, as a share of its terms
KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label", "nr_sv"}
KEYS |= {"probA", "probB", "prob_density_marks"}


def obstacle(labels: np.ndarray | None, scaled: bool, categorical: bool) -> str | None:
    """What the format cannot hold of such a model, if anything."""
    if labels is not None and not all(_is_c_int(label) for label in labels.tolist()):
        return "labels other than whole numbers of 32 bits"
    return "scaling" if scaled else "categories" if categorical else None


def _is_c_int(label: Any) -> bool:
    return isinstance(label, int | float) and label == int(label) and -(2**31) <= label < 2**31


def text_of(parts: Parts) -> str:
    svm, expansion = parts.svm, parts.svm._expansion
    categorical = parts.columns is not None and bool(parts.columns.categories)
    if what := obstacle(getattr(svm, "classes_", None), parts.scaler is not None, categorical):
        raise ValueError(f"LIBSVM's model format cannot hold {what}; save to a name that ends in .npz")
    coef, rho, rows = expansion.coef[0], -expansion.intercept[0], expansion.rows
    header: dict[str, Any] = {"svm_type": parts.svm_type, "kernel_type": KERNEL_NAMES[svm.kernel]}
    header |= {
        name: (int if name == "degree" else float)(value)
        for name, value in dataclasses.asdict(expansion.kernel).items()
    }
    header |= {"nr_class": 2, "total_sv": coef.shape[1], "rho": rho}
    if is_classifier(svm):
        order = parts.class_order
        coef, moved = _reordered(coef, svm.n_support_, order)
        rows = rows[moved]
        header |= {"nr_class": len(order), "rho": _pairs_in_order(rho, order), "label": svm.classes_[order].astype(int)}
        if len(svm.probA_):
            header |= {"probA": _pairs_in_order(svm.probA_, order, False), "probB": _pairs_in_order(svm.probB_, order)}
        header["nr_sv"] = svm.n_support_[order]
    elif parts.svm_type == "one_class":
        header["rho"] = np.nextafter(rho, -np.inf)  # LIBSVM counts a row on the boundary as outside
    for key, attribute in (("probA", "noise_scale_"), ("prob_density_marks", "density_marks_")):
        if hasattr(svm, attribute):
            header[key] = getattr(svm, attribute)
    lines = [" ".join([key, *map(str, np.ravel(values).tolist())]) for key, values in header.items()]
    if svm.kernel == "precomputed":
        items: Any = (f"0:{column + 1} " for column in rows.tolist())
    else:
        items = libsvm_rows.items_of(rows, parts.first_index)
    vectors = (f"{' '.join(map(repr, own))} {item}" for own, item in zip(coef.T.tolist(), items, strict=True))
    return "\n".join([*lines, "SV", *vectors, ""])


def estimator_of(text: str) -> Any:
    head, found, body = text.partition("\nSV\n")
    header = {words[0]: words[1:] for line in head.split("\n") if (words := line.split())}
    if "svm_type" not in header:
        raise ValueError("this is not a model file, of LIBSVM's or of jaxsmo's")
    if not (found and text.endswith("\n")):
        raise ValueError("the model is truncated: it ends inside a line, or before its support vectors")
    if unknown := header.keys() - KEYS:
        raise ValueError(f"the model has a line {min(unknown)[:40]!r}, which LIBSVM 3.37 does not write")

    def read(key: str, kind: type, count: int = 1) -> np.ndarray:
        try:
            values: np.ndarray = np.array(header[key], kind)
            if len(values) == count and (kind is str or np.isfinite(values).all()):
                return values
        except (KeyError, ValueError, OverflowError):
            pass
        raise ValueError(f"the model is damaged: it needs a line {key!r} with {count} valid value(s)")

    def choose(key: str, choices: dict[str, Any]) -> Any:
        if (name := read(key, str).item()) not in choices:
            raise ValueError(f"the model's {key} is {name[:40]!r}, and not one of {', '.join(choices)}")
        return choices[name]

    kernel = choose("kernel_type", {theirs: ours for ours, theirs in KERNEL_NAMES.items()})
    names = [field.name for field in dataclasses.fields(KERNELS[kernel])]
    numbers = {name: read(name, int if name == "degree" else float).item() for name in names}
    svm = choose("svm_type", ESTIMATORS)(kernel=kernel, **numbers)
    svm._validate_params()
    total, classes = read("total_sv", int).item(), read("nr_class", int).item() if is_classifier(svm) else 2
    if classes < 1:
        raise ValueError("the model is damaged: it has no classes")
    pairs = classes * (classes - 1) // 2
    rho, counts = read("rho", float, pairs), np.array([total])
    coef, rows = _support_vectors(body, total, max(classes - 1, 1), head.count("\n") + 3)
    rows = _serial_columns(svm, rows) if kernel == "precomputed" else _features(svm, rows)

    if is_classifier(svm):
        labels, counts = read("label", int, classes), read("nr_sv", int, classes)
        if counts.sum() != total or counts.min() < 0 or len(set(labels)) < classes:
            raise ValueError("the model is damaged: its labels repeat, or nr_sv does not add up to total_sv")
        order = labels.argsort()
        coef, moved = _reordered(coef, counts, order)
        rows, counts, rho = rows[moved], counts[order], _pairs_in_order(rho, order)
        svm.classes_, svm.class_weight_, svm._tie_order = labels[order], np.ones(classes), order.argsort()
        svm.probA_, svm.probB_ = np.empty((2, 0))
        if classes == 1:  # a constant decision for that class
            rho, svm._tie_order = np.array([-1.0]), None
        elif "probA" in header or "probB" in header:
            svm.probability, svm.probA_ = True, _pairs_in_order(read("probA", float, pairs), order, False)
            svm.probB_ = _pairs_in_order(read("probB", float, pairs), order)
    elif header["svm_type"] == ["one_class"]:
        rho = np.nextafter(rho, np.inf)  # the estimator counts a row on the boundary as inside
        if "prob_density_marks" in header:
            svm.density_marks_ = read("prob_density_marks", float, DENSITY_MARKS)
    elif "probA" in header:
        svm.noise_scale_ = read("probA", float).item()

    function = KERNELS[kernel](**{name: np.asarray(value) for name, value in numbers.items()})
    expansion = Expansion(function, rows, coef[None], -rho[None], counts if classes > 2 else np.array([total]))
    if kernel == "linear" and not _is_balanced(expansion):
        expansion = dataclasses.replace(expansion, kernel=AnchoredLinear())
    svm._install(expansion, rows if kernel == "precomputed" else np.arange(total), counts)
    svm.shape_fit_, svm.fit_status_, svm._any_width = (total, svm.n_features_in_), 0, True
    return svm


def _is_balanced(expansion: Expansion) -> bool:
    """Whether each function's coefficients add up to 0, which `Linear` relies on to keep digits far from the origin.

    They do not in a one-class model, nor in one whose support vectors someone has merged into a single w.
    """
    columns, no_intercept = np.zeros(expansion.coef.shape[-1], int), np.zeros_like(expansion.intercept)
    ones = dataclasses.replace(expansion, kernel=Precomputed(), rows=columns, intercept=no_intercept)
    return abs(ones.decisions(np.ones((1, 1)))).max() <= BALANCE * abs(expansion.coef).sum()


def _support_vectors(body: str, total: int, width: int, first_line: int) -> tuple[np.ndarray, Any]:
    """The (width, total) coefficients, and the rows with index j in column j."""
    lines = [line.split(None, width) for line in body.split("\n") if line.strip()]
    if len(lines) != total:
        raise ValueError(f"the model is truncated or damaged: it has {len(lines)} of its {total} support vectors")
    try:
        coef = np.array([line[:width] for line in lines], float).reshape(total, width).T
        if not np.isfinite(coef).all():
            raise ValueError
    except ValueError:
        raise ValueError(f"the model is damaged: each support vector must start with {width} number(s)") from None
    rows, _ = libsvm_rows.parse("".join(f"0 {''.join(line[width:])}\n" for line in lines), first_line)
    return np.ascontiguousarray(coef), rows


def _features(svm: Any, rows: Any) -> Any:
    rows, svm._first_index = libsvm_rows.features_of(rows)
    svm.n_features_in_ = rows.shape[1]
    return rows


def _serial_columns(svm: Any, rows: Any) -> np.ndarray:
    serials = rows[:, :1].toarray().ravel()
    if ((serials < 1) | (serials > libsvm_rows.MAX_INDEX)).any():
        raise ValueError("the model is damaged: with a precomputed kernel, each support vector is 0:serial")
    svm.n_features_in_ = int(serials.max(initial=1))
    return serials.astype(int) - 1


def _pairs_in_order(values: np.ndarray, order: np.ndarray, signed: bool = True) -> np.ndarray:
    return in_order(values[:, None], order, signed)[:, 0] if len(order) > 1 else np.empty(0)


def _reordered(coef: np.ndarray, counts: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients once the classes are listed in this order, and where each support vector comes from."""
    starts = np.cumsum(counts) - counts
    moved, blocks = [np.arange(starts[own], starts[own] + counts[own]) for own in order], []
    if len(order) == 1:
        return coef, moved[0]
    for place, own in enumerate(order):
        others = np.delete(order, place)  # a class has a row of `coef` for each of these
        turned = (own < others) != (place <= np.arange(len(others)))
        blocks.append(coef[np.ix_(others - (others > own), moved[place])] * np.where(turned, -1, 1)[:, None])
    return np.hstack(blocks) + 0.0, np.concatenate(moved)  # + 0.0 turns −0.0 into 0.0
