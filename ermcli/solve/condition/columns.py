"""Choosing the scaling, and finding the columns that never vary."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.data.block import Block
from ermcli.errors import DataError
from ermcli.runtime.parts import Parts
from ermcli.solve.costs import Shape
from ermcli.solve.problem import Problem
from ermcli.solve.scaling import Scaling

LARGEST_VALUE = 1e100
CHEAP_TO_COPY = 2_000_000  # cells
FAR, FAR_IF_CHEAP = 1e5, 1e2  # mean² over variance
OFF_CENTRE = 0.05  # likewise; below it the mean may be all one far cell's doing
# Cells this close, such as 0.3 and 0.1 + 0.2, are equal to any model: x·w rounds by as much as they differ.
LAST_DIGIT = 2 * EPSILON


@dataclass(frozen=True)
class Conditioned:
    rows: Parts[Block]
    scaling: Scaling
    shape: Shape
    mass: float
    idle: Array  # columns that can add nothing: zero, or constant beside an intercept
    filled: Array  # how many rows store a cell in each column


def condition(problem: Problem) -> Conditioned:
    rows, intercept = problem.rows, problem.intercept
    count, cells, first_rows, filled, mass, sums, squares = rows.total(_statistics)
    if not count:
        raise DataError("No row is left to fit. Check the target, the row weights and --missing.")
    mean, mean_square = sums / mass, squares / mass
    _check_range(problem, mean, mean_square)
    variance = np.maximum(mean_square - mean * mean, 0.0)
    magnitude = np.sqrt(mean_square * filled / count)
    first, dense_width = first_rows[0].to_dense()[0], first_rows[0].dense_width

    # Folding a far centre into the passes would cancel digits, so such a column is shifted in a copy.
    # A sparse column with a gap cannot be far: its variance is at least mean² × the gap's share of the rows.
    far = (filled == count) & (mean * mean > variance * (FAR_IF_CHEAP if cells <= CHEAP_TO_COPY else FAR))
    shift, constant = np.zeros(len(mean)), mean_square == 0
    if far.any():
        origin = np.where(far, first, 0.0)  # one of its own cells turns a constant column into exact zeros
        shifted = rows.view(partial(_shifted, shift=origin))
        *_, sums, squares = shifted.total(_statistics)
        variance = np.maximum(squares / mass - (sums / mass) ** 2, 0.0)
        last_digit = LAST_DIGIT * np.abs(origin)
        if len(alike := np.flatnonzero(far & (squares / mass <= last_digit**2))):
            reach = shifted.total(partial(_largest_cells, columns=alike), np.maximum)
            constant[alike] = reach <= last_digit[alike]
        if intercept:
            rows, shift, mean, mean_square = shifted, origin, sums / mass, squares / mass
    variance[constant] = 0.0

    # Centring a sparse column would fill in its products with the others.
    centre = mean * (intercept & (np.arange(len(mean)) < dense_width) & (mean * mean > OFF_CENTRE * variance))
    size = np.sqrt(np.where(centre != 0, variance, mean_square)) * ~(constant & intercept)
    # A column that moves no score can still take up a constraint's slack, so moving it must look cheap.
    size = np.where(size > 0, size, np.maximum(np.sqrt(mean_square), size[size > 0].min(initial=1.0)))
    scale = np.exp2(np.round(np.log2(size)))
    scaling = Scaling(
        shift, centre, scale, np.sqrt(variance), magnitude, np.sqrt(mean_square), problem.classes
    )
    shape = Shape(
        count,
        cells,
        dense_width,
        len(mean),
        problem.classes,
        rows.room,
        len(mean) - first_rows[0].plain_width,
    )
    return Conditioned(rows, scaling, shape, mass, constant if intercept else magnitude == 0, filled)


def _statistics(block: Block) -> tuple[Any, ...]:
    features = block.features
    sums = features.sums(block.weighted(np.ones(len(block))))
    first = [features.rows(np.arange(1))] if len(block) else []
    squares = features.squares(block.weight)
    return len(block), features.cells, first, features.filled_counts(), block.mass, sums, squares


def _shifted(block: Block, shift: Array) -> Block:
    return replace(block, features=block.features.shifted(shift))


def _largest_cells(block: Block, columns: Array) -> Array:
    return np.abs(block.features.columns(columns).to_dense()).max(axis=0, initial=0.0)


def _check_range(problem: Problem, mean: Array, mean_square: Array) -> None:
    extreme = ~(mean_square <= LARGEST_VALUE**2) | ((mean != 0) & (mean_square < LARGEST_VALUE**-2))
    if extreme.any():
        raise DataError(
            f"{largest_cell(problem, int(extreme.argmax()))} is beyond what can be fitted (sizes from "
            f"{1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}). Correct it, or change the column's units."
        )


def largest_cell(problem: Problem, column: int, centre: float = 0.0) -> str:
    """The place and value of the column's cell that lies furthest from `centre`, for a message."""

    def furthest(block: Block) -> list[tuple[float, int, float]]:
        cells = block.features.columns(np.array([column])).to_dense()[:, 0]
        at = np.abs(cells - centre).argsort()[-1:]
        return list(zip(np.abs(cells[at] - centre), block.ids[at].tolist(), cells[at], strict=True))

    _, row, cell = max(problem.rows.total(furthest))
    return f"{problem.where(row)}, column {problem.names[column]!r}: {cell:g}"
