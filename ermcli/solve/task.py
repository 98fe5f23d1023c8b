"""A problem in the solver's coordinates, and a candidate answer to it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.curvature import Curvature
from ermcli.solve.restraint import Duals, Restraint
from ermcli.solve.risk import Quadratic, Risk
from ermcli.solve.rowstate import PerRow, Point, Smoothing
from ermcli.solve.step import FIRST_SOFTNESS, Model, Step, newton_step

if TYPE_CHECKING:
    from ermcli.solve.reduce import Reduction

ALL_AT_ONCE = 150  # up to this many coordinates, choosing among them costs more than it saves


@dataclass(frozen=True)
class Candidate:
    point: Point
    multipliers: PerRow
    width: float  # of the smoothing that the multipliers came from
    duals: Duals
    softness: float = FIRST_SOFTNESS
    model: Quadratic | None = None  # of the risk nearby, if the loss was not smoothed
    reduced: tuple["Reduction", "Candidate"] | None = (
        None  # the reduction and its answer, if it came from one
    )

    @property
    def theta(self) -> Array:
        return self.point.theta


@dataclass(frozen=True)
class Task:
    risk: Risk
    restraint: Restraint
    live: Array  # a mask: the other coordinates stay at zero

    def with_risk(self, risk: Risk) -> "Task":
        return replace(self, risk=risk)

    @cached_property
    def everything(self) -> Array:
        return np.flatnonzero(self.live)

    def objective(self, point: Point) -> float:
        return self.risk.value(point) + self.restraint.penalty.value(point.theta)

    def smoothing(self, candidate: Candidate) -> Smoothing:
        return Smoothing(self.risk.loss, candidate.width, candidate.multipliers)

    def support(self, theta: Array) -> Array:
        """A mask of the coordinates that are not held at zero by a corner."""
        restraint = self.restraint
        cornered = restraint.limited | (restraint.penalty.unit > 0) & restraint.penalty.sparse
        return self.live & ((theta != 0) | ~cornered | restraint.tied)

    def pressure(self, gradient: Array, prices: Array) -> Array:
        """Above 1, a weight at zero would gain by leaving it."""
        wish = -(gradient + prices @ self.restraint.matrix)
        return self.restraint.penalty.pressure(self.restraint.allowed(wish) * self.live)

    def working_set(self, theta: Array, gradient: Array) -> Array:
        """The support, and the coordinates that press hardest to join it."""
        restraint = self.restraint
        if len(self.everything) <= ALL_AT_ONCE or not (restraint.penalty.sparse or restraint.signed):
            return self.everything
        chosen = self.support(theta)
        wish = restraint.allowed(-gradient) * self.live
        pressure = restraint.penalty.pressure(wish) if restraint.penalty.sparse else np.inf
        # A zero inside a group that is in use has no corner to hold it, so its pressure of 1 must count.
        waiting = np.flatnonzero(
            ~chosen & (wish != 0) & (pressure > (1 if restraint.penalty.bundles is None else 0.9))
        )
        # Double the set, but go gently as it nears the number of rows, past which the model is singular.
        used, rows = int(chosen.sum()), self.risk.count * self.risk.scaling.classes or len(theta)
        room = max(min(used, (rows - used) // 2), min(len(theta), rows) // 20, min(50, rows // 8 + 5))
        if len(waiting) > room and restraint.penalty.sparse:
            urge = np.asarray(pressure)[waiting]
            waiting = waiting[urge >= np.partition(urge, -room)[-room]]
        chosen[waiting] = True
        return np.flatnonzero(chosen) if chosen.any() else self.everything[:1]

    def model(
        self,
        theta: Array,
        gradient: Array,
        which: Array,
        curvature: Curvature,
        typical: float,
        damping: Array | float = 0.0,
    ) -> Model:
        """Damped at least enough that rounding cannot push θ far in a direction that nothing resists."""
        least = self.risk.resolution * (curvature.diagonal + 1e4 * typical)
        return Model(theta[which], gradient[which], curvature, least + damping, typical)

    def step(self, model: Model, which: Array, start: Candidate, accuracy: float) -> Step:
        """Minimise a model of the coordinates `which`, leaving the others where they are."""
        duals = Duals(start.duals.slope[which], start.duals.prices)
        part = newton_step(model, self.restraint.restricted(which), duals, start.softness, accuracy)
        if len(which) == len(self.live):
            return part
        theta, move, slope = start.theta.copy(), np.zeros(len(self.live)), np.zeros(len(self.live))
        theta[which], move[which], slope[which] = part.theta, part.move, part.duals.slope
        return Step(theta, move, Duals(slope, part.duals.prices), part.softness)


def typical_curvature(slope_square: float, objective: float, theta: Array) -> float:
    """That of a parabola with this value and slope, or else with this value at this distance from zero."""
    if not 0 < objective < np.inf:
        return 1.0
    return slope_square / objective or objective / (float(theta @ theta) or 1.0)
