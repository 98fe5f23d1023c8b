"""The shortcuts for tall, wide, sparse and tied tables reach the optimum that independent solvers do."""

from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn import linear_model, svm

import ermcli
from ermcli.errors import DataError, NoOptimumError, SeparationError, UsageError
from ermcli.objective.constraints import build_constraints
from ermcli.objective.registry import LOSSES, PENALTIES
from ermcli.solve.costs import Shape
from ermcli.solve.problem import Settings
from ermcli.solve.solver import Solver
from tests.solve.draws import problem_of


def table(count, width, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, width)) + 0.5 * rng.normal(size=(count, 1))
    return features, features[:, :4] @ [1, -1, 0.5, 0.25] + rng.normal(size=count)


def problem(features, target, loss, penalty, **options):
    loss = LOSSES[loss]() if isinstance(loss, str) else loss
    return problem_of(features, target, loss, PENALTIES[penalty](), **options)


def objective(given, lam, features, target, weights, intercept):
    return given.loss.value(features @ weights + intercept, target).mean() + lam * given.penalty.value(
        weights
    )


def test_tall_logistic_matches_statsmodels():
    features, signal = table(60_000, 8)
    solution = Solver(problem(features, np.sign(signal), "logistic", "none", parts=4)).solve(0.0)
    expected = sm.Logit(signal > 0, sm.add_constant(features)).fit(disp=0, tol=1e-12).params
    np.testing.assert_allclose(np.append(solution.intercept, solution.weights), expected, atol=1e-8)
    assert (solution.certificate.solver, solution.certificate.route[:2]) == (
        "erm-newton",
        ("sample", "newton"),
    )


@pytest.mark.parametrize(
    "loss",
    [LOSSES["quantile"](tau=0.9), LOSSES["epsilon-insensitive"](epsilon=0.3), LOSSES["huber"](delta=1e-3)],
    ids=repr,
)
def test_tall_kinks_leave_no_direction_downhill(loss):
    features, target = table(60_000, 8)
    features[:20, 7] *= 300  # rows that a sample misses
    given = problem(features, target, loss, "l1", parts=4)
    solution = Solver(given).solve(1e-6)
    for move in 1e-5 * np.vstack([np.eye(9), -np.eye(9)]):
        moved = objective(
            given, 1e-6, features, target, solution.weights + move[:8], solution.intercept + move[8]
        )
        assert moved >= solution.objective * (1 - 1e-12)


def test_tall_hinge_with_every_row_tied():
    rows = np.arange(50_000)
    features, target = np.column_stack([rows % 97, rows % 89]) * 1.0, np.where(rows % 53 == 0, 1.0, -1.0)
    solution = Solver(problem(features, target, "hinge", "l2", parts=3)).solve(0.01)
    assert solution.objective == pytest.approx(2 * np.mean(target > 0), rel=1e-9)


def test_wide_lasso_matches_scikit_learn_zero_for_zero():
    features, target = table(80, 3000)
    solver = Solver(problem(features, target, "squared", "l1"))
    expected = linear_model.Lasso(alpha=0.1, tol=1e-13, max_iter=100_000).fit(features, target).coef_
    weights = solver.solve(0.2).weights
    np.testing.assert_allclose(weights, expected, atol=1e-8)
    np.testing.assert_array_equal(weights == 0, expected == 0)
    assert not solver.solve(solver.largest_lambda()).weights.any()
    assert solver.solve(0.999 * solver.largest_lambda()).weights.any()


def test_wide_svm_matches_libsvm():
    features, signal = table(60, 2000)
    given, target = problem(features, np.sign(signal), "hinge", "l2"), np.sign(signal)
    peer = svm.SVC(kernel="linear", C=1 / 120, tol=1e-10).fit(features, target)
    np.testing.assert_allclose(Solver(given).solve(1.0).weights, peer.coef_[0], atol=1e-7)


@pytest.mark.parametrize(("loss", "penalty"), [("hinge", "l2"), ("logistic", "l1")])
def test_sparse_is_no_worse_than_liblinear(loss, penalty):
    rng = np.random.default_rng(0)
    features = (rng.random((4000, 1500)) < 0.01) * 0.3
    target = np.sign(features @ rng.normal(size=1500) + rng.normal(size=4000))
    given = problem(features, target, loss, penalty, sparse_from=0, intercept=False, parts=2)
    shared = {"fit_intercept": False, "tol": 1e-8, "max_iter": 100_000, "random_state": 0}
    if loss == "hinge":
        peer = svm.LinearSVC(loss="hinge", C=0.5, **shared)
    else:
        peer = linear_model.LogisticRegression(l1_ratio=1, solver="liblinear", **shared)
    theirs = objective(given, 1 / 4000, features, target, peer.fit(features, target).coef_[0], 0.0)
    assert theirs * (1 - 1e-6) <= Solver(given).solve(1 / 4000).objective <= theirs * (1 + 1e-9)


