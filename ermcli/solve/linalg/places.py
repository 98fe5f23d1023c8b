"""Between a vector of the coordinates in use and the grid of all columns × classes."""

from bisect import bisect_left

import numpy as np

from ermcli.arrays import Array


class Places:
    """Usually all are in use but an intercept, so the first run is copied without indexing."""

    def __init__(self, positions: Array, columns: int, classes: int) -> None:
        """`positions` increase, and count along the rows of the grid."""
        self.shape = columns, classes
        self.run = bisect_left(range(len(positions)), True, key=lambda at: positions[at] > at)
        self.rest = positions[self.run :]

    def spread(self, vector: Array) -> Array:
        """A new grid, with zeros in the other places."""
        flat = np.empty(self.shape[0] * self.shape[1], vector.dtype)
        flat[: self.run], flat[self.run :] = vector[: self.run], 0.0
        flat[self.rest] = vector[self.run :]
        return flat.reshape(self.shape)

    def taken(self, grid: Array) -> Array:
        """It may overwrite the grid."""
        flat, end = grid.ravel(), self.run + len(self.rest)
        flat[self.run : end] = flat[self.rest]
        return flat[:end]
