"""Badly conditioned fits, on which pair steps alone would need many millions."""

import numpy as np
import pytest

from jaxsmo import RBF, Linear, fit_nu_svr, fit_svc
from tests.oracle import assert_optimal, noisy, rbf, wavy


@pytest.mark.parametrize(("shape", "scale"), [((100, 2), 1e4), ((3000, 5), 100)])
def test_unscaled_rows_with_a_linear_kernel(shape, scale):
    X, y = noisy(*shape)
    X *= scale
    assert_optimal(fit_svc(X, y, kernel=Linear(), selection="second_order", max_steps=10**6), X @ X.T, y, 1)


def test_a_huge_C_on_noisy_labels():
    X, y = noisy(noise=1)
    assert_optimal(fit_svc(X, y, 1e7, kernel=RBF(0.05), max_steps=10**6), rbf(X, X, 0.05), y, 1e7)


def test_each_group_keeps_its_sum():
    X, t = wavy()
    model = fit_nu_svr(1000 * X, t, nu=0.4, kernel=Linear(), max_steps=10**6)
    assert model.converged
    np.testing.assert_allclose([model.coef.clip(min=0).sum(), model.coef.clip(max=0).sum()], [20, -20], rtol=1e-9)


def test_an_unbounded_problem_is_recognised():
    with pytest.raises(ValueError, match="C is infinite"):
        fit_svc(*noisy(), np.inf, kernel=Linear())
