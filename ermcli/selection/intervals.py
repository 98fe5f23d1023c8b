"""`ermcli.intervals`: a fit with standard errors and 95% intervals for its weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.survey import Survey
from ermcli.data.wording import named
from ermcli.errors import NoOptimumError, UsageError
from ermcli.model.estimate import TAIL
from ermcli.model.fitting import fit_then
from ermcli.model.model import Model
from ermcli.model.record import Intervals
from ermcli.model.trainer import Trainer
from ermcli.progress import report
from ermcli.selection import sandwich
from ermcli.selection.bootstrap import as_start, resampled_weights
from ermcli.selection.workers import check_jobs
from ermcli.solve.solver import one_blas_thread

DEFAULT_RESAMPLES, FEWEST_RESAMPLES, MAX_RESAMPLES = 200, 40, 100_000
MAX_RESAMPLED_WEIGHTS = 100_000_000
MOST_FAILED = 0.1


def intervals(data: Any, *, resamples: int | None = None, jobs: int | None = None, **keywords: Any) -> Model:
    """`ermcli.fit`, with `model.intervals` filled in. Giving `resamples` asks for the bootstrap."""
    check_jobs(jobs)
    if resamples is not None and not FEWEST_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise UsageError(
            f"--resamples must be from {FEWEST_RESAMPLES} to {MAX_RESAMPLES:,}, not {resamples}."
        )
    return fit_then(partial(_with_intervals, resamples=resamples, jobs=jobs), data, **keywords)


def _with_intervals(
    model: Model, trainer: Trainer, survey: Survey, resamples: int | None, jobs: int | None
) -> Model:
    is_smooth = resamples is None and sandwich.applies(trainer, model.objective.lam)
    found, notes = (is_smooth and _by_sandwich(model, trainer)) or _by_bootstrap(
        model, trainer, survey.table.size, resamples or DEFAULT_RESAMPLES, jobs
    )
    if survey.options.fold_by is not None:
        notes.append("The weights' intervals take the rows as independent, whatever their --fold-by group.")
    return replace(model, intervals=found, notes=model.notes + notes)


@one_blas_thread()
def _by_sandwich(model: Model, trainer: Trainer) -> tuple[Intervals, list[str]] | None:
    from scipy.special import stdtrit

    report("Measuring standard errors")
    solvers, by_class = trainer.solvers, []
    fixed = _fixed_columns(model, trainer)
    for at, solver in enumerate(solvers):
        own = (..., at) if len(solvers) > 1 else (...,)
        if not (found := sandwich.standard_errors(solver, model.coefficients[own], model.bias[own], fixed)):
            return None
        by_class.append(found[0][np.append(-1, model.encoding.order)])
        freedom = found[1]
    errors = by_class[0] if len(by_class) == 1 else np.column_stack(by_class)
    reach = stdtrit(freedom, 1 - TAIL) * errors
    unknown = np.isnan(errors[1:]).reshape(len(fixed), -1).any(axis=1) & ~fixed[model.encoding.order]
    names = [model.names[at] for at in np.flatnonzero(unknown)]
    notes = [f"There is no interval for {named(names)}, since a single row decides each."] if names else []
    return Intervals("sandwich", errors, model.estimates - reach, model.estimates + reach), notes


def _fixed_columns(model: Model, trainer: Trainer) -> Array:
    """A mask of those that were left out as constant or dependent, since a weight can also be 0 by chance."""
    names = model.encoding.names
    if model.coefficients.all():
        return np.zeros(len(names), dtype=bool)
    again = trainer.solve(0.0, as_start(model, len(trainer.solvers)))[0]
    left_out = {*again.constant, *again.dependent}
    return np.array([name in left_out for name in names], dtype=bool)


def _by_bootstrap(
    model: Model, trainer: Trainer, size: int, count: int, jobs: int | None
) -> tuple[Intervals, list[str]]:
    if count * model.estimates.size > MAX_RESAMPLED_WEIGHTS:
        raise UsageError(
            f"{count:,} resamples of {model.estimates.size:,} weights are over the limit of "
            f"{MAX_RESAMPLED_WEIGHTS:,} in all. Give fewer --resamples, or use fewer columns."
        )
    draws = np.array(resampled_weights(model, trainer, size, count, jobs))
    failure = f"{count - len(draws):,} of {count:,} resamples have no optimum"
    if len(draws) < (1 - MOST_FAILED) * count:
        raise NoOptimumError(
            f"{failure}, so there are no intervals. A class or a level may be too rare: merge it, "
            "or add a penalty with --reg l2."
        )
    notes = [f"{failure}, and were left out, so the intervals may be too narrow."] * (len(draws) < count)
    if model.objective.lam:
        notes.append("The intervals show how the penalised weights vary; they do not undo the shrinkage.")
    # At these positions, the share of resamples expected beyond each end is the tail itself.
    low, high = np.quantile(draws, [TAIL, 1 - TAIL], axis=0, method="weibull")
    return Intervals(
        "bootstrap", draws.std(axis=0, ddof=1), low, high, (draws != 0).mean(axis=0), len(draws)
    ), notes
