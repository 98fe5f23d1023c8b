"""The Hessian H of the risk on some coordinates, in forms each of which solves (H + A)x = r.

A Gram matrix is factorised by Cholesky's method, and a QR factor is updated. `conjugate_gradients` has the
forms that hold no matrix. See Golub and Van Loan (2013), "Matrix computations".
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from ermcli.arrays import Array

PINNED = 1e40  # an added diagonal this many times the curvature holds a coordinate still
WORTH_SHRINKING, MOST_FREE_SHARE = 60, 0.85  # for leaving pinned coordinates out of a factorisation
LARGE_FACTOR = 100  # from this size, dpotrs spends longer packing the factor than solving for one vector
FIRST_LIFT, LIFT_GROWTH, LAST_LIFT = 1e-14, 30, 1e3  # of a diagonal that rounding has made indefinite


class AddedHessian(NamedTuple):
    """A = diag(diagonal) − LᵀL + CᵀC: the generalised Hessian of the smoothed penalty and constraints."""

    diagonal: Array
    low_rank: Any = None  # L, with a row for each norm: an array, or a sparse one if there are many
    active_rows: Array | None = None  # C, with a row for each active constraint

    def written_out(self) -> "AddedHessian":
        is_dense = self.low_rank is None or isinstance(self.low_rank, np.ndarray)
        return self if is_dense else self._replace(low_rank=self.low_rank.toarray())

    def times(self, vector: Array) -> Array:
        product = self.diagonal * vector
        if self.low_rank is not None:
            product -= (self.low_rank @ vector) @ self.low_rank
        return (
            product if self.active_rows is None else product + (self.active_rows @ vector) @ self.active_rows
        )


class HessianForm(Protocol):
    @property
    def diagonal(self) -> Array: ...

    def times(self, vector: Array) -> Array: ...

    def solve(self, added: AddedHessian, right: Array, accuracy: float) -> Array:
        """Solve (H + added)·x = right."""


@dataclass(frozen=True)
class GramMatrix:
    """The matrix itself: the fastest form up to a thousand or two coordinates."""

    matrix: Array
    latest: list[tuple[Any, Array]] = field(default_factory=list)  # what was added, and that factor

    @cached_property
    def diagonal(self) -> Array:
        return np.maximum(self.matrix.diagonal(), 0.0)

    def times(self, vector: Array) -> Array:
        return self.matrix @ vector

    def solve(self, added: AddedHessian, right: Array, accuracy: float) -> Array:
        added = added.written_out()
        free = added.diagonal < 1e-10 * PINNED * self.diagonal.max()
        if len(free) > WORTH_SHRINKING and added.active_rows is None and 0 < free.mean() < MOST_FREE_SHARE:
            low_rank = None if added.low_rank is None else added.low_rank[:, free]
            part = GramMatrix(self.matrix[free][:, free]).solve(
                AddedHessian(added.diagonal[free], low_rank), right[free], 0
            )
            solution = right / (self.diagonal + added.diagonal)
            solution[free] = part
            return solution
        for known, factor in self.latest:
            if all(np.array_equal(known[at], np.asarray(each)) for at, each in enumerate(added)):
                return by_factor(factor, right)
        matrix = (
            self.matrix.copy() if added.low_rank is None else self.matrix - added.low_rank.T @ added.low_rank
        )
        matrix.flat[:: len(matrix) + 1] += added.diagonal
        if added.active_rows is not None:
            return _solve_bordered(matrix, self.diagonal + added.diagonal, added.active_rows, right)
        factor = cholesky(matrix, self.diagonal + added.diagonal)
        self.latest[:] = [(added, factor)]
        return by_factor(factor, right)

    def updated(self, move: Array, change: Array) -> "GramMatrix":
        """The BFGS update, from a move and the change in gradient that it brought."""
        expected = self.matrix @ move
        if min(move @ change, move @ expected) <= 0:
            return self
        gained = np.outer(change, change) / (move @ change)
        return GramMatrix(self.matrix + gained - np.outer(expected, expected) / (move @ expected))


@dataclass(frozen=True)
class QrFactor:
    """R with H = RᵀR, from a QR factorisation. It sees columns that the Gram matrix rounds to dependent."""

    factor: Array

    @property
    def diagonal(self) -> Array:
        return np.einsum("ij,ij->j", self.factor, self.factor)

    def times(self, vector: Array) -> Array:
        return (self.factor @ vector) @ self.factor

    def solve(self, added: AddedHessian, right: Array, accuracy: float) -> Array:
        added, root = added.written_out(), np.diag(np.sqrt(added.diagonal))
        if added.low_rank is not None:
            directions = added.low_rank / root.diagonal()
            lengths = np.einsum("ij,ij->i", directions, directions)
            root -= (directions.T / (1 + np.sqrt(np.maximum(1 - lengths, 0.0)))) @ added.low_rank
        floor = np.diag(1e-15 * np.sqrt(self.diagonal + added.diagonal) + 1e-100)
        stacked = np.vstack(
            [self.factor, root, floor, *([] if added.active_rows is None else [added.active_rows])]
        )
        # Householder QR needs its heaviest rows first.
        upper = np.linalg.qr(stacked[np.argsort(-np.abs(stacked).max(axis=1))], mode="r")
        halfway = solve_triangular(upper, right, trans="T", check_finite=False)
        return solve_triangular(upper, halfway, check_finite=False)


def by_factor(factor: Array, vector: Array) -> Array:
    if vector.ndim == 1 and len(vector) >= LARGE_FACTOR:
        return blas.dtrsv(factor, blas.dtrsv(factor, vector, lower=1), lower=1, trans=1, overwrite_x=1)
    return lapack.dpotrs(factor, vector, lower=1)[0]


@dataclass(frozen=True)
class Downdated:
    """H − vvᵀ, where whatever is added makes up for what is taken."""

    form: HessianForm
    vector: Array

    @property
    def diagonal(self) -> Array:
        return self.form.diagonal

    def times(self, vector: Array) -> Array:
        return self.form.times(vector) - self.vector * (self.vector @ vector)

    def solve(self, added: AddedHessian, right: Array, accuracy: float) -> Array:
        added = added.written_out()
        rows = self.vector[None] if added.low_rank is None else np.vstack([added.low_rank, self.vector])
        return self.form.solve(added._replace(low_rank=rows), right, accuracy)


def cholesky(matrix: Array, sizes: Array) -> Array:
    """The lower factor (its upper part is junk), lifting the diagonal as far as rounding makes necessary."""
    factor, failed = lapack.dpotrf(matrix.T, lower=1, clean=0)
    lift = FIRST_LIFT
    while failed and lift < LAST_LIFT:
        factor, failed = lapack.dpotrf((matrix + np.diag(lift * sizes)).T, lower=1, clean=0, overwrite_a=1)
        lift *= LIFT_GROWTH
    return factor


def _solve_bordered(matrix: Array, sizes: Array, active_rows: Array, right: Array) -> Array:
    """As a KKT system: adding CᵀC to the matrix could round the rest of it away."""
    roots = np.sqrt(sizes)
    # Orthogonal rows for the same constraints: nearly parallel ones would lose their difference.
    _, heights, active_rows = np.linalg.svd(active_rows / roots, full_matrices=False)
    inside = matrix / roots / roots[:, None] + 1e-15 * np.eye(len(roots))
    system = np.block([[inside, active_rows.T], [active_rows, -np.diag(np.maximum(heights, 1e-100) ** -2)]])
    right = np.append(right / roots, np.zeros(len(active_rows)))
    factor, pivots, solution, _ = lapack.dgesv(system, right)
    for _ in range(2):  # refinement gives the tiny move across a constraint its own digits
        solution += lapack.dgetrs(factor, pivots, right - system @ solution)[0]
    return solution[: len(roots)] / roots
