"""The methods that follow a path, and the certificate of a stretch, against closed forms and plain cvxpy."""

from dataclasses import replace

import numpy as np
import pytest

from ermcli.objective.constraints import build_constraints
from ermcli.objective.registry import LOSSES, PENALTIES
from ermcli.solve import costs
from ermcli.solve.certify import certify
from ermcli.solve.condition.columns import condition
from ermcli.solve.conditioned import ConditionedSolver
from ermcli.solve.linalg import kept_factor, operator
from ermcli.solve.methods import column_working_set, step
from ermcli.solve.methods.sign_search import SlopeLimits, by_sign_search
from ermcli.solve.path import continuation, narrow, stretch
from ermcli.solve.path.corner_step import CornerStep
from ermcli.solve.problem import Settings
from ermcli.solve.scaled import nonsmooth
from ermcli.solve.scaled.envelope import Envelope
from ermcli.solve.solver import Solver
from tests.solve.draws import Draw, Oracle, problem_of

SWEEP = Settings(sweep=True)


def case_of(loss, penalty, rows, width, seed=0, **options):
    """Correlated columns in different units, one of them a copy and one constant, with weighted rows."""
    random = np.random.default_rng(seed)
    base = (random.normal(size=(rows, width)) + random.normal(size=(rows, 1))) * (
        random.random((rows, width)) < 0.7
    )
    signal = base[:, :4] @ [2.0, -1.0, 1.0, 0.5] + random.normal(size=rows)
    features = base * 10.0 ** random.uniform(-0.5, 0.5, width) + 3 * (np.arange(width) < 2)
    features[:, 4], features[:, 5] = features[:, 0], 1.0
    loss = LOSSES[loss](**{"huber": {"delta": 1.0}}.get(loss, {}))
    target = {
        "margin": np.sign(signal),
        "multiclass": np.digitize(signal, [-1, 1]),
        "count": random.poisson(np.exp(signal / 4)),
        "regression": signal,
    }[loss.kind]
    weight = random.choice([0.5, 1, 3], rows)
    offset = None if loss.kind == "multiclass" else random.normal(size=rows) / 3
    groups = random.permutation(np.arange(width) // 3)
    problem = problem_of(
        features, target, loss, PENALTIES[penalty](), weight, offset, parts=2, groups=groups, **options
    )
    return Draw(
        problem,
        0.0,
        features,
        target,
        weight / weight.sum(),
        np.zeros(rows) if offset is None else offset,
        None,
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "width"), [(30, 70), (70, 12)])
def test_a_ridge_path_is_the_closed_form(rows, width, intercept):
    factors = np.linspace(0.5, 2, width)
    case = case_of("squared", "l2", rows, width, intercept=intercept, factors=factors, sparse_from=8)
    design = np.column_stack([case.features, np.ones(rows)])[:, : width + intercept]
    weighted, lambdas = design.T * case.weight, list(np.geomspace(100, 1e-4, 13))
    for lam, found in zip(lambdas, Solver(case.problem, SWEEP).path(lambdas), strict=True):
        ridge = np.diag(np.append(lam * factors, 0.0)[: width + intercept])
        expected = np.linalg.solve(weighted @ design + ridge, weighted @ (case.target - case.offset))
        assert np.append(found.weights, found.intercept)[: len(expected)] == pytest.approx(expected, abs=1e-8)
        assert found.certificate.route == ("ridge-path",)
        assert found.certificate.gap <= 1e-9


SIGNS = build_constraints(*2 * [[f"x{at}" for at in range(40)]], ["x1", "x7"], ["x2"], [])


