"""A Gram matrix with the levels of one column eliminated, so that thousands of fixed effects cost little.

No row has two levels of one column, so their block D is diagonal. With the other coordinates first,

    H = [[A, Bᵀ], [B, D]],    M = D⁻¹B,    S = A − BᵀM.

M holds each level's mean of the other columns, and the Schur complement S is their Gram matrix about those
means: the within transformation. H is singular exactly if S is, and S⁻¹ is the first block of H⁻¹.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.limits import FIXED_EFFECT_LEVELS, MANY_WEIGHTS
from ermcli.data.matrix import weighted_gram
from ermcli.solve.costs import LONG_SPARSE_ROW, SPARSE_SHARE, Shape
from ermcli.solve.linalg.conjugate_gradients import Operator
from ermcli.solve.linalg.forms import AddedHessian
from ermcli.solve.linalg.hessian import Hessian, RowCurvature
from ermcli.solve.linalg.preconditioners import block_jacobi

PANEL_NUMBERS, PANEL_ROWS_PER_LEVEL = 50, 5
SPARSE_GRAM_ACCURACY = 1e-8
LEAST_PIVOT = 1e-9  # a level with less curvature is not divided by


@dataclass(frozen=True)
class Elimination:
    """`kept` and `levels` are increasing positions among the coordinates of H."""

    kept: Array
    levels: Array
    diagonal: Array  # D
    means: Any  # M, dense or sparse
    schur: Array  # S

    @staticmethod
    def of_none(gram: Array) -> "Elimination":
        return Elimination(np.arange(len(gram)), np.arange(0), np.ones(0), np.zeros((0, len(gram))), gram)

    @staticmethod
    def of(gram: Any, levels: Array) -> "Elimination":
        """From a sparse H."""
        diagonal = gram.diagonal()
        levels = levels[diagonal[levels] > LEAST_PIVOT]
        kept = np.delete(np.arange(len(diagonal)), levels)
        columns = gram[kept].T.tocsr()
        across, schur = columns[levels], columns[kept].toarray()
        is_dense = across.nnz > SPARSE_SHARE * len(levels) * len(kept)
        across = across.toarray() if is_dense else across
        means = across / diagonal[levels, None]
        schur -= across.T @ means if is_dense else (across.T @ means).toarray()
        return Elimination(kept, levels, diagonal[levels], means if is_dense else means.tocsr(), schur)

    def extended(self, vectors: Array) -> Array:
        """Columns on the kept coordinates, with the levels' entries that take out each level's mean."""
        whole = np.empty((len(self.kept) + len(self.levels), vectors.shape[1]))
        whole[self.kept], whole[self.levels] = vectors, -(self.means @ vectors)
        return whole

    def reduced(self, sums: Array) -> Array:
        """The transpose of `extended`."""
        return sums[self.kept] - self.means.T @ sums[self.levels]

    def quadratic(self, vectors: Array) -> Array:
        """VᵀHV."""
        own = vectors[self.kept]
        return own.T @ self.schur @ own + weighted_gram(
            vectors[self.levels] + self.means @ own, self.diagonal
        )


@dataclass(frozen=True)
class SparseGram(Operator):
    """H itself. A product costs far less than a pass over the rows, so every solve may as well be exact."""

    @staticmethod
    def of(hessian: Hessian, shape: Shape) -> "SparseGram":
        gram, which = sparse_gram(hessian), hessian.which
        core = np.flatnonzero((which < shape.dense_width) | (which == shape.width))
        diagonal, blocks = gram.diagonal(), [(gram[core][:, core].toarray(), core)]
        return SparseGram(gram.dot, diagonal, partial(block_jacobi, blocks, diagonal))

    def solve(self, added: AddedHessian, right: Array, accuracy: float) -> Array:
        return super().solve(added, right, min(accuracy, SPARSE_GRAM_ACCURACY))


def is_panel(hessian: Hessian, shape: Shape, is_constant: bool) -> bool:
    """Whether the rows hold a few numbers and a level, and far outnumber the levels.

    A second level makes the matrix slower to build, which pays only if it `is_constant` from step to step.
    """
    return (
        may_have_levels(hessian, shape)
        and not shape.ramp_width
        and shape.sparse_cells_per_row <= 1 + is_constant
        and shape.dense_width <= PANEL_NUMBERS
        and shape.rows >= PANEL_ROWS_PER_LEVEL * shape.width
    )


def may_have_levels(hessian: Hessian, shape: Shape) -> bool:
    sparse_columns = int(np.count_nonzero(hessian.columns >= shape.dense_width))
    return (
        hessian.scaling.classes == 1
        and len(hessian.columns) > MANY_WEIGHTS
        and sparse_columns > FIXED_EFFECT_LEVELS
        and shape.sparse_cells_per_row <= LONG_SPARSE_ROW
    )


def without_levels(hessian: Hessian, shape: Shape) -> Elimination:
    """With the longest run of levels eliminated, if that is worth it."""
    if not may_have_levels(hessian, shape):
        return Elimination.of_none(hessian.gram().matrix)
    gram = sparse_gram(hessian)
    return Elimination.of(gram, next(iter(level_runs(gram)), np.arange(0))[:-1])


def sparse_gram(hessian: Hessian) -> Any:
    """As `hessian.gram()`, for one score in a row, but as a CSR array."""
    from scipy import sparse

    columns, centre = hessian.columns, hessian.scaling.centre
    sums = partial(_sums, row_curvature=hessian.row_curvature, columns=columns, centre=centre[columns])
    dense, across, stored = hessian.rows.total(sums)
    blocks = [
        [dense[:-1, :-1], across[:, :-1].T, dense[:-1, -1:]],
        [across[:, :-1], stored, across[:, -1:]],
        [dense[-1:, :-1], across[:, -1:].T, dense[-1:, -1:]],
    ]
    # SciPy joins blocks quickly only if all are CSR.
    gram = sparse.block_array([list(map(sparse.csr_array, row)) for row in blocks], format="csr")
    size = len(hessian.places)
    gram = gram if size == gram.shape[0] else gram[:size, :size]  # without an intercept
    scale = np.append(hessian.scaling.scale, 1.0)[hessian.which]
    gram.data /= hessian.mass * np.repeat(scale, np.diff(gram.indptr)) * scale[gram.indices]
    return gram


def level_runs(gram: Any) -> list[Array]:
    """Long runs of coordinates of which no row has two, the longest first."""
    from scipy import sparse

    if gram.shape[0] <= FIXED_EFFECT_LEVELS:
        return []
    below, positions = sparse.tril(gram, -1), np.arange(gram.shape[0])
    latest = np.full(len(positions), -1)  # the last earlier coordinate that shares a row with each
    np.maximum.at(latest, below.row, below.col)
    runs: list[Array] = []
    while True:
        lengths = positions - np.maximum.accumulate(latest)
        end = int(lengths.argmax())
        if lengths[end] <= FIXED_EFFECT_LEVELS:
            return runs
        runs.append(positions[end + 1 - lengths[end] : end + 1])
        latest[runs[-1]] = runs[-1]


def _sums(
    block: Block, row_curvature: RowCurvature, columns: Array, centre: Array
) -> tuple[Array, Array, Any]:
    """The blocks of the Gram matrix of the centred dense columns with a 1, and of the sparse columns."""
    from scipy import sparse

    features = block.features.columns(columns).without_ramps()
    weight, split = block.weighted(row_curvature(block).factor), features.dense_width
    dense, stored = np.ones((len(block), split + 1), order="F"), features.sparse
    np.subtract(features.dense, centre[:split], out=dense[:, :-1])
    lengths = np.diff(stored.indptr)
    cells = stored.data * np.repeat(weight, lengths)
    weighted = sparse.csc_array((cells, stored.indices, stored.indptr), stored.shape[::-1])
    if lengths.max(initial=0) > 1:
        own = weighted.tocsr() @ stored
    else:
        own = sparse.diags_array(
            np.bincount(stored.indices, cells * stored.data, stored.shape[1]), format="csr", dtype=float
        )
    return weighted_gram(dense, weight), np.column_stack([weighted @ each for each in dense.T]), own
