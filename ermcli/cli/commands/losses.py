from ermcli.cli.command import command
from ermcli.cli.output import FORMAT, Output


@command(FORMAT)
def losses(output: dict[str, str]) -> None:
    """List the losses and penalties with their formulas.

    Examples:
      erm losses
      erm losses --format json
    """
    from ermcli.model.file import json_text
    from ermcli.report import catalogue

    Output(output, inputs=[]).print(
        table=catalogue.summary, csv=catalogue.table().csv, json=lambda: json_text(catalogue.document())
    )
