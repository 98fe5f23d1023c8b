from typing import Any

from ermcli.cli.command import OptionGroup, command, option
from ermcli.cli.options import CHOICE, COLUMNS, DATA, DETAILS, PATH, READING, SOLVING, SPLITTING, STRENGTH
from ermcli.cli.output import FORMAT, SAVE_MODEL, SAVE_RISKS, SAVE_WEIGHTS, Output

TESTING = OptionGroup(
    "Held-out risk",
    lambda: [
        option("--test", type=PATH, metavar="FILE", help="Show the risk on this table too."),
        option(
            "--holdout", type=float, metavar="FRACTION", help="Keep this share of the rows back to test on."
        ),
    ],
    "keywords",
)
OUTPUT = (FORMAT, SAVE_MODEL, SAVE_WEIGHTS, SAVE_RISKS)


@command(DATA, CHOICE, STRENGTH, *OUTPUT, COLUMNS, DETAILS, TESTING, SPLITTING, READING, SOLVING)
def fit(data: tuple[str, ...], keywords: dict[str, Any], output: dict[str, str]) -> None:
    """Fit a model, and print its weights and risks.

    Minimises (1/n) Σ loss + λ r(w) and certifies the optimum. DATA is CSV, TSV,
    Parquet, xlsx or LIBSVM: files, a glob, a folder, or - for standard input.

    Examples:
      erm fit churn.csv --loss hinge --reg l2 -o model.json
      erm fit houses.csv --target price --model lasso --standardize --holdout 0.2
      erm fit claims.csv --loss poisson --exposure years --format json
    """
    results = Output(output, inputs=[*data, keywords.get("test")])
    from ermcli.model import fitting

    results.deliver(fitting.fit(list(data), **keywords))
