"""A feature matrix: dense columns, then sparse ones, then the ramps of curves and surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.joint_levels import JointLevels
from ermcli.data.ramps import Ramps
from ermcli.data.summary import ColumnSummary

SPARSE_PRODUCT_OVERHEAD = 1e7  # in dense multiplications
LONG_ROW, COMMON_SHARE = 12, 0.1  # sparse cells in a row; and of the rows, for a column that is better dense
COPY_SLOWDOWN = 14  # copying a column out, beside multiplying it by one weight
CACHED_CELLS = 100_000  # a copy of this many stays in the processor's cache


def _is_constant(weight: Array) -> bool:
    return bool(len(weight) and weight[0] == weight[-1] and (weight == weight[0]).all())


def weighted_gram(values: Array, weight: Array | None) -> Array:
    """Σ weight·vvᵀ over the rows v, as a product that BLAS knows to be symmetric."""
    if weight is None:
        return values.T @ values
    if _is_constant(weight):
        return weight[0] * (values.T @ values)
    rooted = values * np.sqrt(weight)[:, None]
    return rooted.T @ rooted


@dataclass(frozen=True)
class Gram:
    """A Gram matrix by blocks, of which the last may stay sparse while the parts of a table are added up."""

    dense: Array
    across: Any = 0.0  # sparse columns × dense columns
    sparse: Any = 0.0

    @staticmethod
    def of(whole: Array, dense_width: int) -> "Gram":
        dense, rest = slice(dense_width), slice(dense_width, None)
        return Gram(whole[dense, dense], whole[rest, dense], whole[rest, rest])

    def __add__(self, other: "Gram") -> "Gram":
        return Gram(self.dense + other.dense, self.across + other.across, self.sparse + other.sparse)

    def write_to(self, matrix: Array) -> None:
        split = len(self.dense)
        matrix[:split, :split] = self.dense
        if split < len(matrix):
            matrix[split:, :split], matrix[:split, split:] = self.across, self.across.T
            matrix[split:, split:] = (
                self.sparse if isinstance(self.sparse, np.ndarray) else self.sparse.toarray()
            )


@dataclass(frozen=True)
class Matrix:
    dense: Array  # float64 in either memory order; never written to, since it may be the user's own
    stored: Any = None  # the sparse columns: a SciPy CSR array of float64, JointLevels or None
    ramps: Ramps | None = None
    # Of `dense`, if it is known without a pass. `replace` forgets it.
    summary: ColumnSummary | None = field(default=None, init=False, repr=False, compare=False)

    def with_summary(self, summary: ColumnSummary) -> "Matrix":
        known = replace(self)
        object.__setattr__(known, "summary", summary)
        return known

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def sparse(self) -> Any:
        """The sparse columns as a CSR array, or None."""
        return self.stored.written_out if isinstance(self.stored, JointLevels) else self.stored

    @property
    def dense_width(self) -> int:
        return self.dense.shape[1]

    @property
    def plain_width(self) -> int:
        """The columns before the ramps."""
        return self.dense_width + (0 if self.stored is None else self.stored.shape[1])

    @property
    def width(self) -> int:
        return self.plain_width + (self.ramps.width if self.ramps else 0)

    @property
    def _plain(self) -> "Matrix":
        return Matrix(self.dense, self.stored)

    @property
    def cells(self) -> int:
        """How many numbers are stored."""
        stored = (self.stored, self.ramps.hats if self.ramps else None)
        return self.dense.size + sum(each.nnz for each in stored if each is not None)

    def times(self, weights: Array) -> Array:
        if self.ramps:
            return self._plain.times(weights[: self.plain_width]) + self.ramps.times(
                weights[self.plain_width :]
            )
        if not self.dense_width:  # NumPy is slow to multiply by nothing
            return np.zeros((len(self), *weights.shape[1:])) if self.stored is None else self.stored @ weights
        product = self.dense @ weights[: self.dense_width]
        if self.stored is not None:
            product += self.stored @ weights[self.dense_width :]
        return product

    def times_nonzero(self, weights: Array) -> Array:
        """`times`, for weights that may be mostly zeros."""
        if self.width and self.dense_width == self.width:
            is_used = (weights != 0).reshape(self.width, -1)
            scores = is_used.shape[1]
            used = np.flatnonzero(is_used if scores == 1 else is_used.any(axis=1))
            if len(used) * (COPY_SLOWDOWN / scores + 2) < self.width:
                return self.dense[:, used] @ weights[used]
        return self.times(weights)

    def transposed_times(self, values: Array) -> Array:
        if self.ramps:
            return np.concatenate([self._plain.transposed_times(values), self.ramps.transposed_times(values)])
        if self.stored is None:
            return self.dense.T @ values
        is_joint = isinstance(self.stored, JointLevels)
        product = self.stored.transposed_times(values) if is_joint else self._transposed @ values
        return np.concatenate([self.dense.T @ values, product]) if self.dense_width else product

    @cached_property
    def _transposed(self) -> Any:
        """No copy, but SciPy's checks take as long as a small product."""
        return self.sparse.T

    def sums(self, weight: Array) -> Array:
        """Σ weight·x down each column."""
        if self.summary is None or not _is_constant(weight):
            return self.transposed_times(weight)
        others = Matrix(self.dense[:, :0], self.stored, self.ramps).transposed_times(weight)
        return np.append(weight[0] * self.summary.sums, others)

    def squares(self, weight: Array | None) -> Array:
        """Σ weight·x² down each column."""
        if self.ramps:
            own = self.ramps.squares(np.ones(len(self)) if weight is None else weight)
            return np.concatenate([self._plain.squares(weight), own])
        dense, sparse = self.dense, self.stored
        if weight is None:
            squares = self.summary.squares if self.summary else np.einsum("ij,ij->j", dense, dense)
        else:
            squares = np.einsum("ij,ij,i->j", dense, dense, weight)
        if sparse is None:
            return squares
        if isinstance(sparse, JointLevels):
            return np.append(
                squares, sparse.filled_counts if weight is None else sparse.transposed_times(weight)
            )
        squared = self.sparse_with(sparse.data**2)
        return np.concatenate([squares, squared.T @ (np.ones(len(dense)) if weight is None else weight)])

    def gram(self, weight: Array) -> "Gram":
        """Σ weight·xxᵀ, for weights of 0 or more."""
        if self.ramps:
            return self._gram_with_ramps(self.ramps, weight)
        split = self.dense_width
        if self.stored is None:
            return Gram(weighted_gram(self.dense, weight))
        if len(self) * self.width**2 < SPARSE_PRODUCT_OVERHEAD:
            return Gram.of(weighted_gram(self.to_dense(), weight), split)
        if isinstance(self.stored, JointLevels):
            across = self.stored.transposed_times(np.multiply(self.dense, weight[:, None], order="C"))
            return Gram(weighted_gram(self.dense, weight), across, self.stored.gram(weight))
        if not (self.sparse.nnz > LONG_ROW * len(self) and self.width**2 * len(self) < self.sparse.nnz**2):
            return self._sparse_gram(weight)
        whole, (regrouped, places) = np.empty((self.width, self.width)), self._with_common_columns_dense
        regrouped._sparse_gram(weight).write_to(whole)
        return Gram.of(whole[places].take(places, axis=1), split)

    def _sparse_gram(self, weight: Array) -> "Gram":
        weighted = self.sparse_with(self.sparse.data * np.repeat(weight, np.diff(self.sparse.indptr))).T
        return Gram(weighted_gram(self.dense, weight), weighted @ self.dense, weighted.tocsr() @ self.sparse)

    @cached_property
    def _with_common_columns_dense(self) -> "tuple[Matrix, Array]":
        """And each column's place there. A sparse product takes time as the square of a row's length."""
        sparse, split = self.sparse, self.dense_width
        is_common = self.filled_counts()[split:] > COMMON_SHARE * len(self)
        common, rare = np.flatnonzero(is_common), np.flatnonzero(~is_common)
        regrouped = Matrix(np.hstack([self.dense, sparse[:, common].toarray()]), sparse[:, rare])
        return regrouped, np.argsort(np.concatenate([np.arange(split), split + common, split + rare]))

    def _gram_with_ramps(self, ramps: Ramps, weight: Array) -> "Gram":
        plain, own = self._plain.gram(weight), ramps.gram(weight)
        across = ramps.transposed_times(self.dense * weight[:, None])
        if self.sparse is None:
            return Gram(plain.dense, across, own)
        mixed = ramps.transposed_times(self.sparse.multiply(weight[:, None]))
        corner = plain.sparse if isinstance(plain.sparse, np.ndarray) else plain.sparse.toarray()
        return Gram(
            plain.dense, np.vstack([plain.across, across]), np.block([[corner, mixed.T], [mixed, own]])
        )

    def row_squares(self, centre: Array, scale: Array, look_at_dense: bool) -> Array:
        """Σ ((x − centre) / scale)² along each row. Unless it is looked at, a dense cell counts as 1."""
        if self.ramps:
            split, squared = self.plain_width, self.ramps.mapped(np.square)  # an upper bound, by convexity
            plain = self._plain.row_squares(centre[:split], scale[:split], look_at_dense)
            return plain + squared.times(scale[split:] ** -2.0)
        split, inverse = self.dense_width, scale**-2.0
        squares = np.full(len(self), float(split))
        if look_at_dense:
            squares = (self.dense - centre[:split]) ** 2 @ inverse[:split]
        return squares if self.sparse is None else squares + self.sparse.power(2) @ inverse[split:]

    def filled_counts(self) -> Array:
        """How many rows store a cell in each column."""
        if self.ramps:
            # A ramp is 0 below its knot, which is about half the rows.
            return np.append(self._plain.filled_counts(), np.full(self.ramps.width, len(self) / 2))
        counts = np.full(self.width, len(self))
        if isinstance(self.stored, JointLevels):
            counts[self.dense_width :] = self.stored.filled_counts
        elif self.sparse is not None:
            counts[self.dense_width :] = np.bincount(self.sparse.indices, minlength=self.sparse.shape[1])
        return counts

    def shifted(self, shift: Array) -> "Matrix":
        """Less this number in each column. A sparse column that is shifted must have a cell in every row."""
        if self.ramps:
            return replace(self._plain.shifted(shift[: self.plain_width]), ramps=self.ramps)
        dense, sparse, split = self.dense, self.stored, self.dense_width
        if shift[split:].any():
            sparse = self.sparse_with(self.sparse.data - shift[split:][self.sparse.indices])
        return Matrix(dense - shift[:split] if shift[:split].any() else dense, sparse)

    def sparse_with(self, data: Array) -> Any:
        return type(self.sparse)((data, self.sparse.indices, self.sparse.indptr), shape=self.sparse.shape)

    def absolute_times(self, weights: Array) -> Array:
        """|X|·weights."""
        if self.ramps:
            plain, own = np.split(weights, [self.plain_width])
            return self._plain.absolute_times(plain) + self.ramps.mapped(np.abs).times(own)
        product = np.empty(len(self))
        for rows in self._slabs():
            product[rows] = np.abs(self.dense[rows]) @ weights[: self.dense_width]
        if self.stored is None:
            return product
        sizes = self.stored if isinstance(self.stored, JointLevels) else abs(self.stored)
        return product + sizes @ weights[self.dense_width :]

    def magnitudes(self, values: Array) -> tuple[Array, Array]:
        """|X|ᵀ·values, and the size of each column's smallest cell other than 0 (inf if there is none)."""
        if self.ramps:
            # Their sums are taken by node, so they round as if every cell were of full size.
            own = self.ramps.mapped(np.abs).transposed_times(values), self.ramps.largest_magnitudes()
            sums, smallest = map(np.append, self._plain.magnitudes(values), own)
            return sums, np.where(smallest > 0, smallest, np.inf)
        sums, smallest, split = np.zeros(self.width), np.full(self.width, np.inf), self.dense_width
        for rows in self._slabs():
            sizes = np.abs(self.dense[rows])
            sums[:split] += values[rows] @ sizes
            if not (least := sizes.min(axis=0)).all():
                least = sizes.min(axis=0, where=sizes > 0, initial=np.inf)
            smallest[:split] = np.minimum(smallest[:split], least)
        if isinstance(self.stored, JointLevels):
            sums[split:] = self.stored.transposed_times(values)
            smallest[split:] = np.where(self.stored.filled_counts, 1.0, np.inf)
        elif self.sparse is not None:
            sizes = abs(self.sparse)
            sums[split:] = sizes.T @ values
            np.minimum.at(smallest[split:], sizes.indices, np.where(sizes.data > 0, sizes.data, np.inf))
        return sums, smallest

    def largest_magnitudes(self) -> Array:
        if self.ramps:
            return np.append(self._plain.largest_magnitudes(), self.ramps.largest_magnitudes())
        summary = self.summary or ColumnSummary.of(self.dense)
        dense = np.maximum(summary.highs, -summary.lows).clip(0.0)
        largest = np.append(dense, np.zeros(self.width - self.dense_width))
        if self.sparse is not None:
            np.maximum.at(largest[self.dense_width :], self.sparse.indices, np.abs(self.sparse.data))
        return largest

    def _slabs(self) -> list[slice]:
        length = max(CACHED_CELLS // max(self.dense_width, 1), 16)
        return [slice(start, start + length) for start in range(0, len(self), length)]

    def rows(self, which: Array | slice) -> "Matrix":
        if self.ramps:
            return replace(self._plain.rows(which), ramps=self.ramps.rows(which))
        return Matrix(self.dense[which], None if self.stored is None else self.stored[which])

    def columns(self, which: Array) -> "Matrix":
        """The columns at these increasing positions."""
        if len(which) == self.width:
            return self
        if self.ramps:
            plain, own = np.split(which, [np.searchsorted(which, self.plain_width)])
            ramps = self.ramps.columns(own - self.plain_width) if len(own) else None
            return replace(self._plain.columns(plain), ramps=ramps)
        split = np.searchsorted(which, self.dense_width)
        dense = self.dense if split == self.dense_width else self.dense[:, which[:split]]
        sparse = self.stored[:, which[split:] - self.dense_width] if split < len(which) else None
        return Matrix(dense, sparse)

    def submatrix(self, rows: Array, columns: Array) -> "Matrix":
        if 4 * len(columns) < self.width == self.dense_width:
            return Matrix(self.dense[np.ix_(rows, columns)])  # without a copy of the whole rows
        return self.rows(rows).columns(columns)

    def with_columns(self, which: Array, cells: Array) -> "Matrix":
        """A copy with these cells in the columns at these increasing positions. Sparse gaps stay gaps."""
        split = np.searchsorted(which, self.dense_width)
        dense, sparse = self.dense.copy(), None if self.sparse is None else self.sparse.copy()
        dense[:, which[:split]] = cells[:, :split]
        if sparse is not None:
            rows, columns = sparse.tocoo().coords
            chosen = np.flatnonzero(np.isin(columns + self.dense_width, which))
            sparse.data[chosen] = cells[
                rows[chosen], np.searchsorted(which, columns[chosen] + self.dense_width)
            ]
        return Matrix(dense, sparse, self.ramps)

    def centred_sparse(self, centre: Array) -> Any:
        """All of it as a CSR array, less a centre that is 0 outside the dense columns."""
        from scipy import sparse

        dense, rest = sparse.csr_array(self.dense - centre[: self.dense_width]), self.without_ramps().sparse
        if rest is None or not self.dense_width:
            return dense if rest is None else rest
        return sparse.hstack([dense, rest], format="csr")

    def without_ramps(self) -> "Matrix":
        """The same columns, with any ramps written out as sparse ones."""
        if not self.ramps:
            return self
        from scipy import sparse

        stored = [*[self.sparse] * (self.sparse is not None), sparse.csr_array(self.ramps.to_dense())]
        return Matrix(self.dense, sparse.hstack(stored, format="csr"))

    def to_dense(self) -> Array:
        if self.ramps:
            return np.hstack([self._plain.to_dense(), self.ramps.to_dense()])
        return self.dense if self.sparse is None else np.hstack([self.dense, self.sparse.toarray()])

    @staticmethod
    def stack(matrices: Sequence["Matrix"]) -> "Matrix":
        if runs := [matrix.ramps for matrix in matrices if matrix.ramps]:
            return replace(Matrix.stack([matrix._plain for matrix in matrices]), ramps=Ramps.stack(runs))
        dense = np.concatenate([matrix.dense for matrix in matrices])
        first, *others = (matrix.stored for matrix in matrices)
        if first is None:
            return Matrix(dense)
        if all(isinstance(each, JointLevels) for each in (first, *others)):
            return Matrix(dense, first.stacked_on(others))
        from scipy import sparse

        return Matrix(dense, sparse.vstack([matrix.sparse for matrix in matrices], format="csr"))
