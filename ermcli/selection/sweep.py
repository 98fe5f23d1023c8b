"""What every search over λ shares: its options, and solves that each start from the one before."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ermcli.errors import ErmError, NoOptimumError, UsageError
from ermcli.model.options import Options
from ermcli.model.trainer import Solutions, Trainer
from ermcli.objective.classification import ZeroOne
from ermcli.objective.penalties import L2, NoPenalty
from ermcli.objective.registry import find_loss
from ermcli.selection.grid import Lambdas, check_lambdas
from ermcli.selection.workers import Tick


def search_options(keywords: dict[str, Any], lambdas: Lambdas) -> tuple[Options, list[str]]:
    """Options for a search over λ, and a note if the penalty was chosen for the user."""
    check_lambdas(lambdas)
    for name in ("lam", "C"):
        if keywords.get(name) is not None:
            raise UsageError(f"{name!r} fixes λ, which is searched for here. Give 'lambdas' in its place.")
    keywords, notes = with_penalty(keywords)
    options = Options.of(**keywords)
    if lambdas is not None and not options.penalised:
        raise UsageError("--lambdas does not apply with no penalty. Add --reg l2 or l1, or leave it out.")
    return options, notes


def with_penalty(keywords: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Without a penalty there is no λ to search for, so none is used only if it is asked for."""
    model = keywords.get("model")
    if keywords.get("reg") is not None or (model and Options.of(model=model).reg):
        return keywords, []
    if model and model.strip().lower() == "ols":
        return keywords | {"reg": NoPenalty.name}, []
    return keywords | {"reg": L2.name}, [f"The penalty is {L2.name} by default; --reg sets another."]


def for_many_fits(options: Options, fits: int) -> Options:
    """Each fit stops at the first point that certifies, or else at its share of the time limit."""
    if options.loss and find_loss(options.loss) is ZeroOne:
        options = options.with_solving(time_limit=options.settings.time_limit / fits)
    return options.with_solving(sweep=True)


def sweep(
    trainer: Trainer, lambdas: Sequence[float], tick: Tick, start: Solutions | None = None
) -> Iterator[Solutions]:
    for lam in lambdas:
        with located(f"At λ = {lam:.6g}" if lam else "", NoOptimumError):
            start = trainer.solve(lam, start)
        tick()
        yield start


@contextmanager
def located(place: str, kind: type[ErmError] = ErmError) -> Iterator[None]:
    """Say in which of many fits an error arose."""
    try:
        yield
    except kind as error:
        if place:
            error.args = (f"{place}: {error}",)
        raise
