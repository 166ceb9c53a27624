import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from scipy import sparse

from jaxsmo import RBF, Polynomial, Precomputed, fit_svc
from tests.oracle import assert_optimal, noisy, rbf

X, y = noisy()
both_backends = pytest.mark.parametrize("backend", ["jax", "numpy"])


def spoiled(array, value):
    array = np.array(array, float)
    array.flat[3] = value
    return array


BAD_INPUTS = [
    ({"X": spoiled(X, np.nan)}, "X contains NaN"),
    ({"X": spoiled(X, np.inf)}, "X contains NaN or infinity"),
    ({"X": X[:, 0]}, r"X must have shape \(rows, features\)"),
    ({"X": X[:, :0]}, "at least one feature"),
    ({"X": X[:0], "y": y[:0]}, "at least 2 rows"),
    ({"X": X + 1j}, "real numbers"),
    ({"X": [[1, 2], [3]]}, "rectangular"),
    ({"X": sparse.csr_array(X @ X.T), "kernel": Precomputed()}, "needs a dense X"),
    ({"X": np.ma.masked_greater(X, 2)}, "masked"),
    ({"y": y[1:]}, r"y must have shape \(100,\)"),
    ({"y": y[:, None]}, r"y must have shape \(100,\)"),
    ({"y": spoiled(y, np.nan)}, "y contains NaN"),
    ({"y": np.ones(100)}, "one class"),
    ({"y": y + 2}, "labels in y must be ±1, 0/1 or bool"),
    ({"y": spoiled(y, 0)}, "labels in y must be"),
    ({"y": np.where(y > 0, "yes", "no")}, "labels must be"),
    ({"C": 0}, "C must be above 0"),
    ({"C": 1e-310}, "underflows"),
    ({"kernel": lambda A, B: np.tanh(A @ B.T)}, "jax.numpy"),
    ({"C": np.nan}, "C must be above 0"),
    ({"C": [1, 2]}, "C must be one number"),
    ({"tol": 0}, "tol must be above 0"),
    ({"max_steps": -1}, "max_steps must be 0 or more"),
    ({"memory": 0}, "memory must be above 0"),
    ({"sample_weight": np.zeros(100)}, "no value above 0"),
    ({"sample_weight": y > 0}, "one class"),
    ({"sample_weight": spoiled(y**2, np.nan)}, "sample_weight contains NaN"),
    ({"sample_weight": [1, 2]}, "sample_weight must have shape"),
    ({"kernel": "rbf"}, "kernel must be"),
    ({"kernel": RBF}, "kernel must be"),
    ({"kernel": RBF(-1)}, "gamma must be 0 or more"),
    ({"kernel": Polynomial(2.5)}, "degree must be a whole number"),
    ({"kernel": Precomputed()}, "square"),
    ({"kernel": lambda A, B: A.sum(axis=1)}, "must return a block of shape"),
    ({"selection": "best"}, "selection must be one of"),
    ({"backend": "torch"}, "backend must be one of"),
    ({"inner_loop": "fast"}, "inner_loop must be one of"),
    ({"init": np.zeros(100)}, "init must be a fitted model"),
]


@pytest.mark.parametrize(("change", "message"), BAD_INPUTS, ids=[message for _, message in BAD_INPUTS])
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        fit_svc(**{"X": X, "y": y} | change)


@pytest.mark.parametrize("labels", [y, y > 0, (y > 0).astype(np.uint8), y.astype(int)], ids=lambda a: a.dtype.name)
def test_labels_come_back_as_given(labels):
    predicted = fit_svc(X, labels, 100).predict(X)
    assert predicted.dtype == labels.dtype
    assert np.array_equal(predicted == 1, fit_svc(X, y, 100).predict(X) == 1)
    assert set(predicted) == set(labels)


def test_layout_and_type_change_nothing_and_the_input_is_not_kept():
    whole = (4 * X).round()
    expected = fit_svc(whole, y)
    frozen = np.asfortranarray(whole)
    frozen.flags.writeable = False
    for form in (whole.tolist(), whole.astype(np.int8), whole.astype(object), frozen, jax.numpy.asarray(whole)):
        np.testing.assert_allclose(fit_svc(form, y).coef, expected.coef, atol=1e-6)
    before = expected.decision_function(X)
    whole[:] = 0
    assert np.array_equal(expected.decision_function(X), before)


@both_backends
def test_a_weight_is_a_count_of_rows(backend):
    counts = np.arange(100) % 3
    weighted = fit_svc(X, y, kernel=RBF(0.5), sample_weight=counts, tol=1e-8, backend=backend)
    repeated = fit_svc(X.repeat(counts, axis=0), y.repeat(counts), kernel=RBF(0.5), tol=1e-8, backend=backend)
    np.testing.assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-6)


@both_backends
def test_a_row_without_weight_is_absent_however_wild(backend):
    wild, labels = np.r_[np.full((5, 2), 1e200), X], np.r_[[7] * 5, y]
    model = fit_svc(wild, labels, sample_weight=np.r_[0, 0, 0, -1, -1, y**2], tol=1e-8, backend=backend)
    assert not model.coef[:5].any()
    np.testing.assert_allclose(model.decision_function(X), fit_svc(X, y, tol=1e-8).decision_function(X), atol=1e-6)


@both_backends
def test_constant_rows_have_a_gamma_of_one(backend):
    model = fit_svc(0 * X + 0.1, np.arange(100) % 2, kernel=Polynomial(gamma="scale"), backend=backend)
    assert (model.kernel.gamma, model.objective, model.b) == pytest.approx((1, 100, 0))


def test_duplicates_are_filled_one_at_a_time():
    rows, labels = np.tile(X[:25], (4, 1)), np.tile(y[:25], 4)
    model = fit_svc(rows, labels, 0.3, kernel=RBF(1.0))
    assert_optimal(model, rbf(rows, rows, 1), labels, 0.3)
    partly = ((model.alpha > 0) & (model.alpha < 0.3)).reshape(4, 25).sum(axis=0)
    assert partly.max() == 1


@both_backends
@pytest.mark.parametrize("shape", [(100, 2), (3000, 5)])
def test_init(backend, shape):
    X, y = noisy(*shape)
    K, weight = rbf(X, X, 0.5), np.arange(len(X)) % 2

    def fit(y, C, **more):
        return fit_svc(X, y, C, kernel=RBF(0.5), backend=backend, selection="second_order", **more)

    start = fit(y, 2, tol=1e-4)
    assert fit(y, 2, init=start).steps == 0
    assert fit(y, 2.1, init=start).steps < fit(y, 2.1).steps
    assert_optimal(fit(y, 0.5, init=start, sample_weight=weight), K, y, 0.5 * weight)
    assert_optimal(fit(-y, 2, init=start), K, -y, 2)


def test_new_numbers_and_a_nearby_size_compile_nothing(compilations):
    fit_svc(X, y)
    gamma = jax.numpy.asarray(0.3)
    compilations.clear()
    fit_svc(X, y, C=7, kernel=RBF(2), tol=np.float32(1e-2), max_steps=10**5, sample_weight=np.arange(100))
    fit_svc(X[:90], y[:90] > 0, C=np.float32(0.1), kernel=RBF(gamma))
    assert not compilations
    jax.jit(lambda x: x + 1)(0)
    assert compilations, "the listener should hear of compilations"


def test_threads_and_pickles_give_the_same_model():
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: pickle.loads(pickle.dumps(fit_svc(X, y))), range(4)))
    assert all(np.array_equal(model.decision_function(X), models[0].decision_function(X)) for model in models)
    assert not jax.config.jax_enable_x64
