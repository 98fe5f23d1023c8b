"""Ties the choice of rows to actual weights, within a box that no better answer can leave."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ermcli.arrays import Array
from ermcli.objective.penalties import NoPenalty
from ermcli.solve.conic import restraint_in_cvxpy
from ermcli.solve.nonconvex.tally import Tally
from ermcli.solve.restraint import build_restraint

LARGEST_REACH = 1e5  # beyond it, the solver's tolerance on a whole number would undo the link
WIDEST = 200


class Geometry:
    """The penalty is replaced by tangents, piece by piece, so that the problem stays linear."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.penalty = build_restraint(tally.relaxed, tally.scaling, tally.lam).penalty
        self.rules = build_restraint(replace(tally.problem, penalty=NoPenalty()), tally.scaling, 0.0)
        bundles = self.penalty.bundles
        self.pieces = np.arange(len(tally.live)) if bundles is None else bundles
        self.tangents: list[tuple[int, Array, float]] = []
        self.useful = bool(tally.goal) and len(tally.live) <= WIDEST

    def touch(self, theta: Array) -> None:
        """Add each piece's tangent near this point."""
        if not self.useful:
            return
        penalty = self.penalty
        stiffness = penalty.lam * penalty.unit**2 + penalty.square
        near = penalty.prox(
            theta, penalty.metric(1e-7 / np.where(stiffness > 0, stiffness, 1.0) * self._step(theta))
        )
        for piece in np.unique(self.pieces[(near.point != 0) & ~penalty.exempt]):
            point, slope = (values * (self.pieces == piece) for values in (near.point, near.slope))
            self.tangents.append((piece, slope, penalty.value(point) - slope @ point))

    def _step(self, theta: Array) -> float:
        return float(np.abs(self.penalty.unit * theta).max()) or 1.0

    def links(self, given_up: Any, paid: Any, unit: float) -> tuple[Any, list[Any]]:
        """A variable for θ, if there is a box, and the conditions on it. `paid` is the penalty over `unit`."""
        import cvxpy as cp

        tally, box = self.tally, self._box()
        if not self.useful:
            return None, []
        design = tally.design(np.arange(len(tally.rows)))
        bounded = box <= LARGEST_REACH
        reach = np.abs(design[:, :-1]) @ np.minimum(box[:-1], 1e100) + np.abs(1 - tally.head_start)
        # Beyond the largest reach, the intercept alone decides every row, so going further gains nothing.
        box[-1] = reach.max() * tally.problem.intercept
        reach += box[-1]
        linked = np.flatnonzero(reach <= LARGEST_REACH)
        if not len(linked):
            return None, []
        if not self.tangents:
            self.touch(tally.best)
            for size in 0.6 ** np.arange(10 if self.penalty.square.any() else 1):
                for at in np.flatnonzero(bounded & tally.live & ~self.penalty.exempt):
                    for sign in (1, -1):
                        self.touch(sign * size * box[at] * np.eye(1, len(box), at)[0])
        theta, parts = (
            cp.Variable(len(box), bounds=[-box, box]),
            cp.Variable(self.pieces.max() + 1, nonneg=True),
        )
        margins = design[linked] @ theta + tally.head_start[linked]
        conditions = [
            margins >= 1 - cp.multiply(reach[linked], given_up[linked]),
            cp.sum(parts) <= paid,
            *restraint_in_cvxpy(self.rules, theta)[1],
        ]
        if self.tangents:
            pieces, slopes, heights = map(np.array, zip(*self.tangents, strict=True))
            conditions.append(parts[pieces] >= sparse.csr_array(slopes / unit) @ theta + heights / unit)
        return theta, conditions

    def _box(self) -> Array:
        """The size at which one weight's penalty alone is the best objective so far."""
        budget, slope, square = (
            self.tally.objective,
            self.penalty.lam * self.penalty.unit,
            self.penalty.square,
        )
        with np.errstate(divide="ignore"):
            box = 2 * budget / (slope + np.sqrt(slope**2 + 4 * square * budget))
        return np.where(self.tally.live, box, 0.0)
