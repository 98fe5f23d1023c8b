"""The problem of `sign_search` where H is known only by its products: rough solves and projected searches.

Each round frees every violator, holds the signs, and solves for the free coordinates by conjugate gradients.
It then halves that step until it descends, with all who cross zero stopped there. The solves stay rough
until the signs settle, and are damped while the steps are short, as they are where H is singular.
See Moré and Toraldo (1991), "On the solution of large quadratic programming problems with bound constraints".
"""

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.linalg.forms import PINNED, AddedHessian, HessianForm
from ermcli.solve.methods.sign_search import Minimum, SlopeLimits

MAX_ROUNDS, LENGTHS = 30, 0.5 ** np.arange(6)
ROUGH = 0.3  # an accuracy
SUFFICIENT, SETTLED = 0.1, 0.99  # of the fall that the slope promises, and of that without any crossing
SHORT_STEP, LEAST_DAMPING, MOST_DAMPING = 0.3, 1e-3, 1e3


def by_orthant_descent(
    hessian: HessianForm, added: Array, start: Array, gradient: Array, corners: SlopeLimits, accuracy: float
) -> Minimum | None:
    """Of H + diag(added), to an `accuracy` relative to the length of the move. None if nothing descends."""
    has_corner, sizes = corners.low < corners.high, hessian.diagonal + added
    move, descent, gained = np.zeros(len(start)), -gradient, 0.0
    wanted, damping = max(ROUGH, accuracy), 0.0
    for _ in range(MAX_ROUNDS):
        point = start + move
        residual = descent - corners.nearest_slope(point, descent)
        signs = np.sign(np.where(point != 0, point, residual * (np.abs(residual) > corners.slack)))
        free = (signs != 0) | ~has_corner
        if (residual * free) ** 2 @ (1 / sizes) <= accuracy**2 * gained + corners.slack**2 @ (1 / sizes):
            break
        pinned = AddedHessian(np.where(free, added + damping * sizes, PINNED * sizes))
        direction = hessian.solve(pinned, residual * free, wanted) * free
        for length in LENGTHS:
            crosses = ((point + length * direction) * signs < 0) & has_corner
            further = np.where(crosses, -point, length * direction)
            image = hessian.times(further) + added * further
            if (gain := float((residual - image / 2) @ further)) > SUFFICIENT * (residual @ further) > 0:
                break
        else:
            if (damping := max(100 * damping, LEAST_DAMPING)) > MOST_DAMPING:
                return None
            continue
        move, descent, gained = np.where(crosses, -start, move + further), descent - image, gained + gain
        is_settled = gain > SETTLED * (residual @ direction) / 2
        wanted = min(accuracy * np.sqrt(gained / gain), ROUGH) if is_settled else ROUGH
        if length < SHORT_STEP:
            damping = max(10 * damping, LEAST_DAMPING)
        elif length == 1:
            damping /= 10
    return Minimum(move, corners.nearest_slope(start + move, descent))