def test_wide_sparse_svm_stays_out_of_the_interior(monkeypatch):
    """Conjugate gradients would take thousands of iterations for each interior-point step."""
    monkeypatch.setattr("ermcli.solve.methods.interior_point.KinkSystem", None)
    rng = np.random.default_rng(0)
    features = (rng.random((1700, 6000)) < 0.004) * 0.2
    given = problem(features, np.sign(features @ rng.normal(size=6000)), "hinge", "l2", sparse_from=0)
    assert Solver(given).solve(1e-5).certificate.gap <= 1e-9


def test_multinomial_matches_scikit_learn():
    features, signal = table(300, 5)
    target = np.digitize(signal, [-1, 1])
    solution = Solver(problem(features, target, "multinomial", "l2")).solve(0.01)
    peer = linear_model.LogisticRegression(C=1 / 6, tol=1e-12, solver="newton-cholesky").fit(features, target)
    np.testing.assert_allclose(solution.weights, peer.coef_.T, atol=1e-8)
    np.testing.assert_allclose(solution.intercept, peer.intercept_, atol=1e-8)


def test_ill_conditioned_least_squares_matches_exact_arithmetic():
    x = np.arange(20.0, 41.0)
    features, target = x[:, None] ** np.arange(1, 8), 1000 * np.random.default_rng(0).normal(size=21)
    rows = np.vectorize(Fraction, otypes=[object])(np.column_stack([np.ones(21), features, target]))
    system = rows[:, :-1].T @ rows
    for at in range(8):
        system[at] /= system[at, at]
        system -= np.outer(system[:, at] * (np.arange(8) != at), system[at])
    solution = Solver(problem(features, target, "squared", "none")).solve(0.0)
    np.testing.assert_allclose(
        np.append(solution.intercept, solution.weights), system[:, -1].astype(float), rtol=1e-8
    )


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_later_dependent_columns_get_zero(loss):
    features, target = table(50, 6)
    features[:, 1] = 0.1
    features[:, 0] += 1e6
    features[:, 4] = features[:, 0] - 3 * features[:, 2]
    solution = Solver(problem(features, target, loss, "none")).solve(0.0)
    assert (solution.constant, solution.dependent) == (["x1"], ["x4"])
    assert list(solution.weights == 0) == [False, True, False, False, True, False]


def test_more_columns_than_rows_interpolate():
    features, target = table(8, 30)
    solution = Solver(problem(features, target, "squared", "none")).solve(0.0)
    assert np.count_nonzero(solution.weights[:7]) == 7 == np.count_nonzero(solution.weights)
    np.testing.assert_allclose(features @ solution.weights + solution.intercept, target, atol=1e-10)


@pytest.mark.parametrize("loss", ["logistic", "exponential", "poisson", "multinomial"])
def test_one_separated_row_among_many_is_found(loss):
    features, signal = table(30_000, 5)
    target = {"poisson": np.round(np.abs(signal)), "multinomial": np.digitize(signal, [-1, 1])}.get(
        loss, np.sign(signal)
    )
    features[:, 4] = np.arange(30_000) == target.argmin()
    features[:, 4] += features[:, 3]  # so that no column separates alone
    with pytest.raises(SeparationError) as caught:
        Solver(problem(features, target, loss, "none")).solve(0.0)
    assert caught.value.columns == ["x3", "x4"]


def test_a_small_class_that_a_thin_margin_separates_is_found():
    features, signal = table(5000, 4)
    target = (signal > 0) * 1.0
    edge = np.argsort(features.sum(axis=1))[-6:]
    features[edge[0]] = features[edge[1]] - 1e-4
    target[edge[1:]] = 2
    with pytest.raises(SeparationError):
        Solver(problem(features, target, "multinomial", "none")).solve(0.0)


def test_a_sign_can_rule_separation_out():
    features, target, names = np.array([[-2.0], [-1], [1], [2]]), np.array([-1, -1, 1, 1]), ["x0"]
    given = problem(features, target, "logistic", "none")
    assert (
        Solver(replace(given, constraints=build_constraints(names, names, nonpos=names))).solve(0.0).weights
        == 0
    )
    bounded = replace(given, constraints=build_constraints(names, names, texts=["x0 <= 0.3"]))
    assert Solver(bounded).solve(0.0).weights == 0.3
    with pytest.raises(SeparationError):
        Solver(replace(given, constraints=build_constraints(names, names, nonneg=names))).solve(0.0)


@pytest.mark.parametrize("solver", ["osqp", "scs", "highs"])
@pytest.mark.parametrize("presolve", [True, False])
def test_a_named_solver_is_polished_to_the_same_answer(solver, presolve):
    features, signal = table(200, 4)
    given = problem(features, np.sign(signal), "hinge", "l1")
    solution = Solver(given, Settings(solver=solver, presolve=presolve)).solve(0.05)
    assert solution.certificate.solver == solver.upper()
    np.testing.assert_allclose(solution.weights, Solver(given).solve(0.05).weights, atol=1e-9)


