"""Any convex problem stated plainly in cvxpy, in the table's units, for users to take further."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.errors import UsageError
from ermcli.objective.losses.loss import ConvexLoss
from ermcli.solve.condition.columns import Conditioned
from ermcli.solve.problem import Problem
from ermcli.solve.written.costs import refuse_too_many_rows


def unreduced(problems: Sequence[Problem], data: Conditioned, lam: float) -> tuple[Any, Any, Any]:
    """The sum of these problems, its weights in the file's order, and its intercept."""
    first = problems[0]
    if not (first.loss.convex and first.penalty.convex):
        part = "--p below 1" if first.loss.convex else f"--loss {first.loss.name}"
        raise UsageError(f"{part} is not convex, so cvxpy cannot state it. Choose a convex one.")
    refuse_too_many_rows(first, data.shape, "A cvxpy problem has")
    width, scores = len(first.names), len(problems) * first.classes
    by_class = () if scores == 1 else (scores,)
    weights, intercept = (
        cp.Variable((width, *by_class), name="weights"),
        cp.Variable(by_class, name="intercept"),
    )
    ordered = weights if first.order is None else weights[np.argsort(first.order)]
    cost, conditions = 0.0, [] if first.intercept else [intercept == 0]
    for at, problem in enumerate(problems):
        own, level = (ordered, intercept) if len(problems) == 1 else (ordered[:, at], intercept[at])
        cost += _risk(problem, own, level) + _penalty(problem, own, lam, data.scaling.deviation)
    for own in [ordered] if scores == 1 else [ordered[:, at] for at in range(scores)]:
        conditions += _linear_conditions(first, own)
        if first.written:
            penalties, excesses = first.written.at(lam).in_cvxpy(own)
            cost += sum(penalties)
            conditions += [each <= 0 for each in excesses]
    return cp.Problem(cp.Minimize(cost), conditions), weights, intercept


def _risk(problem: Problem, weights: Any, intercept: Any) -> Any:
    assert isinstance(problem.loss, ConvexLoss)
    rows = Block.of_all(problem.rows)
    features, shape = rows.features, (len(rows), *weights.shape[1:])
    is_dense = features.dense_width == features.width
    design = features.to_dense() if is_dense else features.centred_sparse(np.zeros(features.width))
    level = intercept if weights.ndim == 1 else cp.outer(np.ones(len(rows)), intercept)
    scores = design @ weights + level + rows.offset_added(np.zeros(shape))
    return rows.weighted(np.ones(len(rows))) / rows.mass @ problem.loss.expression(scores, rows.target)


def _penalty(problem: Problem, weights: Any, lam: float, deviation: Array) -> Any:
    width = len(problem.names)
    per_column = (
        deviation if problem.standardize else np.ones(width),
        np.ones(width) if problem.factors is None else problem.factors,
        np.arange(width) if problem.groups is None else problem.groups,
    )
    penalty = problem.penalty.bound(lam, *(np.repeat(each, problem.classes) for each in per_column))
    return 0.0 if penalty.exempt.all() else penalty.expression(cp.vec(weights, order="C"))


def _linear_conditions(problem: Problem, weights: Any) -> list[Any]:
    if (limits := problem.constraints) is None:
        return []
    signs = ((limits.nonneg, -1.0), (limits.nonpos, 1.0))
    conditions = [sign * weights[np.flatnonzero(mask)] <= 0 for mask, sign in signs if mask.any()]
    if (equal := limits.equal).any():
        conditions.append(limits.matrix[equal] @ weights == limits.bound[equal])
    if not equal.all():
        conditions.append(limits.matrix[~equal] @ weights <= limits.bound[~equal])
    return conditions
