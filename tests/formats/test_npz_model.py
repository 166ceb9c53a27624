"""The project's own format. The files in models/ named v1_*.npz stand for users' files, and are never rewritten."""

import errno
import json
import os
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxsmo import RBF, SVC, SVR, Linear, OneClassSVM, Precomputed, fit_svc, fit_svr
from jaxsmo.formats import load, save
from tests.formats.samples import LABELS, QUERIES, TARGETS, X, assert_alike

MODELS = Path(__file__).parent / "models"
RECORDED = json.loads((MODELS / "v1.json").read_text())


def through_file(model, tmp_path):
    save(model, tmp_path / "m.npz")
    return load(tmp_path / "m.npz")


@pytest.mark.parametrize("name", RECORDED)
def test_version_1_opens(name):
    model, record = load(MODELS / f"v1_{name}.npz"), RECORDED[name]
    queries = pd.DataFrame(record["X"]) if isinstance(record["X"], dict) else np.array(record["X"])
    for method, expected in record["results"].items():
        actual = getattr(model, method)(queries)
        assert actual.tolist() == expected if actual.dtype.kind != "f" else np.allclose(actual, expected, 1e-11, 1e-11)


def test_a_classifier_comes_back_whole(tmp_path):
    frame, queries = (pd.DataFrame(rows, columns=["a", "é", "c"]) for rows in (X, QUERIES))
    labels = pd.Series(LABELS).map({7: "=x", -2: "b", 3: "ç", 11: "d"})
    model = SVC(C=np.float64(2), probability=True, random_state=3, class_weight={"b": 2}).fit(frame, labels)
    again = through_file(model, tmp_path)
    assert again.get_params() == model.get_params()
    for name in (name for name in vars(model) if name.endswith("_")):
        np.testing.assert_array_equal(getattr(again, name), getattr(model, name), name, strict=True)
    assert_alike(model, again, queries)
    with pytest.raises(ValueError, match="feature names"):
        again.predict(queries[["c", "é", "a"]])
    with np.load(tmp_path / "m.npz", allow_pickle=False) as file:
        assert len(dict(file)["rows"]) == len(model.support_) < len(X)


@pytest.mark.parametrize(
    ("model", "prepare", "y"),
    [
        (make_pipeline(StandardScaler(), SVR()), np.asarray, TARGETS),
        (SVC(class_weight={np.int64(7): 3}), sparse.csr_array, LABELS),
        (SVC(kernel="precomputed"), lambda rows: RBF(0.5)(rows, X), LABELS > 3),
        (OneClassSVM(kernel="linear"), np.asarray, None),
        (SVR(epsilon=100), np.asarray, TARGETS),
    ],
    ids=["scaled", "sparse", "precomputed", "linear", "no support"],
)
def test_other_estimators_come_back(model, prepare, y, tmp_path):
    assert_alike(model.fit(prepare(X), y), through_file(model, tmp_path), prepare(QUERIES))


@pytest.mark.parametrize(
    ("fit", "y", "kernel", "prepare"),
    [
        (fit_svc, LABELS > 3, None, np.asarray),
        (fit_svc, LABELS > 3, Precomputed(), lambda rows: RBF(0.5)(rows, X)),
        (fit_svr, TARGETS, Linear(), np.asarray),
        (fit_svr, TARGETS, None, sparse.csr_array),
    ],
)
def test_the_functions_models_come_back(fit, y, kernel, prepare, tmp_path):
    dense = prepare is not sparse.csr_array
    model = fit(prepare(X), y, kernel=kernel, **{"backend": "numpy", "trace": 4} if dense else {})
    again = through_file(model, tmp_path)
    assert_alike(model, again, prepare(QUERIES))
    for name in "coef", "b", "objective", "gap", "steps", "status", "weights", "trace":
        np.testing.assert_equal(getattr(again, name), getattr(model, name))


def test_what_cannot_be_saved_is_refused(tmp_path):
    single = fit_svc(X, LABELS > 3, backend="numpy")
    for model, error, cause in (
        (SVC(), NotFittedError, "not fitted"),
        (make_pipeline(PCA(), SVC()), TypeError, "PCA"),
        (SVC(kernel=lambda A, B: A @ B.T, backend="numpy").fit(X, LABELS > 3), ValueError, "kernel function"),
        (jax.tree.map(lambda x: np.stack([x, x]), single), ValueError, "batch"),
    ):
        with pytest.raises(error, match=cause):
            save(model, tmp_path / "m.npz")
    assert not list(tmp_path.iterdir())


def test_bad_files_are_named(tmp_path):
    path, content = tmp_path / "m.npz", (MODELS / "v1_table.npz").read_bytes()
    with np.load(MODELS / "v1_table.npz") as file:
        arrays = dict(file)
    newer = np.frombuffer(json.dumps({"version": 2}).encode(), np.uint8)
    for changed, cause in (
        ({"X": X}, "not a model"),
        (arrays | {"jaxsmo": newer}, "version 2.*upgrade"),
        (arrays | {"coef": arrays["coef"][:, 1:]}, "damaged"),
        (arrays | {"rows": np.array([print])}, "allow_pickle"),
    ):
        np.savez(path, **changed)
        with pytest.raises(ValueError, match=cause):
            load(path)
    for damaged in b"", content[:50], content[:-1], content[:300] + b"?" + content[301:]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or damaged"):
            load(path)


@pytest.mark.parametrize("name", ["m.npz", "m.model"])
def test_a_full_disk_leaves_the_old_model(name, tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space.*{name}"):
        save(load(MODELS / "classes.libsvm"), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
