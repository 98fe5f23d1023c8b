"""A preconditioner H ≈ G ⊗ D: the columns' Gram matrix G, with the rows' mean Hessian D.

In the eigenvectors of D, the classes come apart, each with the matrix d·G + diag(ridge) for its eigenvalue d.
That includes the direction that raises all the classes alike, where H is zero and a diagonal would be far
wrong. See Martens and Grosse (2015), "Optimizing neural networks with Kronecker-factored approximate
curvature".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from ermcli.arrays import Array
from ermcli.solve.linalg.places import Places
from ermcli.solve.linalg.preconditioners import EVEN, LEAST_RIDGE, UNPENALISED, centred, jacobi

# On arrays of the eigenvectors of D × the columns.
Inverse = Callable[[Array], Array]


@dataclass(frozen=True)
class CoreGram:
    """G is known on the columns `core`, and is taken to be diagonal elsewhere."""

    matrix: Array
    core: Array

    def inverse(self, values: Array, diagonal: Array, ridge: Array) -> Inverse:
        sizes, core = np.outer(values, diagonal) + ridge, self.core
        if not len(core):
            return lambda grid: grid / sizes
        # A basis in which both G and the ridge are diagonal.
        shares, basis = eigh(np.diag(ridge[core]), self.matrix + np.diag(ridge[core]))
        shares = np.clip(shares, LEAST_RIDGE, 1.0)
        in_basis = np.outer(values, 1 - shares) + shares

        def inverse(grid: Array) -> Array:
            result = grid / sizes
            result[:, core] = (grid[:, core] @ basis / in_basis) @ basis.T
            return result

        return inverse


@dataclass(frozen=True)
class LowRankGram:
    """G ≈ RᵀR, plus the share of its diagonal that the few rows of R leave."""

    root: Array
    left: Array

    def inverse(self, values: Array, diagonal: Array, ridge: Array) -> Inverse:
        root, sizes = self.root, np.outer(values, self.left * diagonal) + ridge
        inner = np.array([value * (root / own) @ root.T for value, own in zip(values, sizes, strict=True)])
        weights = values[:, None, None] * np.linalg.inv(np.eye(len(root)) + inner)

        def inverse(grid: Array) -> Array:
            along = np.einsum("cij,cj->ci", weights, (grid / sizes) @ root.T)
            return (grid - along @ root) / sizes

        return inverse


@dataclass(frozen=True)
class Kronecker:
    classes: Array  # D, with a trace of 1
    squares: Array  # the diagonal of G
    gram: CoreGram | LowRankGram
    share: float  # as for `jacobi`
    means: Array | None  # as for `centred`
    places: Places

    @cached_property
    def diagonal(self) -> Array:
        return self.places.taken(np.outer(self.classes.diagonal(), self.squares).T)

    def inverse(self, added: Array) -> Callable[[Array], Array]:
        places, count = self.places, len(self.classes)
        # Classes come first, since NumPy is slow along short rows.
        is_held, grid = (places.spread(each).T.copy() for each in (np.ones(len(added)), added))
        is_held = is_held == 0
        in_use = count - is_held.sum(axis=0)
        ridge = grid.sum(axis=0) / np.maximum(in_use, 1)
        # An unpenalised column has one class held at zero. Any other difference between classes spoils it.
        uneven = np.abs(grid - ridge) > EVEN * ridge + UNPENALISED * self.squares
        if uneven.any() or in_use[:-1].min(initial=count) < count - 1:
            return jacobi(self.share, self.diagonal, added)
        values, vectors = np.linalg.eigh(self.classes)
        diagonal = np.where(ridge <= UNPENALISED * self.squares, 1.0, self.share) * self.squares
        ridge = np.maximum(ridge, LEAST_RIDGE * self.squares + 1e-300)
        by_eigenvector = centred(self.means, self.gram.inverse(np.maximum(values, 0.0), diagonal, ridge))
        held_columns = np.flatnonzero(in_use == count - 1)
        held_classes = is_held[:, held_columns].argmax(axis=0)

        def inverse(vector: Array) -> Array:
            grid = places.spread(vector)
            # The slopes of a column sum to zero over the classes, which gives the held one's.
            grid[held_columns, held_classes] = -grid[held_columns].sum(axis=1)
            grid = by_eigenvector(vectors.T @ grid.T).T @ vectors.T
            grid[held_columns] -= grid[held_columns, held_classes][:, None]
            return places.taken(grid)

        return inverse
