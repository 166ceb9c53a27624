"""What the plots draw, read back from their Axes. The fits use the NumPy backend, which compiles nothing."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.contour import ContourSet
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsmo
from jaxsmo import plot
from jaxsmo.demo import rings

X, y = rings("train")
pyplot.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    return jaxsmo.fit_svc(X, y, 3, kernel=jaxsmo.RBF(4), backend="numpy", trace=1000)


def points(ax, label):
    (collection,) = (drawn for drawn in ax.collections if drawn.get_label() == label)
    return np.asarray(collection.get_offsets())


def lines(ax):
    sets = [drawn for drawn in ax.collections if isinstance(drawn, ContourSet) and not drawn.filled]
    return [(level, path.vertices) for one in sets for level, path in zip(one.levels, one.get_paths(), strict=True)]


def test_boundary_margins_and_support_vectors(model):
    _, given = pyplot.subplots()
    assert plot.boundary(model, X, y, given) is given
    assert sorted(level for level, _ in lines(given)) == [-1, 0, 1]
    for level, vertices in lines(given):
        np.testing.assert_allclose(model.decision_function(vertices), level, atol=0.01)
    np.testing.assert_array_equal(points(given, "support vectors"), X[model.alpha > 0])
    np.testing.assert_array_equal(points(given, "-1"), X[y < 0])
    assert given.get_xlabel() and given.get_ylabel()
    given.figure.canvas.draw()


def test_boundary_of_a_pipeline_on_a_data_frame_of_three_classes():
    frame, labels = pd.DataFrame(X, columns=["east", "north"]), np.where(X[:, 0] > 0.3, "c", np.where(y > 0, "a", "b"))
    pipeline = make_pipeline(StandardScaler(), jaxsmo.SVC(backend="numpy")).fit(frame, labels)
    ax = plot.boundary(pipeline, frame, labels)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")
    assert len(lines(ax)) == 3
    np.testing.assert_array_equal(points(ax, "support vectors"), X[np.sort(pipeline[-1].support_)])


def test_one_class_has_no_margins():
    for fitted in (jaxsmo.fit_one_class(X, backend="numpy"), jaxsmo.OneClassSVM(backend="numpy").fit(X)):
        assert [level for level, _ in lines(plot.boundary(fitted, X))] == [0]


def test_convergence(model):
    ax = plot.convergence({"model": model, "trace": model.trace})
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["model", "trace"]
    assert ax.get_yscale() == "log" and len({line.get_linestyle() for line in ax.lines}) == 2
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.trace.gap[: model.trace.length])
    (line,) = plot.convergence(model.trace, quantity="objective").lines
    assert (line.get_xdata()[-1], line.get_ydata()[-1]) == pytest.approx((model.steps, model.objective))


@pytest.mark.parametrize(
    ("grid", "shape"),
    [
        ({"C": [0.1, 3], "gamma": [0.1, 4, "scale"]}, (2, 3)),
        ({"C": [0.1, 3], "degree": [3], "gamma": [0.1, 4]}, (2, 2)),
        ({"C": [0.1, 1, 3]}, (1, 3)),
    ],
)
def test_heat_map(grid, shape):
    search = jaxsmo.SweepCV(jaxsmo.SVC(backend="numpy"), grid, cv=2).fit(X, y)
    ax = plot.heat_map(search)
    np.testing.assert_array_equal(ax.images[0].get_array(), search.cv_results_["mean_test_score"].reshape(shape))
    row, column = np.unravel_index(search.best_index_, shape)
    assert ax.patches[0].get_xy() == (column - 0.5, row - 0.5)
    assert ax.get_xlabel() == list(grid)[-1] and len(ax.texts) == np.prod(shape)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: plot.boundary(model, X[:, :1], y), "2 features"),
        (lambda model: plot.boundary(model, X, y[1:]), "one value for each row"),
        (lambda _: plot.boundary(jaxsmo.SVC(), X, y), "fitted"),
        (lambda _: plot.boundary(jaxsmo.fit_svr(X, y, backend="numpy"), X, y), "regression"),
        (lambda _: plot.convergence(jaxsmo.fit_svc(X, y, backend="numpy")), "trace=N"),
        (lambda model: plot.convergence(model, quantity="loss"), "quantity"),
        (lambda _: plot.heat_map(jaxsmo.SweepCV(jaxsmo.SVC(), {"C": [1]})), "fitted"),
    ],
)
def test_bad_input(model, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(model)
