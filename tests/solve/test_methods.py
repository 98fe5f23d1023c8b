"""Each method forced on small problems, the routes that the plan chooses, and what cvxpy is credited with."""

import logging
import os
from dataclasses import replace

import numpy as np
import pytest

import ermcli
from ermcli.errors import NoOptimumError
from ermcli.objective.registry import LOSSES, PENALTIES
from ermcli.solve import conditioned, costs, plan
from ermcli.solve.certify import certify
from ermcli.solve.condition.columns import condition
from ermcli.solve.condition.start import iterate_at
from ermcli.solve.methods import by_cvxpy, column_working_set
from ermcli.solve.methods.advance import Line
from ermcli.solve.methods.augmented_lagrangian import AugmentedLagrangian
from ermcli.solve.methods.column_working_set import ColumnWorkingSet
from ermcli.solve.methods.dual_descent import DualDescent
from ermcli.solve.methods.interior_point import InteriorPoint
from ermcli.solve.methods.method import Goal
from ermcli.solve.methods.newton import Newton
from ermcli.solve.methods.polish import polish
from ermcli.solve.methods.row_working_set import RowWorkingSet
from ermcli.solve.methods.sample import Sample
from ermcli.solve.methods.smoothing import SetSmoothing
from ermcli.solve.plan import Attempt
from ermcli.solve.problem import Settings
from ermcli.solve.scaled import curvature
from ermcli.solve.solver import Solver
from ermcli.solve.vertex import with_vertex_multipliers
from tests.solve.draws import Oracle, draw, problem_of

DRAWS = int(os.environ.get("ERM_DRAWS", 300)) // 20
GOAL = Goal(1e-14, 1e-11)
DESCENT = [AugmentedLagrangian(GOAL), Newton(GOAL)]
PLAIN = [SetSmoothing(1.0), *DESCENT]
ON_ROWS = RowWorkingSet(
    GOAL, lambda goal: [AugmentedLagrangian(goal, name="on-rows"), Newton(goal, name="on-rows")]
)
ON_COLUMNS = ColumnWorkingSet(
    [SetSmoothing(0.5), AugmentedLagrangian(GOAL, name="on-columns"), Newton(GOAL, name="on-columns")]
)
ROUGH = replace(GOAL, hand_over=1e-3)
HANDING_OVER = [
    SetSmoothing(1.0),
    AugmentedLagrangian(ROUGH),
    Newton(ROUGH),
    by_cvxpy.ReducedCvxpy("CLARABEL", 1e-9, GOAL),
]

# For each: its attempt, the step that it leaves in the route, and constants that suit it to few rows.
FORCED = {
    "newton": (Attempt(PLAIN), "newton", {}),
    "augmented Lagrangian": (Attempt(PLAIN), "augmented-lagrangian", {}),
    "QR": (Attempt(PLAIN, with_qr=True), "newton", {}),
    "conjugate gradients": (Attempt(PLAIN), "newton", {(costs, "DENSE_GRAM_SIZE"): 0}),
    "single precision": (
        Attempt([SetSmoothing(1.0), AugmentedLagrangian(GOAL), Newton(GOAL, inexact=True)]),
        "newton",
        {(costs, "DENSE_GRAM_SIZE"): 0, (costs, "KERNEL_SIZE"): 0, (costs, "KEPT_KERNEL_SIZE"): 0},
    ),
    "an earlier factor": (
        Attempt([SetSmoothing(1.0), AugmentedLagrangian(GOAL), Newton(GOAL, inexact=True)]),
        "newton",
        {(costs.Shape, "products_per_gram"): lambda *_, **__: 3, (curvature, "COSTLY_GRAM_PRODUCTS"): 0},
    ),
    "coordinates in turn": (Attempt(PLAIN), "newton", {(column_working_set, "ALL_AT_ONCE"): 0}),
    "interior point": (Attempt([SetSmoothing(12.0), InteriorPoint(GOAL), *DESCENT]), "interior-point", {}),
    "sample": (
        Attempt([Sample(), AugmentedLagrangian(GOAL), Newton(GOAL, inexact=True)]),
        "sample",
        {(costs, "LEAST_SAMPLE_ROWS"): 200, (costs, "MOST_SAMPLE_SHARE"): 1},
    ),
    "working set of rows": (
        Attempt([SetSmoothing(1.0), AugmentedLagrangian(GOAL, [ON_ROWS]), Newton(GOAL)]),
        "on-rows",
        {},
    ),
    "working set of columns": (
        Attempt([ON_COLUMNS, *PLAIN]),
        "on-columns",
        {(column_working_set, "MOST_COPIED_SHARE"): 2},
    ),
    "whole cvxpy": (Attempt([by_cvxpy.Cvxpy("CLARABEL", 1e-9), *polish(GOAL), *PLAIN]), "cvxpy", {}),
    "reduced cvxpy": (Attempt([*HANDING_OVER, *DESCENT]), "cvxpy", {}),
}


