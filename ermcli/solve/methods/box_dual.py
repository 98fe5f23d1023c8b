"""The state of dual coordinate descent, and its moves. `dual_descent` has the equations."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ermcli.arrays import Array, unsigned_layout
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.solve.methods.dual_epoch import DualRows, epoch
from ermcli.solve.scaled.envelope import cornered
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import Duals
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.scaled.scaled_problem import ScaledProblem

INTERCEPT_SHARE = 0.01  # the least ρ, as a share of a row's mean square
CREEPING, BRISK = 0.9, 0.3  # how much of the imbalance an epoch leaves
DOMINANT = 10  # the imbalance's gap over the rows'
HALVINGS = 6


class BoxDual:
    """The rows in the penalty's units, a multiplier for each kink, and the weights that those imply.

    The last weight is the intercept as the rows see it, b − ρ·Σuᵢaᵢ.
    """

    def __init__(self, problem: ScaledProblem, intercept: float) -> None:
        risk, scaling, square = problem.risk, problem.risk.scaling, problem.nonsmooth.penalty.square[:-1]
        self.problem, self.rows = problem, Block.of_all(risk.rows)
        rows, split = self.rows, risk.shape.dense_width
        self.unit = np.divide(1, np.sqrt(2 * square), out=np.zeros(len(square)), where=problem.live[:-1])
        factors, stored = self.unit / scaling.scale, rows.features.sparse
        dense = np.subtract(rows.features.dense, scaling.centre[:split], order="C")
        dense *= factors[:split]
        stored = sparse.csr_array((len(rows), 0)) if stored is None else stored
        cells, layout = stored.data * factors[split:].take(stored.indices), (stored.indices, stored.indptr)
        self.matrix = Matrix(dense, sparse.csr_array((cells, *layout), stored.shape))
        self.compiled_rows = DualRows(dense, *unsigned_layout(stored), cells)
        squares = sparse.csr_array((cells * cells, *layout), stored.shape) @ np.ones(stored.shape[1])
        squares += np.einsum("ij,ij->i", dense, dense) + 1e-300

        kinks, shares = cornered(risk.loss).kinks(rows.target), rows.weighted(np.ones(len(rows))) / risk.mass
        assert kinks is not None
        columns = kinks[0] - rows.offset_added(np.zeros(len(rows))), *kinks[1:], shares, squares, 0
        self.terms = np.column_stack([np.broadcast_to(each, kinks[0].shape).ravel() for each in columns])
        self.multipliers, self.weights = self.terms[:, -1], np.append(np.zeros(scaling.width), intercept)
        self.mean_square, self.intercept = float(shares @ squares), intercept
        self.stiffness = self.least_stiffness = INTERCEPT_SHARE * self.mean_square * problem.live[-1]  # ρ
        self.imbalance, self.shrink_beyond = 0.0, np.inf

    def start_from(self, multipliers: PerRow) -> None:
        """Those of another λ, scaled down as far as raises the dual."""
        place, low, high, share = self.terms.T[:4]
        kinks = len(self.terms) // len(self.rows)
        current = np.clip(np.tile(self.problem.risk.rows.joined(multipliers.of), kinks), low, high)
        pushes = (share * current).reshape(kinks, -1).sum(axis=0)
        weights = -self.matrix.transposed_times(pushes)
        factor = np.clip(-(share * current) @ (place - self.intercept) / (weights @ weights + 1e-300), 0, 1)
        self.multipliers[:], self.weights[:-1] = factor * current, factor * weights
        self.weights[-1] -= self.stiffness * factor * pushes.sum()

    def survey(self) -> tuple[float, float, Array]:
        """The gap, the objective, and the kinks whose multipliers may yet move."""
        weights, (place, low, high, share, _, current) = self.weights, self.terms.T
        scores = self.matrix.times(weights[:-1]) + weights[-1]
        residuals = (scores - place.reshape(-1, len(scores))).ravel()
        slopes = np.where(residuals > 0, high, low)
        gap = (share * residuals) @ (slopes - current) + self._imbalance_gap(share @ current)
        objective = (share * residuals) @ slopes + weights[:-1] @ weights[:-1] / 2
        is_active = (slopes != current) | (np.abs(residuals) <= self.shrink_beyond)
        return float(gap), float(objective) or 1.0, np.flatnonzero(is_active).astype(np.uint32)

    def _imbalance_gap(self, imbalance: float) -> float:
        """About what it costs to put right."""
        return float(imbalance**2 * self.stiffness / INTERCEPT_SHARE)

    def swept(self, active: Array, seed: int) -> tuple[Array, float]:
        """One epoch, and an update of the intercept. Gives the kinks still active, and their gap.

        None are if the intercept has made a leap, after which all need a fresh look.
        """
        kept, gap, self.shrink_beyond = epoch(
            self.compiled_rows, self.terms, active, self.weights, self.stiffness, self.shrink_beyond, seed
        )
        before, self.imbalance = self.imbalance, (self.intercept - self.weights[-1]) / (self.stiffness or 1.0)
        left, imbalance_gap = self.imbalance / (before or np.inf), self._imbalance_gap(self.imbalance)
        # Under a strong penalty no multiplier is free to answer, and the intercept would creep.
        if is_creeping := left > CREEPING and imbalance_gap > DOMINANT * gap:
            self.stiffness *= 2
        elif left < BRISK:
            self.stiffness = max(self.stiffness / 2, self.least_stiffness)
        self.intercept = self.weights[-1]
        self.weights[-1] -= self.stiffness * self.imbalance
        return active[: 0 if is_creeping else kept], gap + imbalance_gap

    def extrapolate(self, active: Array, earlier: list[Array]) -> None:
        """Move the free multipliers by the best combination of their moves since these earlier values."""
        _, low, high, *_, current = self.terms[active].T
        free = np.sort(active[(low < current) & (current < high)])
        place, low, high, share, _, current = self.terms[free].T.copy()
        rows = self.matrix.rows(free % len(self.rows))
        residuals = rows.times(self.weights[:-1]) + self.weights[-1] - place
        moves = np.column_stack([share * (current - each[free]) for each in earlier])
        images, totals = rows.transposed_times(moves), moves.sum(axis=0)
        curvature = images.T @ images + self.stiffness * np.outer(totals, totals)
        pushes = moves @ np.linalg.lstsq(curvature, residuals @ moves)[0]
        for length in 0.5 ** np.arange(HALVINGS):
            moved = np.clip(current + length * pushes / share, low, high)
            taken = share * (moved - current)
            change, total = rows.transposed_times(taken), taken.sum()
            if residuals @ taken > (change @ change + self.stiffness * total**2) / 2:
                self.multipliers[free] = moved
                self.weights -= np.append(change, self.stiffness * total)
                return

    def iterate(self, start: Iterate, name: str) -> Iterate:
        theta, count = self.weights * np.append(self.unit, 1.0), len(self.rows)
        return replace(
            start.moved(self.problem.risk.at(theta), name),
            multipliers=PerRow().overridden(self.rows.ids, self.multipliers.reshape(-1, count).sum(axis=0)),
            duals=Duals(2 * self.problem.nonsmooth.penalty.square * theta, start.duals.constraints),
            smoothing=self.mean_square / count,
        )
