"""Whether a finite optimum exists. The duality gap cannot tell: it closes as the weights run away.

There is none exactly when some direction d, which the penalty and constraints allow without end, raises no
row's loss and lowers one for ever: yᵢ·dᵀzᵢ ≥ 0 for all rows, with > for one (Albert and Anderson 1984). A
linear program decides that (Konis 2007).
"""

from functools import reduce
from typing import cast

import numpy as np
from scipy.linalg import lapack

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.objective.losses.loss import MarginLoss, Saturating
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.solve.costs import FEW_ROWS, GRAM_BYTES
from ermcli.solve.linalg.elimination import without_levels
from ermcli.solve.linalg.hessian import Hessian, bordered_gram
from ermcli.solve.scaled.nonsmooth import NonsmoothTerm
from ermcli.solve.scaled.per_row import Point
from ermcli.solve.scaled.risk import Risk
from ermcli.solve.scaled.scaled_problem import ScaledProblem
from ermcli.solve.scaled.subsets import sample_of

LEVEL = 1e-9  # growth within this of zero is rounding, for a direction that moves scores by about 1
GROWING = 1e-5
# A row's curvature has faded below this share of the usual, or below what Newton's method stops at.
FADED_SHARE, FADED_PER_ROW, MOST_FADED = 1e-2, 1e-10, 1e-3
DEFINITE, FLAT, MOVING = 1e-9, 1e-11, 1e-13  # eigenvalues
MAX_PROGRAMS = 200


def runaway_levels(problem: ScaledProblem) -> Array:
    """Sparse columns that separate by themselves, as a level that lacks a class does. One cheap pass."""
    risk, scaling, loss = problem.risk, problem.risk.scaling, cast(Saturating, problem.risk.loss)
    grid = (problem.nonsmooth.free & problem.live).reshape(-1, scaling.classes)
    free = np.asarray(grid[risk.shape.dense_width : risk.shape.plain_width].all(axis=1))
    if not free.any():
        return np.zeros(0, dtype=np.intp)

    def violations(block: Block) -> Array:
        """How many rows lose if a weight rises, and if it falls: columns × 2 × classes."""
        if scaling.classes == 1:
            losing = _losing(loss, block.target)
        else:
            is_own = block.target[:, None] == np.arange(scaling.classes)
            losing = np.hstack([~is_own, is_own])
        sparse = block.features.sparse
        above, below = (
            (cells.T @ losing.astype(float)).reshape(len(free), 2, -1) for cells in (sparse > 0, sparse < 0)
        )
        return above + below[:, ::-1]

    counts = risk.rows.total(violations)
    lone = ((counts.min(axis=1) == 0) & (counts.max(axis=1) > 0)).any(axis=1)
    return risk.shape.dense_width + np.flatnonzero(lone & free)


def _losing(loss: Saturating, target: Array) -> Array:
    """Whether each row loses in the end if its one score rises, and if it falls."""
    moves = (np.full(len(target), way) for way in (1.0, -1.0))
    return np.column_stack([reduce(np.logical_or, loss.growth(move, target).T < 0) for move in moves])


def _holds_intercept(risk: Risk) -> bool:
    """Whether the targets alone show that no intercept can rise or fall for ever."""
    loss, classes = cast(Saturating, risk.loss), risk.scaling.classes
    if classes > 1:
        return bool(
            risk.rows.total(lambda block: np.bincount(block.target.astype(int), minlength=classes)).all()
        )
    return bool(risk.rows.total(lambda block: _losing(loss, block.target[:FEW_ROWS]).sum(axis=0)).all())


def runaway_direction(problem: ScaledProblem, point: Point) -> Array | None:
    """A direction along which no row's loss rises and some fall for ever, if there is one.

    At a located point the rows that such a direction helps have lost their curvature, and it cannot move
    the others. That leaves few directions, usually none, and a linear program decides among them.
    """
    risk, loss, classes = problem.risk, problem.risk.loss, problem.risk.scaling.classes
    which = np.flatnonzero(problem.nonsmooth.penalty.exempt & problem.live)
    if not len(which) or (which[0] >= risk.scaling.width * classes and _holds_intercept(risk)):
        return None
    # Too high a level only leaves the program more to decide. Too low a one would miss a separation.
    usual = risk.mean(lambda block: loss.derivatives(point.scores(block), block.target)[1].diagonal)
    faded = max(FADED_SHARE * usual / classes, min(FADED_PER_ROW * risk.shape.rows, MOST_FADED))

    def lasting(block: Block) -> RowHessians:
        hessians = loss.derivatives(point.scores(block), block.target)[1].flattened(faded)
        if classes > 1 or isinstance(loss, MarginLoss):
            return hessians
        # A count above zero loses by a move either way, however small its mean is.
        is_held = np.logical_and(*_losing(cast(Saturating, loss), block.target).T)
        return hessians.resized(is_held, np.ones(len(block)))

    def evenly(block: Block) -> RowHessians:
        return loss.derivatives(point.scores(block), block.target)[1].flattened(-1.0)

    def has_faded(block: Block) -> bool:
        return not lasting(block).diagonal.all()

    if not risk.rows.total(has_faded):
        return None
    # If the classes are wholly separated, the located point has usually run far enough to show it.
    run = point.theta * problem.nonsmooth.free
    if run.any() and _always_helps(problem, run / np.abs(run).max()):
        return run
    if classes > 2 and _classes_hold_each_other(risk.hessian(lasting, which)):
        return None
    for rows in filter(None, (sample_of(risk), risk)):
        reduced = without_levels(rows.hessian(lasting, which), rows.shape)
        matrix = reduced.schur
        # Cholesky's method is ten times quicker than eigenvalues.
        if not lapack.dpotrf(matrix - DEFINITE * np.eye(len(matrix)))[1]:
            return None
        values, vectors = np.linalg.eigh(matrix)
        basis = reduced.extended(vectors[:, values < FLAT * max(values[-1], 1.0)])
        if not basis.shape[1]:
            return None
    # Scale the directions to move scores by about 1, and drop those that move none.
    values, vectors = np.linalg.eigh(without_levels(risk.hessian(evenly, which), risk.shape).quadratic(basis))
    moving = values > MOVING
    idle = basis @ vectors[:, ~moving]
    basis = basis @ vectors[:, moving] / np.sqrt(values[moving])
    if not basis.shape[1]:
        return None
    directions = np.zeros((len(problem.live), basis.shape[1] + idle.shape[1]))
    directions[which] = np.hstack([basis, idle])
    return _best_direction(problem, directions, point.theta)