@pytest.mark.parametrize(
    ("loss", "penalty", "rows", "options"),
    [
        ("squared", "l1", 25, {}),
        ("squared", "elastic-net", 80, {"constraints": SIGNS, "sparse_from": 6}),
        ("squared", "group-lasso", 15, {"standardize": True}),
        ("huber", "l1", 80, {"sparse_from": 6, "intercept": False}),
        ("squared-hinge", "l2", 80, {}),
        ("logistic", "l1", 80, {"sparse_from": 6}),
        ("logistic", "group-lasso", 80, {"intercept": False}),
        ("poisson", "elastic-net", 25, {}),
        ("multinomial", "l1", 25, {"sparse_from": 6}),
        ("multinomial", "group-lasso", 12, {}),
    ],
)
def test_continuation_matches_the_unreduced_problem(loss, penalty, rows, options, monkeypatch):
    monkeypatch.setattr(continuation, "ALL_COLUMNS", 0)  # so that copies are made, and found too narrow
    monkeypatch.setattr(continuation, "LEAST_SPARE", 2)
    if loss != "multinomial":
        monkeypatch.setattr(narrow, "WRITTEN_OUT_CELLS", 0)
        monkeypatch.setattr(narrow, "SPARSE_SHARE", 1)
    case = case_of(loss, penalty, rows, 40, **options)
    solver = Solver(case.problem, SWEEP)
    lambdas = list(solver.largest_lambda() * np.geomspace(1, 0.003, 12))
    found = list(solver.path(lambdas))
    assert [each.certificate.route for each in found[1:]] == [("continuation",)] * 11
    for at in (4, 11):
        oracle = Oracle(replace(case, lam=lambdas[at]))
        objective = oracle.objective(found[at].weights, found[at].intercept)
        assert found[at].objective == pytest.approx(objective, rel=1e-10)
        assert oracle.breach(found[at].weights) == 0
        assert objective <= oracle.minimum(objective) * (1 + 1e-9)
        assert penalty == "l2" or 0 < np.count_nonzero(found[4].weights) < found[4].weights.size - 1


@pytest.mark.parametrize(
    ("loss", "penalty"), [("squared", "l2"), ("logistic", "l1"), ("multinomial", "group-lasso")]
)
def test_the_gaps_of_a_stretch_bound_the_excess_of_wrong_points(loss, penalty, monkeypatch):
    problem, lambdas = case_of(loss, penalty, 40, 12).problem, [0.03, 0.02, 0.01]
    solver, seen, evidence = ConditionedSolver(problem, SWEEP, condition(problem)), [], stretch.Judge.evidence
    monkeypatch.setattr(stretch.Judge, "evidence", lambda *given: seen.append(given) or evidence(*given))
    optima = solver.stretch(lambdas, solver.solve(0.04))
    judge, right = seen[-1]
    wrong = right._replace(thetas=right.thetas * [[1.0], [1.001], [1.1]])
    assert len(judge.verdicts(wrong, evidence(judge, wrong), "", 3)) == 1
    verdicts = replace(judge, tol=np.inf).verdicts(wrong, evidence(judge, wrong), "", 3)
    for lam, optimum, verdict in zip(lambdas, optima, verdicts, strict=True):
        alone = certify(solver.scaled(lam)[0], verdict.iterate, np.inf)
        assert verdict.objective == pytest.approx(alone.objective, rel=1e-12)
        # The multipliers are optimal, so the gap is the excess itself.
        assert verdict.gap == pytest.approx(1 - optimum.objective / verdict.objective, abs=1e-9)


def test_a_lambda_that_a_path_method_gets_wrong_is_solved_by_the_usual_plan(monkeypatch):
    problem, lambdas = case_of("squared", "l1", 40, 12).problem, [0.4, 0.2, 0.1, 0.05]
    corrected = continuation.corrected

    def spoiled(stepper, lam, *more):
        found = corrected(stepper, lam, *more)
        return found._replace(weights=found.weights * (1.01 if lam == 0.1 else 1.0))

    monkeypatch.setattr(continuation, "corrected", spoiled)
    found = list(Solver(problem, SWEEP).path(lambdas))
    assert [each.certificate.route[-1] for each in found] == [*["continuation"] * 2, "newton", "continuation"]
    assert found[2].objective == pytest.approx(Solver(problem).solve(0.1).objective, rel=1e-9)


def test_a_kept_factor_solves_as_a_new_one_would():
    random = np.random.default_rng(0)
    root, right = random.normal(size=(200, 150)), random.normal(size=150)
    factor, free = kept_factor.KeptFactor(root.T @ root, np.full(150, 0.5)), random.random(150) < 0.8
    for changes in [0, 1, 5, 8, 2, 60, 3, 1]:
        free[random.choice(150, changes)] ^= True
        expected = np.linalg.solve((root.T @ root + 0.5 * np.eye(150))[np.ix_(free, free)], right[free])
        found = factor.solve(free, right)
        assert found[free] == pytest.approx(expected, abs=1e-12)
        assert not found[~free].any()


