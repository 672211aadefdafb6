"""`woodlot evaluate`: measures a model on a labelled table, alone or against a second model."""

from typing import TYPE_CHECKING, Annotated, Any

from woodlot_service.cli.connection import with_client
from woodlot_service.cli.jobs import follow_or_cancel
from woodlot_service.cli.metrics import show_report
from woodlot_service.cli.options import AsJson, ModelName, TableFile, listed, option
from woodlot_service.cli.output import show_json, warn

if TYPE_CHECKING:
    from woodlot_service.client import Client


@with_client
def evaluate(
    client: "Client",
    reading: dict[str, Any],
    model: ModelName,
    file: TableFile,
    against: Annotated[
        str | None, option("MODEL", "A second model, to compare with on the same rows.")
    ] = None,
    slices: Annotated[
        list[str] | None, option("A,B", "Columns to break the metrics down by.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on a table that has the target. The table is stored as a dataset."""
    from woodlot_service.client import RefusedError

    dataset = client.upload(file, **reading)
    try:
        job = client.evaluate(model, dataset.id, against=against, slices=listed(slices), wait=False)
    except RefusedError:
        client.delete_dataset(dataset.id)
        raise
    job = follow_or_cancel(client, job)
    report = client.metrics(job.id)
    warn(warning for warning in report.warnings if warning not in job.warnings)
    show_json(report) if as_json else show_report(client, report, None)
