"""The solver's coordinates, in which every column has a mean near 0 and a size near 1.

    z = (x − shift − centre) / scale        h = θᵀ[z, 1]

A point θ holds one row for each column, then one for the intercept, flattened. The data is not rescaled: the
change of coordinates is folded into each pass.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.data.matrix import Matrix


@dataclass(frozen=True)
class Scaling:
    """The blocks hold x − shift."""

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

    def rescaled(self, sums: Array, columns: Array | slice = slice(None), out: Array | None = None) -> Array:
        """Turn sums over rows of [x, 1]·anything, along the first axis, into sums of [z, 1]·anything."""
        centre, scale = self.centre[columns], np.append(self.scale[columns], 1.0)
        shape = (-1,) + (1,) * (sums.ndim - 1)
        result = np.multiply(sums, (1 / scale).reshape(shape), out=out)  # exact, for powers of two
        if len(centred := np.flatnonzero(centre)):
            last = centred[-1] + 1
            result[:last] -= (centre[:last] / scale[:last]).reshape(shape) * sums[-1]
        return result

    def rescaled_gram(self, matrix: Array, columns: Array) -> Array:
        """The same in place, along both axes of a matrix that may hold several classes for each column."""
        blocks = matrix.reshape(2 * (len(columns) + 1, len(matrix) // (len(columns) + 1)))
        for along in (blocks, blocks.transpose(2, 3, 0, 1)):
            self.rescaled(along, columns, out=along)
        return blocks.reshape(matrix.shape)

    def uncentred(self, theta: Array, gradient: Array) -> tuple[Array, Array]:
        """A point and a gradient, or stacks of them, in coordinates with the same scales but no centres."""
        ratio, grid = self.centre / self.scale, (*theta.shape[:-1], -1, self.classes)
        point, slope = theta.reshape(grid).copy(), gradient.reshape(grid).copy()
        point[..., -1, :] -= ratio @ point[..., :-1, :]
        slope[..., :-1, :] += ratio[:, None] * slope[..., -1:, :]
        return point.reshape(theta.shape), slope.reshape(theta.shape)

    def design(self, features: Matrix, columns: Array) -> Array:
        """[z, 1] written out, for features that hold just these columns."""
        scaled = (features.to_dense() - self.centre[columns]) / self.scale[columns]
        return np.column_stack([scaled, np.ones(len(features))])

    def rounding(self, theta: Array) -> float:
        """The rounding error of a typical score."""
        weights, intercept = self.table_weights(theta)
        return 4 * EPSILON * float(np.max(self.magnitude @ np.abs(weights) + np.abs(intercept)))
