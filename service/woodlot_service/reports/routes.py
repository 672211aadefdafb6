"""The routes of a report, of the held-out scores behind it, and of the metrics' definitions."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from woodlot.base.warnings import WarningItem
from woodlot.evaluation import METRICS, Report
from woodlot.evaluation.metrics import MetricDirection, MetricFormat, MetricProminence
from woodlot.schema import ColumnType, Label, Task
from woodlot.schema.labels import probability_column
from woodlot_service.backend import Backend
from woodlot_service.http.openapi import csv_alternative, error_responses
from woodlot_service.http.paging import Cursor, Page, RowsPerPage, row_span
from woodlot_service.http.replies import (
    JsonList,
    Reply,
    csv_reply,
    json_reply,
    json_text,
    wants_csv,
)
from woodlot_service.http.state import CurrentService, Service
from woodlot_service.reports import store
from woodlot_service.storage.tables import ReportRecord

router = APIRouter(tags=["reports"])

_BATCH_ROWS = 4096

Beta = Annotated[float | None, Query(description="How much recall outweighs precision in F-beta.")]
Threshold = Annotated[float | None, Query(description="A what-if: label rows at this threshold.")]
Points = Annotated[int | None, Query(description="Maximum points per curve; 200 by default.")]


class ReportedColumn(BaseModel):
    name: str
    type: ColumnType
    missing: int
    distinct: int


class ReportedDataset(BaseModel):
    id: str
    name: str | None
    rows: int
    columns: list[ReportedColumn]


class Metrics(Report):
    id: str
    dataset: ReportedDataset | None = Field(
        None, description="The table that the job read, which may since have been deleted."
    )
    woodlot_version: str | None = Field(
        None, description="The release that ran the job. 0.1.0 recorded neither this nor `dataset`."
    )
    warnings: list[WarningItem]


class HeldOutRow(BaseModel):
    row: int = Field(description="The row's position in its dataset, from 0.")
    repeat: int
    fold: int
    weight: float
    actual: Label
    predicted: Label
    exposure: float | None = Field(None, description="With it, the other amounts are totals.")
    lower: float | None = Field(None, description="With `upper`, a 90% prediction interval.")
    upper: float | None = None
    group: int | None = Field(None, description="The number of the row's group, if it has one.")
    score: float | None = Field(None, description="Binary: the positive class's probability.")
    probabilities: list[float] | None = Field(
        None, description="Multiclass: in the order of the confusion matrix's labels."
    )


class HeldOutRowPage(Page[HeldOutRow]):
    """A row appears once for each time that it was held out."""


class MetricDefinition(BaseModel):
    """What a metric means, and how to show it."""

    name: str = Field(description="The metric's key in a report.")
    label: str
    meaning: str
    tasks: list[Task]
    direction: MetricDirection | None = Field(
        description="Null if the metric cannot be a training request's `metric`."
    )
    format: MetricFormat
    within_folds: bool = Field(
        description="Whether the metric is measured within each fold of groups or periods."
    )
    prominence: MetricProminence = Field(
        description="`main` metrics belong in a summary, and `detail` ones in a full table. "
        "`hidden` ones follow directly from others."
    )


class MetricDefinitions(BaseModel):
    items: list[MetricDefinition]


@router.get("/metrics/{id}", response_model=Metrics, responses=error_responses(404, 409))
async def get_metrics(
    service: CurrentService,
    id: str,
    beta: Beta = None,
    threshold: Threshold = None,
    points: Points = None,
) -> Response:
    """The report of a training or an evaluation. Every metric comes from held-out rows."""
    reply = await read_metrics(service, id, beta=beta, threshold=threshold, points=points)
    return (await run_in_threadpool(json_reply, reply)).response()


@router.delete("/metrics/{id}", status_code=204, responses=error_responses(404, 409))
def delete_metrics(service: CurrentService, id: str) -> None:
    """Delete an evaluation's report and scores. A training's is deleted with its model."""
    store.delete_report(service.database, id)


@router.get(
    "/metrics/{id}/scores",
    response_model=HeldOutRowPage,
    responses=csv_alternative() | error_responses(404, 409),
)
async def get_scores(
    service: CurrentService,
    request: Request,
    id: str,
    limit: RowsPerPage = None,
    cursor: Cursor = None,
) -> Response:
    """The held-out rows behind a report: in pages, or all at once with `Accept: text/csv`."""
    report = await run_in_threadpool(store.get_report, service.database, id)
    size = await run_in_threadpool(store.size_of_scores, service.database, report)
    reply = await service.make_reply(size, _scores_reply, report, limit, cursor, wants_csv(request))
    return reply.response()


@router.get("/metric-definitions")
def list_metric_definitions() -> MetricDefinitions:
    """Every metric that a report can hold, in the order in which tables show them."""
    return MetricDefinitions.model_validate({"items": [*METRICS.values()]}, from_attributes=True)


async def read_metrics(service: Service, id: str, **what_if: float | None) -> dict[str, Any]:
    """The stored report as JSON. If any option is given, it is computed again from the scores."""
    report = await run_in_threadpool(store.get_report, service.database, id)
    content = store.content_of(report)
    if options := {name: value for name, value in what_if.items() if value is not None}:
        size = await run_in_threadpool(store.size_of_scores, service.database, report)
        # A pooled report of release 0.1.0 has `within_folds` only in its stored form, so merge.
        content = content | await service.run(size, _recompute, report, options)
    return content


def _recompute(backend: Backend, report: ReportRecord, options: dict[str, Any]) -> dict[str, Any]:
    return store.compute_report(store.load_scores(backend, report), **options)


def _scores_reply(
    backend: Backend, report: ReportRecord, limit: int | None, cursor: str | None, as_csv: bool
) -> Reply:
    scores = store.load_scores(backend, report)
    table = scores.to_table()
    rows, next_cursor = row_span(
        table.num_rows, limit=limit or (table.num_rows if as_csv else None), cursor=cursor
    )
    page = table.slice(rows.start, len(rows))
    if not as_csv:
        items = JsonList(json_text(batch.to_pylist()) for batch in page.to_batches(_BATCH_ROWS))
        return json_reply({"items": items, "next_cursor": next_cursor})
    page = _spread_probabilities(page, scores.classes or [])
    return csv_reply(page.column_names, _rows(page))


def _spread_probabilities(table: pa.Table, classes: Sequence[Label]) -> pa.Table:
    """Replace the list column `probabilities` with a column for each class."""
    if "probabilities" not in table.column_names:
        return table
    for index, label in enumerate(classes):
        column = pc.list_element(table["probabilities"], index)
        table = table.append_column(probability_column(label), column)
    return table.drop_columns("probabilities")


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(_BATCH_ROWS):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
