"""The five formulations on one data set, and what it means for two fits or two sweeps to agree."""

from functools import partial

import numpy as np

from jaxsmo import RBF, SVC, SweepCV, fit_nu_svc, fit_nu_svr, fit_one_class, fit_svc, fit_svr
from tests.oracle import as_received, noisy, rbf

GAMMA = 0.25
FITS = {
    "svc": lambda X, y, **keywords: fit_svc(X, (y > 0), 2.0, **keywords),
    "nu_svc": lambda X, y, **keywords: fit_nu_svc(X, (y > 0), 0.5, **keywords),
    "svr": partial(fit_svr, C=0.5, epsilon=0.25),
    "nu_svr": partial(fit_nu_svr, C=0.5, nu=0.25),
    "one_class": lambda X, y, **keywords: fit_one_class(X, 0.25, **keywords),
}


def data(n):
    """Rows, targets whose signs are the labels, and weights of 0, 1 and 2. Float32 holds them all exactly."""
    X, signs = noisy(n, 5)
    return as_received(X), as_received(signs * (0.5 + abs(X[:, 2]) / 2)), np.arange(n) % 3.0


def fit(form, X, y, weight, **keywords):
    return FITS[form](X, y, kernel=RBF(GAMMA), sample_weight=weight, **keywords)


def assert_solves(form, model, n):
    """That the model is the one that the NumPy solver finds for `data(n)`, and that its gap is the true one."""
    X, y, weight = data(n)
    expected, K = fit(form, X, y, weight, backend="numpy", selection="second_order", tol=1e-4), rbf(X, X, GAMMA)
    coef = np.asarray(model.coef, float)
    assert model.converged and not coef[weight == 0].any()
    np.testing.assert_allclose(model.objective, expected.objective, rtol=1e-5)
    np.testing.assert_allclose(K @ coef + float(model.b), K @ expected.coef + expected.b, atol=1e-2)
    np.testing.assert_allclose(coef.sum(), expected.coef.sum(), atol=1e-7 * abs(coef).sum())
    np.testing.assert_allclose(model.gap, true_gap(form, K, y, weight, coef), atol=2e-5)


def true_gap(form, K, y, weight, coef):
    def gap(g, a, lo, hi):
        return g[a < hi].max() - g[a > lo].min()

    f, signs = K @ coef, np.sign(y)
    up, down, bound = np.maximum(coef, 0), np.minimum(coef, 0), 0.5 * weight
    if form == "svc":
        return gap(signs - f, coef, *np.sort([0 * weight, 2 * signs * weight], axis=0))
    if form == "one_class":
        return gap(-f, coef, 0, weight)
    if form == "svr":
        return gap(
            np.r_[y - 0.25 - f, y + 0.25 - f], np.r_[up, down], np.r_[0 * bound, -bound], np.r_[bound, 0 * bound]
        )
    if form == "nu_svr":
        return max(gap(y - f, up, 0, bound), gap(y - f, down, -bound, 0))
    scale = (abs(coef) / np.maximum(weight, 1)).max()  # ν-SVC's bound of 1, after the margins were moved to ±1
    alpha = np.round(abs(coef) / scale, 6)
    return max(
        gap(-(sign * f)[signs == sign] / scale, alpha[signs == sign], 0, weight[signs == sign]) for sign in (1, -1)
    )


def sweep_scores(device):
    X, y, _ = data(150)
    grid = {"C": [0.5, 4], "gamma": [0.05, 0.1, 0.2, 0.4]}
    return SweepCV(SVC(device=device, tol=1e-6), grid, cv=3, refit=False).fit(X, y > 0).cv_results_["mean_test_score"]
