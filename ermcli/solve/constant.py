"""The best model with no weights, where it needs no solver."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.objective.losses.loss import ConvexLoss, Cornered, LinkLoss, MarginLoss, MulticlassLoss
from ermcli.objective.losses.regression import Huber
from ermcli.runtime.parts import MemoryParts, Parts
from ermcli.solve.problem import Certificate, Problem, Solution

SORTED_ROWS = 100_000  # up to this many, sorting finds the best constant under a kinked loss soonest
LEVEL_SLOPE = 1e-12  # of the slope's range, or of its size in a typical row
HUBER_STEPS = 8


def direct_constant(problem: Problem, rows: Parts[Block], mass: float) -> Solution | None:
    """`rows` are from `without_columns`. None if the loss has no direct way."""
    loss = problem.loss
    if not isinstance(loss, ConvexLoss):
        return None
    if not problem.intercept:
        if isinstance(loss, MarginLoss) and not problem.is_written:
            return _constant_model(0.0, rows.total(partial(_loss_at_zero, loss=loss)) / mass)
        return None
    if loss.quadratic:
        return _mean_model(rows, mass)
    if isinstance(loss, LinkLoss):
        return _linked_mean_model(rows, loss, mass)
    if isinstance(loss, Huber):
        return _huber_model(rows, loss, mass)
    if loss.piecewise_linear and isinstance(loss, Cornered) and rows.total(len) <= SORTED_ROWS:
        return _quantile_model(Block.of_all(rows), loss)
    return None


def without_columns(problem: Problem) -> Parts[Block]:
    rows = problem.rows.view(lambda block: replace(block, features=Matrix(np.empty((len(block), 0)))))
    if not isinstance(problem.loss, MarginLoss | MulticlassLoss) or rows.total(
        lambda block: block.offset is not None
    ):
        return rows
    # Rows of one class now differ in nothing, so one weighted row stands for them all.
    labels = np.array([-1.0, 1.0]) if problem.classes == 1 else np.arange(float(problem.classes))
    masses = rows.total(  # −1 counts as 0
        lambda block: np.bincount(np.maximum(block.target, 0).astype(np.intp), block.weight, len(labels))
    )
    merged = Block(Matrix(np.empty((len(labels), 0))), labels, np.arange(len(labels)), masses * 1.0)
    return MemoryParts([merged.rows(masses > 0)])


def _loss_at_zero(block: Block, loss: MarginLoss) -> float:
    return block.weighted(loss.value(block.offset_added(np.zeros(len(block))), block.target)).sum()


def _mean_model(rows: Parts[Block], mass: float) -> Solution:
    mean = rows.total(lambda block: block.weighted(block.net_target).sum()) / mass
    variance = rows.total(lambda block: block.weighted((block.net_target - mean) ** 2).sum()) / mass
    return _constant_model(mean, variance)


def _linked_mean_model(rows: Parts[Block], loss: LinkLoss, mass: float) -> Solution | None:
    """With no offset, the best prediction is the mean. None with one, or if no score gives the mean."""
    total, offsets = rows.total(lambda block: (block.weighted(block.target).sum(), block.offset is not None))
    score = loss.first_score(total / mass)
    if offsets or not np.isclose(loss.predict(np.asarray(score)), total / mass, atol=0):
        return None
    losses = rows.total(
        lambda block: block.weighted(loss.value(np.full(len(block), score), block.target)).sum()
    )
    return _constant_model(score, losses / mass)


def _huber_model(rows: Parts[Block], loss: Huber, mass: float) -> Solution | None:
    """Newton's method from the mean, which ends on a piecewise linear slope. None if it does not descend."""

    def sums(block: Block) -> Array:
        residuals = score - block.net_target
        slopes = residuals.clip(*loss.slopes)
        weighted, is_inside = block.weighted(slopes), slopes == residuals
        inside = np.count_nonzero(is_inside) if block.weight is None else block.weight @ is_inside
        return np.array([weighted.sum(), weighted @ slopes, weighted @ residuals, inside])

    score, last_risk = rows.total(lambda block: block.weighted(block.net_target).sum()) / mass, np.inf
    for _ in range(HUBER_STEPS):
        slope, square, product, curvature = rows.total(sums) / mass
        risk = product - square / 2
        if curvature and abs(slope) <= LEVEL_SLOPE * np.sqrt(square) < np.inf:
            return _constant_model(score, risk)
        if not (curvature and risk < last_risk):
            break
        score, last_risk = score - slope / curvature, risk
    return None


def _quantile_model(rows: Block, loss: Any) -> Solution:
    """The kink at which the risk's slope changes sign, or the middle of a stretch where it is 0."""
    places, low, high = loss.kinks(rows.target)
    weight = rows.weighted(np.ones(len(rows)))
    places = (places - rows.offset_added(np.zeros(len(rows)))).ravel()
    order = places.argsort()
    rises = np.cumsum(((high - low) * weight).ravel()[order])
    level, rounding = -(low * weight).sum(), LEVEL_SLOPE * rises[-1]
    ends = np.minimum(rises.searchsorted([level - rounding, level + rounding]), len(order) - 1)
    score = places[order[ends]].mean()
    losses = loss.value(rows.offset_added(np.full(len(rows), score)), rows.target)
    return _constant_model(score, weight @ losses / rows.mass)


def _constant_model(score: float, risk: float) -> Solution:
    return Solution(
        np.zeros(0), np.asarray(score), float(risk), 0.0, Certificate("optimal", 0.0, "a closed form")
    )
