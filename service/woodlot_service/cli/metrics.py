"""`woodlot metrics`"""

from typing import Annotated

import typer

from woodlot_service.cli.connecting import connected
from woodlot_service.cli.options import ApiKey, AsJson, Url, option
from woodlot_service.cli.output import show_json, warn
from woodlot_service.cli.report import show_report


def metrics(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model's id or alias, or an evaluation's id.")
    ],
    threshold: Annotated[
        float | None, option("SCORE", "What if rows were positive from this score?")
    ] = None,
    beta: Annotated[
        float | None, option("NUMBER", "How much recall outweighs precision in F-beta.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Show how a model did on held-out rows."""
    from woodlot_service.client import RefusedError

    with connected(url, api_key) as client:
        report = client.metrics(model, threshold=threshold, beta=beta)
        warn(report.warnings)
        if as_json:
            show_json(report)
            return
        try:
            trained = client.model(report.id)
        except RefusedError as error:
            if error.code != "model_not_found":
                raise
            trained = None
        show_report(report, trained)
