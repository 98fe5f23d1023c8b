"""Each column's sum, sum of squares and range, from one pass through memory."""

from dataclasses import dataclass

import numpy as np

from ermcli.arrays import Array

TILE_CELLS = 400_000  # few enough to stay in the cache, and enough to outweigh the calls
REDUCED_AT_ONCE = 1_024  # NumPy reduces along short rows several times slower than along long ones
FEW_CELLS, FEWEST_SLAB_ROWS = 20_000, 32


@dataclass(frozen=True)
class ColumnSummary:
    sums: Array  # finite only if the column has no gap and no infinity
    squares: Array
    lows: Array  # gaps aside; inf for a column that has only gaps
    highs: Array

    @staticmethod
    def of(numbers: Array) -> "ColumnSummary":
        with np.errstate(invalid="ignore", over="ignore"):
            return ColumnSummary(*_figures(numbers))

    def __getitem__(self, columns: Array | slice) -> "ColumnSummary":
        return ColumnSummary(
            self.sums[columns], self.squares[columns], self.lows[columns], self.highs[columns]
        )


def _figures(numbers: Array) -> Array:
    """The four figures × the columns, from tiles that follow the layout in memory and fit in the cache."""
    count, width = numbers.shape
    if numbers.size < FEW_CELLS:
        return _of_tile(numbers)
    if width == 1 or numbers.strides[0] < numbers.strides[1]:
        step = max(TILE_CELLS // count, 1)
        return np.hstack([_of_tile(numbers[:, at : at + step]) for at in range(0, width, step)])
    if numbers.flags.c_contiguous and 1 < (fold := REDUCED_AT_ONCE // width) < count:
        folded, rest = np.split(numbers, [count - count % fold])
        figures = np.hstack([_figures(folded.reshape(-1, fold * width)), _of_tile(rest)])
        return _merged(figures.reshape(4, -1, width))
    step = max(TILE_CELLS // width, FEWEST_SLAB_ROWS)
    return _merged(np.stack([_of_tile(numbers[at : at + step]) for at in range(0, count, step)], axis=1))


def _of_tile(tile: Array) -> Array:
    # einsum is as quick as BLAS here and starts no threads of its own.
    sums, squares = np.einsum("ij->j", tile), np.einsum("ij,ij->j", tile, tile)
    return np.array(
        [sums, squares, np.fmin.reduce(tile, initial=np.inf), np.fmax.reduce(tile, initial=-np.inf)]
    )


def _merged(figures: Array) -> Array:
    """From the four figures × sets of rows × the columns."""
    sums, squares, lows, highs = figures
    return np.array([sums.sum(axis=0), squares.sum(axis=0), lows.min(axis=0), highs.max(axis=0)])
