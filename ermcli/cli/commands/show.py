import ermcli
from ermcli.cli.command import command
from ermcli.cli.options import MODEL
from ermcli.cli.output import FORMAT, SAVE_RISKS, SAVE_WEIGHTS, Output, plot


@command(MODEL, FORMAT, SAVE_WEIGHTS, SAVE_RISKS, plot("the weights"))
def show(model: str, output: dict[str, str]) -> None:
    """Print a saved model's tables.

    Examples:
      erm show model.json
      erm show model.json --format csv --plot weights.png
    """
    Output(output, inputs=[model]).deliver(ermcli.load(model))
