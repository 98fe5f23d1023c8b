"""Passes that build the Hessian of the risk in each of its forms.

    H = Σ uᵢ · zᵢzᵢᵀ ⊗ Dᵢ / Σ uᵢ

for row weights u, scaled rows z with a 1 for the intercept, and each row's own Hessian D.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.matrix import Gram, Matrix
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.runtime.parts import Parts
from ermcli.solve.linalg.forms import GramMatrix, QrFactor
from ermcli.solve.linalg.places import Places
from ermcli.solve.linalg.qr import stacked_triangle
from ermcli.solve.scaling import Scaling

RowCurvature = Callable[[Block], RowHessians]
SLAB_CELLS, LEAST_SLAB_ROWS = 1 << 20, 256  # rows are written out in full only this many at a time
# A pass for each pair of classes pays only past this many columns, if they are sparse or the classes few.
FEW_COLUMNS, FEW_CLASSES = 30, 4
SCATTERED_SHARE = 0.6  # of the columns × classes
MOST_CURVED_SHARE = 0.7  # below it, copying out the rows that have curvature pays


@dataclass(frozen=True)
class CurvedRows:
    """A block's rows that have curvature, on the chosen columns."""

    features: Matrix
    hessians: RowHessians  # times the row weights

    @staticmethod
    def of(block: Block, hessians: RowHessians, columns: Array) -> "CurvedRows":
        features = block.features
        hessians = hessians if block.weight is None else hessians.scaled(block.weight)
        is_curved = hessians.factor != 0  # NumPy counts and finds booleans many times faster than numbers
        if len(columns) and np.count_nonzero(is_curved) < MOST_CURVED_SHARE * len(block):
            rows = np.flatnonzero(is_curved)
            return CurvedRows(features.submatrix(rows, columns), hessians.rows(rows))
        return CurvedRows(features.columns(columns), hessians)

    def slabs(self, cells_per_row: int) -> list["CurvedRows"]:
        length = max(SLAB_CELLS // cells_per_row, LEAST_SLAB_ROWS)
        cuts = [slice(start, start + length) for start in range(0, max(len(self.features), 1), length)]
        return [CurvedRows(self.features.rows(cut), self.hessians.rows(cut)) for cut in cuts]


@dataclass(frozen=True)
class Hessian:
    """The Hessian on the increasing coordinates `which`, not yet built."""

    rows: Parts[Block]
    scaling: Scaling
    mass: float
    row_curvature: RowCurvature
    which: Array

    @cached_property
    def columns(self) -> Array:
        weights = self.scaling.width * self.scaling.classes
        if len(self.which) >= weights > 0 and self.which[weights - 1] == weights - 1:  # every one is in use
            return np.arange(self.scaling.width)
        used = (
            self.which
            if self.scaling.classes == 1
            else np.flatnonzero(np.bincount(self.which // self.scaling.classes))
        )
        return used[used < self.scaling.width]

    @cached_property
    def places(self) -> Array:
        """Where `which` stands among the coordinates of the columns and the intercept."""
        if len(self.columns) == self.scaling.width:
            return self.which
        column, label = np.divmod(self.which, self.scaling.classes)
        return np.searchsorted(self.columns, column) * self.scaling.classes + label

    @cached_property
    def narrow_scaling(self) -> Scaling:
        """Of `columns` alone."""
        return (
            self.scaling if len(self.columns) == self.scaling.width else self.scaling.restricted(self.columns)
        )

    @cached_property
    def places_in_grid(self) -> Places:
        return Places(self.places, len(self.columns) + 1, self.scaling.classes)

    def on_curved(self, function: Callable[[CurvedRows], Any]) -> Callable[[Block], Any]:
        row_curvature, columns = self.row_curvature, self.columns
        return lambda block: function(CurvedRows.of(block, row_curvature(block), columns))

    def gram(self) -> GramMatrix:
        scaling, columns = self.scaling, self.columns
        is_scattered = len(self.which) < SCATTERED_SHARE * (len(columns) + 1) * scaling.classes
        if scaling.classes > 1 and is_scattered and self.rows.total(_is_of_one_kind, min):
            return GramMatrix(self.rows.total(self.on_curved(self._scattered_gram)) / self.mass)
        if scaling.classes > 1:
            matrix = self.rows.total(self.on_curved(partial(_class_gram, classes=scaling.classes)))
        else:  # added up before it is bordered, so that sparse sums stay sparse
            sums = self.rows.total(self.on_curved(lambda part: _sums(part.features, part.hessians.factor)))
            matrix = _bordered(*sums)
        matrix = scaling.rescaled_gram(matrix, columns)
        matrix = matrix if matrix.flags.c_contiguous else matrix.T  # it is symmetric
        if len(self.places) < len(matrix):
            matrix = matrix[self.places].take(self.places, axis=1)
        matrix /= self.mass
        return GramMatrix(np.ascontiguousarray(matrix))

    def _scattered_gram(self, part: CurvedRows) -> Array:
        """Where each column serves few of the classes, as under l1."""
        columns, labels = np.divmod(self.places, self.scaling.classes)
        if part.features.stored is not None:
            from scipy import sparse

            cells = sparse.hstack([part.features.sparse, np.ones((len(part.features), 1))], format="csr")
            cells.data /= np.append(self.scaling.scale[self.columns], 1.0)[cells.indices]
            return part.hessians.on_coordinates(cells[:, columns], labels)
        matrix = np.zeros((len(columns), len(columns)))
        for slab in part.slabs(len(columns)):
            design = self.scaling.design(slab.features, self.columns)
            matrix += slab.hessians.on_coordinates(design[:, columns], labels)
        return matrix

    def qr(self) -> QrFactor:
        scaling, columns, places = self.scaling, self.columns, self.places

        def factor(part: CurvedRows) -> Array:
            upper = np.zeros((1, len(places)))
            for slab in part.slabs((len(columns) + 1) * scaling.classes**2):
                upper = stacked_triangle(upper, written_out(slab, scaling, columns)[:, places])
            return upper

        return QrFactor(self.rows.total(self.on_curved(factor), stacked_triangle) / np.sqrt(self.mass))


def _is_of_one_kind(block: Block) -> bool:
    """All dense or all sparse."""
    features = block.features
    return not features.ramps and features.dense_width in (0, features.width)


def column_sums(features: Matrix, values: Array) -> Array:
    """Σ [x, 1]·value."""
    totals = values.sum() if values.ndim == 1 else np.ones(len(values)) @ values  # quicker on short rows
    return np.concatenate([features.transposed_times(values), totals[None]])


def _sums(features: Matrix, weight: Array) -> tuple[Gram, Array]:
    return features.gram(weight), np.append(features.sums(weight), weight.sum())


def _bordered(gram: Gram, edge: Array) -> Array:
    """The Gram matrix of [x, 1]."""
    matrix = np.empty((len(edge), len(edge)))
    gram.write_to(matrix[:-1, :-1])
    matrix[-1] = matrix[:, -1] = edge
    return matrix


def bordered_gram(features: Matrix, weight: Array) -> Array:
    return _bordered(*_sums(features, weight))


def _class_gram(part: CurvedRows, classes: int) -> Array:
    features = part.features
    if features.width > FEW_COLUMNS and (features.dense_width < features.width or classes <= FEW_CLASSES):
        return part.hessians.assembled(partial(bordered_gram, features))
    return reduce(
        np.add,
        (
            slab.hessians.assembled_from(
                np.column_stack([slab.features.to_dense(), np.ones(len(slab.features))])
            )
            for slab in part.slabs((features.width + 1) * classes)
        ),
    )


def written_out(part: CurvedRows, scaling: Scaling, columns: Array) -> Array:
    """B with BᵀB equal to the part's Hessian. The part holds only `columns`."""
    design = scaling.design(part.features, columns)
    return (design[:, None, :, None] * part.hessians.roots[:, :, None]).reshape(
        -1, design.shape[1] * scaling.classes
    )
