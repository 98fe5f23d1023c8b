"""The axes of curves and surfaces: a number cut at knots, or a variable's levels.

With knots t₀ < … < t_K, ramp k is clip((x − tₖ)/(tₖ₊₁ − tₖ), 0, 1), so its weight is the rise between two
knots. Then l2 is a P-spline's penalty on first differences (Eilers and Marx 1996), l1 is the total variation,
signs make the curve monotone, and it is flat beyond the training rows.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ermcli.arrays import Array
from ermcli.data.terms.category import EMPTY_LEVEL_NAME, Category
from ermcli.data.terms.numbers import Numbers
from ermcli.data.terms.variables import Variables

EVEN_SHARE = 0.25  # of the knots, spread by value and not by quantile, so that a long tail has some
CAPPING_ROUNDS = 8
NAME_DIGITS = (4, 6, 10, 17)


@dataclass(frozen=True)
class NumberAxis:
    """The nodes are the knots, and then a gap, which counts as `fill` and has a column of its own."""

    variable: str
    knots: list[float]
    fill: float  # the training mean
    has_gaps: bool
    centres: list[float]  # each column's training mean

    @staticmethod
    def learn(plain: Numbers, has_gaps: bool, values: Array, weight: Array, ramps: int) -> "NumberAxis":
        """`plain` describes all the training rows, and `values` may be a sample of them."""
        assert plain.ranges is not None
        known = ~np.isnan(values)
        knots = _knots(np.append(values[known], plain.ranges[0]), np.append(weight[known], [0, 0]), ramps)
        axis = NumberAxis(plain.variables[0], knots.tolist(), float(plain.fills[0]), has_gaps, [])
        nodes, shares = axis.locate(values)
        masses = np.bincount(nodes.ravel(), (shares * weight[:, None]).ravel(), axis.nodes)
        return replace(axis, centres=(masses @ axis.columns / (masses.sum() or 1.0)).tolist())

    @property
    def ramps(self) -> int:
        return len(self.knots) - 1

    @property
    def width(self) -> int:
        return self.ramps + self.has_gaps

    @property
    def nodes(self) -> int:
        return self.width + 1

    @property
    def names(self) -> list[str]:
        spellings = ([f"{knot + 0.0:.{digits}g}" for knot in self.knots] for digits in NAME_DIGITS)
        knots = next(each for each in spellings if len(set(each)) == len(each))
        return [f"{low}..{high}" for low, high in pairwise(knots)] + [EMPTY_LEVEL_NAME] * self.has_gaps

    @property
    def columns(self) -> Array:
        """Nodes × columns."""
        columns = np.tri(self.nodes, self.width, -1)
        if self.has_gaps:
            columns[-1, :-1] = np.clip((self.fill - np.array(self.knots[:-1])) / np.diff(self.knots), 0, 1)
        return columns

    @property
    def line(self) -> Array:
        """At each node, a straight line that rises by 1 over the knots."""
        places = np.array(self.knots + [self.fill] * self.has_gaps)
        return (places - self.knots[0]) / (self.knots[-1] - self.knots[0])

    @property
    def variances(self) -> Array:
        """How large each weight is expected to be: a gap may differ as much as half the curve does."""
        return np.append(np.ones(self.ramps), [max(self.ramps / 4, 1.0)] * self.has_gaps)

    def read(self, variables: Variables) -> Array:
        variables.check_ranges([self.variable], [[self.knots[0], self.knots[-1]]])
        if self.has_gaps:
            return variables.number(self.variable)
        return variables.filled([self.variable], [self.fill])[:, 0]

    def locate(self, values: Array) -> tuple[Array, Array]:
        """Each row's two nodes, and its share in each."""
        places = np.interp(values, self.knots, np.arange(len(self.knots)))
        places[np.isnan(values)] = self.width
        below = np.minimum(places.astype(np.int32), self.width - 1)
        places -= below
        return np.column_stack([below, below + 1]), np.column_stack([1 - places, places])

    def is_consistent(self) -> bool:
        return self.ramps > 0 and bool((np.diff(self.knots) > 0).all()) and len(self.centres) == self.width


@dataclass(frozen=True)
class LevelAxis:
    """The nodes are the levels, and then an unseen level, which counts as the mean of them all."""

    category: Category
    centres: list[float]  # each column's training mean

    @staticmethod
    def learn(category: Category, codes: Array, weight: Array) -> "LevelAxis":
        masses = np.bincount(codes[codes >= 0], weight[codes >= 0], category.width)
        return LevelAxis(category, (masses / (masses.sum() or 1.0))[: _level_columns(category)].tolist())

    @property
    def variable(self) -> str:
        return self.category.variable

    @property
    def width(self) -> int:
        return len(self.centres)

    @property
    def nodes(self) -> int:
        return self.category.width + 1

    @property
    def names(self) -> list[str]:
        return [level or EMPTY_LEVEL_NAME for level in self.category.levels[: self.width]]

    @property
    def columns(self) -> Array:
        return np.vstack([np.eye(self.category.width, self.width), self.centres])

    @property
    def variances(self) -> Array:
        return np.ones(self.width)

    def read(self, variables: Variables) -> Array:
        return self.category.codes(variables)

    def locate(self, codes: Array) -> tuple[Array, Array]:
        return np.where(codes < 0, self.category.width, codes)[:, None], np.ones((len(codes), 1))

    def is_consistent(self) -> bool:
        return 0 < self.width == _level_columns(self.category)


Axis = NumberAxis | LevelAxis


def centred_columns(axis: Axis) -> Array:
    return axis.columns - axis.centres


def _level_columns(category: Category) -> int:
    """Once they are centred, the columns of two levels differ only in sign."""
    return 1 if category.width == 2 else category.width


def _knots(values: Array, weight: Array, ramps: int) -> Array:
    """Near the quantiles. No one value, and no empty stretch, uses up more than one knot."""
    distinct, positions = np.unique(values, return_inverse=True)
    if len(distinct) == 1:
        return distinct[0] + np.array([0, max(abs(distinct[0]), 1.0)])
    if len(distinct) <= ramps + 1:
        return distinct
    masses = _capped(np.bincount(positions, weight), ramps)
    by_mass = (masses[:-1] + masses[1:]) / 2
    steps = (1 - EVEN_SHARE) * by_mass / by_mass.sum() + EVEN_SHARE * _capped(np.diff(distinct), ramps)
    reached = np.cumsum([0, *steps])
    chosen = np.interp(np.linspace(0, reached[-1], ramps + 1), reached, np.arange(len(distinct)))
    # The nudge keeps rounding from deciding a tie, which depends on how the rows are cut up.
    return distinct[np.unique(np.floor(chosen + 0.5 + 1e-6).astype(int))]


def _capped(sizes: Array, pieces: int) -> Array:
    """Shares of 1, none much above 1/pieces."""
    for _ in range(CAPPING_ROUNDS):
        sizes = np.minimum(sizes, sizes.sum() / pieces)
    return sizes / sizes.sum()
