"""The second derivative of each row's loss in that row's scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Protocol, Self

import numpy as np

from ermcli.arrays import Array

NEGLIGIBLE = 1e-15  # beside 1. Products of smaller single-precision numbers are subnormal, and slow


def _single(shares: Array) -> Array:
    return np.maximum(shares, NEGLIGIBLE, dtype=np.float32)


class RowHessians(Protocol):
    """A positive semidefinite K × K matrix Dᵢ for each row, K being the number of scores in a row."""

    @property
    def factor(self) -> Array:
        """A number that multiplies each row's matrix. A row with 0 has no curvature."""

    @property
    def diagonal(self) -> Array:
        """Laid out as the scores."""

    @property
    def traces(self) -> Array: ...

    @property
    def total(self) -> Array:
        """Σ Dᵢ."""

    @property
    def roots(self) -> Array:
        """Rows × K × K, with LᵢᵀLᵢ = Dᵢ."""

    def times(self, moves: Array) -> Array:
        """How far the slopes change when the scores move."""

    def scaled(self, by: Array) -> Self: ...

    def rows(self, which: Array | slice) -> Self: ...

    def in_single_precision(self, unit: float) -> Self:
        """Divided by `unit`, which is at least the largest factor."""

    def assembled(self, gram: Callable[[Array], Array]) -> Array:
        """Σ xᵢxᵢᵀ ⊗ Dᵢ, given the function from row weights u to Σ uᵢxᵢxᵢᵀ."""

    def assembled_from(self, rows: Array) -> Array:
        """The same, given the rows xᵢ written out."""

    def on_coordinates(self, columns: Array, labels: Array) -> Array:
        """Some rows and columns of the same, given each one's column of x and its class.

        With several classes, the columns may be a CSR array.
        """

    def flattened(self, below: float) -> Self:
        """Of size 1 in the directions whose curvature is above this, and 0 in the others."""

    def resized(self, marked: Array, sizes: Array) -> Self:
        """With the marked rows' curvature of these sizes, however far it had faded."""


@dataclass(frozen=True)
class ScalarHessians:
    """One score in a row."""

    factor: Array

    @property
    def diagonal(self) -> Array:
        return self.factor

    @property
    def traces(self) -> Array:
        return self.factor

    @property
    def total(self) -> Array:
        return np.array([[self.factor.sum()]])

    @property
    def roots(self) -> Array:
        return np.sqrt(self.factor)[:, None, None]

    def times(self, moves: Array) -> Array:
        return self.factor * moves

    def scaled(self, by: Array) -> "ScalarHessians":
        return ScalarHessians(self.factor * by)

    def rows(self, which: Array | slice) -> "ScalarHessians":
        return ScalarHessians(self.factor[which])

    def in_single_precision(self, unit: float) -> "ScalarHessians":
        return ScalarHessians(_single(self.factor / unit))

    def assembled(self, gram: Callable[[Array], Array]) -> Array:
        return gram(self.factor)

    def assembled_from(self, rows: Array) -> Array:
        return (rows.T * self.factor) @ rows

    def on_coordinates(self, columns: Array, labels: Array) -> Array:
        rooted = columns * np.sqrt(self.factor)[:, None]
        return rooted.T @ rooted

    def flattened(self, below: float) -> "ScalarHessians":
        return ScalarHessians((self.factor > below).astype(float))

    def resized(self, marked: Array, sizes: Array) -> "ScalarHessians":
        return ScalarHessians(np.where(marked, sizes, self.factor))


