"""`woodlot predict`: scores a table with a stored model."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from woodlot_service.cli import options
from woodlot_service.cli.options import connected, listed, option, reading_fields
from woodlot_service.cli.output import show, show_json, tell, warn


def predict(
    context: typer.Context,
    model: options.ModelName,
    file: options.TableFile,
    output: Annotated[
        Path | None,
        option("FILE", "The CSV or xlsx to write; by default stdout.", "--output", "-o"),
    ] = None,
    keep: Annotated[
        list[str] | None, option("A,B", "The columns to copy. By default all, or none in JSON.")
    ] = None,
    threshold: Annotated[
        float | None, option("SCORE", "Call a row positive from this score, not the model's own.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say what each column adds to each score.")
    ] = False,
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
    """Score a table. The CSV has its columns, then the prediction and any probabilities."""
    if as_json and output:
        raise typer.BadParameter("--json goes to stdout, so redirect that", param_hint="--output")
    fields = reading_fields(context) | {"threshold": threshold, "explain": explain}
    if keep:
        fields["keep"] = listed(keep)
    with connected(url, api_key) as client:
        if as_json:
            predictions = client.predict(model, file, **fields)
            warn(predictions.warnings)
            show_json(predictions)
        elif output and output != Path("-"):
            warn(client.predict_to_file(model, file, output, **fields))
            tell(f"Wrote {output}")
        else:
            # The reply goes to a file first, so that a truncated reply prints nothing.
            with tempfile.TemporaryDirectory() as scratch:
                scored = Path(scratch, "scored.csv")
                warn(client.predict_to_file(model, file, scored, **fields))
                _print_file(scored)


def _print_file(path: Path) -> None:
    with path.open("rb") as file:
        if sys.stdout.isatty():
            for line in file:
                show(line.decode().rstrip("\r\n"))
        else:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
