"""`woodlot predict`: scores a table with a stored model."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from woodlot_service.cli.connection import with_client
from woodlot_service.cli.jobs import progress_display
from woodlot_service.cli.options import FAILED, AsJson, ModelName, TableFile, listed, option, stop
from woodlot_service.cli.output import show, show_json, tell, warn

if TYPE_CHECKING:
    from woodlot_service.client import Client


@with_client
def predict(
    client: "Client",
    reading: dict[str, Any],
    model: ModelName,
    file: TableFile,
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
    interval: Annotated[
        float | None,
        option("COVERAGE", "Add bounds that hold this fraction of targets, such as 0.9."),
    ] = None,
    reasons: Annotated[
        int | None, option("COUNT", "Name the columns that raise each score or amount the most.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Give each column's contribution, and a text's words.")
    ] = False,
    no_log: Annotated[
        bool, typer.Option("--no-log", help="Keep these rows out of the model's monitors.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score a table. The CSV has its columns, then the prediction and any probabilities.

    With an exposure, the prediction is a total, and the rate and its contributions are per unit.

    Where explanation_scale is log_value, a column multiplies the prediction by its factor.

    With --explain, words_NAME lists the words that mattered most in the text column NAME.
    """
    if as_json and output:
        raise typer.BadParameter("--json goes to stdout, so redirect that", param_hint="--output")
    fields = reading | {"threshold": threshold, "interval": interval}
    fields |= {"reasons": reasons, "explain": explain or None, "log": False if no_log else None}
    if keep:
        fields["keep"] = listed(keep)
    if as_json:
        _print_json(client, model, file, fields)
    elif output and output != Path("-"):
        _write(client, model, file, output, fields)
        tell(f"Wrote {output}")
    else:
        # The reply goes to a file first, so that a truncated reply prints nothing.
        with tempfile.TemporaryDirectory() as scratch:
            _write(client, model, file, scored := Path(scratch, "scored.csv"), fields)
            _print_file(scored)


def _print_json(client: "Client", model: str, file: Path, fields: dict[str, Any]) -> None:
    from woodlot_service.client import RefusedError

    try:
        predictions = client.predict(model, file, **fields)
    except RefusedError as error:
        if error.code != "too_many_rows":
            raise
        stop(FAILED, f"{error}, or leave out --json, since CSV takes any number")
    warn(predictions.warnings)
    show_json(predictions)


def _write(client: "Client", model: str, file: Path, path: Path, fields: dict[str, Any]) -> None:
    with progress_display(client) as show_progress:
        warnings = client.predict_to_file(model, file, path, on_progress=show_progress, **fields)
    warn(warnings)


def _print_file(path: Path) -> None:
    with path.open("rb") as file:
        if sys.stdout.isatty():
            for line in file:
                show(line.decode().rstrip("\r\n"))
        else:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
