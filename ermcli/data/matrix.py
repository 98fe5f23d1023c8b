"""A feature matrix whose dense columns come first and whose sparse columns follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ermcli.arrays import Array


@dataclass(frozen=True)
class Matrix:
    dense: Array  # float64 in either memory order; never written to, since it may be the user's own
    sparse: Any = None  # a SciPy CSR array of float64, or None

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def dense_width(self) -> int:
        return self.dense.shape[1]

    @property
    def width(self) -> int:
        return self.dense_width + (0 if self.sparse is None else self.sparse.shape[1])

    @property
    def cells(self) -> int:
        """How many numbers are stored."""
        return self.dense.size + (0 if self.sparse is None else self.sparse.nnz)

    def times(self, weights: Array) -> Array:
        product = self.dense @ weights[: self.dense_width]
        if self.sparse is not None:
            product += self.sparse @ weights[self.dense_width :]
        return product

    def transposed_times(self, values: Array) -> Array:
        product = self.dense.T @ values
        return product if self.sparse is None else np.concatenate([product, self.sparse.T @ values])

    def rows(self, which: Array | slice) -> "Matrix":
        return Matrix(self.dense[which], None if self.sparse is None else self.sparse[which])

    def columns(self, which: Array) -> "Matrix":
        """The columns at these increasing positions."""
        if len(which) == self.width:
            return self
        split = np.searchsorted(which, self.dense_width)
        dense = self.dense if split == self.dense_width else self.dense[:, which[:split]]
        sparse = self.sparse[:, which[split:] - self.dense_width] if split < len(which) else None
        return Matrix(dense, sparse)

    def to_dense(self) -> Array:
        return self.dense if self.sparse is None else np.hstack([self.dense, self.sparse.toarray()])

    @staticmethod
    def stack(matrices: Sequence["Matrix"]) -> "Matrix":
        dense = np.concatenate([matrix.dense for matrix in matrices])
        if matrices[0].sparse is None:
            return Matrix(dense)
        from scipy import sparse

        return Matrix(dense, sparse.vstack([matrix.sparse for matrix in matrices], format="csr"))
