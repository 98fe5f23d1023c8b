"""A copy of some columns of a table in memory, on which a step costs little but its arithmetic.

Its first column is the intercept's. Its weights are in the centred columns' own units, since a factorisation
does not mind their scales.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.objective.losses.loss import is_piecewise
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.solve.costs import SPARSE_SHARE
from ermcli.solve.linalg.forms import cholesky
from ermcli.solve.scaled.nonsmooth import NonsmoothTerm
from ermcli.solve.scaled.scaled_problem import ScaledProblem

MOST_CHANGED_SHARE = 0.3  # of the stored cells, in the rows that update a Gram matrix
WRITTEN_OUT_CELLS = 200_000  # up to this many, a dense product is over before a sparse one has begun


@dataclass
class Narrow:
    problem: ScaledProblem
    block: Block  # every row
    places: Array  # of its coordinates in θ
    scale: Array  # θ over its weights
    nonsmooth: NonsmoothTerm
    live: Array
    _gram: tuple[Array, Array] | None = None  # the latest, with each row's curvature in it

    @staticmethod
    def of(problem: ScaledProblem, chosen: Array) -> "Narrow":
        """The columns with a coordinate that the mask marks."""
        risk, scaling, classes = problem.risk, problem.risk.scaling, problem.risk.scaling.classes
        columns = np.flatnonzero(chosen[:-classes].reshape(-1, classes).any(axis=1))
        blocks = list(risk.rows.map(lambda block: replace(block, features=block.features.columns(columns))))
        block = blocks[0] if len(blocks) == 1 else Block.stack(blocks)
        features = block.features
        if len(block) * len(columns) <= max(WRITTEN_OUT_CELLS, features.cells / SPARSE_SHARE):
            features = Matrix(features.to_dense())
        dense = np.ones((len(block), features.dense_width + 1), order="F")
        np.subtract(features.dense, scaling.centre[columns[: features.dense_width]], out=dense[:, 1:])
        places = (np.append(scaling.width, columns)[:, None] * classes + np.arange(classes)).ravel()
        scale, whole = np.repeat(np.append(1.0, scaling.scale[columns]), classes), problem.nonsmooth
        penalty = whole.penalty.restricted(places)
        penalty = replace(penalty, unit=penalty.unit * scale, square=penalty.square * scale**2)
        nonsmooth = replace(
            whole,
            penalty=penalty,
            lower=whole.lower[places],
            upper=whole.upper[places],
            matrix=whole.matrix[:, places],
        )
        block = replace(block, features=replace(features, dense=dense))
        return Narrow(problem, block, places, scale, nonsmooth, problem.live[places])

    @property
    def classes(self) -> int:
        return self.problem.risk.scaling.classes

    @cached_property
    def shares(self) -> Array:
        """Each row's share of the risk."""
        return self.block.weighted(np.ones(len(self.block))) / self.problem.risk.mass

    @cached_property
    def mean_squares(self) -> Array:
        """Of each coordinate's column."""
        return np.repeat(self.block.features.squares(self.shares), self.classes)

    def moves(self, weights: Array) -> Array:
        return self.block.features.times(weights if self.classes == 1 else weights.reshape(-1, self.classes))

    def scores(self, weights: Array) -> Array:
        return self.block.offset_added(self.moves(weights))

    def weighted(self, values: Array) -> Array:
        return values * (self.shares if values.ndim == 1 else self.shares[:, None])

    def gradient(self, slopes: Array) -> Array:
        return self.block.features.transposed_times(self.weighted(slopes)).ravel()

    def gram(self, curvature: Array) -> Array:
        """The Hessian on all the columns, for one score in a row.

        Where the loss is made of quadratic pieces, only the rows that change piece change it.
        """
        features = self.block.features
        if self._gram is not None:
            earlier, matrix = self._gram
            changed = (curvature != earlier).nonzero()[0]
            if not len(changed):
                return matrix
            if len(changed) * features.width <= MOST_CHANGED_SHARE * features.cells:
                cells = features.rows(changed).to_dense()
                change = self.shares[changed] * (curvature[changed] - earlier[changed])
                self._gram = curvature, matrix + (cells.T * change) @ cells
                return self._gram[1]
        self._gram = curvature, np.empty((features.width, features.width))
        features.gram(self.shares * curvature).write_to(self._gram[1])
        return self._gram[1]

    def hessian(self, hessians: RowHessians, which: Array) -> Array:
        if self.keeps_gram:
            return self.gram(hessians.factor)[which].take(which, axis=1)
        columns, labels = np.divmod(which, self.classes)
        return hessians.scaled(self.shares).on_coordinates(self.block.features.dense[:, columns], labels)

    @cached_property
    def keeps_gram(self) -> bool:
        """Whether a Hessian on fewer columns would cost no less."""
        features = self.block.features
        return is_piecewise(self.problem.risk.loss) or features.dense_width < features.width

    def root(self, hessians: RowHessians, which: Array, damping: Array) -> Array:
        """B, such that BᵀB is that Hessian: the rows themselves if they are few, or else a damped factor."""
        features = self.block.features
        if len(features) * self.classes > len(which) or features.dense_width < features.width:
            matrix = self.hessian(hessians, which) + np.diag(damping[which])
            return np.tril(cholesky(matrix, matrix.diagonal())).T.copy(order="F")
        columns, labels = np.divmod(which, self.classes)
        roots, cells = hessians.scaled(self.shares).roots.T, features.dense.T[columns]
        if self.classes == 1:
            cells *= roots[0]
            return cells.T
        return (roots[labels] * cells[:, None]).reshape(len(which), -1).T

    def widened(self, weights: Array, slopes: Array) -> tuple[Array, Array]:
        """Stacks of its weights and their slopes, in the problem's own coordinates."""
        thetas, whole_slopes = np.zeros((2, len(weights), len(self.problem.live)))
        thetas[:, self.places], whole_slopes[:, self.places] = weights * self.scale, slopes / self.scale
        return thetas, whole_slopes
