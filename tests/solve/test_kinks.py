"""Losses with kinks where many rows tie: along a path, and on wide sparse tables."""

import numpy as np
import pytest

from ermcli.objective.constraints import build_constraints
from ermcli.objective.registry import LOSSES, PENALTIES
from ermcli.solve import conditioned, plan
from ermcli.solve.problem import Settings
from ermcli.solve.solver import Solver
from tests.solve.draws import Draw, Oracle, problem_of


@pytest.mark.parametrize("loss", ["hinge", "epsilon-insensitive"])
def test_dual_descent_follows_a_path_from_a_penalty_that_frees_no_multiplier(loss):
    rng = np.random.default_rng(0)
    features = (rng.random((400, 900)) < 0.05) * 1.0
    signal = features @ rng.normal(size=900) + 1
    settings, target = ({}, np.sign(signal)) if loss == "hinge" else ({"epsilon": 0.5}, signal)
    problem = problem_of(features, target, LOSSES[loss](**settings), PENALTIES["l2"](), sparse_from=0)
    solver, found = Solver(problem, Settings(sweep=True, fits=100)), None
    for lam in (100, 1, 0.01, 0.001):
        found = solver.solve(lam, found)
        assert found.certificate.route == ("dual-descent",)
        assert found.objective == pytest.approx(Solver(problem).solve(lam).objective, rel=2e-9)


@pytest.mark.parametrize("loss", ["hinge", "absolute", "quantile", "epsilon-insensitive"])
@pytest.mark.parametrize("penalty", ["l1", "l2", "elastic-net"])
def test_the_active_set_follows_a_path_with_tied_rows(loss, penalty):
    rng = np.random.default_rng(len(loss) + len(penalty))
    features = np.column_stack([rng.normal(size=(900, 2)) * [1, 1e4], np.eye(8)[rng.integers(8, size=900)]])
    features[:, 1] *= rng.random(900) < 0.1
    signal = np.round(features[:, 2:] @ rng.normal(size=8) + features[:, 0] / 4 + rng.normal(size=900))
    settings = {"quantile": {"tau": 0.8}, "epsilon-insensitive": {"epsilon": 0.5}}.get(loss, {})
    target = np.where(signal > 0, 1.0, -1.0) if loss == "hinge" else signal
    weight, offset = rng.choice([0.5, 1, 4], 900), rng.choice([0, 0.5], 900)
    names = [f"x{at}" for at in range(10)]
    problem = problem_of(
        *(features, target, LOSSES[loss](**settings), PENALTIES[penalty](), weight, offset),
        parts=2,
        sparse_from=2,
        factors=np.append(0.0, rng.choice([0.5, 2], 9)),
        constraints=build_constraints(names, names, ["x3"], ["x4"], []),
    )
    solver, found = Solver(problem, Settings(sweep=True, fits=1000)), None
    for lam in (10, 0.1, 1e-2, 1e-4, 0.03):
        found = solver.solve(lam, found)
        assert set(found.certificate.route) <= {"active-set", "least-norm"}
        oracle = Oracle(Draw(problem, lam, features, target, weight / weight.sum(), offset, None))
        assert oracle.objective(found.weights, found.intercept) == pytest.approx(found.objective, rel=1e-12)
        assert found.objective == pytest.approx(oracle.minimum(found.objective), rel=1e-6)
    assert found.certificate.route == ("active-set",)


@pytest.mark.parametrize(("rows", "width", "seed"), [(1500, 1200, 4), (2000, 4000, 3)])
def test_tied_rows_and_rare_columns_under_l1_certify_at_the_first_attempt(rows, width, seed, monkeypatch):
    rng, usual = np.random.default_rng(seed), plan.plan
    features = (rng.random((rows, width)) < 6 / width) * 1.0
    target = np.round(features @ rng.normal(size=width) + rng.normal(size=rows))
    monkeypatch.setattr(conditioned, "plan", lambda *given, warm: usual(*given, warm=warm)[:1])
    problem = problem_of(features, target, LOSSES["absolute"](), PENALTIES["l1"](), sparse_from=0)
    assert Solver(problem).solve(1 / rows).certificate.gap <= 1e-9
