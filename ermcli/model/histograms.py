"""Summaries of one variable's values, which are small and hold no single row."""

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
    """Values with their masses. Past MOST_POINTS, neighbours are pooled at their mean."""

    pieces: tuple[tuple[Array, Array], ...]  # joined only when they must be, since there may be very many
    points: int
    pooled_rows: int = 0  # the rows with a value, beyond one for each point

    @staticmethod
    def of(values: Array, weight: Array) -> "Sketch":
        return Sketch(((values.copy(), weight),), len(values))._bounded()  # a view would keep its chunk

    def merged(self, other: "Sketch") -> "Sketch":
        pooled_rows = self.pooled_rows + other.pooled_rows
        return Sketch(self.pieces + other.pieces, self.points + other.points, pooled_rows)._bounded()

    def _joined(self) -> tuple[Array, Array, float]:
        """The values, their masses, and the mass of the gaps."""
        values, masses = map(np.concatenate, zip(*self.pieces, strict=True))
        is_gap = np.isnan(values)
        return (
            (values[~is_gap], masses[~is_gap], masses[is_gap].sum())
            if is_gap.any()
            else (values, masses, 0.0)
        )

    def _bounded(self) -> "Sketch":
        if self.points <= MOST_POINTS:
            return self
        values, masses, gap_mass = self._joined()
        pooled, gaps = _pooled(values, masses), (np.array([np.nan]), np.array([gap_mass]))
        return Sketch((pooled, gaps), len(pooled[0]) + 1, self.pooled_rows + len(values) - len(pooled[0]))

    def spread(self, variable: str) -> NumberSpread | None:
        """None if it has no values."""
        values, masses, gap_mass = self._joined()
        if not (rows := len(values) + self.pooled_rows):
            return None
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
