"""The options that path, cv, compare and curve share."""

from ermcli.cli.command import Option, OptionGroup, option
from ermcli.errors import UsageError


def _count_or_list(text: str) -> int | list[float]:
    try:
        return int(text) if text.strip().isdecimal() else [float(x) for x in text.split(",") if x.strip()]
    except ValueError:
        raise UsageError(f"--lambdas takes a count, or values such as 1,0.1,0.01; not {text!r}.") from None


def _grid() -> list[Option]:
    help = (
        "How many values of λ to try, or the values, such as 1,0.1,0.01. Default: worked out from the data."
    )
    return [option("--lambdas", metavar="N|LIST", convert=_count_or_list, help=help)]


def _rule() -> list[Option]:
    help = "min (the default) takes the best λ; 1se takes the largest within one standard error of it."
    return [option("--rule", metavar="NAME", offers=["min", "1se"], help=help)]


def metric(default: str) -> OptionGroup:
    names = ["loss", "error", "auc", "mse", "mae"]
    help = f"What held-out rows are scored by: {', '.join(names)}. Default: {default}."
    return OptionGroup(
        "Splitting",
        lambda: [option("--metric", metavar="NAME", offers=names, help=help)],
        "keywords",
    )


GRID = OptionGroup("Strength of the penalty", _grid, "keywords")
RULE = OptionGroup("Strength of the penalty", _rule, "keywords")
FOLDS = OptionGroup(
    "Splitting",
    lambda: [option("--folds", type=int, metavar="K", help="How many folds. Default 5.")],
    "keywords",
)
JOBS = OptionGroup(
    "Solving",
    lambda: [
        option("--jobs", type=int, metavar="N", help="At most this many fits at once. Default: the cores.")
    ],
    "keywords",
)
