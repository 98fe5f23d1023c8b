from ermcli.cli.command import command
from ermcli.cli.output import FORMAT, Output, plot


@command(FORMAT, plot("the losses and the penalties' unit balls"))
def losses(output: dict[str, str]) -> None:
    """List the losses and penalties with their formulas.

    Examples:
      erm losses
      erm losses --format json
      erm losses --plot losses.png
    """
    from ermcli.model.file import json_text
    from ermcli.report import catalogue
    from ermcli.report.plots.catalogue import draw_catalogue

    results = Output(output, inputs=[])
    results.save(plot=results.drawn(draw_catalogue))
    results.print(
        table=catalogue.summary, csv=catalogue.table().csv, json=lambda: json_text(catalogue.document())
    )
