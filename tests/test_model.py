import dataclasses

import jax
import numpy as np
import pytest

from jaxsmo import RBF, fit_svc
from tests.oracle import as_received, noisy, rbf

X, y = noisy()


@pytest.fixture(scope="module")
def model():
    return fit_svc(as_received(X + 1000), y, 10, kernel=RBF(0.5), backend="numpy")


@pytest.mark.parametrize("rows", [0, 1, 2500])
def test_decisions_are_the_kernel_expansion_in_float64(model, rows):
    Z = np.random.RandomState(1).randn(rows, 2) + 1000
    decisions = model.decision_function(Z)
    assert isinstance(decisions, np.ndarray)
    np.testing.assert_allclose(decisions, rbf(Z, model.X, 0.5) @ model.coef + model.b, atol=1e-10)


def test_only_support_vectors_are_read(model):
    blanked = dataclasses.replace(model, X=np.where(model.coef[:, None] != 0, model.X, np.nan))
    expected = model.decision_function(X + 1000)
    np.testing.assert_allclose(blanked.decision_function(X + 1000), expected)
    np.testing.assert_allclose(jax.jit(lambda m, Z: m.decision_function(Z))(blanked, X + 1000), expected, atol=2e-3)


def test_decisions_have_a_gradient(model):
    z, h = np.array([[1000.5, 999.25]]), 1e-5 * np.eye(2)
    expected = (model.decision_function(z + h) - model.decision_function(z - h)) / 2e-5
    np.testing.assert_allclose(jax.grad(lambda z: model.decision_function(z)[0])(z)[0], expected, rtol=2e-3)


def test_bad_use_is_named(model):
    with pytest.raises(ValueError, match="3 columns, but the model was fitted on 2 features"):
        model.predict(np.zeros((4, 3)))
    with pytest.raises(ValueError, match="NaN"):
        model.predict([[0, np.nan]])
    with pytest.raises(ValueError, match="batch of models"):
        jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model).predict(X)
    with pytest.raises(AttributeError, match="Linear"):
        _ = model.w
