"""What every search over λ shares: its options, and solves that each start from the one before."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from ermcli.data.wording import listed
from ermcli.errors import ErmError, NoOptimumError, SeparationError, UsageError
from ermcli.model.options import Options
from ermcli.model.solutions import Solutions
from ermcli.model.trainer import Trainer
from ermcli.objective.losses.classification import ZeroOne
from ermcli.objective.penalties.named import L2, NoPenalty
from ermcli.objective.registry import find_loss
from ermcli.selection.grid import Lambdas, check_lambdas
from ermcli.selection.workers import Tick

Error = TypeVar("Error", bound=ErmError)

# A fit that fails has tried every method, so it is slow. After this many in a row, a sweep tries no more.
MOST_FAILURES_IN_A_ROW = 10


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
    if Options.of(
        **{name: keywords.get(name) for name in ("auto", "formula", "reg", "model")}
    ).has_own_strengths:
        is_shared = any(keywords.get(name) for name in ("standardize", "penalty_factor", "C"))
        if keywords.get("auto") or not (is_shared or (model and model.strip().lower() == "ols")):
            return keywords, []
    if keywords.get("reg") is not None or (model is not None and Options.of(model=model).reg):
        return keywords, []
    if (model and model.strip().lower() == "ols") or Options.of(penalty=keywords.get("penalty")).penalised:
        return keywords | {"reg": NoPenalty.name}, []
    return keywords | {"reg": L2.name}, [f"The penalty is {L2.name} by default; --reg sets another."]


def for_many_fits(options: Options, fits: int) -> Options:
    """Each fit stops at the first point that certifies, or else at its share of the time limit."""
    if options.loss and find_loss(options.loss) is ZeroOne:
        options = options.with_solving(time_limit=options.settings.time_limit / fits)
    return options.with_solving(sweep=True, fits=fits)


def sweep(
    trainer: Trainer, lambdas: Sequence[float], tick: Tick, start: Solutions | None = None
) -> Iterator[Solutions | NoOptimumError]:
    """For each λ, its certified solutions, or the reason why there are none."""
    failures: list[NoOptimumError] = []  # since the last success
    path = trainer.path(lambdas, start)
    for at in range(len(lambdas)):
        # Unpenalised columns that separate the classes do so at every λ.
        is_hopeless = any(isinstance(failure, SeparationError) for failure in failures)
        if not is_hopeless and len(failures) < MOST_FAILURES_IN_A_ROW:
            try:
                start, failures = next(path), []
            except NoOptimumError as error:
                failures.append(error.with_traceback(None))  # its frames hold arrays as long as the table
                path = trainer.path(lambdas[at + 1 :], start)
        tick()
        yield failures[-1] if failures else start or ()


def located(error: Error, *places: str) -> Error:
    """The error, saying in which of many fits it arose."""
    if place := ", ".join(filter(None, places)):
        error.args = (f"{place[0].upper()}{place[1:]}: {error}",)
    return error


def at_lambda(lam: float) -> str:
    return f"at λ = {lam:.6g}" if lam else ""


def left_out_note(lambdas: Sequence[float], where: str = "") -> str:
    values = listed([f"{lam:.3g}" for lam in lambdas])
    return f"Left out λ = {values}, where no certified optimum was found{where}."
