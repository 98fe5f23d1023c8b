"""Cells and targets that lie many orders of magnitude beyond the rest of their column.

A far cell sets its column's scale, so that the other cells round away. Its row either costs nothing at the
optimum, and can be left out, or pins the weight near zero, for which that scale is the right one.

A far target swamps the objective, so that a relative gap says nothing about the weights. Where the loss is
linear that far out, moving the target inwards changes the objective only by a constant.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.runtime.parts import Parts
from ermcli.solve.scaled.per_row import lottery

FAR = 1e4  # typical distances from the median
SAMPLE_ROWS, SAMPLE_CELLS, LEAST_SAMPLE_ROWS = 2_000, 2_000_000, 15


@dataclass(frozen=True)
class FarCells:
    """The cells of `columns` that are further than `reach` from `centre`."""

    columns: Array
    centre: Array
    reach: Array

    def rows(self, block: Block) -> Array:
        """A mask of the rows that hold one."""
        return (np.abs(self._cells(block) - self.centre) > self.reach).any(axis=1)

    def shifted(self, shift: Array) -> "FarCells":
        """For blocks that hold x − shift."""
        return replace(self, centre=self.centre - shift[self.columns])

    def ordinary(self, block: Block) -> Block:
        return block.rows(np.flatnonzero(~self.rows(block)))

    def drawn_in(self, block: Block) -> Block:
        """With each far cell's distance replaced by its logarithm, which keeps the cells in order."""
        features, cells = block.features, self._cells(block)
        ratio = (cells - self.centre) / self.reach
        near = self.centre + self.reach * np.sign(ratio) * (1 + np.log(np.maximum(np.abs(ratio), 1.0)))
        return replace(
            block, features=features.with_columns(self.columns, np.where(abs(ratio) > 1, near, cells))
        )

    def _cells(self, block: Block) -> Array:
        return block.features.columns(self.columns).to_dense()


def find_far_cells(rows: Parts[Block], count: int) -> FarCells | None:
    """Two or three passes, so it is for a problem that has already gone wrong."""
    smallest, largest = rows.total(_extent, lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])))
    columns = np.flatnonzero(largest > 2 * smallest)
    if not len(columns):
        return None
    wanted = max(min(SAMPLE_ROWS, SAMPLE_CELLS // len(columns)), LEAST_SAMPLE_ROWS)
    sample = np.vstack(list(rows.map(partial(_sampled_cells, columns=columns, share=wanted / count))))
    centre, spread = median_and_spread(sample)
    # A sample of a nearly empty column may hold only the far cell, or nothing.
    spread = np.where(
        np.count_nonzero(sample != centre, axis=0) > 2, spread, np.fmin(spread, smallest[columns])
    )
    is_far = largest[columns] > np.abs(centre) + FAR * spread
    return FarCells(columns[is_far], centre[is_far], FAR * spread[is_far]) if is_far.any() else None


def median_and_spread(values: Array) -> tuple[Array, Array]:
    """Down each column: the median, and the median distance from it of the values that differ (else inf)."""
    centre = np.sort(values, axis=0)[(len(values) - 1) // 2]
    distances = np.sort(np.where(values == centre, np.inf, np.abs(values - centre)), axis=0)
    middle = np.maximum(np.isfinite(distances).sum(axis=0) - 1, 0) // 2
    return centre, np.take_along_axis(distances, np.asarray(middle)[None], axis=0)[0]


def _extent(block: Block) -> tuple[Array, Array]:
    features = block.features
    return features.magnitudes(np.zeros(len(block)))[1], features.largest_magnitudes()


def _sampled_cells(block: Block, columns: Array, share: float) -> Array:
    features: Matrix = block.features.rows(np.flatnonzero(lottery(block.ids) < share))
    return features.columns(columns).to_dense()


@dataclass(frozen=True)
class TargetRange:
    """Limits for the target less the offset."""

    centre: float
    reach: float
    sides: tuple[bool, bool]  # whether there is a lower limit, and an upper one

    def is_beyond(self, net: Array) -> Array:
        away = net - self.centre
        return (np.abs(away) > self.reach) & np.where(away < 0, *self.sides)

    def clipped(self, block: Block) -> Block:
        net = block.net_target
        inside = np.clip(net, self.centre - self.reach, self.centre + self.reach)
        if not (moved := self.is_beyond(net)).any():
            return block
        offset = None if block.offset is None else np.where(moved, 0.0, block.offset)
        return replace(block, target=np.where(moved, inside, block.target), offset=offset)

    def violators(self, block: Block, weights: Array, intercept: Array) -> int:
        """How many clipped rows have scores that come over halfway to their limit."""
        away = block.net_target - self.centre
        far = np.flatnonzero(self.is_beyond(block.net_target))
        scores = block.features.rows(far).times(weights) + intercept
        return int(np.count_nonzero(np.sign(away[far]) * (scores - self.centre) > self.reach / 2))


def find_target_range(rows: Parts[Block], count: int, linear_from: tuple[float, float]) -> TargetRange | None:
    """None if no target is far. The loss is linear for a target this far below its score, or above."""
    sides = linear_from[0] < np.inf, linear_from[1] < np.inf
    if not any(sides):
        return None

    def of_block(block: Block) -> tuple[list[Array], list[float]]:
        net = block.net_target
        return [net[:: max(count // SAMPLE_ROWS, 1)].copy()], [net.min(), net.max()] if len(net) else []

    pieces, ends = rows.total(of_block)
    centre, spread = map(float, median_and_spread(np.concatenate(pieces)))
    limits = TargetRange(centre, max(FAR * spread, 4 * max(filter(np.isfinite, linear_from))), sides)
    return limits if limits.is_beyond(np.array(ends)).any() else None