@pytest.mark.parametrize("seed", range(8))
def test_the_active_set_method_meets_the_kkt_conditions_on_dependent_columns(seed):
    random = np.random.default_rng(seed)
    root = random.normal(size=(30, 120)) + 2 * random.normal(size=(30, 1))
    root[:, 1] = root[:, 0]
    high = np.where(np.arange(120) == 5, 0.0, 10.0 ** -random.integers(3))
    low = np.where(np.arange(120) % 7 == 3, -np.inf, -high)
    start = random.random(120) * (random.random(120) < 0.5)
    gradient, matrix = random.normal(size=30) @ root, root.T @ root
    factor = kept_factor.KeptFactor(matrix, 1e-13 * matrix.diagonal())
    move, _ = by_sign_search(factor, start, gradient, SlopeLimits(low, high, np.full(120, 1e-10)))
    point, descent = start + move, -(gradient + matrix @ move)
    assert (low - 1e-8 <= descent).all() and (descent <= high + 1e-8).all()
    assert descent[point != 0] == pytest.approx(np.where(point > 0, high, low)[point != 0], abs=1e-8)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("multinomial", "l1"), ("logistic", "elastic-net"), ("squared", "l1"), ("logistic", "group-lasso")],
)
def test_steps_by_products_alone_match_the_unreduced_problem(loss, penalty, monkeypatch):
    monkeypatch.setattr(costs.Shape, "holds_gram", lambda *_, **__: False)
    monkeypatch.setattr(operator, "DIRECT_SIZE", 0)
    monkeypatch.setattr(column_working_set, "ALL_AT_ONCE", 0)
    monkeypatch.setattr(nonsmooth, "FEW_CELLS", 0)
    descend, steps = step.by_orthant_descent, []
    monkeypatch.setattr(step, "by_orthant_descent", lambda *given: steps.append(descend(*given)) or steps[-1])
    case = replace(case_of(loss, penalty, 60, 40, sparse_from=6), lam=0.003)
    found, oracle = Solver(case.problem, SWEEP).solve(case.lam), Oracle(case)
    assert oracle.objective(found.weights, found.intercept) <= oracle.minimum(found.objective) * (1 + 1e-9)
    assert penalty == "group-lasso" or (steps and all(steps))  # no step fell back on another method
    if loss == "multinomial":  # zero is each column's median
        assert found.weights.any() and not np.median(found.weights, axis=1).any()


@pytest.mark.parametrize("sparse_from", [None, 0])
def test_the_hessian_on_scattered_classes_is_a_part_of_the_whole(sparse_from):
    problem = case_of("multinomial", "l1", 40, 12, sparse_from=sparse_from).problem
    risk, random = ConditionedSolver(problem, SWEEP, condition(problem)).risk, np.random.default_rng(0)
    curvature = Envelope(risk.loss).curvature_at(risk.at(random.normal(size=39) / 3))
    which = np.array([0, 2, 4, 8, 9, 13, 21, 23, 27, 31, 37])
    whole = risk.hessian(curvature, np.arange(39)).gram().matrix
    assert risk.hessian(curvature, which).gram().matrix == pytest.approx(
        whole[np.ix_(which, which)], abs=1e-13
    )


def test_a_stretch_does_not_certify_without_a_column_that_should_enter():
    problem = case_of("squared", "l1", 40, 12).problem
    scaled = ConditionedSolver(problem, SWEEP, condition(problem)).scaled(1.0)[0]
    judge, lambdas = stretch.Judge(scaled, np.arange(40), 1e-9), np.array([0.2, 0.1])
    method, without = continuation.Continuation(judge), scaled.live & (np.arange(13) != 1)
    found = method._followed(CornerStep(narrow.Narrow.of(scaled, without)), lambdas, np.zeros(13))
    loose = replace(judge, tol=np.inf).verdicts(found, judge.evidence(found), "", 2)
    for lam, verdict in zip(lambdas, loose, strict=True):
        excess = 1 - Solver(problem).solve(lam).objective / verdict.objective
        assert verdict.gap >= excess > 1e-3
