"""What one term adds to the score, over a grid of its variables, less what it adds on average."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ermcli.arrays import Array
from ermcli.data.terms.axes import Axis, NumberAxis
from ermcli.data.terms.category import Category
from ermcli.data.terms.curves import Curve, Smooth
from ermcli.data.terms.encoding import PlacedTerm
from ermcli.data.terms.numbers import Numbers, SparseNumbers
from ermcli.data.terms.pieces import NO_COLUMN
from ermcli.data.terms.products import Interaction, Polynomial
from ermcli.data.terms.term import Term
from ermcli.explain.grids import Grid, LevelGrid, NumberGrid
from ermcli.model.fitted import FittedModel
from ermcli.model.importance import estimated_shares, score_weights

ASSUMED_DEVIATIONS = 2  # each way from the mean, where a column's range is not known
MOST_LEVELS, MOST_PAIRED_LEVELS = 300, 60  # the commonest
STRONGEST_WEIGHTS = 8  # of each sign


@dataclass(frozen=True)
class Effect:
    """A term with no grid, such as words, has its strongest weights as `names`."""

    term: Term
    grids: list[Grid]  # numbers first
    values: Array  # an axis for each grid or for the names, and then one for the scores
    leading: int  # the score that the term moves most
    has_weight: bool  # other than 0, even if the rows that were measured do not show it
    names: tuple[str, ...] = ()
    at_gap: Array | None = None  # for each score, if a gap has a weight of its own


class Effects:
    def __init__(self, model: FittedModel) -> None:
        self.model, self.weights, profile = model, score_weights(model), model.profile
        self._means = {each.term: each.scores for each in profile.means} if profile else {}
        self._numbers = {each.variable: each for each in profile.numbers} if profile else {}
        self._levels = {each.variable: each for each in profile.levels} if profile else {}

    def of(self, place: PlacedTerm) -> Effect:
        term, weights, deviations = (
            place.term,
            self.weights[place.weights],
            self.model.deviations[place.weights],
        )
        leading = int(np.linalg.norm(weights.T * deviations, axis=1).argmax())
        factors = term.factors if isinstance(term, Interaction) else [term]
        if isinstance(term, Smooth):
            grids, values = self._smooth(term, weights)
        elif len(factors) == len(term.reads.names) <= 2 and not term.reads.documents:
            grids, values = self._product(factors, weights, deviations)
        else:
            return _strongest(term, weights, deviations, leading)
        shares = reduce(np.multiply.outer, [grid.shares for grid in grids])
        mean = np.tensordot(shares, values, len(grids)) / (shares.sum() or 1.0)
        if len(saved := self._means.get(place.label, [])) == self.weights.shape[1]:
            mean = np.array(saved)
        at_gap = None
        if isinstance(term, Curve) and term.axis.has_gaps:
            at_gap = term.ramps([np.full(1, np.nan)]).times(weights)[0] - mean
        return Effect(term, grids, values - mean, leading, bool(weights.any()), at_gap=at_gap)

    def _smooth(self, term: Smooth, weights: Array) -> tuple[list[Grid], Array]:
        most = MOST_LEVELS if len(term.axes) == 1 else MOST_PAIRED_LEVELS
        grids, points = zip(*(self._along(axis, most) for axis in term.axes), strict=True)
        mesh = np.meshgrid(*points, indexing="ij")
        values = term.ramps([each.ravel() for each in mesh]).times(weights)
        return list(grids), values.reshape(*mesh[0].shape, -1)

    def _along(self, axis: Axis, most_levels: int) -> tuple[Grid, Array]:
        """The grid, and its points as the axis reads them."""
        if isinstance(axis, NumberAxis):
            grid = self._number_grid(axis.variable, np.array(axis.knots)[[0, -1]])
            return grid, grid.values
        levels = self._level_grid(axis.category, most_levels)
        return levels, _codes(axis.category, levels)

    def _product(self, factors: list[Term], weights: Array, deviations: Array) -> tuple[list[Grid], Array]:
        """A plain term is a product of one factor."""
        values, grids = weights.reshape(*(factor.width for factor in factors), weights.shape[1]), list[Grid]()
        for at, factor in enumerate(factors):
            own = deviations if len(factors) == 1 else None
            if isinstance(factor, Category):
                levels = self._level_grid(
                    factor, MOST_LEVELS if len(factors) == 1 else MOST_PAIRED_LEVELS, own
                )
                # NO_COLUMN is −1, so it takes the zeros that are added at the end.
                padding = [(0, int(axis == at)) for axis in range(values.ndim)]
                values = np.pad(values, padding).take(_codes(factor, levels), axis=at)
                grids.append(levels)
            else:
                base = factor.base if isinstance(factor, Polynomial) else factor
                assert isinstance(base, Numbers | SparseNumbers)
                numbers = self._number_grid(base.label, _ends(base, own))
                powers = numbers.values[:, None] ** np.arange(1, factor.width + 1)
                values = np.moveaxis(np.tensordot(powers, values, (1, at)), 0, at)
                grids.append(numbers)
        if isinstance(grids[0], LevelGrid) and isinstance(grids[-1], NumberGrid):
            return grids[::-1], values.swapaxes(0, 1)
        return grids, values

    def _number_grid(self, variable: str, ends: Array) -> NumberGrid:
        derived = self.model.encoding.derived_by_name.get(variable)
        return NumberGrid.of(variable, derived, self._numbers.get(variable), ends)

    def _level_grid(self, category: Category, most: int, deviations: Array | None = None) -> LevelGrid:
        levels = category.known_levels
        shares = np.full(len(levels), 1 / len(levels))
        if spread := self._levels.get(category.variable):
            levels, shares = spread.levels, np.array(spread.shares)
        elif deviations is not None:
            shares = estimated_shares(category, deviations)
        commonest = {levels[at]: float(shares[at]) for at in np.argsort(-shares, kind="stable")[:most]}
        return LevelGrid.of(category, self.model.encoding.derived_by_name.get(category.variable), commonest)


def _codes(category: Category, grid: LevelGrid) -> Array:
    positions = {level: at for at, level in enumerate(category.levels)}
    return np.array([positions.get(level, NO_COLUMN) for level in grid.levels])


def _ends(column: Numbers | SparseNumbers, deviations: Array | None) -> Array:
    if isinstance(column, Numbers) and column.ranges is not None:
        return np.array(column.ranges[0])
    deviation = 1.0 if deviations is None else deviations[0]
    return column.fills[0] + ASSUMED_DEVIATIONS * deviation * np.array([-1.0, 1.0])


def _strongest(term: Term, weights: Array, deviations: Array, leading: int) -> Effect:
    """Weight × deviation, so that a rare word's large weight does not lead."""
    effects, names = weights * deviations[:, None], term.names
    order = np.argsort(-effects[:, leading], kind="stable")
    rising, falling = order[effects[order, leading] > 0], order[effects[order, leading] < 0]
    chosen = np.append(rising[:STRONGEST_WEIGHTS], falling[-STRONGEST_WEIGHTS:])
    labels = tuple(names[at].removeprefix(f"{term.label}=") for at in chosen.tolist())
    return Effect(term, [], effects[chosen], leading, bool(weights.any()), labels)
