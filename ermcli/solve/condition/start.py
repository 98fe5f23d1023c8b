"""A first iterate."""

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.losses.loss import LinkLoss, RegressionLoss
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.scaled.scaled_problem import ScaledProblem


def iterate_at(problem: ScaledProblem, theta: Array) -> Iterate:
    point = problem.risk.at(problem.nonsmooth.allowed(theta * problem.live))
    return Iterate(point, PerRow(), problem.nonsmooth.no_duals())


def cold_start(problem: ScaledProblem, weights: Array) -> Iterate:
    """These weights for every class, with an intercept that suits the mean target."""
    risk, scaling, level = problem.risk, problem.risk.scaling, 0.0
    if isinstance(risk.loss, RegressionLoss | LinkLoss):
        offset = risk.mean(lambda block: block.offset_added(np.zeros(len(block))))
        level = risk.loss.first_score(risk.mean(lambda block: block.target)) - offset
    theta = scaling.per_weight(weights * scaling.scale, level)
    if (classes := scaling.classes) > 1:
        masses = risk.rows.total(
            lambda block: np.bincount(block.target.astype(np.intp), block.weight, classes)
        )
        if masses.all():
            theta[-classes:] = np.log(masses / masses[0])
    return iterate_at(problem, theta)
