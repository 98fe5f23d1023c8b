"""The default penalty, and the fewest weights that need it for a finite optimum.

A set of unpenalised weights separates if the risk falls for ever along some direction within it (Albert and
Anderson 1984). Every larger set then separates too. So releasing weights from the penalty in a fixed order,
each unless it would separate, leaves a minimal set, whichever directions the solver happens to report.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.errors import NoOptimumError, SeparationError
from ermcli.model.defaults import row_count
from ermcli.model.fixed_effects import fixed_effect_columns
from ermcli.model.objective import class_positions
from ermcli.model.solutions import Solutions, joined
from ermcli.model.trainer import Trainer
from ermcli.objective.losses.loss import Loss, Saturating
from ermcli.objective.naming import EVERY_WEIGHT, pattern_for
from ermcli.objective.penalties.named import L2, NoPenalty
from ermcli.progress import listening, report
from ermcli.solve.problem import Problem
from ermcli.solve.solver import Solver

WIDEST_SEARCH = 10_000  # unpenalised weights, beside fixed effects
# The search's trial fits may take this many multiplications for each Newton step, in all.
SEARCH_WORK = 2e10
FEWEST_TRIALS, MOST_TRIALS = 24, 400
# With this many numbers' weights, and this few rows for each, only a few columns are sought.
MANY_WEIGHTS, ROWS_PER_WEIGHT, FEW_COLUMNS = 200, 10, 5
# An exempt weight whose effect on the score is larger than this is all but running away.
LARGEST_EFFECT = 10.0
MOST_FITTED_ALONE = 0.5  # of the weights, for a trial that leaves out the others
STRENGTH_DIGITS = 5  # effects that agree this far are tied, since the fit is no more exact
MAY_FALL, MAY_RISE, HELD = range(3)


def penalised_everywhere(trainer: Trainer) -> Trainer:
    """l2 on each number per standard deviation, and on each level as it is."""
    if trainer.options.has_own_strengths:
        return penalised_on(trainer, np.ones(len(trainer.encoding.names), dtype=bool))
    if not trainer.encoding.is_indicator.any():
        return trainer.with_penalty(L2.name, {}, standardize=True)
    return trainer.with_penalty(L2.name, _factors(trainer, ~trainer.encoding.is_indicator))


def penalised_on(trainer: Trainer, members: Array) -> Trainer:
    """The same penalty on the weights in this mask. The rest are exempt, or keep strengths of their own."""
    if trainer.options.has_own_strengths:  # λ is then 1, so the factors hold the usual 1/n
        added = _factors(trainer, members & ~_has_strength(trainer))
        added = {name: factor / row_count(trainer.encoding) for name, factor in added.items()}
        factors = {**trainer.objective.penalty_factors, **added}
        return trainer.with_objective(replace(trainer.objective, penalty_factors=factors))
    return trainer.with_penalty(L2.name, {EVERY_WEIGHT: 0.0} | _factors(trainer, members))


def smallest_separating_set(trainer: Trainer, runaway: list[str]) -> Array | None:
    """A mask of the weights to penalise, given those of one runaway direction.

    None if the search gives up, or if columns separate jointly and the rest would still nearly do so.
    """
    report("Finding the columns that separate")
    above, below, sizes = trainer.rows.total(
        partial(_signs_by_outcome, loss=trainer.objective.loss, classes=_classes(trainer))
    )
    has_strength = _has_strength(trainer)
    candidates = np.flatnonzero(~_separates_alone(trainer, above, below) & ~has_strength)
    is_eliminated = fixed_effect_columns(trainer.encoding) & (trainer.problem.classes == 1)
    if np.count_nonzero(~is_eliminated[candidates]) > WIDEST_SEARCH:
        return None
    search = _Search(trainer, runaway, _affordable_trials(trainer, len(candidates) + int(has_strength.sum())))
    waiting = []
    try:
        with listening(None):
            if len(candidates) and search.obstacle(candidates) is not None:
                waiting = [_release_order(trainer, candidates, (above + below).sum(axis=1) / sizes.sum())]
                if search.is_hopeless(waiting[0]):
                    return None
            while waiting and search.trials > 0:
                waiting += reversed(search.release(waiting.pop()))
            if waiting:
                return None
            effects = search.effects()
    except NoOptimumError:  # so near to separation that fits fail, and each failure is slow
        return None
    members, is_level = ~search.exempt & ~has_strength, trainer.encoding.is_indicator
    # A strong number is no reason to doubt a set of rare levels.
    is_judged = search.exempt & (is_level | (members & ~is_level)[candidates].any())
    nearly_separates = members[candidates].any() and (effects[is_judged] > LARGEST_EFFECT).any()
    return None if nearly_separates else members


class _Search:
    """Grows the set of exempt weights, which never separates."""

    def __init__(self, trainer: Trainer, runaway: list[str], trials: int) -> None:
        self.trainer, self.trials = trainer.with_solving({**trainer.options.solving, "sweep": True}), trials
        self.positions = {name: at for at, name in enumerate(trainer.encoding.names)}
        self.exempt = np.zeros(len(self.positions), dtype=bool)
        self._effects: Array | None = np.zeros(len(self.positions))
        self.separating = [np.array([self.positions[name] for name in runaway])]  # the sets seen to separate

    def effects(self) -> Array:
        """In the fit of all the weights, with these exempt."""
        if self._effects is None:
            trial = penalised_on(self.trainer, ~self.exempt)
            self._effects = _effects(trial, trial.solve(trial.default_lambda))
        return self._effects

    def release(self, batch: Array) -> list[Array]:
        """Exempts the whole batch, or else gives its two parts, to be tried in turn."""
        if (obstacle := self.obstacle(batch)) is None or len(batch) == 1:
            return []
        involved = np.flatnonzero(np.isin(batch, obstacle))
        return np.split(batch, [max(involved[len(involved) // 2] if len(involved) else 0, 1)])

    def is_hopeless(self, order: Array) -> bool:
        """Very many columns for the rows separate by their number alone (Cover 1965), and trials are slow."""
        encoding = self.trainer.encoding
        weights = int(np.count_nonzero(~encoding.is_indicator[order])) * self.trainer.problem.classes
        if weights <= max(MANY_WEIGHTS, encoding.rows_used / ROWS_PER_WEIGHT):
            return False
        return 2 * weights >= encoding.rows_used or self.obstacle(order[:-FEW_COLUMNS]) is not None

    def obstacle(self, batch: Array) -> Array | None:
        """Weights that would separate if the batch were exempt. If there are none, it becomes exempt."""
        exempt = self.exempt.copy()
        exempt[batch] = True
        if known := [each for each in self.separating if exempt[each].all()]:
            return min(known, key=len)
        self.trials -= 1
        trial = penalised_on(self.trainer, ~exempt)
        try:
            if _suits_fit_alone(trial, exempt):
                _fit_alone(trial, np.flatnonzero(exempt))
                self._effects = None
            else:
                self._effects = _effects(trial, trial.solve(trial.default_lambda))
        except SeparationError as error:
            self.separating.append(np.array([self.positions[name] for name in error.columns]))
        else:
            self.exempt = exempt
            return None
        return self.separating[-1]


def _suits_fit_alone(trial: Trainer, exempt: Array) -> bool:
    return not (trial.problem.constraints or trial.problem.written) and exempt.mean() <= MOST_FITTED_ALONE


def _fit_alone(trial: Trainer, columns: Array) -> None:
    """Penalised weights cannot run away, so a fit of just the exempt ones raises on any separation."""
    whole = trial.problem
    names = [whole.names[at] for at in columns]
    for solver in trial.solvers:
        rows = solver.problem.rows.view(partial(_on_columns, columns=columns))
        Solver(
            Problem(rows, names, whole.loss, NoPenalty(), whole.classes, whole.intercept), solver.settings
        ).solve(0.0)


def _on_columns(block: Block, columns: Array) -> Block:
    return replace(block, features=block.features.columns(columns))


def _has_strength(trainer: Trainer) -> Array:
    """The weights of s() and words(), which have a penalty already."""
    factors = trainer.problem.factors
    return np.zeros(len(trainer.encoding.names), dtype=bool) if factors is None else factors > 0


def _factors(trainer: Trainer, chosen: Array) -> dict[str, float]:
    encoding, variances = trainer.encoding, trainer.deviations**2
    factors = np.where(encoding.is_indicator | (variances == 0), 1.0, variances).tolist()
    positions = encoding.order[chosen[encoding.order]].tolist()
    return {pattern_for(encoding.names[at]): factors[at] for at in positions}


def _effects(trainer: Trainer, solutions: Solutions) -> Array:
    """The most that each level, or one standard deviation of each number, moves a score."""
    weights = joined(solutions).weights.reshape(len(trainer.deviations), -1)
    return np.abs(weights).max(axis=1) * np.where(trainer.encoding.is_indicator, 1.0, trainer.deviations)


def _affordable_trials(trainer: Trainer, columns: int) -> int:
    encoding, classes = trainer.encoding, trainer.problem.classes
    per_row = min(encoding.entries_per_row, columns) + 1
    work = encoding.rows_used * (per_row * classes) ** 2 + (columns * classes) ** 3 / 3
    return int(np.clip(SEARCH_WORK / work / len(trainer.solvers), FEWEST_TRIALS, MOST_TRIALS))


def _classes(trainer: Trainer) -> int:
    return len(trainer.encoding.classes or [])


def _outcomes(target: Array, loss: Loss, classes: int) -> Array:
    """Of three or more, the class. With one score, whether it may fall for ever, rise, or neither."""
    if classes > 2:
        return class_positions(target)
    may_fall, may_rise = (
        (cast(Saturating, loss).growth(np.full(len(target), way), target) >= 0).all(axis=1)
        for way in (-1.0, 1.0)
    )
    return np.where(may_fall, MAY_FALL, np.where(may_rise, MAY_RISE, HELD))


def _signs_by_outcome(block: Block, loss: Loss, classes: int) -> tuple[Array, Array, Array]:
    """The row weight of each column's positive cells by outcome, of its negative cells, and of all rows."""
    from scipy import sparse

    outcome = _outcomes(block.target, loss, classes)
    weights, count = block.weighted(np.ones(len(block))), len(block)
    by_outcome = sparse.csr_array((weights, (outcome, np.arange(count))), shape=(max(classes, 3), count))
    dense, stored, ramps = block.features.dense, block.features.sparse, block.features.ramps

    def totals(compare: Callable[[Any, int], Any]) -> Array:
        parts = [by_outcome @ compare(dense, 0)]
        if stored is not None:
            parts.append((by_outcome @ compare(stored, 0)).toarray())
        if ramps:  # they always have a strength, so they are never judged
            parts.append(np.zeros((by_outcome.shape[0], ramps.width)))
        return np.hstack(parts).T

    return totals(operator.gt), totals(operator.lt), by_outcome.sum(axis=1)


