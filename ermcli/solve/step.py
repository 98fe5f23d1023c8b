"""One Newton step: the minimum of a quadratic model plus the true penalty, under the constraints.

Corners and constraints are met as the rows' kinks are, by the method of multipliers. No row is touched.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.objective.penalty import Proximal
from ermcli.solve.curvature import Curvature, Stiffness
from ermcli.solve.linesearch import step_length
from ermcli.solve.restraint import Duals, Restraint

FIRST_SOFTNESS = 0.3


class Step(NamedTuple):
    theta: Array  # with exact zeros
    move: Array  # to θ, with the digits that θ itself has no room for
    duals: Duals
    softness: float  # the one that a similar step should start from


@dataclass(frozen=True)
class Model:
    """gradient·Δ + Δᵀ(H + diag(damping))Δ / 2, for Δ = θ − anchor."""

    anchor: Array
    gradient: Array
    curvature: Curvature
    damping: Array

    def times(self, move: Array) -> Array:
        return self.curvature.times(move) + self.damping * move


def newton_step(model: Model, restraint: Restraint, duals: Duals, softness: float, accuracy: float) -> Step:
    """`accuracy` is relative to the step's own length."""
    anchor, ridge = model.anchor, 2 * restraint.penalty.square
    if restraint.smooth:
        added = Stiffness(ridge + model.damping)
        move = model.curvature.solve(added, -(model.gradient + ridge * anchor), accuracy)
        return Step(anchor + move, move, Duals(ridge * (anchor + move), duals.prices), softness)

    sizes = model.curvature.diagonal + model.damping + ridge
    sizes = sizes + 1e-3 * sizes.mean()
    noise = EPSILON**2 * float(sizes @ anchor**2)
    move, next_softness, last_miss = np.zeros(len(anchor)), 0.0, np.inf
    for _ in range(40):
        softened = _Softened(model, restraint, duals, softness, sizes)
        move, near, prices, rounds = softened.minimised(move, accuracy, noise)
        if not next_softness:
            next_softness = softness / 30 if rounds <= 1 else softness if rounds <= 3 else softness * 30
        # The model's gradient was met at anchor + move, but the point on offer is the proximal one.
        apart = softened.steps * (near.slope - duals.slope)
        unpriced = float(softened.give @ (prices - duals.prices) ** 2)
        miss = float(sizes @ apart**2) + softness * unpriced
        duals = Duals(near.slope, prices)
        length = float(move @ (model.times(move) + ridge * move))
        settled = miss <= accuracy**2 * length + noise or (miss > last_miss / 2 and softness < 1e-9)
        if settled and (restraint.violation(near.point) <= 2e-15 or softness < 1e-22):
            break
        last_miss, softness = miss, softness / (100 if rounds <= 1 else 10)
    move = np.where(near.point == 0, -anchor, move - apart)
    return Step(near.point, move, duals, min(max(next_softness, 1e-6), FIRST_SOFTNESS))


class _Softened:
    """The model plus the augmented Lagrangian of the restraint: a smooth function of the move."""

    def __init__(
        self, model: Model, restraint: Restraint, duals: Duals, softness: float, sizes: Array
    ) -> None:
        self.model, self.restraint, self.duals = model, restraint, duals
        self.steps = restraint.penalty.metric(softness / sizes)
        self.shifted = model.anchor + self.steps * duals.slope
        self.give = restraint.matrix**2 @ (softness / sizes) + 1e-300
        self.excess = restraint.matrix @ model.anchor - restraint.bound

    def _at(self, move: Array) -> tuple[Proximal, Array, Array]:
        """The proximal point, the prices, and the gradient that they add."""
        restraint = self.restraint
        near = restraint.prox(self.shifted + move, self.steps)
        if not len(self.excess):
            return near, self.duals.prices, near.slope
        prices = restraint.priced(self.duals.prices + (self.excess + restraint.matrix @ move) / self.give)
        return near, prices, near.slope + prices @ restraint.matrix

    def _stiffness(self, near: Proximal, prices: Array) -> Stiffness:
        restraint, walls = self.restraint, None
        if len(prices) and (pressed := restraint.equal | (prices > 0)).any():
            walls = restraint.matrix[pressed] / np.sqrt(self.give[pressed])[:, None]
        return Stiffness(near.diagonal + self.model.damping, restraint.rays(near), walls)

    def minimised(self, move: Array, accuracy: float, noise: float) -> tuple[Array, Proximal, Array, int]:
        model = self.model
        bending = model.times(move) if move.any() else np.zeros(len(move))
        near, prices, added = self._at(move)
        for rounds in range(1, 51):  # noqa: B007
            gradient, stiffness = model.gradient + bending, self._stiffness(near, prices)
            direction = model.curvature.solve(stiffness, -(gradient + added), max(accuracy, 1e-6))
            at_start = float((gradient + added) @ direction)
            if not at_start < 0:
                break
            turn = model.times(direction)
            base, rise = float(gradient @ direction), float(turn @ direction)
            tried: dict[float, tuple[Proximal, Array, Array]] = {}

            def slope(length: float, line: tuple = (move, direction, base, rise, tried)) -> float:
                start, direction, base, rise, tried = line
                tried[length] = self._at(start + length * direction)
                return base + length * rise + float(tried[length][2] @ direction)

            length = step_length(slope, at_start, slope(1.0))
            if not length:
                break
            move, bending = move + length * direction, bending + length * turn
            before, (near, prices, added) = added, tried[length]
            if -at_start <= accuracy**2 * float(move @ bending) + noise:
                break
            # A full step that met no new corner has left nothing to do.
            expected = stiffness.times(direction) - model.damping * direction
            surprise = np.abs(added - before - expected) @ (np.abs(direction) + np.abs(self.steps * added))
            if length == 1 and surprise <= max(accuracy**2, 1e-10) * -at_start:
                break
        return move, near, prices, rounds
