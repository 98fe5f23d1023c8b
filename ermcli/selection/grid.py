"""The values of λ to try, from the model with no weights down to a nearly unpenalised one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ermcli.data.terms.pieces import Storage
from ermcli.errors import UsageError
from ermcli.model.defaults import counted_rows, target_deviation
from ermcli.model.fences import is_robust, target_fences
from ermcli.model.trainer import Trainer
from ermcli.objective.losses.loss import RegressionLoss
from ermcli.objective.losses.regression import Squared

Lambdas = int | float | Sequence[float] | None  # a count, or the values

MAX_LAMBDAS = 10_000
SQUARED_COUNT, LEAST_COUNT, MOST_COUNT, NONCONVEX_COUNT = 100, 30, 50, 8
PER_DECADE = 3
COSTLY_WEIGHTS = 700
# Above this many times the λ of `_finest_lambda`, only the columns in the largest units have any weight.
COARSE_ABOVE = 100
# How far the grid goes below the λ at which the columns in the smallest units start to count.
WIDE_DEPTH, CLASS_DEPTH, NUMBER_DEPTH = 1e-2, 1e-3, 1e-4
FINEST_MULTIPLIER = 100.0  # stands for that λ where the data chose each term's strength


@dataclass(frozen=True)
class Grid:
    values: list[float]  # largest first
    is_given: bool = False  # by the user, as a list
    essential: int | None = None  # past this many, a search may stop once it is clearly overfitting
    coarse: int = 0  # the first so many move only the columns in the largest units, so a search skims them

    @property
    def first_round(self) -> list[float]:
        return self.values[: self.coarse : PER_DECADE] + self.values[self.coarse : self.essential]

    def beyond(self, edge: float, upward: bool) -> list[float]:
        """About one more decade at the same spacing, largest first."""
        step = self.values[0] / self.values[1]
        steps = np.arange(1, min(math.ceil(1 / math.log10(step)), len(self.values)) + 1)
        return (edge * step ** (steps[::-1] if upward else -steps)).tolist()


def check_lambdas(lambdas: Lambdas) -> None:
    if isinstance(lambdas, Integral):
        if not 2 <= int(lambdas) <= MAX_LAMBDAS:
            raise UsageError(
                f"--lambdas as a count must be from 2 to {MAX_LAMBDAS:,}, not {lambdas}. "
                "For one value of λ, write it with a point, such as 1.0."
            )
    elif lambdas is not None:
        values = np.atleast_1d(np.asarray(lambdas, dtype=float))
        if not 1 <= len(values) <= MAX_LAMBDAS:
            raise UsageError(f"--lambdas takes from 1 to {MAX_LAMBDAS:,} values, not {len(values):,}.")
        for value in values[~((values > 0) & (values < np.inf))][:1]:
            raise UsageError(f"--lambdas must be above 0 and finite, not {value:g}. For 0, use --reg none.")


def make_grid(trainer: Trainer, lambdas: Lambdas) -> Grid:
    if not trainer.options.penalised:
        return Grid([0.0], is_given=True)
    if not (lambdas is None or isinstance(lambdas, Integral)):
        return Grid(np.unique(np.asarray(lambdas, dtype=float))[::-1].tolist(), is_given=True)
    if is_robust(trainer.objective.loss) and (fences := target_fences(trainer.rows, trainer.encoding)):
        # This keeps each row's slope, and takes the outliers' distance out of the risk.
        trainer = trainer.with_rows(trainer.rows.view(fences.winsorised))
    is_wide = len(trainer.encoding.names) >= counted_rows(trainer.encoding)
    finest, top = _finest_lambda(trainer, is_wide), trainer.largest_lambda()
    if not 1e-12 * finest < top < np.inf:  # no column lowers the risk, so every λ gives the same model
        top = finest
    depth = WIDE_DEPTH if is_wide else CLASS_DEPTH if trainer.encoding.classes else NUMBER_DEPTH
    bottom = depth * min(top, finest)
    count = _count(trainer, math.log10(top / bottom)) if lambdas is None else int(lambdas)
    values = np.geomspace(top, bottom, count)
    # With many weights, the smallest values cost the most and are seldom chosen.
    objective = trainer.objective
    is_costly = len(trainer.encoding.names) > COSTLY_WEIGHTS and not isinstance(objective.loss, Squared)
    may_stop = lambdas is None and (is_costly or (is_wide and objective.penalty.sparse))
    essential = int(np.count_nonzero(values >= bottom / math.sqrt(depth))) if may_stop else None
    coarse = (
        int(np.count_nonzero(values > COARSE_ABOVE * finest))
        if lambdas is None and count > NONCONVEX_COUNT
        else 0
    )
    return Grid(values.tolist(), essential=essential, coarse=coarse)


def most_values(lambdas: Lambdas) -> int:
    """The size of the grid for a loss that is not convex, whose fits share a time limit."""
    if lambdas is None:
        return NONCONVEX_COUNT
    return int(lambdas) if isinstance(lambdas, Integral) else np.size(lambdas)


def _count(trainer: Trainer, decades: float) -> int:
    objective = trainer.objective
    if not (objective.loss.convex and objective.penalty.convex):
        return NONCONVEX_COUNT
    if isinstance(objective.loss, Squared) and not trainer.problem.is_written:
        return SQUARED_COUNT
    return min(max(math.ceil(PER_DECADE * decades), LEAST_COUNT), MOST_COUNT)


def _finest_lambda(trainer: Trainer, is_wide: bool) -> float:
    """The λ at which a full-sized effect of a column in small units costs as much as the null risk.

    On raw columns this can lie many decades below the λ at which the first weight appears.
    """
    if trainer.options.has_own_strengths:
        return FINEST_MULTIPLIER
    objective, encoding = trainer.objective, trainer.encoding
    # A rare level hardly varies, yet its weight is of the usual size.
    sizes = np.where(encoding.is_indicator, 0.5, trainer.deviations)
    sizes = sizes[sizes > 0]
    if objective.standardize or not len(sizes):
        size = 1.0
    else:
        size = np.median(sizes) if is_wide or encoding.width_of(Storage.SPARSE) else sizes.min()
    effect = target_deviation(trainer.rows) if isinstance(objective.loss, RegressionLoss) else 1.0
    risk = trainer.null_risk / len(trainer.solvers)
    with np.errstate(all="ignore"):
        lam = np.divide(risk, trainer.cost_of_weight(effect / size))
    return float(lam) if 1e-280 < lam < 1e280 else 1.0