def _separates_alone(trainer: Trainer, above: Array, below: Array) -> Array:
    """Whether moving just this weight harms no row, as for a level with one class. It takes no fit."""
    has_above, has_below = above > 0, below > 0

    def may_rise(raised: Array, lowered: Array) -> Array:
        if _classes(trainer) <= 2:
            return ~(raised[:, MAY_FALL] | raised[:, HELD] | lowered[:, MAY_RISE] | lowered[:, HELD])
        # Some class has all the rows whose score rises, and none of those whose score falls.
        return ((raised.sum(axis=1, keepdims=True) == raised) & ~lowered).any(axis=1)

    rises, falls = may_rise(has_above, has_below), may_rise(has_below, has_above)
    if constraints := trainer.problem.constraints:
        matrix, equal = constraints.matrix, constraints.equal[:, None]
        rises &= ~(constraints.nonpos | ((matrix > 0) | (equal & (matrix != 0))).any(axis=0))
        falls &= ~(constraints.nonneg | ((matrix < 0) | (equal & (matrix != 0))).any(axis=0))
    if written := trainer.problem.written:  # only a fit can tell
        rises, falls = rises & ~written.named, falls & ~written.named
    return (rises | falls) & (has_above | has_below).any(axis=1)


def _release_order(trainer: Trainer, candidates: Array, nonzero_share: Array) -> Array:
    """Weights that bear on most rows come first, and among those the weakest, since few strong ones need
    the penalty. A baseline that has a weight comes last: penalising it anchors the other levels.
    """
    encoding, everywhere = trainer.encoding, penalised_everywhere(trainer)
    effects = _effects(trainer, everywhere.solve(everywhere.default_lambda))
    strength = np.round(effects / (effects.max() or 1.0), STRENGTH_DIGITS)
    reach = np.round(np.minimum(nonzero_share, 0.5), 12)
    reach[np.isin(encoding.names, [category.baseline_name for category in encoding.categories])] = 0.0
    order = np.lexsort((np.array(encoding.names), strength, -reach))
    return order[np.isin(order, candidates)]
