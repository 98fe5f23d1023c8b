"""The kinks of a problem, laid out as the interior-point method needs them.

The max norm is a set of kinks too: λ·max|uθ| is the least, over a level t, of λt + 2λ Σ max(0, ±uⱼθⱼ − t).
Eliminating t from Newton's equations takes a term of rank one from their matrix.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.objective.penalties.bound import BoundElasticNet
from ermcli.solve.linalg.forms import Downdated, HessianForm
from ermcli.solve.methods.kinks import Kinks, centred
from ermcli.solve.scaled.envelope import cornered
from ermcli.solve.scaled.per_row import Point
from ermcli.solve.scaled.scaled_problem import ScaledProblem

SIGN_SLOPE = 100  # times the loss's: a corner this steep acts as a sign
LEAST_CORNER = 1e-14  # likewise


class KinkSystem:
    """Lays out one value for each kink: the rows' kinks first, then the weights' corners."""

    def __init__(self, whole: ScaledProblem) -> None:
        risk = self.risk = whole.risk
        self.ids, self.target = (
            risk.rows.joined(lambda block: block.ids),
            risk.rows.joined(lambda block: block.target),
        )
        self.weight = risk.rows.joined(lambda block: block.weighted(np.ones(len(block)))) / risk.mass
        kinks = cornered(risk.loss).kinks(self.target)
        assert kinks is not None
        self.problem, (self.corners, self.cells, is_levelled, *slopes) = without_corners(whole)
        self.levelled = np.append(np.zeros(kinks[0].size), is_levelled)  # 1 where the residual is less t
        self.layout, self.split, self.corner_weight = kinks[0].shape, kinks[0].size, float(self.weight.mean())
        self.places = np.append(kinks[0], np.zeros(len(self.corners)))
        self.low, self.high = (np.append(kinks[1 + at], slopes[at] / self.corner_weight) for at in (0, 1))
        self.level_slope = whole.nonsmooth.penalty.lam / self.corner_weight

    def first_residuals(self, point: Point, product: float) -> Array:
        """With the level so far above the weights that its multipliers add up to about its slope."""
        residuals = self.at_kinks(point) - self.places
        if not (count := self.levelled.sum()):
            return residuals
        return residuals - self.levelled * (
            (residuals * self.levelled).max() + count * product / self.level_slope
        )

    def level_move(self, scaling: Array, slopes: Array) -> Array:
        """What the level's move takes from each residual, if the kinks would have these slopes without it."""
        if not self.levelled.any():
            return self.levelled
        return self.levelled * (self.levelled @ slopes - self.level_slope) / (self.levelled @ scaling)

    def with_corners(self, hessian: HessianForm, scaling: Array, which: Array) -> tuple[HessianForm, Array]:
        """The matrix of Newton's equations, as a form and a diagonal to add to it."""
        diagonal = self.by_coordinate(scaling, power=2)[which]
        if not self.levelled.any():
            return hessian, diagonal
        across = self.by_coordinate(scaling * self.levelled)[which]
        return Downdated(hessian, across / np.sqrt(self.corner_weight * (self.levelled @ scaling))), diagonal

    def first_kinks(self, residuals: Array, product: float) -> Kinks:
        rounding = self.risk.loss.inherent_smoothing * (np.arange(len(self.low)) < self.split)
        weight = np.append(
            np.tile(self.weight, self.layout[0]), np.full(len(self.corners), self.corner_weight)
        )
        return Kinks(self.low, rounding, weight, *centred(residuals, self.high - self.low, product))

    def at_kinks(self, point: Point) -> Array:
        return np.concatenate(
            [*[self.risk.rows.joined(point.scores)] * self.layout[0], self.cells * point.theta[self.corners]]
        )

    def by_row(self, values: Array) -> Array:
        return values[: self.split].reshape(self.layout).sum(axis=0)

    def by_coordinate(self, values: Array, power: int = 1) -> Array:
        return np.bincount(
            self.corners,
            self.corner_weight * self.cells**power * values[self.split :],
            len(self.problem.live),
        ).astype(float)

    def by_block(self, by_row: Array) -> Callable[[Block], Array]:
        ids = self.ids
        return lambda block: by_row[int(np.searchsorted(ids, block.ids[:1]).sum()) :][: len(block)]


class Corners(NamedTuple):
    """Kinks in cell·θ[coordinate], less the level where `is_levelled`."""

    coordinates: Array
    cells: Array
    is_levelled: Array
    low: Array
    high: Array


def without_corners(problem: ScaledProblem) -> tuple[ScaledProblem, Corners]:
    """The problem without the corners of lone weights and of a max norm, and those corners."""
    nonsmooth, penalty = problem.nonsmooth, problem.nonsmooth.penalty
    slope_range, is_max_norm = problem.risk.loss.slope_range, penalty.is_max_norm
    if nonsmooth.smooth or (penalty.groups is not None and not is_max_norm):
        return problem, Corners(np.zeros(0, dtype=np.intp), *np.zeros((4, 0)))
    signed = nonsmooth.limited & ~nonsmooth.tied  # a linear constraint could push past any slope
    steep = SIGN_SLOPE * slope_range * np.array([nonsmooth.lower == 0, nonsmooth.upper == 0]) * signed
    slopes = (penalty.lam * penalty.unit * (not is_max_norm) + steep) * [[-1.0], [1.0]]
    lone = np.flatnonzero(problem.live & (slopes[1] - slopes[0] > LEAST_CORNER * slope_range))
    kinds = [Corners(lone, np.ones(len(lone)), np.zeros(len(lone)), *slopes[:, lone])]
    if is_max_norm:
        normed = np.flatnonzero(problem.live & (penalty.unit > 0))
        ones = np.ones(len(normed))
        kinds += [
            Corners(normed, way * penalty.unit[normed], ones, 0 * ones, 2 * penalty.lam * ones)
            for way in (1, -1)
        ]
    rest = replace(
        nonsmooth,
        penalty=BoundElasticNet(1.0, np.zeros(len(signed)), penalty.square),
        lower=np.where(signed, -np.inf, nonsmooth.lower),
        upper=np.where(signed, np.inf, nonsmooth.upper),
    )
    return replace(problem, nonsmooth=rest), Corners(*map(np.concatenate, zip(*kinds, strict=True)))
