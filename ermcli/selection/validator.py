"""Held-out scores of one objective, fold by fold, at any values of λ."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.encode import encode
from ermcli.data.parts import Parts
from ermcli.data.survey import Survey
from ermcli.model.trainer import Solutions, Trainer
from ermcli.selection.folds import Folds
from ermcli.selection.gram import condensed, summarise
from ermcli.selection.scoring import MAE, Metric
from ermcli.selection.sweep import located, sweep
from ermcli.selection.workers import Tick, copies_that_fit, run_all, thread_count

WEIGHTS_AT_ONCE = 2_500_000


@dataclass(frozen=True)
class Trial:
    """One λ, with a value for each fold."""

    lam: float
    scores: Array
    training: Array  # the risk under the model's own loss
    nonzero: Array


@dataclass(frozen=True)
class _Fold:
    trainer: Trainer
    held_out: Parts[Block]


class Validator:
    """Each fold learns its fills, levels, scales and defaults from its own training rows."""

    def __init__(
        self, survey: Survey, whole: Trainer, folds: Folds, metric: Metric, jobs: int | None
    ) -> None:
        metric.check(whole.objective.loss)
        metric.check_folds(folds)
        self.survey, self.whole, self.folds, self.metric = survey, whole, folds, metric
        # Gaps are filled differently in each fold, so then no moments can be shared.
        self.summary = None if survey.tally.gaps.any() else summarise(whole, folds)
        self.guide = whole.with_rows(self.summary.whole) if self.summary else condensed(whole)
        self.threads = thread_count(self.guide if self.summary else whole, jobs)
        self.masses = folds.masses(whole.rows)
        self._keeps_folds = copies_that_fit(whole) >= folds.count
        self._kept: dict[int, _Fold] = {}
        self._lowest: dict[int, tuple[float, Solutions]] = {}

    def try_out(self, lambdas: Sequence[float], activity: str) -> list[Trial]:
        """`lambdas` fall. If they carry on from earlier ones, so do the warm starts."""
        work = partial(self._scores, lambdas)
        found = np.array(run_all(work, range(self.folds.count), self.threads, activity, len(lambdas)))
        return [Trial(lam, *found[:, :, at].T) for at, lam in enumerate(lambdas)]

    def _scores(self, lambdas: Sequence[float], index: int, tick: Tick) -> Array:
        lowest, start = self._lowest.get(index, (np.inf, None))
        carries_on = lambdas[0] < lowest
        start = start if carries_on else None
        with located(f"In fold {index + 1} of {self.folds.count}"):
            fold = self._kept.get(index) or self._fold(index)
            trainer, pieces = fold.trainer, []
            size = len(trainer.encoding.names) * len(trainer.encoding.classes or "1")
            step = max(1, WEIGHTS_AT_ONCE // max(size, 1))
            for some in (lambdas[at : at + step] for at in range(0, len(lambdas), step)):
                found = list(sweep(trainer, some, tick, start))
                models, start = list(map(trainer.model, some, found)), found[-1]
                training = [model.risks["empirical"] for model in models]
                nonzero = [np.count_nonzero(model.coefficients) for model in models]
                pieces.append(np.array([self.metric.measure(models, fold.held_out), training, nonzero]))
        if carries_on and start:
            self._lowest[index] = (lambdas[-1], start)
        if self._keeps_folds:
            self._kept[index] = fold
        return np.hstack(pieces)

    def _fold(self, index: int) -> _Fold:
        folds, summary, table = self.folds, self.summary, self.survey.table
        if summary and (rows := summary.training(folds, index)):
            if self.metric is MAE:
                held_out = self.whole.rows.view(partial(_chosen, wanted=folds.held_out(index)))
            else:
                held_out = summary.slices[folds.tested(index)].rows()
            return _Fold(self.whole.with_rows(rows), held_out)
        trainer = Trainer(self.survey.on(table.subset(folds.training(index).__getitem__)), self.whole.options)
        held_out = encode(table.subset(folds.held_out(index).__getitem__), trainer.encoding)
        return _Fold(condensed(trainer) if self.guide is not self.whole else trainer, held_out)


def _chosen(block: Block, wanted: Array) -> Block:
    return block.rows(np.flatnonzero(wanted[block.ids]))