@dataclass(frozen=True)
class SoftmaxHessians:
    """factor · (diag(p) − ppᵀ), for each row's class probabilities p."""

    probabilities: Array
    factor: Array

    @property
    def diagonal(self) -> Array:
        return self.factor[:, None] * self.probabilities * (1 - self.probabilities)

    @property
    def traces(self) -> Array:
        return self.factor * np.einsum("ik,ik->i", self.probabilities, 1 - self.probabilities)

    @property
    def total(self) -> Array:
        pairs = self._weighted.T @ self.probabilities
        np.fill_diagonal(pairs, 0.0)
        return np.diag(pairs.sum(axis=1)) - pairs

    @property
    def roots(self) -> Array:
        p = self.probabilities
        return np.sqrt(self.factor[:, None] * p)[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])

    def times(self, moves: Array) -> Array:
        changes = moves - np.einsum("ik,ik->i", self.probabilities, moves)[:, None]
        changes *= self._weighted
        return changes

    @cached_property
    def _weighted(self) -> Array:
        return self.probabilities if (self.factor == 1).all() else self.factor[:, None] * self.probabilities

    def scaled(self, by: Array) -> "SoftmaxHessians":
        return SoftmaxHessians(self.probabilities, self.factor * by)

    def rows(self, which: Array | slice) -> "SoftmaxHessians":
        return SoftmaxHessians(self.probabilities[which], self.factor[which])

    def in_single_precision(self, unit: float) -> "SoftmaxHessians":
        return SoftmaxHessians(_single(self.probabilities), _single(self.factor / unit))

    def assembled(self, gram: Callable[[Array], Array]) -> Array:
        """By pairs of classes, as Σ pₖpₗ(eₖ − eₗ)(eₖ − eₗ)ᵀ, in which nothing cancels."""
        p, blocks = np.asfortranarray(self.probabilities), np.empty(0)
        for one, other in combinations(range(p.shape[1]), 2):
            pair = gram(self.factor * p[:, one] * p[:, other])
            if not blocks.size:
                blocks = np.zeros((p.shape[1], p.shape[1], *pair.shape))
            blocks[one, other] = blocks[other, one] = -pair
            blocks[one, one] += pair
            blocks[other, other] += pair
        return blocks.transpose(2, 0, 3, 1).reshape(len(pair) * p.shape[1], -1)

    def assembled_from(self, rows: Array) -> Array:
        """Every pair of classes from one product."""
        rooted = self.probabilities * np.sqrt(self.factor)[:, None]
        products = (rows[:, :, None] * rooted[:, None, :]).reshape(len(rows), rows.shape[1] * rooted.shape[1])
        matrix, own = -(products.T @ products), np.arange(rooted.shape[1])
        blocks = matrix.reshape(2 * (rows.shape[1], len(own)))
        blocks[:, own, :, own] = 0.0
        blocks[:, own, :, own] = -blocks.sum(axis=3).transpose(1, 0, 2)
        return matrix

    def on_coordinates(self, columns: Array, labels: Array) -> Array:
        if not isinstance(columns, np.ndarray):
            return self._on_sparse_coordinates(columns, labels)
        chances = self.probabilities.T[labels].T
        rooted = columns * np.sqrt(self.factor)[:, None]
        across = rooted * chances
        within = rooted * np.sqrt(chances * (1 - chances))
        return np.where(labels == labels[:, None], within.T @ within, -(across.T @ across))

    def _on_sparse_coordinates(self, columns: Any, labels: Array) -> Array:
        from scipy import sparse

        cells, classes = columns.tocoo(), self.probabilities.shape[1]
        scores = cells.row.astype(np.intp) * classes + labels[cells.col]
        chances, rooted = self.probabilities.take(scores), cells.data * np.sqrt(self.factor)[cells.row]
        across = sparse.csr_array((rooted * chances, columns.indices, columns.indptr), columns.shape)
        within = sparse.csr_array(
            (rooted * np.sqrt(chances * (1 - chances)), (scores, cells.col)),
            (self.probabilities.size, len(labels)),
        )
        own, others = ((each.T.tocsr() @ each).toarray() for each in (within, across))
        return np.where(labels == labels[:, None], own, -others)

    def flattened(self, below: float) -> "SoftmaxHessians":
        kept = self.probabilities > below
        return SoftmaxHessians(kept / kept.sum(axis=1, keepdims=True), np.ones(len(kept)))

    def resized(self, marked: Array, sizes: Array) -> "SoftmaxHessians":
        even = np.where(marked[:, None], self.flattened(0.0).probabilities, self.probabilities)
        return SoftmaxHessians(even, np.where(marked, sizes, self.factor))
