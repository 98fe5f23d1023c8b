"""Per-row values, written as recipes that any block can follow.

A block remembers its latest results. One that was reloaded from disk, rebuilt after a worker died or
gathered from others follows the recipe again, so no per-row array ever travels or is lost.
"""

import itertools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.solve.scaling import Scaling

REMEMBERED = 5
GOLDEN_TURN = 0.6180339887498949
_tokens = itertools.count(uuid.uuid4().int)

Rule = Callable[[Block, Array], Array]


def _recall(block: Block, token: int | None) -> Array | None:
    values = block.memo.pop(token, None)
    if values is not None:
        block.memo[token] = values  # now the most recent
    return values


def _remember(block: Block, token: int, values: Array) -> Array:
    block.memo[token] = values
    for stale in list(block.memo)[:-REMEMBERED]:
        block.memo.pop(stale, None)
    return values


class Point:
    """θ with the scores that it gives. A `move` leaves out the rows' offsets."""

    def __init__(self, scaling: Scaling, theta: Array, move: bool = False) -> None:
        self.theta, self.move, self.token = theta, move, next(_tokens)
        self.weights, self.intercept = scaling.block_weights(theta)
        self.shortcut: tuple[int, int, float] | None = None

    def advanced(self, scaling: Scaling, theta: Array, move: "Point", length: float) -> "Point":
        """The point θ that lies `length` along `move`: its scores need no new product with the matrix."""
        point = Point(scaling, theta)
        point.shortcut = self.token, move.token, length
        return point

    def scores(self, block: Block) -> Array:
        if (known := _recall(block, self.token)) is not None:
            return known
        if self.shortcut:
            start, moves = (_recall(block, token) for token in self.shortcut[:2])
            if start is not None and moves is not None:
                return _remember(block, self.token, start + self.shortcut[2] * moves)
        scores = block.features.times_nonzero(self.weights)
        scores += self.intercept
        return _remember(block, self.token, scores if self.move else block.offset_added(scores))


@dataclass(frozen=True)
class PerRow:
    """Values for each row, such as its multipliers: zero, then changed by each rule in turn."""

    rules: tuple[tuple[int, Rule], ...] = field(default=())

    def then(self, rule: Rule) -> "PerRow":
        return PerRow((*self.rules, (next(_tokens), rule)))

    def of(self, block: Block) -> Array:
        done = len(self.rules)
        while done and (values := _recall(block, self.rules[done - 1][0])) is None:
            done -= 1
        current = values if done and values is not None else np.zeros(len(block))
        for _, rule in self.rules[done:]:
            current = rule(block, current)
        return _remember(block, self.rules[-1][0], current) if done < len(self.rules) else current

    def overridden(self, ids: Array, values: Array) -> "PerRow":
        """With these values for the rows with these increasing ids."""

        def override(block: Block, current: Array) -> Array:
            if not len(block):
                return current
            among = slice(*np.searchsorted(ids, [block.ids[0], block.ids[-1] + 1]))
            places = np.searchsorted(block.ids, ids[among])
            present = block.ids[places] == ids[among]
            result = np.array(np.broadcast_to(current.T, (*values.shape[1:], len(block))).T)
            result[places[present]] = values[among][present]
            return result

        return self.then(override) if len(ids) else self


def lottery(ids: Array) -> Array:
    """A number in [0, 1) for each row id, evenly spread and the same however the table was cut up."""
    turns = ids * GOLDEN_TURN
    return turns - np.floor(turns)