def test_refusals_name_their_cause():
    features, signal = table(50, 4)
    given = problem(features, np.sign(signal), "logistic", "l2")
    with pytest.raises(UsageError, match="CLARABEL"):
        Solver(given, Settings(solver="clarabell"))
    with pytest.raises(UsageError, match="OSQP cannot"):
        Solver(given, Settings(solver="osqp", presolve=False)).solve(0.1)
    with pytest.raises(NoOptimumError, match="--tol"):
        Solver(given, Settings(tol=1e-30)).solve(0.1)
    with pytest.raises(NoOptimumError, match="every target is zero"):
        Solver(problem(features, 0 * signal, "poisson", "l2")).solve(0.1)
    with pytest.raises(DataError, match="x0"):
        Solver(problem(features * 1e200, signal, "squared", "l2"))


def test_a_named_solver_takes_a_problem_with_no_constraint():
    solution = Solver(problem(*table(200, 4), "squared", "none"), Settings(solver="scs")).solve(0.0)
    assert solution.certificate.solver == "SCS"


@pytest.mark.parametrize("loss", ["squared", "absolute", "hinge"])
def test_the_max_norm_on_many_columns_matches_cvxpy(loss):
    features, signal = table(30, 260)
    target = np.sign(signal) if loss == "hinge" else signal
    solution = Solver(problem_of(features, target, LOSSES[loss](), PENALTIES["lp"](p=np.inf))).solve(0.5)
    weights, intercept = cp.Variable(260), cp.Variable()
    scores = features @ weights + intercept
    losses = cp.pos(1 - cp.multiply(target, scores)) if loss == "hinge" else cp.abs(target - scores)
    whole = cp.mean(losses ** (2 if loss == "squared" else 1)) + 0.5 * cp.norm_inf(weights)
    assert solution.objective == pytest.approx(cp.Problem(cp.Minimize(whole)).solve("CLARABEL"), rel=1e-6)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_many_classes_by_conjugate_gradients_match_scikit_learn(is_sparse, monkeypatch):
    monkeypatch.setattr(Shape, "holds_gram", lambda *_, **__: False)
    rng = np.random.default_rng(0)
    features = rng.random((400, 30)) * (rng.random((400, 30)) < 0.3)
    labels = (features @ rng.normal(size=(30, 6)) + rng.gumbel(size=(400, 6))).argmax(axis=1)
    given = sparse.csr_array(features) if is_sparse else features
    model = ermcli.fit(given, labels, loss="multinomial", reg="l2", lam=1e-3)
    peer = linear_model.LogisticRegression(C=1 / 0.8, solver="newton-cholesky", tol=1e-12).fit(
        features, labels
    )
    np.testing.assert_allclose(model.coefficients, peer.coef_.T, atol=1e-6)


def test_a_wide_ridge_path_matches_the_closed_form():
    features, target = table(40, 400)
    solver, centred, solution = (
        Solver(problem(features, target, "squared", "l2")),
        features - features.mean(axis=0),
        None,
    )
    for lam in (10.0, 1.0, 0.01):
        solution = solver.solve(lam, solution)
        expected = (
            np.linalg.solve(centred @ centred.T + 40 * lam * np.eye(40), target - target.mean()) @ centred
        )
        np.testing.assert_allclose(solution.weights, expected, atol=1e-10)


@pytest.mark.parametrize("count", [300, 5000])
def test_a_hinge_that_predicts_one_class_has_weights_of_exactly_zero(count):
    features, _ = table(count, 5)
    target = np.where(np.random.default_rng(1).random(count) < 0.85, 1.0, -1.0)
    solution = Solver(problem(features, target, "hinge", "l2")).solve(0.01)
    assert not solution.weights.any()
    assert solution.objective == pytest.approx(2 * np.mean(target < 0))


@pytest.mark.parametrize("loss", ["hinge", "absolute", "quantile", "epsilon-insensitive"])
def test_the_best_constant_under_a_kinked_loss(loss):
    rng = np.random.default_rng(0)
    target, weight, offset = rng.normal(size=(3, 41))
    target, weight = np.sign(target) if loss == "hinge" else target, np.abs(weight)
    settings = {"quantile": {"tau": 0.8}, "epsilon-insensitive": {"epsilon": 0.3}}.get(loss, {})
    frame = pd.DataFrame({"x": rng.normal(size=41), "u": weight, "o": offset, "y": target})
    model = ermcli.fit(frame, loss=loss, reg="l2", sample_weight="u", offset="o", **settings)
    constant = cp.Variable()
    losses = model.objective.loss.expression(constant + offset, target)
    expected = cp.Problem(cp.Minimize(weight @ losses / weight.sum())).solve("CLARABEL")
    assert model.risks["intercept_only"] == pytest.approx(expected, rel=1e-7)
