"""Summaries of one variable's values, which are small and hold no single row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.data.terms.category import Category
from ermcli.model.profile import LevelSpread, NumberSpread

MOST_POINTS, POINTS_KEPT = 40_000, 4_000
MOST_BINS, LEAST_ROWS_PER_BIN = 32, 5
TAIL = 0.005  # the share left out at each end, so that one far value does not squash the rest
MOST_LEVELS = 300
SHARE_DECIMALS = 6


class Sketch(NamedTuple):
    """Variables × points, with the points' masses. Past MOST_POINTS, neighbours are pooled at their mean."""

    pieces: tuple[tuple[Array, Array], ...]  # joined only when they must be, since there may be very many
    points: int
    pooled_rows: Array  # for each variable, the rows with a value, beyond one for each point

    @staticmethod
    def of(values: Array, weight: Array) -> "Sketch":
        """It keeps `values`, so a view would keep its whole chunk. The weights are copied."""
        piece = values, np.broadcast_to(weight.copy(), values.shape)
        return Sketch((piece,), len(weight), np.zeros(len(values), dtype=int))._bounded()

    def merged(self, other: "Sketch") -> "Sketch":
        pooled_rows = self.pooled_rows + other.pooled_rows
        return Sketch(self.pieces + other.pieces, self.points + other.points, pooled_rows)._bounded()

    def spreads(self, variables: list[str]) -> list[NumberSpread]:
        """Of those that have values."""
        return [
            _spread(variable, values, masses, gap_mass, rows)
            for variable, (values, masses, gap_mass, rows) in zip(variables, self._by_variable(), strict=True)
            if rows
        ]

    def _by_variable(self) -> Iterator[tuple[Array, Array, float, int]]:
        """The values, their masses, the mass of the gaps, and how many rows have a value."""
        by_kind = list(zip(*self.pieces, strict=True))
        for at, pooled_rows in enumerate(self.pooled_rows.tolist()):
            values, masses = (np.concatenate([each[at] for each in arrays]) for arrays in by_kind)
            gap_mass = 0.0
            if (is_gap := np.isnan(values)).any():
                values, masses, gap_mass = values[~is_gap], masses[~is_gap], masses[is_gap].sum()
            yield values, masses, gap_mass, len(values) + pooled_rows

    def _bounded(self) -> "Sketch":
        if self.points <= MOST_POINTS:
            return self
        shape = len(self.pooled_rows), POINTS_KEPT + 2  # every pool, and then the gaps
        points, sizes, pooled_rows = np.full(shape, np.nan), np.zeros(shape), self.pooled_rows.copy()
        for at, (values, masses, gap_mass, rows) in enumerate(self._by_variable()):
            values, masses = _pooled(values, masses)
            points[at, : len(values)], sizes[at, : len(values)] = values, masses
            sizes[at, -1], pooled_rows[at] = gap_mass, rows - len(values)
        return Sketch(((points, sizes),), shape[1], pooled_rows)


def _spread(variable: str, values: Array, masses: Array, gap_mass: float, rows: int) -> NumberSpread:
    values, masses = _distinct(values, masses)
    total = masses.sum() + gap_mass
    bins = min(max(rows // LEAST_ROWS_PER_BIN, 1), MOST_BINS)
    edges = values
    if len(values) > max(bins, 2):
        below = np.concatenate([[0.0], masses.cumsum()])  # the mass below each value, and then of all
        edges = _edges(values, below[1:], bins)
        ends = values.searchsorted(edges)
        ends[-1] = values.searchsorted(edges[-1], "right")
        masses = below[ends[1:]] - below[ends[:-1]]
    shares = np.round(masses / total, SHARE_DECIMALS).tolist()
    return NumberSpread(variable, edges.tolist(), shares, round(float(gap_mass / total), SHARE_DECIMALS))


def _edges(values: Array, cumulative: Array, bins: int) -> Array:
    low, high = values[cumulative.searchsorted([TAIL * cumulative[-1], (1 - TAIL) * cumulative[-1]])]
    if low == high:
        low, high = values[[0, -1]]
    edges = np.linspace(low, high, bins + 1)
    if high - low > bins / 2 and (values == np.floor(values)).all():  # every bin gets as many whole numbers
        step = np.ceil((high - low) / bins)
        edges = low + step * np.arange(np.ceil((high - low + 1) / step) + 1)
    return edges[np.append(True, edges[1:] > edges[:-1])]


def level_spread(category: Category, shares: Array) -> LevelSpread:
    kept = np.sort(np.argsort(-shares, kind="stable")[:MOST_LEVELS])
    levels = [category.levels[at] for at in kept.tolist()]
    return LevelSpread(category.variable, levels, np.round(shares[kept], SHARE_DECIMALS).tolist())


def _distinct(values: Array, masses: Array) -> tuple[Array, Array]:
    if (masses == masses[:1]).all():  # sorting alone is several times quicker
        values = np.sort(values)
    else:
        order = values.argsort()
        values, masses = values[order], masses[order]
    if (is_new := values[1:] != values[:-1]).all():
        return values, masses
    starts = np.flatnonzero(np.append(True, is_new))
    return values[starts], np.add.reduceat(masses, starts)


def _pooled(values: Array, masses: Array) -> tuple[Array, Array]:
    values, masses = _distinct(values, masses)
    if len(values) <= POINTS_KEPT:
        return values, masses
    pools = np.floor(POINTS_KEPT * np.cumsum(masses) / masses.sum())
    starts = np.flatnonzero(np.diff(pools, prepend=-1))
    pooled = np.add.reduceat(masses, starts)
    return np.add.reduceat(values * masses, starts) / pooled, pooled
