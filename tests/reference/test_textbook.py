"""Every algorithm gives the published values, which are scikit-learn's at tol = 1e-9."""

from functools import partial

import numpy as np
import pytest

from jaxsmo import RBF, ConvergenceWarning, Linear, Sigmoid, Status, fit_svc
from jaxsmo.demo import rings
from jaxsmo.reference import platt_smo, simplified_smo
from tests.oracle import assert_optimal, noisy, rbf

TEXTBOOK = {"simplified": simplified_smo, "platt": platt_smo}
ALGORITHMS = TEXTBOOK | {
    f"{backend}-{selection}": partial(fit_svc, backend=backend, selection=selection)
    for backend in ("jax", "numpy")
    for selection in ("max_delta", "second_order")
}
every_algorithm = pytest.mark.parametrize("fit", ALGORITHMS.values(), ids=ALGORITHMS)
both_textbook = pytest.mark.parametrize("fit", TEXTBOOK.values(), ids=TEXTBOOK)


@every_algorithm
@pytest.mark.parametrize(
    ("C", "width", "support", "errors", "b", "dual"),
    [
        (3, 0.5, 18, (0, 6), -1.27547, 20.513),
        (3, 1.3, 33, (1, 10), None, 62.203),
        (200, 1.3, 7, (0, 5), -11.0683, 264.330),
    ],
)
def test_rings(fit, C, width, support, errors, b, dual):
    model = fit(*rings("train"), C=C, kernel=RBF(width**-2), tol=1e-5)
    assert model.converged
    assert np.count_nonzero(model.alpha) == support
    assert tuple((model.predict(X) != y).sum() for X, y in map(rings, ("train", "test"))) == errors
    assert model.objective == pytest.approx(dual, abs=1e-3)
    assert b is None or model.b == pytest.approx(b, abs=2e-4)


@every_algorithm
def test_two_clouds(fit):
    random = np.random.RandomState(0)
    X = np.r_[random.randn(20, 2) - 2, random.randn(20, 2) + 2]
    model = fit(X, np.repeat([0, 1], 20), C=1, kernel=Linear(), tol=1e-6)
    assert np.flatnonzero(model.alpha).tolist() == [1, 14, 20]
    np.testing.assert_allclose([*model.w, model.b], [0.90244, 0.64805, -0.23448], atol=2e-5)


@every_algorithm
def test_a_pair_without_curvature_goes_to_the_better_end(fit):
    X, y = noisy(50)
    model = fit(np.r_[X, X], np.r_[y, -y], C=2)
    np.testing.assert_allclose(model.alpha, 2, atol=1e-3)
    np.testing.assert_allclose(model.decision_function(X), 0, atol=2e-3)


@both_textbook
@pytest.mark.parametrize("C", [1e-3, 1, 30])
@pytest.mark.parametrize("seed", range(3))
def test_reaches_the_optimum_whatever_the_seed(fit, C, seed):
    X, y = noisy(60, seed=seed)
    assert_optimal(fit(X, y, C=C, kernel=RBF(1.0), seed=seed), rbf(X, X, 1), y, C)


@both_textbook
def test_the_seed_decides_the_path(fit):
    first, again, other = (fit(*noisy(), seed=seed).coef for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@both_textbook
def test_ends_on_an_indefinite_kernel_and_at_max_steps(fit):
    X, y = noisy()
    assert np.isfinite(fit(X + 2, y, kernel=Sigmoid(0.5, -1)).decision_function(X)).all()
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        model = fit(X, y, max_steps=7)
    assert (model.steps, model.status) == (7, Status.OUT_OF_STEPS)
