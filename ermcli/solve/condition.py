"""Step 1: coordinates in which every column has mean near 0 and size near 1.

A point θ holds one row per column, then one for the intercept, flattened. The data is not rescaled:
the change of coordinates is folded into each pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.data.parts import Parts
from ermcli.errors import DataError

LARGEST_VALUE = 1e100
CHEAP_TO_COPY = 2_000_000  # cells


@dataclass(frozen=True)
class Scaling:
    """z = (x − shift − centre) / scale. The blocks hold x − shift."""

    shift: Array
    centre: Array
    scale: Array  # powers of two, so that weights convert without rounding
    deviation: Array
    magnitude: Array  # at least the mean of |x|
    stored_size: Array  # root mean square of x − shift
    classes: int

    @property
    def width(self) -> int:
        return len(self.scale)

    @property
    def size(self) -> int:
        return (self.width + 1) * self.classes

    def restricted(self, columns: Array) -> "Scaling":
        per_column = self.shift, self.centre, self.scale, self.deviation, self.magnitude, self.stored_size
        shift, centre, scale, deviation, magnitude, stored_size = (each[columns] for each in per_column)
        return Scaling(shift, centre, scale, deviation, magnitude, stored_size, self.classes)

    def shaped(self, theta: Array) -> Array:
        return theta if self.classes == 1 else theta.reshape(-1, self.classes)

    def per_weight(self, per_column: Array, for_intercept: Any) -> Array:
        return np.repeat(np.append(per_column, for_intercept), self.classes)

    def block_weights(self, theta: Array) -> tuple[Array, Array]:
        """The weights and intercept to apply to the blocks."""
        shaped = self.shaped(theta)
        weights = (shaped[:-1].T / self.scale).T
        return weights, shaped[-1] - self.centre @ weights

    def table_weights(self, theta: Array) -> tuple[Array, Array]:
        weights, intercept = self.block_weights(theta)
        return weights + 0.0, np.asarray(intercept - self.shift @ weights + 0.0)

    def point_of(self, weights: Array, intercept: Array) -> Array:
        """The inverse of `table_weights`."""
        return np.append((weights.T * self.scale).T, intercept + (self.shift + self.centre) @ weights)

    def rescaled(self, sums: Array, columns: Array | slice = slice(None)) -> Array:
        """Turn sums over rows of [x, 1]·anything, along the first axis, into sums of [z, 1]·anything."""
        result = np.empty_like(sums)
        result[-1] = sums[-1]
        result[:-1] = (
            (sums[:-1] - np.multiply.outer(self.centre[columns], sums[-1])).T / self.scale[columns]
        ).T
        return result

    def design(self, features: Matrix, columns: Array) -> Array:
        """[z, 1] written out, for features that hold just these columns."""
        scaled = (features.to_dense() - self.centre[columns]) / self.scale[columns]
        return np.column_stack([scaled, np.ones(len(features))])

    def rounding(self, theta: Array) -> float:
        """The rounding error of a typical score."""
        weights, intercept = self.table_weights(theta)
        return 4 * EPSILON * float(np.max(self.magnitude @ np.abs(weights) + np.abs(intercept)))


@dataclass(frozen=True)
class Conditioned:
    rows: Parts[Block]
    scaling: Scaling
    count: int
    mass: float
    cells: int
    dense_width: int
    idle: Array  # columns that can add nothing: zero, or constant beside an intercept


def condition(rows: Parts[Block], names: Sequence[str], intercept: bool, classes: int) -> Conditioned:
    count, cells, first_rows, filled, mass, sums, squares = rows.total(_survey)
    if not count:
        raise DataError("No row is left to fit. Check the target, the row weights and --missing.")
    mean, mean_square = sums / mass, squares / mass
    _check_range(names, mean, mean_square)
    variance = np.maximum(mean_square - mean * mean, 0.0)
    magnitude = np.sqrt(mean_square * filled / count)
    dense_width = len(first_rows[0])

    # Folding a far centre into the passes would cancel digits, so such a column is moved in a copy.
    far = mean * mean > variance * (1e2 if cells <= CHEAP_TO_COPY else 1e5)
    far[dense_width:] = False
    shift = np.zeros(len(mean))
    if far.any():
        # A value from the column itself turns a constant column into exact zeros.
        dense_shift = shift[:dense_width] = np.where(far[:dense_width], first_rows[0], 0.0)
        moved = rows.view(lambda block: _shifted(block, dense_shift))
        *_, sums, squares = moved.total(_survey)
        variance = np.maximum(squares / mass - (sums / mass) ** 2, 0.0)
        if intercept:
            rows, mean, mean_square = moved, sums / mass, squares / mass
        else:
            shift = np.zeros(len(mean))
    flat = variance <= (4 * EPSILON * magnitude) ** 2
    flat[dense_width:] |= variance[dense_width:] <= 1e-13 * mean_square[dense_width:]
    variance[flat] = 0.0

    # Centring a sparse column would fill in its products with the others.
    centre = mean * (intercept & ((np.arange(len(mean)) < dense_width) | flat))
    size = np.sqrt(np.where(centre != 0, variance, mean_square))
    # A column that moves no score can still take up a constraint's slack, so moving it must look cheap.
    size = np.where(size > 0, size, np.maximum(np.sqrt(mean_square), size[size > 0].min(initial=1.0)))
    scale = np.exp2(np.round(np.log2(size)))
    scaling = Scaling(shift, centre, scale, np.sqrt(variance), magnitude, np.sqrt(mean_square), classes)
    return Conditioned(rows, scaling, count, mass, cells, dense_width, flat if intercept else magnitude == 0)


def column_squares(features: Matrix, weight: Array | None) -> Array:
    dense, sparse = features.dense, features.sparse
    if weight is None:
        squares = np.einsum("ij,ij->j", dense, dense)
    else:
        squares = np.einsum("ij,ij,i->j", dense, dense, weight)
    if sparse is None:
        return squares
    squared = type(sparse)((sparse.data**2, sparse.indices, sparse.indptr), shape=sparse.shape)
    return np.concatenate([squares, squared.T @ (np.ones(len(dense)) if weight is None else weight)])


def _survey(block: Block) -> tuple[Any, ...]:
    features = block.features
    filled = np.full(features.width, len(block))
    if features.sparse is not None:
        filled[features.dense_width :] = np.bincount(
            features.sparse.indices, minlength=features.sparse.shape[1]
        )
    with np.errstate(over="ignore", invalid="ignore"):
        sums = features.transposed_times(block.weighted(np.ones(len(block))))
        squares = column_squares(features, block.weight)
    return len(block), features.cells, list(features.dense[:1].copy()), filled, block.mass, sums, squares


def _shifted(block: Block, shift: Array) -> Block:
    return replace(block, features=Matrix(block.features.dense - shift, block.features.sparse))


def _check_range(names: Sequence[str], mean: Array, mean_square: Array) -> None:
    extreme = ~(mean_square <= LARGEST_VALUE**2) | ((mean != 0) & (mean_square < LARGEST_VALUE**-2))
    if extreme.any():
        raise DataError(
            f"The numbers in column {names[int(extreme.argmax())]!r} are beyond what can be fitted "
            f"(sizes from {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}). Change the column's units."
        )
