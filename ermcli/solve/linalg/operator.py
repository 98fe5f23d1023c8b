"""The Hessian as products with vectors, and the choice of a preconditioner for conjugate gradients."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.data.sampling import in_sample
from ermcli.objective.losses.row_hessians import ScalarHessians
from ermcli.runtime.parts import MemoryParts, Parts
from ermcli.solve.costs import Shape
from ermcli.solve.linalg.conjugate_gradients import Operator
from ermcli.solve.linalg.hessian import (
    SLAB_CELLS,
    CurvedRows,
    Hessian,
    bordered_gram,
    column_sums,
    written_out,
)
from ermcli.solve.linalg.kronecker import CoreGram, Kronecker
from ermcli.solve.linalg.preconditioners import Woodbury, block_jacobi, by_contrasts, centred, jacobi
from ermcli.solve.scaling import Scaling

DIRECT_SIZE = 1500  # of a matrix that a preconditioner may factor
CORE_SIZE = 375  # the same for the dense columns, where there are many rows
RAMP_BLOCK_SIZE, SAMPLED_ROWS = 4000, 30_000  # the same for ramps, and the rows that its matrix is taken from
FREE_PRODUCTS, PRODUCTS_SAVED_PER_CELL = 2e8, 3000  # what the Woodbury identity may cost
WIDE_DIAGONAL_SHARE = 0.1  # with fewer rows than columns, H is zero in most directions
CACHED_CELLS = 1 << 19  # of a slab's features and scores, which both halves of a product then find in cache


def operator(hessian: Hessian, shape: Shape) -> Operator:
    scaling, columns, places, mass = hessian.scaling, hessian.columns, hessian.places, hessian.mass
    parts = hessian.rows.view(hessian.on_curved(lambda part: part))
    times = product(hessian, parts)
    if shape.ramp_width and (by_class := _for_ramps(hessian, shape)):
        return Operator(times, *by_class)
    count, cells = parts.total(lambda part: (len(part.features), part.features.cells))
    scores = count * scaling.classes
    written = scores * len(columns) * scaling.classes
    repays = scores * written <= max(FREE_PRODUCTS, PRODUCTS_SAVED_PER_CELL * cells)
    is_few = scores <= DIRECT_SIZE and repays and 32 * written <= hessian.rows.room
    share = WIDE_DIAGONAL_SHARE if scores < len(places) else 1.0
    if scaling.classes > 1 and not is_few:
        rough = _kronecker(hessian, parts, shape, share)
        return Operator(times, rough.diagonal, rough.inverse)
    diagonal = _diagonal(hessian, parts)
    if is_few:
        rows = np.vstack(list(parts.map(lambda part: written_out(part, scaling, columns))))
        rows = rows if len(places) == rows.shape[1] else rows[:, places]
        return Operator(times, diagonal, Woodbury(rows, mass, diagonal), is_direct=True)
    rough_inverse = partial(jacobi, share, diagonal)
    if len(core := _core(hessian.which, scaling, shape)):
        inner = replace(hessian, which=hessian.which[core]).gram().matrix
        rough_inverse = partial(block_jacobi, [(inner, core)], diagonal)
    means = _sparse_means(hessian, parts, shape)
    return Operator(times, diagonal, lambda added: centred(means, rough_inverse(added)))


def _sparse_means(hessian: Hessian, parts: Parts[CurvedRows], shape: Shape) -> Array | None:
    """Each column's mean under the rows' curvature, or 0 for a dense one. None if there is no intercept."""
    scaling, columns = hessian.scaling, hessian.columns
    if shape.dense_width == shape.width or hessian.which[-1] < scaling.size - 1:
        return None
    sums = parts.total(lambda part: column_sums(part.features, part.hessians.traces))
    return sums[:-1] / scaling.scale[columns] / (sums[-1] or 1.0) * (columns >= shape.dense_width)


def product(hessian: Hessian, curved: Parts[CurvedRows] | None = None) -> Callable[[Array], Array]:
    narrow, places = hessian.narrow_scaling, hessian.places_in_grid
    parts = _in_slabs(curved or hessian.rows.view(hessian.on_curved(lambda part: part)), narrow)
    # Flat arrays: NumPy is slow to broadcast along a few classes.
    per_unit, is_centred = places.taken(narrow.per_weight(1 / narrow.scale, 1.0)), narrow.centre.any()
    per_mass = per_unit / hessian.mass

    def times(vector: Array) -> Array:
        shaped = narrow.shaped(places.spread(vector * per_unit).ravel())
        weights = shaped[:-1]
        intercept = shaped[-1] - narrow.centre @ weights if is_centred else shaped[-1]

        def of_part(part: CurvedRows) -> Array:
            return column_sums(part.features, part.hessians.times(part.features.times(weights) + intercept))

        sums = parts.total(of_part)
        if is_centred:
            sums[:-1] -= np.multiply.outer(narrow.centre, sums[-1])
        return places.taken(sums) * per_mass

    return times


def _in_slabs(parts: Parts[CurvedRows], scaling: Scaling) -> Parts[CurvedRows]:
    """Dense rows are cut without a copy, and then share the cores even if they are one block."""
    if not isinstance(parts, MemoryParts) or parts.parts[0].features.dense_width < scaling.width:
        return parts
    cells_per_row = (scaling.width + 4 * scaling.classes) * SLAB_CELLS // CACHED_CELLS
    return MemoryParts(
        (slab for part in parts.parts for slab in part.slabs(cells_per_row)), parts.room, parts.threads
    )


def _core(columns: Array, scaling: Scaling, shape: Shape) -> Array:
    """The places of the dense columns and the intercept, if few. The levels of a category are orthogonal."""
    core = np.flatnonzero((columns < shape.dense_width) | (columns == scaling.width))
    return core if 2 <= len(core) <= CORE_SIZE else core[:0]


def _kronecker(hessian: Hessian, parts: Parts[CurvedRows], shape: Shape, share: float) -> Kronecker:
    scaling, row_curvature = replace(hessian.scaling, classes=1), hessian.row_curvature
    columns = np.append(hessian.columns, scaling.width)
    traces = replace(
        hessian,
        scaling=scaling,
        which=columns,
        row_curvature=lambda block: ScalarHessians(row_curvature(block).traces),
    )
    of_traces = parts.view(lambda part: CurvedRows(part.features, ScalarHessians(part.hessians.traces)))
    core = _core(columns, scaling, shape)
    inner = replace(traces, which=columns[core]).gram().matrix if len(core) else np.zeros((0, 0))
    classes = parts.total(lambda part: part.hessians.total)
    classes /= np.trace(classes) or 1.0
    means = _sparse_means(hessian, of_traces, shape)
    return Kronecker(
        classes, _diagonal(traces, of_traces), CoreGram(inner, core), share, means, hessian.places_in_grid
    )


def _diagonal(hessian: Hessian, parts: Parts[CurvedRows]) -> Array:
    scaling = hessian.narrow_scaling
    centre, scale = scaling.centre, scaling.scale

    def squares(features: Matrix, weight: Array) -> Array:
        total, raw = weight.sum(), features.squares(weight)
        if centre.any():
            raw += centre * (centre * total - 2 * features.transposed_times(weight))
        return np.append(raw / scale**2, total)

    def of_part(part: CurvedRows) -> Array:
        return np.column_stack(
            [squares(part.features, each) for each in np.atleast_2d(part.hessians.diagonal.T)]
        )

    return np.maximum(hessian.places_in_grid.taken(parts.total(of_part)), 0.0) / hessian.mass


def _for_ramps(hessian: Hessian, shape: Shape) -> tuple[Array, Callable] | None:
    """The diagonal and a preconditioner. With many classes, the blocks cover the held weights too."""
    classes, places = hessian.scaling.classes, hessian.places_in_grid
    if classes == 1:
        return _by_class(hessian, shape)
    columns = np.append(hessian.columns, hessian.scaling.width)
    grid = (columns[:, None] * classes + np.arange(classes)).ravel()
    if not (found := _by_class(replace(hessian, which=grid), shape)):
        return None
    diagonal = places.taken(found[0].copy())
    return diagonal, partial(by_contrasts, found[1], diagonal, places)


def _by_class(hessian: Hessian, shape: Shape) -> tuple[Array, Callable] | None:
    """The diagonal and a preconditioner, from each score's own Gram matrix on a sample of the rows."""
    scaling, (column, label) = hessian.scaling, np.divmod(hessian.which, hessian.scaling.classes)
    is_core = (column < shape.dense_width) | (column >= shape.plain_width)
    is_core |= shape.plain_width - shape.dense_width <= DIRECT_SIZE // 2
    core, share = np.unique(column[is_core & (column < scaling.width)]), SAMPLED_ROWS / shape.rows
    if len(core) > RAMP_BLOCK_SIZE or 16 * len(core) ** 2 * scaling.classes > hessian.rows.room:
        return None
    row_curvature = hessian.row_curvature

    def sampled(block: Block) -> list[tuple[Matrix, Array]]:
        """Rows are drawn in proportion to their curvature, which may be all in a rare class."""
        curvature = block.weighted(row_curvature(block).diagonal).reshape(len(block), scaling.classes)
        sizes = curvature.sum(axis=1)
        chances = (
            np.minimum(share * sizes / (sizes.mean() if sizes.any() else 1.0), 1.0)
            if share < 1
            else sizes > 0
        )
        rows = np.flatnonzero(in_sample(block.ids, chances) & (sizes > 0))
        return [(block.features.rows(rows).columns(core), curvature[rows] / chances[rows, None])]

    pieces, curvatures = zip(*hessian.rows.total(sampled), strict=True)
    features, blocks = Matrix.stack(pieces), []
    diagonal = np.zeros(len(hessian.which))
    if not is_core.all():
        diagonal = _diagonal(hessian, hessian.rows.view(hessian.on_curved(lambda part: part)))
    for at, weight in enumerate(np.vstack(curvatures).T):
        matrix = scaling.rescaled_gram(bordered_gram(features, np.ascontiguousarray(weight)), core)
        own = np.flatnonzero(is_core & (label == at))
        places = np.searchsorted(core, column[own])
        matrix = matrix if len(own) == len(matrix) else matrix[np.ix_(places, places)]
        blocks.append((matrix / hessian.mass, own))
        diagonal[own] = np.maximum(blocks[-1][0].diagonal(), 0.0)
    return diagonal, partial(block_jacobi, blocks, diagonal)
