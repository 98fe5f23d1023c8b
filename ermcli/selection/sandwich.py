"""Standard errors of unpenalised weights that hold even if the loss is not the true likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.model.trainer import Trainer
from ermcli.objective.loss import ConvexLoss
from ermcli.solve.condition import Scaling
from ermcli.solve.solver import Solver

WIDEST = 2_000  # weights, of all classes
PIECE_CELLS = 1_000_000
SINGULAR = 1e-13
FULL_LEVERAGE = 1 - 1e-8


def applies(trainer: Trainer, lam: float) -> bool:
    problem = trainer.problem
    width = (len(problem.names) + 1) * problem.classes
    return (
        not lam
        and problem.constraints is None
        and isinstance(problem.loss, ConvexLoss)
        and problem.loss.bluntness > 0
        and width <= WIDEST
        and 80 * width**2 <= problem.rows.room
    )


@dataclass(frozen=True)
class _Rows:
    """Each row's slope, and a square root of its curvature, in the solver's coordinates."""

    loss: ConvexLoss
    scaling: Scaling
    theta: Array
    columns: Array
    intercept: bool

    def __call__(self, block: Block) -> Iterator[tuple[Array, Array]]:
        """Rows × coordinates, and rows × classes × coordinates."""
        classes = self.scaling.classes
        for piece in block.pieces(PIECE_CELLS // ((len(self.columns) + 1) * classes**2)):
            design = self.scaling.design(piece.features.columns(self.columns), self.columns)
            design = design if self.intercept else design[:, :-1]
            scores = piece.scores(*self.scaling.block_weights(self.theta))
            slope, curvature = self.loss.derivatives(scores, piece.target)
            weight = piece.weighted(np.ones(len(piece)))
            root = np.sqrt(curvature.T * weight).T
            if classes == 1:
                slope, root = slope[:, None], root[:, None, None]
            else:  # only differences between classes count, so the first is held still
                slope, root = (
                    slope[:, 1:],
                    (root[:, :, None] * (np.eye(classes) - curvature[:, None]))[..., 1:],
                )
            slopes = design[:, :, None] * (slope * weight[:, None])[:, None]
            roots = design[:, None, :, None] * root[:, :, None]
            yield slopes.reshape(len(piece), -1), roots.reshape(len(piece), classes, -1)


def standard_errors(solver: Solver, weights: Array, bias: Array, fixed: Array) -> tuple[Array, int] | None:
    """HC1 errors, the intercept's last, and their degrees of freedom. None if the risk has a flat direction.

    An error is NaN for a column that is `fixed` at zero, and where one row alone decides the weight.
    """
    problem, data = solver.problem, solver.data
    assert isinstance(problem.loss, ConvexLoss)
    columns, scaling = np.flatnonzero(~fixed), data.scaling
    rows = _Rows(problem.loss, scaling, scaling.point_of(weights, bias), columns, problem.intercept)
    to_table = _to_table_units(scaling, columns, problem.intercept)
    size = to_table.shape[1]
    if not size or (freedom := data.count - len(columns) - problem.intercept) < 1:
        return None

    def triangle(block: Block) -> Array:
        # QR, since the Hessian itself would square the condition number.
        found = np.zeros((size, size))
        for _, roots in rows(block):
            found = _merged(found, roots.reshape(-1, size))
        return found

    root = data.rows.total(triangle, _merged)
    if (np.abs(root.diagonal()) <= SINGULAR * np.linalg.norm(root, axis=0)).any():
        return None
    inverse = np.linalg.inv(root)
    readout = to_table @ inverse

    def sums(block: Block) -> tuple[Array, Array]:
        filling, alone = np.zeros((size, size)), np.zeros(len(readout))
        for slopes, roots in rows(block):
            whitened = slopes @ inverse
            filling += whitened.T @ whitened
            whitened = roots.reshape(-1, size) @ inverse
            if scaling.classes == 1:
                lone = whitened[np.einsum("ij,ij->i", whitened, whitened) > FULL_LEVERAGE]
                alone += ((lone @ readout.T) ** 2).sum(axis=0)
        return filling, alone

    filling, alone = data.rows.total(sums)
    errors = np.sqrt(np.maximum(((readout @ filling) * readout).sum(axis=1), 0.0) * data.count / freedom)
    # A row that is fitted exactly shows nothing of its own noise.
    errors[alone >= 1e-6 * (readout * readout).sum(axis=1)] = np.nan
    found = np.full((scaling.width + 1, scaling.classes), np.nan)
    found[np.append(columns, -1)] = errors.reshape(-1, scaling.classes)
    return scaling.shaped(found.ravel()), freedom


def _merged(upper: Array, lower: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack([upper, lower]), mode="r"))


def _to_table_units(scaling: Scaling, columns: Array, intercept: bool) -> Array:
    """The linear map from the coordinates to the columns' weights and the intercept, as they are reported."""
    per_unit = 1 / scaling.scale[columns]
    matrix = np.diag(np.append(per_unit, 1.0))
    matrix[-1, :-1] = -(scaling.shift + scaling.centre)[columns] * per_unit
    classes = scaling.classes
    centring = np.eye(1) if classes == 1 else (np.eye(classes) - 1 / classes)[:, 1:]
    return np.kron(matrix if intercept else matrix[:, :-1], centring)
