"""Merged lone columns, and the best constant under the Huber loss, against independent solutions."""

import numpy as np
import pytest
from scipy import optimize, sparse

import ermcli
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.objective.losses.regression import Huber
from ermcli.objective.registry import LOSSES, PENALTIES
from ermcli.runtime.parts import MemoryParts
from ermcli.solve.condition import lone_columns
from ermcli.solve.condition.columns import condition
from ermcli.solve.problem import Problem
from ermcli.solve.solver import Solver

ROWS = 60


def words(dense_width):
    """Most sparse columns have one cell or none, and one cell is a stored zero."""
    rng = np.random.default_rng(0)
    cells = sparse.random_array((ROWS, 400), density=0.015, rng=rng, format="csr")
    cells.data -= 0.3
    cells.data[np.flatnonzero(np.bincount(cells.indices)[cells.indices] == 1)[0]] = 0.0
    return Matrix(rng.normal(size=(ROWS, dense_width)), cells), rng


def problem_of(features, target, weight, loss, **more):
    whole = Block(features, target, np.arange(ROWS), weight)
    names = [f"x{at}" for at in range(features.width)]
    return Problem(MemoryParts(whole.pieces(25)), names, LOSSES[loss](), PENALTIES["l2"](), **more)


@pytest.mark.parametrize("dense_width", [0, 2])
def test_ridge_on_merged_columns_is_the_closed_form(dense_width, monkeypatch):
    monkeypatch.setattr(lone_columns, "LEAST_SAVED", 10)
    features, rng = words(dense_width)
    target, weight = rng.normal(size=ROWS), rng.uniform(1, 3, ROWS)
    problem = problem_of(features, target, weight, "squared")
    assert len(lone_columns.merge_lone_columns(problem, condition(problem)).problem.names) < 200
    design, lambdas = np.column_stack([features.to_dense(), np.ones(ROWS)]), [1.0, 0.1, 0.01]
    weighted = design.T * weight / weight.sum()
    for lam, found in zip(lambdas, Solver(problem).path(lambdas), strict=True):
        ridge = np.diag(np.append(np.full(features.width, lam), 0.0))
        exact = np.linalg.solve(weighted @ design + ridge, weighted @ target)
        assert np.append(found.weights, found.intercept) == pytest.approx(exact, abs=1e-6)
        assert found.penalty == pytest.approx(lam * exact[:-1] @ exact[:-1], rel=1e-5)


@pytest.mark.parametrize(("loss", "classes"), [("hinge", 2), ("logistic", 2), ("multinomial", 3)])
@pytest.mark.parametrize("more", [{}, {"standardize": True}, {"penalty_factor": {"x1*": 3.0}}])
def test_merging_changes_no_weight(loss, classes, more, monkeypatch):
    features, rng = words(0)
    data = features.sparse, rng.integers(classes, size=ROWS)
    whole = ermcli.fit(data, loss=loss, reg="l2", lam=0.01, **more)
    monkeypatch.setattr(lone_columns, "LEAST_SAVED", 10)
    merged = ermcli.fit(data, loss=loss, reg="l2", lam=0.01, **more)
    assert merged.risks == pytest.approx(whole.risks, rel=1e-6)
    assert merged.coefficients == pytest.approx(whole.coefficients, abs=1e-5)


@pytest.mark.parametrize("delta", [1e-4, 0.5, 3.0, 1e9])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_best_constant_under_the_huber_loss(delta, weighted):
    rng = np.random.default_rng(1)
    target, offset = rng.lognormal(size=ROWS + 1), rng.normal(size=ROWS + 1)
    weight = rng.uniform(1, 3, ROWS + 1) if weighted else None
    rows = Block(Matrix(rng.normal(size=(ROWS + 1, 1))), target, np.arange(ROWS + 1), weight, offset)
    loss = Huber(delta=delta)
    found = Solver(Problem(MemoryParts(rows.pieces(25)), ["x"], loss, PENALTIES["l2"]())).null_model
    best = optimize.brentq(
        lambda score: np.average(np.clip(score + offset - target, -delta, delta), weights=weight), -99, 99
    )
    assert found.intercept == pytest.approx(best, abs=1e-7)
    assert found.risk == pytest.approx(np.average(loss.value(best + offset, target), weights=weight), 1e-9)
