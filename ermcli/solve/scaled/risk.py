"""The empirical risk as a function of θ, seen only through passes over the blocks.

R(θ) = Σ uᵢ·loss(θᵀzᵢ, yᵢ) / Σ uᵢ   (+ a quadratic for the rows left out, in a reduced problem)
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.objective.losses.loss import ConvexLoss
from ermcli.runtime.parts import Parts, add
from ermcli.solve.costs import Shape
from ermcli.solve.linalg.forms import HessianForm
from ermcli.solve.linalg.hessian import Hessian, RowCurvature, column_sums
from ermcli.solve.linalg.kept_preconditioner import KeptPreconditioner
from ermcli.solve.linalg.rough import RoughRows
from ermcli.solve.scaled.basis import KinkTable
from ermcli.solve.scaled.envelope import Envelope
from ermcli.solve.scaled.per_row import PerRow, Point
from ermcli.solve.scaled.quadratic import Quadratic
from ermcli.solve.scaling import Scaling

# Curvature below this share of the diagonal is taken for rounding.
GRAM_RESOLUTION, QR_RESOLUTION = 1e-15, 1e-28
SHORT_SUM = 256  # rows


class Linearisation(NamedTuple):
    """What one pass learns of the envelope at a point. Sums over rows are weighted means."""

    gradient: Array
    slope_square: float
    curvature: float
    curved_rows: int
    multiplier_residual: float  # μ × the squared change that an update would make to the multipliers


class DualSums(NamedTuple):
    multipliers: PerRow
    gradient: Array  # the mean of a·z
    square: float  # the mean of a²


@dataclass
class Cache:
    """Results that a later step or a later λ may need again."""

    dual_sums: DualSums | None = None
    linearisation: tuple[Point, Linearisation] | None = None  # of the loss itself
    factors: tuple[Array, list[Array]] | None = None  # of an earlier Hessian: its coordinates, and that
    gram: tuple[Array, Array] | None = None  # of a quadratic loss: its coordinates, and the matrix
    operator: tuple[Array, HessianForm] | None = None  # the same, where no matrix is held
    kinks: KinkTable | None = None  # with the active set at the latest λ
    preconditioner: KeptPreconditioner | None = None
    rough_rows: RoughRows | None = None
    sample: "list[Risk | None]" = field(default_factory=list)  # empty until one is asked for


@dataclass(frozen=True)
class Risk:
    rows: Parts[Block]
    loss: ConvexLoss
    scaling: Scaling
    shape: Shape
    mass: float
    rest: Quadratic | None = None
    resolution: float = GRAM_RESOLUTION
    far_rows: Callable[[Block], Array] | None = None  # marks the rows that hold a far cell, if any do
    cache: Cache = field(default_factory=Cache, init=False, compare=False)

    @property
    def needs_qr(self) -> bool:
        return self.resolution < GRAM_RESOLUTION

    def at(self, theta: Array) -> Point:
        return Point(self.scaling, theta)

    def mean(self, per_row: Callable[[Block], Array]) -> float:
        return float(self.rows.total(lambda block: block.weighted(per_row(block)).sum())) / self.mass

    def count_of(self, marked: Callable[[Block], Array]) -> int:
        return self.rows.total(lambda block: np.count_nonzero(marked(block)))

    def value(self, point: Point) -> float:
        loss = self.loss
        value = self.mean(lambda block: loss.value(point.scores(block), block.target))
        return value if self.rest is None else value + self.rest.value_at(point.theta)

    def value_and_gap(self, point: Point, multipliers: PerRow) -> tuple[float, float]:
        """The risk, and the rows' share of the duality gap."""
        loss = self.loss

        def sums(block: Block) -> Array:
            scores = point.scores(block)
            terms = loss.value(scores, block.target), loss.gap(scores, block.target, multipliers.of(block))
            return np.array([block.weighted(term).sum() for term in terms])

        value, gap = self.rows.total(sums) / self.mass
        return value + (0.0 if self.rest is None else self.rest.value_at(point.theta)), gap

    def dual_sums(self, multipliers: PerRow, careful: bool = False) -> DualSums:
        known = self.cache.dual_sums
        if known is None or known.multipliers is not multipliers or careful:
            add_up = _careful_slope_sums if careful else _slope_sums
            sums, square = self.rows.total(lambda block: add_up(block, multipliers.of(block)))
            known = DualSums(multipliers, self.scaling.rescaled(sums).ravel() / self.mass, square / self.mass)
            self.cache.dual_sums = known
        return known

    def linearised(self, point: Point, envelope: Envelope) -> Linearisation:
        known = self.cache.linearisation
        if known is not None and known[0] is point and not envelope.smoothing:
            return known[1]

        def sums(block: Block) -> tuple[Any, ...]:
            slopes, hessians = envelope.derivatives(block, point.scores(block))
            residual = 0.0
            if envelope.smoothing:
                change = slopes - envelope.multipliers.of(block)
                residual = envelope.smoothing * np.vdot(block.weighted(change), change)
            curvature = block.weighted(hessians.traces).sum()
            return *_slope_sums(block, slopes), curvature, np.count_nonzero(hessians.factor != 0), residual

        totals, square, curvature, curved_rows, residual = self.rows.total(sums)
        gradient, mass = self._gradient(point.theta, totals), self.mass
        found = Linearisation(gradient, square / mass, curvature / mass, curved_rows, residual / mass)
        self.cache.linearisation = None if envelope.smoothing else (point, found)
        return found

    def gradient(self, theta: Array, slopes: Callable[[Block], Array]) -> Array:
        """If the rows had these slopes."""
        sums = self.rows.total(lambda block: column_sums(block.features, block.weighted(slopes(block))))
        return self._gradient(theta, sums)

    def _gradient(self, theta: Array, sums: Array) -> Array:
        gradient = self.scaling.rescaled(sums).ravel() / self.mass
        return gradient if self.rest is None else gradient + self.rest.gradient_at(theta)

    def along(self, point: Point, move: Point, envelope: Envelope) -> Callable[[float], float]:
        """The risk's slope at each length along a move. After the first, these passes skip the matrix."""
        rest = self.rest
        start = 0.0 if rest is None else rest.gradient_at(point.theta) @ move.theta
        rise = 0.0 if rest is None else rest.times(move.theta) @ move.theta

        def slope(length: float) -> float:
            def part(block: Block) -> float:
                moves = move.scores(block)
                slopes = envelope.derivatives(block, point.scores(block) + length * moves)[0]
                return float(np.vdot(block.weighted(slopes), moves))

            return self.rows.total(part) / self.mass + start + length * rise

        return slope

    def hessian(self, row_curvature: RowCurvature, which: Array) -> Hessian:
        return Hessian(self.rows, self.scaling, self.mass, row_curvature, which)


def _slope_sums(block: Block, slopes: Array) -> tuple[Array, float]:
    weighted = block.weighted(slopes)
    return column_sums(block.features, weighted), float(np.vdot(weighted, slopes))


def _careful_slope_sums(block: Block, slopes: Array) -> tuple[Array, float]:
    """Pairwise summation. In one long sum, the rounding errors of repeated values all lean the same way."""
    if len(block) <= SHORT_SUM:
        return _slope_sums(block, slopes)
    halves = slice(len(block) // 2), slice(len(block) // 2, None)
    return add(*(_careful_slope_sums(block.rows(half), slopes[half]) for half in halves))
