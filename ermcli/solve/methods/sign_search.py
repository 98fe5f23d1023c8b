"""A quadratic plus a corner at zero for each coordinate, by a primal active set method.

    minimise over x = start + Δ:   gᵀΔ + ΔᵀHΔ / 2 + Σ max(lowⱼ·xⱼ, highⱼ·xⱼ)

For l1, the slopes `low` and `high` are ∓λ. An infinite one forbids that sign. Each round holds the signs,
solves for the coordinates that are not at zero, and goes as far as the objective falls. Once nothing stops a
round, the worst KKT violators are freed. Every round descends, so dependent columns cannot make it cycle.
See Osborne, Presnell and Turlach (2000), "A new approach to variable selection in least squares problems".
"""

from typing import NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.linalg.kept_factor import KeptFactor

LEAST_ROUNDS, ROUNDS_PER_COORDINATE = 100, 2  # after which it gives up
LEAST_FREED, FREED_SHARE = 12, 0.5  # in one round; the share is of the coordinates that are free already
FEW_CROSSINGS = 2
CROSSING_SHARES = np.array(
    [0, 0.03, 0.1, 0.25, 0.5, 0.8, 1]
)  # who have crossed, at the lengths that are tried


class SlopeLimits(NamedTuple):
    low: Array
    high: Array
    slack: Array  # a slope may pass its limit by this much

    def nearest_slope(self, point: Array, descent: Array) -> Array:
        """The subgradient at the point that is nearest to the negative gradient."""
        at_zero = np.minimum(np.maximum(descent, self.low), self.high)
        return np.where(point > 0, self.high, np.where(point < 0, self.low, at_zero))


class Minimum(NamedTuple):
    move: Array  # start + move has exact zeros
    slope: Array  # a subgradient of the penalty there


def by_sign_search(factor: KeptFactor, start: Array, gradient: Array, corners: SlopeLimits) -> Minimum | None:
    """H is the factor's matrix, with what it adds. None if the rounds run out."""
    low, high, slack = corners
    matrix, added = factor.matrix, factor.added
    has_corner, move, descent = low < high, np.zeros(len(start)), -gradient
    point, signs, is_blocked = start, np.sign(start), False
    settled = np.zeros(0)  # the signs at the last minimum
    for rounds in range(LEAST_ROUNDS + ROUNDS_PER_COORDINATE * len(start)):
        free = (signs != 0) | ~has_corner
        if not is_blocked:
            excess = descent - np.minimum(np.maximum(descent, low), high)
            freed = ((np.abs(excess) > slack) & ~free).nonzero()[0]
            # If the last that were freed all went the wrong way, their excess is rounding.
            if rounds and (not len(freed) or np.array_equal(signs, settled)):
                return Minimum(move, corners.nearest_slope(signs, descent))
            settled = signs.copy() if rounds else settled
            if len(freed) > (most := max(LEAST_FREED, int(FREED_SHARE * np.count_nonzero(free)))):
                gains = excess[freed] ** 2 / (matrix.diagonal()[freed] + added[freed])
                freed = freed[np.argpartition(gains, -most)[-most:]]
            signs[freed], free[freed] = np.sign(excess[freed]), True
        residual = np.where(free, descent - np.where(signs > 0, high, low), 0.0)
        direction = factor.solve(free, residual)
        crossing = (((point + direction) * signs < 0) & has_corner).nonzero()[0]
        is_blocked = len(crossing) > 0
        if is_blocked:
            reach = -point[crossing] / direction[crossing]
            if not reach.all():  # some that were just freed would go the wrong way
                signs[crossing[reach == 0]] = 0.0
                continue
            length = _projected_length(factor, point, direction, residual, crossing, reach)
            move += length * direction
            stopped = crossing[reach <= length]
            move[stopped], signs[stopped] = -start[stopped], 0.0
        else:
            move += direction
        point, descent = start + move, -(gradient + matrix @ move + added * move)
    return None


def _projected_length(
    factor: KeptFactor, point: Array, direction: Array, residual: Array, crossing: Array, reach: Array
) -> float:
    """That of the first crossing, or a longer one that does better with all who cross stopped at zero."""
    if len(crossing) <= FEW_CROSSINGS:
        return reach.min()
    ranks = (CROSSING_SHARES * len(reach)).astype(np.intp)
    lengths = np.append(np.sort(reach), 1.0)[ranks, None]
    moves = lengths * direction
    moves[:, crossing] = np.where(reach <= lengths, -point[crossing], moves[:, crossing])
    changes = np.vecdot((moves @ factor.matrix + factor.added * moves) / 2 - residual, moves)
    return lengths[changes.argmin(), 0]
