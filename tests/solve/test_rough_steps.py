"""Newton steps from a single-precision Hessian end at the optimum that scikit-learn finds."""

import numpy as np
import pytest
from sklearn import linear_model

import ermcli
from ermcli.solve.costs import Shape
from ermcli.solve.linalg.conjugate_gradients import Operator, OperatorFirst
from ermcli.solve.linalg.forms import AddedHessian
from ermcli.solve.linalg.places import Places
from ermcli.solve.linalg.preconditioners import by_contrasts
from ermcli.solve.linalg.rough import RoughRows


def table(count, width, order="C"):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count, width)) + rng.normal(size=(count, 3)) @ rng.normal(size=(3, width))
    features = (features * np.exp(rng.normal(size=width)) + 2).copy(order)
    features[:, 5] = 1.0
    return features, features[:, :4].sum(axis=1) - 8 + rng.normal(size=count)


@pytest.fixture
def calls(monkeypatch):
    """The names of the methods of RoughRows that ran."""
    monkeypatch.setattr(Shape, "holds_gram", lambda *_, **__: False)
    monkeypatch.setattr(Shape, "repays_rough_rows", lambda _, columns, __: columns > 0)
    called = set()
    for name in ("_times", "_by_kernel", "_whole_gram", "_low_rank_gram"):
        method = getattr(RoughRows, name)
        monkeypatch.setattr(RoughRows, name, lambda *given, m=method: called.add(m.__name__) or m(*given))
    return called


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("shape", "classes", "used"),
    [
        ((300, 60, "F"), 2, "_low_rank_gram"),
        ((300, 60), 4, "_whole_gram"),
        ((80, 380), 3, "_low_rank_gram"),
        ((80, 200), 2, "_by_kernel"),
    ],
)
def test_classes(calls, monkeypatch, shape, classes, used, intercept):
    monkeypatch.setattr(Shape, "products_per_kernel", lambda *_: (5 if used == "_by_kernel" else np.inf, 0))
    features, signal = table(*shape)
    labels = np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))
    loss = "logistic" if classes == 2 else "multinomial"
    model = ermcli.fit(features, labels, loss=loss, reg="l2", C=0.2, intercept=intercept)
    peer = linear_model.LogisticRegression(
        C=0.1, solver="newton-cholesky", tol=1e-12, fit_intercept=intercept
    )
    assert {"_times", used} <= calls
    np.testing.assert_allclose(model.coefficients, peer.fit(features, labels).coef_.T.squeeze(), atol=1e-5)


@pytest.mark.parametrize("unit", [1e-60, 1.0, 1e60])
def test_units_beyond_single_precision(calls, unit):
    features, target = table(150, 100)
    model = ermcli.fit(features * unit, target * unit, loss="squared", reg="l2", lam=0.1 * unit**2)
    assert "_times" in calls
    np.testing.assert_allclose(
        model.coefficients, linear_model.Ridge(15).fit(features, target).coef_, atol=1e-6
    )


@pytest.mark.parametrize("positions", [[], [0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 5], [1, 4], [0, 1]])
def test_places(positions):
    places, vector = Places(np.array(positions, dtype=int), 3, 2), 1.0 + np.arange(len(positions))
    expected = np.zeros(6)
    expected[positions] = vector
    np.testing.assert_array_equal(places.spread(vector), expected.reshape(3, 2))
    np.testing.assert_array_equal(places.taken(expected.reshape(3, 2)), vector)


def test_contrasts_invert_a_hessian_of_equally_likely_classes():
    """Then H = G ⊗ (I − 11ᵀ/K) / K. The last column has no penalty, and its first class is held."""
    random, columns, classes = np.random.default_rng(0), 5, 3
    root = random.normal(size=(20, columns))
    blocks = np.kron(root.T @ root, np.eye(classes)) / classes
    used = np.delete(np.arange(columns * classes), (columns - 1) * classes)
    hessian = (np.kron(root.T @ root, np.eye(classes) - 1 / classes) / classes)[np.ix_(used, used)]
    added, right = np.repeat([1e-3, 0.1, 1, 10, 0], classes)[used], random.normal(size=len(used))
    inverse = by_contrasts(
        lambda ridge: lambda slopes: np.linalg.solve(blocks + np.diag(ridge), slopes),
        hessian.diagonal(),
        Places(used, columns, classes),
        added,
    )
    np.testing.assert_allclose(inverse(right), np.linalg.solve(hessian + np.diag(added), right), rtol=1e-8)


def test_the_matrix_takes_over_when_rounding_swamps_the_curvature():
    swamped = Operator(lambda vector: -vector, np.ones(2), lambda _: lambda vector: vector.copy())
    form = OperatorFirst(swamped, lambda: np.diag([2.0, 4.0]), most_iterations=10)
    assert form.solve(AddedHessian(np.zeros(2)), np.ones(2), 1e-8) == pytest.approx([0.5, 0.25])
