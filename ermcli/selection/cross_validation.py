"""`ermcli.cv`: choose λ on held-out folds, then refit on all the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.source import open_table
from ermcli.data.survey import survey_table
from ermcli.errors import UsageError, suggestion
from ermcli.model.model import Model
from ermcli.model.options import Options
from ermcli.model.trainer import Trainer
from ermcli.progress import report
from ermcli.selection.folds import check_fold_count, make_folds
from ermcli.selection.grid import Lambdas, make_grid, most_values
from ermcli.selection.scoring import OWN_LOSS, find_metric, mean_and_error
from ermcli.selection.sweep import for_many_fits, search_options
from ermcli.selection.validator import Trial, Validator
from ermcli.selection.workers import check_jobs
from ermcli.solve.solver import one_blas_thread

RULES = ("min", "1se")
MOST_EXTENSIONS = 8
STRETCH = 5  # values of λ between two looks at whether the risk is clearly rising
# Scores this close, as a share of their size, are equal: the fits are no more exact than that.
LEVEL = 1e-7


@dataclass(frozen=True)
class Search:
    trials: list[Trial]  # largest λ first
    masses: Array  # of the folds' held-out rows

    def joined(self, more: list[Trial]) -> "Search":
        return replace(self, trials=sorted(self.trials + more, key=lambda trial: -trial.lam))

    @property
    def curve(self) -> tuple[Array, Array]:
        """The held-out risk at each λ, and its standard error."""
        risks, errors = mean_and_error(np.array([trial.scores for trial in self.trials]), self.masses)
        return np.where(np.isnan(risks), np.inf, risks), errors

    def chosen(self, rule: str = "min") -> int:
        """The position of the largest λ that is as good as the best, or within its standard error."""
        risks, errors = self.curve
        best = risks.argmin()
        allowance = max(LEVEL * risks[best], errors[best] if rule == "1se" else 0.0)
        return int(np.argmax(risks <= risks[best] + allowance))

    @property
    def open_edge(self) -> int | None:
        """The end of the grid, 0 or −1, at which the risk is lowest and still falling."""
        risks = self.curve[0]
        for edge, others in ((0, risks[1:]), (-1, risks[:-1])):
            if len(others) and risks[edge] * (1 + LEVEL) < others.min():
                return edge
        return None

    @property
    def is_overfitting(self) -> bool:
        risks, errors = self.curve
        return bool(risks[-1] > risks.min() + errors[risks.argmin()])


@one_blas_thread()
def cv(
    data: Any,
    *,
    lambdas: Lambdas = None,
    folds: int | None = None,
    ordered: bool = False,
    rule: str | None = None,
    metric: str = OWN_LOSS.name,
    jobs: int | None = None,
    **keywords: Any,
) -> Model:
    """The model at the λ that cross-validation chooses, refitted on all the rows.

    Its `extras["cv"]` holds the held-out risk at each λ, and `extras["selection"]` the choice.
    `data` and the other keywords are those of `ermcli.fit`.
    """
    options, notes = search_options(keywords, lambdas)
    count, measure = check_fold_count(folds), find_metric(metric)
    check_jobs(jobs)
    check_rule(rule, options.penalised)
    with open_table(data, options.read, options.columns) as table:
        survey = survey_table(table, options.columns)
        whole = Trainer(survey, for_folds(options, count, lambdas))
        validator = Validator(survey, whole, make_folds(survey, whole, count, ordered), measure, jobs)
        search, remarks = tune(validator, lambdas, "Cross-validating")
        extras = _extras(search, validator, rule or "min")
        del validator  # the refit need not share memory with the folds
        report("Refitting on all the rows")
        lam = search.trials[search.chosen(rule or "min")].lam
        if not whole.objective.loss.convex:
            options = options.with_solving(time_limit=options.settings.time_limit / 2)
        final = whole.with_solving(options.solving)
        return replace(final.model(lam, final.solve(lam), notes + remarks), extras=extras)


def check_rule(rule: str | None, penalised: bool) -> None:
    if rule not in (None, *RULES):
        raise UsageError(f"There is no --rule called {rule!r}. {suggestion(str(rule), RULES)}")
    if rule and not penalised:
        raise UsageError("--rule chooses λ, and there is no penalty. Add --reg l2 or l1, or leave it out.")


def for_folds(options: Options, folds: int, lambdas: Lambdas) -> Options:
    """The folds share half of any time limit."""
    return for_many_fits(options, 2 * folds * (most_values(lambdas) if options.penalised else 1))


def tune(validator: Validator, lambdas: Lambdas, activity: str) -> tuple[Search, list[str]]:
    """Scores along the grid, which grows while the best λ is at its edge; and notes on that."""
    grid = make_grid(validator.guide, lambdas)
    search = Search(validator.try_out(grid.first_round, activity), validator.masses)
    while (rest := [lam for lam in grid.values if lam < search.trials[-1].lam]) and not search.is_overfitting:
        search = search.joined(validator.try_out(rest[:STRETCH], f"{activity}, from λ = {rest[0]:.3g}"))
    for rule in RULES:
        at = search.chosen(rule)
        near = search.trials[max(at - 1, 0) : at + 2]
        tried = [trial.lam for trial in near]
        if skipped := [lam for lam in grid.values if tried[-1] < lam < tried[0] and lam not in tried]:
            search = search.joined(validator.try_out(skipped, f"{activity}, near the best"))
    # Against the clock, one more stretch is all that the time limit allows.
    extensions = 0 if grid.is_given else MOST_EXTENSIONS if validator.whole.objective.loss.convex else 1
    for _ in range(extensions):
        if (edge := search.open_edge) is None:
            break
        values = grid.beyond(search.trials[edge].lam, upward=edge == 0)
        search = search.joined(validator.try_out(values, f"{activity}, beyond the grid"))
    if (edge := search.open_edge) is None:
        return search, []
    end, further = ("largest", "larger") if edge == 0 else ("smallest", "smaller")
    return search, [f"The best λ is the {end} tried; {further} --lambdas may do better."]


def _extras(search: Search, validator: Validator, rule: str) -> dict[str, Any]:
    metric, trials = validator.metric, search.trials
    entries = [
        {
            "lambda": trial.lam,
            "risk": risk,
            "se": error,
            "training": float(trial.training.mean()),
            "nonzero": float(trial.nonzero.mean()),
            "folds": trial.scores.tolist(),
        }
        for trial, risk, error in zip(trials, *(each.tolist() for each in search.curve), strict=True)
    ]
    selection = {
        "folds": validator.folds.description,
        "metric": metric.name,
        "measure": metric.title_for(validator.whole.objective.loss),
        "rule": rule,
        **{f"lambda_{name}": trials[search.chosen(name)].lam for name in RULES},
    }
    return {"selection": selection, "cv": entries}
