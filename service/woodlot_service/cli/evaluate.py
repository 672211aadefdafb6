"""`woodlot evaluate`: measures a model on a labelled table, alone or against a second model."""

from typing import Annotated

import typer

from woodlot_service.cli import options
from woodlot_service.cli.jobs import follow_or_cancel
from woodlot_service.cli.metrics import show_report
from woodlot_service.cli.options import connected, listed, option, reading_fields
from woodlot_service.cli.output import show_json, warn


def evaluate(
    context: typer.Context,
    model: options.ModelName,
    file: options.TableFile,
    against: Annotated[
        str | None, option("MODEL", "A second model, to compare with on the same rows.")
    ] = None,
    slices: Annotated[
        list[str] | None, option("A,B", "Columns to break the metrics down by.")
    ] = None,
    as_json: options.AsJson = False,
    sheet: options.Sheet = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    header_lines: options.HeaderLines = None,
    quotes: options.Quotes = None,
    keep_all_rows: options.KeepAllRows = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    missing: options.Missing = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
) -> None:
    """Measure a model on a table that has the target. The table is stored as a dataset."""
    from woodlot_service.client import RefusedError

    with connected(url, api_key) as client:
        dataset = client.upload(file, **reading_fields(context))
        try:
            job = client.evaluate(
                model, dataset.id, against=against, slices=listed(slices), wait=False
            )
        except RefusedError:
            client.delete_dataset(dataset.id)
            raise
        job = follow_or_cancel(client, job)
        report = client.metrics(job.id)
        warn(warning for warning in report.warnings if warning not in job.warnings)
        show_json(report) if as_json else show_report(client, report, None)
