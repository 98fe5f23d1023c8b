"""The Hessian of dense rows to a few digits, which is all that a rough Newton step needs.

A single-precision copy of the scaled rows Z halves the memory that a product reads, and doubles its speed of
arithmetic. The gradient and the certificate never use it.

Correlated columns give H a few large eigenvalues, which conjugate gradients would have to find again in every
step. So the preconditioner holds Z ≈ QB of low rank, from a range finder (Halko, Martinsson and Tropp 2011,
"Finding structure with randomness"). Where that leaves so many iterations that the kernel of wide rows would
have been cheaper, the kernel takes over.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.runtime.parts import MemoryParts
from ermcli.solve.linalg.conjugate_gradients import Operator
from ermcli.solve.linalg.hessian import Hessian
from ermcli.solve.linalg.kronecker import CoreGram, Kronecker, LowRankGram
from ermcli.solve.linalg.operator import CORE_SIZE, product
from ermcli.solve.linalg.preconditioners import Woodbury

SLAB_CELLS, LEAST_SLAB_ROWS = 1 << 20, 64  # of rows and their scores, which both halves of a product share
RANK = 32
RESOLVED = 1e-6  # of the largest eigenvalue, or of a column's sum of squares
STEADY = 1.25  # the factor by which a column's curvature may change before its Gram matrix is built again


@dataclass(frozen=True)
class _Slab:
    number: int
    design: Array  # [z, 1]
    hessians: RowHessians  # with the row weights, over the largest of them all
    traces: Array


class RoughRows:
    """Made once for some columns of a table in memory, and used by every step and every λ."""

    def __init__(self, hessian: Hessian, kernel_cost: float, step_cost: float) -> None:
        """The costs are in products: of building the rows' kernel, and of using it in a step."""
        self.columns, scaling = hessian.columns, hessian.scaling
        centre, scale = scaling.centre[self.columns], scaling.scale[self.columns]
        length = max(SLAB_CELLS // (len(self.columns) + 4 * scaling.classes), LEAST_SLAB_ROWS)
        lengths = list(hessian.rows.map(len))
        self._cuts = [[slice(at, at + length) for at in range(0, count, length)] for count in lengths]

        def single(cells: Array) -> Array:
            design = np.ones_like(cells, np.float32, shape=(len(cells), len(centre) + 1))
            np.divide(cells - centre, scale, out=design[:, :-1])
            return design

        dense = hessian.rows.map(lambda block: block.features.columns(self.columns).dense)
        slabs = (cells[cut] for cells, cuts in zip(dense, self._cuts, strict=True) for cut in cuts)
        self._designs = MemoryParts(slabs).view(single)
        self._latest: tuple[Array, CoreGram] | None = None  # with its diagonal
        self._kernel_cost, self._step_cost = kernel_cost, step_cost
        self._products, self._excess = 0, 0.0  # in the latest solve; and in all, beyond `step_cost` each
        self._kernel: Woodbury | None = None

    def operator(self, hessian: Hessian) -> Operator:
        slabs, unit = self._slabs(hessian)
        classes = slabs.total(lambda slab: slab.hessians.total.astype(float))
        classes = classes / np.trace(classes) if classes.any() else np.eye(len(classes)) / len(classes)
        squares = unit * slabs.total(lambda slab: (slab.traces @ np.square(slab.design)).astype(float))
        is_narrow = len(classes) > 1 and len(self.columns) < CORE_SIZE
        gram = self._whole_gram(slabs, unit, squares) if is_narrow else self._low_rank_gram(slabs, unit)
        near = Kronecker(classes, squares, gram, 1.0, None, hessian.places_in_grid)

        def preconditioner(added: Array) -> Callable[[Array], Array]:
            self._excess, self._products = self._excess + max(self._products - self._step_cost, 0), 0
            is_slow = self._excess > self._kernel_cost
            return self._by_kernel(hessian, near.diagonal)(added) if is_slow else near.inverse(added)

        exact, rough = cache(lambda: product(hessian)), partial(self._times, hessian, slabs, unit)
        return Operator(lambda vector: exact()(vector), near.diagonal, preconditioner, rough_times=rough)

    def _times(self, hessian: Hessian, slabs: MemoryParts[_Slab], unit: float, vector: Array) -> Array:
        self._products += 1
        places, size = hessian.places_in_grid, float(np.abs(vector).max()) or 1.0  # to stay within range
        weights = hessian.scaling.shaped(places.spread((vector / size).astype(np.float32)).ravel())
        sums = slabs.total(lambda slab: slab.design.T @ slab.hessians.times(slab.design @ weights))
        return places.taken(sums).astype(float) * (size * unit)

    def _by_kernel(self, hessian: Hessian, diagonal: Array) -> Woodbury:
        columns, scaling = self.columns, hessian.scaling
        if self._kernel is None or self._kernel.rows.shape[1] != len(diagonal):
            design = hessian.rows.joined(
                lambda block: scaling.design(block.features.columns(columns), columns)
            )
            self._kernel = Woodbury(design[:, : len(diagonal)], hessian.mass, diagonal)
        curvature = hessian.rows.joined(lambda block: block.weighted(hessian.row_curvature(block).factor))
        return replace(self._kernel, diagonal=diagonal, roots=np.sqrt(curvature))

    def _slabs(self, hessian: Hessian) -> tuple[MemoryParts[_Slab], float]:
        """And what multiplies their sums."""

        def weighted(block: Block) -> RowHessians:
            hessians = hessian.row_curvature(block)
            return hessians if block.weight is None else hessians.scaled(block.weight)

        by_block = list(hessian.rows.map(weighted))
        largest = max(float(each.factor.max(initial=0.0)) for each in by_block) or 1.0
        cut = chain.from_iterable(
            map(each.rows, cuts) for each, cuts in zip(by_block, self._cuts, strict=True)
        )

        def slab(numbered: tuple[int, RowHessians]) -> _Slab:
            number, hessians = numbered
            single = hessians.in_single_precision(largest)
            return _Slab(number, self._designs.parts[number], single, single.traces)

        return MemoryParts(enumerate(cut)).view(slab), largest / hessian.mass

    def _whole_gram(self, slabs: MemoryParts[_Slab], unit: float, squares: Array) -> CoreGram:
        def gram(slab: _Slab) -> Array:
            # In double precision, so that it stays positive definite.
            rooted = slab.design * np.sqrt(slab.traces, dtype=float)[:, None]
            return rooted.T @ rooted

        known = self._latest
        if known is None or (squares > STEADY * known[0]).any() or (known[0] > STEADY * squares).any():
            known = self._latest = squares, CoreGram(unit * slabs.total(gram), np.arange(len(squares)))
        return known[1]

    def _low_rank_gram(self, slabs: MemoryParts[_Slab], unit: float) -> LowRankGram:
        bases, loadings, left = self._sketch
        inner = slabs.total(lambda slab: (bases[slab.number].T * slab.traces) @ bases[slab.number])
        values, vectors = np.linalg.eigh(unit * inner)
        return LowRankGram((vectors * np.sqrt(np.maximum(values, 0.0))).T @ loadings, left)

    @cached_property
    def _sketch(self) -> tuple[list[Array], Array, Array]:
        """Q by slabs, B, and the share of each column's sum of squares that QB leaves."""
        designs = self._designs.parts
        starts = np.cumsum([0, *map(len, designs)])
        rows = np.linspace(0, starts[-1] - 1, RANK).astype(
            int
        )  # evenly spaced rows serve as the test vectors
        slabs = np.searchsorted(starts, rows, side="right") - 1
        tests = np.linalg.qr(
            np.array([designs[at][row - starts[at]] for at, row in zip(slabs, rows, strict=True)]).T
        )[0]

        def sums(design: Array) -> tuple[list[Array], Array, Array]:
            image = design @ tests
            return (
                [image],
                (image.T @ design).astype(float),
                np.einsum("ij,ij->j", design, design).astype(float),
            )

        images, loadings, squares = self._designs.total(sums)
        whole = np.vstack(images, dtype=float)
        values, vectors = np.linalg.eigh(whole.T @ whole)
        kept = values > RESOLVED * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        loadings = whitening.T @ loadings
        left = 1 - np.square(loadings).sum(axis=0) / np.where(squares > 0, squares, 1.0)
        return [image @ whitening for image in images], loadings, np.maximum(left, RESOLVED)
