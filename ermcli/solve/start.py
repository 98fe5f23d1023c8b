"""A first point that obeys the constraints."""

import numpy as np

from ermcli.arrays import Array
from ermcli.errors import NoOptimumError
from ermcli.objective.constraints import Constraints
from ermcli.solve.rowstate import PerRow
from ermcli.solve.task import Candidate, Task


def feasible_weights(constraints: Constraints, scale: Array) -> Array:
    """Weights that obey the constraints while moving the scores little."""
    if not len(constraints.bound):
        return np.zeros(len(scale))
    from scipy.optimize import linprog

    used = np.flatnonzero(constraints.matrix.any(axis=0))
    lengths = np.abs(constraints.matrix).max(axis=1)
    matrix, bound, equal = (
        constraints.matrix[:, used] / lengths[:, None],
        constraints.bound / lengths,
        constraints.equal,
    )
    # The program's tolerance is absolute, so the bounds are brought to size 1.
    unit = np.abs(bound).max() or 1.0
    both_ways, barred = (
        np.hstack([matrix, -matrix]),
        np.append(constraints.nonpos[used], constraints.nonneg[used]),
    )
    found = linprog(
        np.tile(scale[used] / np.exp(np.log(scale[used]).mean()), 2),
        both_ways[~equal],
        bound[~equal] / unit,
        both_ways[equal],
        bound[equal] / unit,
        bounds=[(0, 0 if closed else None) for closed in barred],
        options={"primal_feasibility_tolerance": 1e-10},
    )
    if found.status == 2:
        signs = ["the signs asked for"] if barred.any() else []
        listed = "; ".join([*dict.fromkeys(constraints.texts), *signs])
        raise NoOptimumError(
            f"The constraints contradict each other: no weights meet all of {listed}. Relax one."
        )
    weights = np.zeros(len(scale))
    if found.x is not None:
        weights[used] = unit * (found.x[: len(used)] - found.x[len(used) :])
    return weights


def candidate_at(task: Task, theta: Array) -> Candidate:
    point = task.risk.at(task.restraint.allowed(theta * task.live))
    return Candidate(point, PerRow(), 0.0, task.restraint.no_duals())


def cold_start(task: Task, weights: Array) -> Candidate:
    """These weights for every class, with an intercept that suits the mean target."""
    risk, scaling = task.risk, task.risk.scaling
    level = 0.0
    if risk.loss.kind in ("regression", "count"):
        offset = risk.mean(lambda block: block.offset_added(np.zeros(len(block))))
        level = risk.loss.first_score(risk.mean(lambda block: block.target)) - offset
    return candidate_at(task, scaling.per_weight(weights * scaling.scale, level))
