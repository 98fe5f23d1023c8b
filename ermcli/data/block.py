"""A run of encoded rows: all that the solver ever sees of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.matrix import Matrix
from ermcli.runtime.parts import Parts


@dataclass(frozen=True)
class Block:
    """Rows with no gaps and no infinities. A block may be empty."""

    features: Matrix
    target: Array  # float64: a number, ±1 for two classes, or a class's position for more
    ids: Array  # int64, increasing: each row's position in the whole table, however it was cut up
    weight: Array | None = None  # above zero; None means all ones
    offset: Array | None = None  # added to the score
    # Per-row values that passes can recompute, so a block that is reloaded or rebuilt loses nothing.
    memo: dict[Any, Array] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.target)

    @property
    def mass(self) -> float:
        return float(len(self) if self.weight is None else self.weight.sum())

    @property
    def net_target(self) -> Array:
        """The target less the offset."""
        return self.target if self.offset is None else self.target - self.offset

    def weighted(self, values: Array) -> Array:
        """Per-row values, or rows of values, times the row weights."""
        return values if self.weight is None else (values.T * self.weight).T

    def scores(self, weights: Array, intercept: Array | float) -> Array:
        scores = self.features.times_nonzero(weights)
        scores += intercept
        return self.offset_added(scores)

    def offset_added(self, scores: Array) -> Array:
        return scores if self.offset is None else (scores.T + self.offset).T

    def rows(self, which: Array | slice) -> "Block":
        weight, offset = (None if array is None else array[which] for array in (self.weight, self.offset))
        return Block(self.features.rows(which), self.target[which], self.ids[which], weight, offset)

    def pieces(self, rows: int) -> Iterator["Block"]:
        """Runs of at most this many rows, none of them empty, for work that would be large on them all."""
        step = max(rows, 1)
        for start in range(0, len(self), step):
            yield self if len(self) <= step else self.rows(slice(start, start + step))

    @staticmethod
    def of_all(rows: Parts["Block"]) -> "Block":
        """Every row, in memory."""
        return Block.stack(list(rows.map(lambda block: block)))

    @staticmethod
    def stack(blocks: Sequence["Block"]) -> "Block":
        def joined(name: str) -> Any:
            arrays = [getattr(block, name) for block in blocks]
            return None if arrays[0] is None else np.concatenate(arrays)

        features = Matrix.stack([block.features for block in blocks])
        return Block(features, *map(joined, ("target", "ids", "weight", "offset")))


def without_ramps(block: Block) -> Block:
    return replace(block, features=block.features.without_ramps()) if block.features.ramps else block
