"""The state of the active-set method, which one λ hands on to the next."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block

# What an edge that holds no kink is: a direction along the face, or a coordinate that has not yet moved.
ON_FACE, UNMOVED = -1, -2


class ActiveBasis(NamedTuple):
    theta: Array
    multipliers: Array  # one for each kink: its low or high slope, unless it is held
    edges: Array  # as columns; each moves one held kink's residual by 1, or none
    held: Array  # for each edge, its kink
    is_held: Array  # for each kink

    def of_held(self, per_kink: Array) -> Array:
        """For each edge, its kink's value, or 0."""
        return np.where(self.held >= 0, per_kink[np.maximum(self.held, 0)], 0.0)


@dataclass
class KinkTable:
    """A problem's kinks as the rows of one matrix on the live coordinates: the loss's, then the corners."""

    rows: Block  # without their features
    matrix: Any  # a CSR array
    places: Array  # with the shifts
    shifts: Array  # tiny and random, so that no more kinks meet at a point than there are coordinates
    spread: float  # of the places
    low: Array  # the slopes of the loss's kinks, times each row's share of the risk
    high: Array
    corners: Array  # their coordinates
    basis: ActiveBasis
    metric: Array  # the diagonal matrix under which the edges along the face are orthonormal

    def rescaled_to(self, corners: Array, metric: Array) -> bool:
        """Make the basis fit another λ. False if more than λ has changed."""
        ratio = metric[0] / self.metric[0]
        if not (np.array_equal(self.corners, corners) and np.allclose(ratio * self.metric, metric, 1e-12, 0)):
            return False
        self.basis.edges[:, self.basis.held == ON_FACE] /= np.sqrt(ratio)
        self.metric = metric
        return True

    @cached_property
    def transposed(self) -> Any:
        return self.matrix.T

    @cached_property
    def lengths(self) -> Array:
        """Of the matrix's rows, and never 0."""
        return np.sqrt(self.matrix.power(2) @ np.ones(len(self.metric)) + 1e-300)