@pytest.mark.parametrize("method", FORCED)
def test_each_method_alone_reaches_the_optimum(method, monkeypatch):
    attempt, step, constants = FORCED[method]
    routes = []
    for seed in range(30_000, 30_000 + DRAWS):
        case = draw(seed, rows=600 if method in ("sample", "working set of rows") else None)
        solver = Solver(case.problem, Settings(sweep=True))
        try:
            nearby, expected = (
                solver.solve(2 * case.lam),
                Solver(case.problem, Settings(sweep=True)).solve(case.lam),
            )
        except NoOptimumError:
            continue
        with monkeypatch.context() as patch:
            patch.setattr(conditioned, "plan", lambda *_, **__: [replace(attempt, then_polish=True)])
            for (module, name), value in constants.items():
                patch.setattr(module, name, value)
            try:
                is_warm = method == "working set of columns"
                found = solver.solve(case.lam, nearby) if is_warm else Solver(case.problem).solve(case.lam)
            except NoOptimumError:  # one method alone may stop short, but it may never be wrong
                routes.append(None)
                continue
        assert found.objective == pytest.approx(expected.objective, rel=2e-9, abs=1e-13 * solver.null_risk())
        routes.append(found.certificate.route)
    assert routes.count(None) <= 0.15 * len(routes)
    assert sum(step in route for route in routes if route) >= 0.1 * len(routes)


@pytest.mark.parametrize("seed", range(12))
def test_dual_descent_matches_the_other_methods(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    features = (rng.random((150, 200)) < (0.05, 1)[seed % 2]) * rng.normal(0.3, 1, size=(150, 200))
    signal = features @ rng.normal(size=200) + 3
    loss = [LOSSES["hinge"](), LOSSES["quantile"](tau=0.8), LOSSES["epsilon-insensitive"](epsilon=0.5)][
        seed % 3
    ]
    problem = problem_of(
        features,
        np.sign(signal - 3) if loss.name == "hinge" else signal,
        loss,
        PENALTIES["l2"](),
        weight=rng.choice([0.5, 1, 4], 150),
        offset=rng.normal(size=150),
        parts=2,
        sparse_from=(2, None)[seed % 2],
        intercept=seed < 8,
        factors=rng.choice([0.5, 2], 200),
    )
    expected = Solver(problem).solve(0.05)
    monkeypatch.setattr(
        conditioned, "plan", lambda *_, **__: [Attempt([DualDescent(GOAL, otherwise=PLAIN[0])])]
    )
    found = Solver(problem).solve(0.05)
    assert found.certificate.route == ("dual-descent",)
    assert found.objective == pytest.approx(expected.objective, rel=2e-9)


def tall(loss, penalty, count=20_000, width=12, **settings):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count, width))
    signal = features @ rng.normal(size=width) + 2 * rng.normal(size=count)
    target = np.sign(signal) if loss in ("hinge", "logistic") else signal
    return problem_of(features, target, LOSSES[loss](**settings), PENALTIES[penalty]())


ROUTES = {
    "small hinge": (lambda: tall("hinge", "l2", 500, 5), ("cvxpy", "polish")),
    "tall hinge": (
        lambda: tall("hinge", "l2", 60_000),
        ("sample", "augmented-lagrangian", "interior-point", "cvxpy", "polish"),
    ),
    "tall lasso": (lambda: tall("squared", "l1"), ("cvxpy", "polish")),
    "tall Huber": (lambda: tall("huber", "l2", delta=2.0), ("newton", "cvxpy", "polish")),
}


@pytest.mark.parametrize("name", ROUTES)
def test_cvxpy_does_the_work_that_it_is_credited_with(name, monkeypatch):
    make, route = ROUTES[name]
    problem, points, solve = make(), [], by_cvxpy.solve_in_cvxpy

    def watched(scaled, rows, start, *more):
        found = solve(scaled, rows, start, *more)
        points.extend(scaled.risk.scaling.table_weights(each.theta) for each in (start, found))
        return found

    monkeypatch.setattr(by_cvxpy, "solve_in_cvxpy", watched)
    solution = Solver(problem).solve(0.01)
    assert (solution.certificate.solver, solution.certificate.route) == ("CLARABEL", route)
    (block,) = problem.rows.parts
    handed, raw = (
        problem.loss.value(block.scores(*point), block.target).mean() + 0.01 * problem.penalty.value(point[0])
        for point in points
    )
    assert handed > solution.objective * (1 + 1e-9)
    assert raw == pytest.approx(solution.objective, rel=1e-6)


@pytest.mark.parametrize("name", ROUTES)
def test_a_cvxpy_that_returns_its_input_gets_no_credit(name, monkeypatch):
    problem = ROUTES[name][0]()
    expected = Solver(problem).solve(0.01).objective
    monkeypatch.setattr(by_cvxpy, "solve_in_cvxpy", lambda scaled, rows, start, *_: start)
    solution = Solver(problem).solve(0.01)
    assert solution.objective == pytest.approx(expected, rel=1e-9)
    assert solution.certificate.solver == "erm-newton"
    assert "cvxpy" not in solution.certificate.route


