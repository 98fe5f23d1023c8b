"""Rough inverses of H + diag(added), for conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.linalg.forms import PINNED, by_factor, cholesky
from ermcli.solve.linalg.places import Places

UNPENALISED = 1e-6  # an added diagonal below this share of H's
FEW_FREE = 20  # unpenalised coordinates, which are kept out of a kernel that may serve again
SAME, ALIKE = 1e-6, 1.0  # relative differences between added diagonals
EVEN = 0.1  # a relative difference between the classes' added diagonals
LEAST_RIDGE, LEAST_OF_TYPICAL = 1e-10, 1e-4  # of H's diagonal, and of the usual added share


@dataclass(frozen=True)
class Woodbury:
    """For H = BᵀB / mass with few rows in B, through the kernel B·diag(added)⁻¹·Bᵀ."""

    rows: Array
    mass: float
    diagonal: Array
    roots: Array | None = None  # if given, B is `rows` times these, and other roots may share its kernel
    _latest: list[tuple[Array, Array]] = field(default_factory=list)  # `added` where penalised; the kernel

    def __call__(self, added: Array) -> Callable[[Array], Array]:
        rows, roots = self.rows, np.ones(len(self.rows)) if self.roots is None else self.roots
        if not len(rows):
            return lambda vectors: (vectors.T / added).T
        # Where little is added the identity would cancel, so more is added.
        typical = np.median(added / (self.diagonal + added))
        least = max(LEAST_OF_TYPICAL * typical, LEAST_RIDGE) * self.diagonal
        is_free = (added < least) & (np.count_nonzero(added < least) < FEW_FREE)
        added = np.maximum(added, least)
        added[~is_free], kernel = self._kernel(added[~is_free], ~is_free)
        kernel += rows[:, is_free] / added[is_free] @ rows[:, is_free].T
        if self.roots is not None:
            kernel *= np.outer(roots, roots)
        kernel.flat[:: len(rows) + 1] += self.mass
        factor = cholesky(kernel, kernel.diagonal())

        def inverse(vectors: Array) -> Array:
            scores = by_factor(factor, (vectors.T / added @ rows.T * roots).T)
            return ((vectors.T - (scores.T * roots) @ rows) / added).T

        return inverse

    def _kernel(self, added: Array, columns: Array) -> tuple[Array, Array]:
        """Along a ridge path `added` only changes by a factor, so one kernel serves every λ."""
        for whole, kernel in self._latest:
            if columns.any() and np.array_equal(whole > 0, columns):
                ratios = added / whole[columns]
                if np.ptp(ratios) <= (SAME if self.roots is None else ALIKE) * ratios[0]:
                    return whole[columns] * ratios[0], kernel / ratios[0]
        whole, roots = np.zeros((2, len(columns)))
        whole[columns], roots[columns] = added, added**-0.5
        scaled = self.rows * roots
        self._latest[:] = [(whole, kernel := scaled @ scaled.T)]
        return added, kernel.copy()


def block_jacobi(
    blocks: list[tuple[Array, Array]], diagonal: Array, added: Array
) -> Callable[[Array], Array]:
    """Each block has a matrix and its coordinates. It is diagonal on the others."""
    sizes = diagonal + added
    factors = [
        (cholesky(inner + np.diag(added[core] + 1e-10 * sizes[core]), sizes[core]), core)
        for inner, core in blocks
        if len(core)
    ]

    def inverse(vector: Array) -> Array:
        result = vector / sizes
        for factor, core in factors:
            result[core] = by_factor(factor, vector[core])
        return result

    return inverse


def by_contrasts(
    of_grid: Callable[[Array], Callable[[Array], Array]], diagonal: Array, places: Places, added: Array
) -> Callable[[Array], Array]:
    """Raising a column's weight in all classes alike changes no loss, which no class's own block can see.

    So `of_grid`, a preconditioner on all columns × classes, gets only the contrasts between the classes.
    Their mean has just the added curvature, or is fixed by a class that is held at zero.
    """
    grid, is_used = places.spread(added), places.spread(np.ones(len(added))) > 0
    count, in_use = grid.shape[1], is_used.sum(axis=1, keepdims=True)
    ridge = grid.sum(axis=1, keepdims=True) / np.maximum(in_use, 1)
    sizes = places.spread(diagonal).max(axis=1, keepdims=True)
    slack = UNPENALISED * sizes + EVEN * ridge
    is_even = (np.abs(grid - ridge) <= slack).all(axis=1, keepdims=True) & (in_use >= count - 1)
    is_held = is_even & ~is_used
    per_mean = (is_even & (in_use == count)) / np.maximum(ridge, LEAST_RIDGE * sizes + 1e-300)
    inner = of_grid(np.where(is_used, grid, np.where(is_even, ridge, PINNED)).ravel())

    def inverse(vector: Array) -> Array:
        slopes = places.spread(vector)
        slopes -= is_held * slopes.sum(axis=1, keepdims=True)
        mean = is_even * slopes.mean(axis=1, keepdims=True)
        moves = inner((slopes - mean).ravel()).reshape(slopes.shape)
        moves += per_mean * mean - is_even * moves.mean(axis=1, keepdims=True)
        return places.taken(moves - (is_held * moves).sum(axis=1, keepdims=True))

    return inverse


def jacobi(share: float, diagonal: Array, added: Array) -> Callable[[Array], Array]:
    """Penalised coordinates count only this share of H's diagonal."""
    sizes = added + np.where(added > UNPENALISED * diagonal, share, 1.0) * diagonal
    return lambda vector: vector / sizes


def centred(means: Array | None, inverse: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """In the coordinates where the columns have these means taken out. The intercept ends the last axis.

    Sparse columns are stored uncentred, so together they nearly repeat the intercept.
    """
    if means is None:
        return inverse
    padded = np.append(means, 0.0)

    def in_centred(slopes: Array) -> Array:
        result = inverse(slopes - slopes[..., -1:] * padded)
        result[..., -1] -= result @ padded
        return result

    return in_centred
