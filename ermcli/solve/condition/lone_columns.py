"""Merging the columns that have a cell in one and the same row and in no other, as most rare words do.

Such cells x reach the risk only through x·w. For a given x·w, Σw² is least at w = v·x/‖x‖, where it is v².
So under an l2 penalty one column with the cell ‖x‖ and the weight v stands for them all. Both problems have
the same dual, so the certificate of one holds for the other.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.joint_levels import JointLevels
from ermcli.data.matrix import Matrix
from ermcli.objective.penalties.named import L2
from ermcli.solve.condition.columns import Conditioned
from ermcli.solve.problem import Problem, Solution

LEAST_SAVED, LEAST_SAVED_SHARE = 5_000, 0.3  # of the columns, for which a copy of the cells pays
COPY_BYTES = 32  # for each cell, while it is made


@dataclass(frozen=True)
class MergedColumns:
    problem: Problem  # on the columns that are left
    places: Array  # for each of the table's columns, the one that stands for it
    shares: Array  # x/‖x‖; 1 for a column that stands for itself alone, and 0 for an empty one

    def narrowed(self, solution: Solution) -> Solution:
        weights = np.zeros((len(self.problem.names), *solution.weights.shape[1:]))
        np.add.at(weights, self.places, (solution.weights.T * self.shares).T)
        return replace(solution, weights=weights)

    def widened(self, solution: Solution) -> Solution:
        return replace(solution, weights=(solution.weights.take(self.places, axis=0).T * self.shares).T)


def merge_lone_columns(problem: Problem, data: Conditioned) -> MergedColumns | None:
    """For any λ above 0. None if it would not be exact, or would not pay. Empty columns are left out too."""
    shape, rows = data.shape, problem.rows
    least = max(LEAST_SAVED, LEAST_SAVED_SHARE * shape.width)
    may_merge = (data.filled <= 1) & (np.arange(shape.width) >= shape.dense_width)
    has_room = rows.in_memory and COPY_BYTES * shape.cells <= rows.room
    if not (_is_plain_ridge(problem) and has_room and may_merge.sum() >= least and rows.total(_is_csr, min)):
        return None
    columns, leaders, cells = rows.total(lambda block: _lone_cells(block.features, may_merge))
    columns, leaders, cells = map(np.concatenate, (columns, leaders, cells))
    norms = np.sqrt(np.bincount(leaders, cells**2, shape.width))
    is_kept = ~may_merge | (norms > 0)
    kept = np.flatnonzero(is_kept)
    if not 0 < len(kept) <= shape.width - least:
        return None
    places, shares = np.maximum(is_kept.cumsum() - 1, 0), is_kept * 1.0
    places[columns], shares[columns] = places[leaders], cells / norms[leaders]
    new_cells = norms[kept[shape.dense_width :]]  # 0 where the cells stay as they are

    def merged(block: Block) -> Block:
        features = block.features.columns(kept)
        if (sparse := features.sparse) is not None:
            found = new_cells.take(sparse.indices)
            features = Matrix(features.dense, features.sparse_with(np.where(found > 0, found, sparse.data)))
        return replace(block, features=features)

    names = list(compress(problem.names, is_kept.tolist()))
    narrow = replace(problem, rows=rows.view(merged), names=names, groups=None, order=None)
    return MergedColumns(narrow, places, shares)


def _is_plain_ridge(problem: Problem) -> bool:
    is_even = problem.factors is None and not problem.standardize
    is_free = problem.constraints is None and not problem.is_written
    return isinstance(problem.penalty, L2) and problem.loss.convex and is_even and is_free


def _is_csr(block: Block) -> bool:
    """Ramps and joint levels have quicker products of their own."""
    return not (block.features.ramps or isinstance(block.features.stored, JointLevels))


def _lone_cells(features: Matrix, is_lone: Array) -> tuple[list[Array], list[Array], list[Array]]:
    """For each one other than 0: its column, the column of the first in its row, and its value."""
    sparse, split = features.sparse, features.dense_width
    at = np.flatnonzero(is_lone[split:].take(sparse.indices) & (sparse.data != 0))
    starts = at.searchsorted(sparse.indptr)
    columns = sparse.indices[at] + np.intp(split)
    return [columns], [columns[np.repeat(starts[:-1], np.diff(starts))]], [sparse.data[at]]
