import numpy as np
import pytest

from jaxsmo import RBF
from jaxsmo.expansion import Expansion
from tests.oracle import rbf

random = np.random.RandomState(0)
COUNTS = np.array([300, 0, 129, 1])
Z, X = random.randn(430, 3), random.randn(1500, 3)


@pytest.mark.parametrize("rows", [1, 1500], ids=["numpy", "compiled"])
def test_each_pair_reads_libsvms_layout(rows):
    coef, intercept, owner = random.randn(2, 3, 430), random.randn(2, 6), np.arange(4).repeat(COUNTS)
    decisions = Expansion(RBF(np.float64(0.5)), Z, coef, intercept, COUNTS).decisions(X[:rows])
    for pair, (i, j) in enumerate(zip(*np.triu_indices(4, 1), strict=True)):
        own = coef[:, j - 1] * (owner == i) + coef[:, i] * (owner == j)
        np.testing.assert_allclose(decisions[:, pair], own @ rbf(Z, X[:rows], 0.5) + intercept[:, [pair]], atol=1e-11)


def test_signs_are_those_of_float64_where_float32_cannot_tell():
    coef = np.sort(random.choice([-1e4, 1e4], 430))
    near = X[:1] + 1e-7 * X
    values = coef @ rbf(Z, near, 0.01)
    threshold = values.mean()
    expansion = Expansion(RBF(np.float64(0.01)), Z, coef[None, None], np.full((1, 1), -threshold), np.array([430]))
    assert np.array_equal(expansion.map(lambda all: all > 0, near, signs_only=True)[0, 0], values > threshold)