def test_cvxpys_raw_point_is_the_optimum_whenever_it_is_named(monkeypatch):
    points, solve, credited = [], by_cvxpy.solve_in_cvxpy, 0

    def watched(scaled, *more):
        if found := solve(scaled, *more):
            points.append(scaled.risk.scaling.table_weights(found.theta))
        return found

    monkeypatch.setattr(by_cvxpy, "solve_in_cvxpy", watched)
    for seed in range(40_000, 40_000 + 2 * DRAWS):
        case = draw(seed)
        try:
            solution = Solver(case.problem).solve(case.lam)
        except NoOptimumError:
            continue
        if solution.certificate.solver == "CLARABEL":
            credited += 1
            assert Oracle(case).objective(*points[-1]) == pytest.approx(
                solution.objective, rel=2e-6, abs=1e-12
            )
    assert credited >= DRAWS


@pytest.mark.parametrize(
    ("problem", "settings"),
    [(tall("logistic", "l2"), {}), (tall("squared", "l2"), {}), (tall("hinge", "l2", 300), {"sweep": True})],
    ids=["smooth", "linear system", "one of many"],
)
def test_our_own_methods_say_so(problem, settings):
    proof = Solver(problem, Settings(**settings)).solve(0.01).certificate
    assert proof.solver == "erm-newton"
    assert proof.route and "cvxpy" not in proof.route


def test_each_step_is_logged_with_its_size_time_and_gap(caplog):
    with caplog.at_level(logging.INFO, logger="ermcli.solve"):
        route = Solver(ROUTES["tall hinge"][0]()).solve(0.01).certificate.route
    steps = list(dict.fromkeys(line.split()[0] for line in caplog.messages))
    assert steps == [*route, "certificate"]
    assert all(" rows × 13 unknowns" in line and " s " in line and "gap" in line for line in caplog.messages)


@pytest.mark.parametrize("loss", ["hinge", "squared-hinge"])
@pytest.mark.parametrize("count", [100, 5000])
def test_a_weight_that_could_grow_for_free_stays_small(loss, count):
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=count), np.arange(count) < 4])
    target = np.where(features[:, 1], 1.0, np.sign(features[:, 0] + rng.normal(size=count)))
    solution = Solver(problem_of(features, target, LOSSES[loss](), PENALTIES["none"]())).solve(0.0)
    margins = (features @ solution.weights + solution.intercept)[:4]
    assert margins.min() == pytest.approx(1, abs=1e-3)


def test_a_later_attempt_takes_over_from_one_that_fails(monkeypatch):
    problem, usual = tall("logistic", "l2", 2000), plan.plan
    expected = Solver(problem).solve(0.01).objective
    monkeypatch.setattr(
        conditioned, "plan", lambda *given, warm: [Attempt([]), *usual(*given, warm=warm)[1:]]
    )
    assert Solver(problem).solve(0.01).objective == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_step_with_no_curvature_never_raises_the_objective(seed, monkeypatch):
    """With a rare class, the slope far beyond the minimum is small beside the slope at the start."""
    random = np.random.default_rng(seed)
    features = (random.random((4000, 80)) < 0.3) * 1.0
    labels = features[:, :5].sum(axis=1) + random.normal(size=4000) > 5.5
    objectives, follow = [], Line.follow

    def recorded(line, *arguments, **keywords):
        arrival = follow(line, *arguments, **keywords)
        objectives.append(line.problem.objective(arrival.point))
        return arrival

    monkeypatch.setattr(Line, "follow", recorded)
    assert ermcli.fit(features, labels, loss="hinge").certificate.gap <= 1e-9
    assert 0 < max(objectives) <= 1.1  # scores of 0 lose 1


@pytest.mark.parametrize("loss", ["absolute", "hinge"])
def test_vertex_multipliers_certify_a_degenerate_optimum_and_no_other_point(loss):
    random = np.random.default_rng(0)
    features = np.column_stack([np.eye(10)[np.arange(80) % 10][:, 1:], random.normal(size=80)])
    target = features[:, -1] + random.normal(size=80)
    given = problem_of(
        features, np.sign(target) if loss == "hinge" else target, LOSSES[loss](), PENALTIES["none"]()
    )
    solver = conditioned.ConditionedSolver(given, Settings(), condition(given))
    scaled, found = solver.scaled(0.0)[0], solver.solve(0.0)

    def gap_at(weights):
        start = iterate_at(scaled, scaled.risk.scaling.point_of(weights, found.intercept))
        return certify(scaled, with_vertex_multipliers(scaled, start, 1e-9 * found.objective), 1e-9).gap

    assert gap_at(found.weights) <= 1e-9
    assert gap_at(found.weights + 10 * np.eye(10)[0]) > 1e-3  # the other levels' rows stay on their kinks