def _classes_hold_each_other(hessian: Hessian) -> bool:
    """A quick proof that no direction is flat, from one small matrix for each class in place of a large one.

    If the rows where two classes both keep their curvature have full rank, a flat direction gives the two
    the same weights. With such pairs along a spanning tree, it moves no class against another.
    """
    from scipy.sparse.csgraph import minimum_spanning_tree

    scaling, columns, lasting = hessian.scaling, hessian.columns, hessian.row_curvature
    if GRAM_BYTES * scaling.classes * len(columns) ** 2 > hessian.rows.room:
        return False

    def shared(block: Block) -> Array:
        kept = (lasting(block).diagonal > 0).astype(float)
        return kept.T @ kept

    pairs = minimum_spanning_tree(1 / (1 + hessian.rows.total(shared))).nonzero()

    def grams(block: Block) -> tuple[Array, ...]:
        kept, features = lasting(block).diagonal > 0, block.features.columns(columns)
        weight = block.weighted(np.ones(len(block)))
        both = (np.flatnonzero(kept[:, one] & kept[:, other]) for one, other in zip(*pairs, strict=True))
        return tuple(bordered_gram(features.rows(rows), weight[rows]) for rows in both)

    for gram in hessian.rows.total(grams):
        matrix = scaling.rescaled_gram(gram, columns) / hessian.mass
        if lapack.dpotrf(matrix - DEFINITE * np.eye(len(matrix)))[1]:
            return False
    return True


def _always_helps(problem: ScaledProblem, direction: Array) -> bool:
    loss, move = cast(Saturating, problem.risk.loss), Point(problem.risk.scaling, direction, move=True)

    def harmed(block: Block) -> Array:
        growth = loss.growth(move.scores(block), block.target)
        return (growth.min(axis=1) < 0) | (growth.max(axis=1) <= LEVEL)

    return not problem.risk.count_of(harmed)


def _best_direction(problem: ScaledProblem, directions: Array, theta: Array) -> Array | None:
    """Maximise the total growth, adding the rows that it harms until there are none."""
    from scipy.optimize import linprog

    risk, scaling, loss = problem.risk, problem.risk.scaling, cast(Saturating, problem.risk.loss)
    weights, intercepts = zip(*map(scaling.block_weights, directions.T), strict=True)

    def growths(block: Block) -> Array:
        """One row per way in which a row can be harmed, and one column per direction."""
        moves = (block.features.times(w) + b for w, b in zip(weights, intercepts, strict=True))
        return np.column_stack([loss.growth(move, block.target).ravel() for move in moves])

    def judged(mix: Array) -> tuple[float, Array]:
        """The greatest growth, and the growths of the rows that it harms most."""
        move, count = Point(scaling, directions @ mix, move=True), 4 * len(mix) + 20

        def part(block: Block) -> list[tuple[float, Block]]:
            growth = loss.growth(move.scores(block), block.target)
            least = growth.min(axis=1)
            worst = np.argsort(least)[:count]
            return [(growth.max(initial=0.0), block.rows(np.sort(worst[least[worst] < -LEVEL])))]

        peaks, violators = zip(*risk.rows.total(part), strict=True)
        return max(peaks), growths(Block.stack(violators))

    limits = _cone(problem.nonsmooth, directions)
    # The located point has usually run along such a direction already.
    mix = np.linalg.lstsq(directions, theta)[0]
    mix /= np.abs(mix).max() or 1.0
    peak, violations = judged(mix)
    if not len(violations) and peak > GROWING and (limits @ mix >= -LEVEL).all():
        return directions @ mix
    total = risk.rows.total(lambda block: growths(block).sum(axis=0))
    for _ in range(MAX_PROGRAMS):
        limits = np.vstack([limits, violations])
        options = {"primal_feasibility_tolerance": 1e-10}
        mix = linprog(-total, -limits, np.zeros(len(limits)), bounds=(-1, 1), options=options).x
        if mix is None or total @ mix <= GROWING:
            return None
        peak, violations = judged(mix)
        if not len(violations):
            return directions @ mix if peak > GROWING else None
        if (violations @ mix).min() >= (limits @ mix).min(initial=0.0):
            return None  # only rows that the program has already met, to within its own tolerance
    return None


def _cone(nonsmooth: NonsmoothTerm, directions: Array) -> Array:
    """Rows r with r·mix ≥ 0 for the mixes of directions that the constraints allow without end."""
    across = nonsmooth.matrix @ directions
    return np.vstack(
        [
            directions[nonsmooth.lower == 0],
            -directions[nonsmooth.upper == 0],
            -across,
            across[nonsmooth.equal],
        ]
    )
