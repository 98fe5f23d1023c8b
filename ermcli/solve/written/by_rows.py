"""One conic program with the true loss of some rows: all of them, or those that a reduction keeps."""

import time
from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from ermcli import progress
from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.objective.losses.written import WrittenLoss
from ermcli.solve.methods.conic import design_matrix
from ermcli.solve.methods.method import log_step
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.written.conic_form import ConicForm, compiled
from ermcli.solve.written.conic_solve import POINT, UNBOUNDED, Answer
from ermcli.solve.written.state import ConicIterate, WrittenProblem

NAME = "cvxpy"


def on_all_rows(problem: WrittenProblem, iterate: ConicIterate) -> ConicIterate:
    return on_rows(problem, iterate, Block.of_all(problem.risk.rows))


def on_rows(problem: WrittenProblem, iterate: ConicIterate, rows: Block, zoom: float = 1.0) -> ConicIterate:
    """`rows` are all the problem's. The optimum is about `zoom` units away; if found, it is `finished`."""
    progress.report(f"Stating {len(rows):,} rows in cvxpy")
    began, risk, restated = time.perf_counter(), problem.risk, problem.restated
    own, iterate = problem.with_model(risk.rest), replace(iterate, finished=False)
    centre = np.zeros(own.size)
    if zoom < 1 and iterate.answer is not None:
        centre = iterate.answer.x
    scores = risk.at(restated.theta_of(centre)).scores(rows)
    row_weights, reach = rows.weighted(np.ones(len(rows))) / risk.mass, zoom * restated.reach
    if (losses := _losses(problem, rows, scores, row_weights / (zoom * restated.size), reach)) is None:
        return iterate
    design = design_matrix(problem.scaled, rows) @ sparse.diags_array(restated.unit / restated.reach)
    answer = problem.minimised(own.about(centre, zoom).linked(losses, design), has_rows=True)
    if answer.kind == UNBOUNDED:
        return replace(iterate, heading=restated.move_of(answer.x))
    if answer.kind != POINT:
        return iterate
    slopes = (
        (answer.z[-scores.size :].reshape(scores.shape).T / row_weights).T * restated.size / restated.reach
    )
    answer = Answer(POINT, centre + zoom * answer.x[: own.size], answer.z[: len(own.bound)])
    point = problem.point_of(answer)
    multipliers = PerRow().overridden(rows.ids, _cleaned(problem, rows, point.scores(rows), slopes, reach))
    gap = problem.gap_of_rows(point, multipliers)
    log_step(f"{NAME} ({problem.solver})", problem.scaled, began, gap)
    moved = iterate.moved(point, NAME)
    return replace(
        moved,
        multipliers=multipliers,
        answer=answer,
        gap=gap,
        finished=True,
        heading=point.theta - iterate.theta,
    )


def _losses(
    problem: WrittenProblem, rows: Block, scores: Array, costs: Array, reach: float
) -> ConicForm | None:
    """As a function of how far each score moves, in units of `reach`."""
    loss, moves = problem.risk.loss, cp.Variable(scores.size)
    moved = scores + reach * (moves if scores.ndim == 1 else moves.reshape(scores.shape, order="C"))
    if isinstance(loss, WrittenLoss):
        each = loss.expression_near(moved, rows.target, scores[:, None] + reach * np.array([0.0, -1, 1]))
    else:
        each = loss.expression(moved, rows.target, reach)
    return compiled(moves, costs @ each, [])


def _cleaned(problem: WrittenProblem, rows: Block, scores: Array, slopes: Array, reach: float) -> Array:
    """A solver leaves each multiplier a little off. Well within a straight piece, the true one is known."""
    loss = problem.risk.loss
    if scores.ndim == 1:
        slopes = np.clip(
            slopes, *(loss.derivatives(scores + side, rows.target)[0] for side in (-reach, reach))
        )
    return loss.clip(slopes, rows.target)
