"""A monitor's report, its outcomes, and the dataset of its log."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from woodlot_service.backend import Backend
from woodlot_service.datasets.schemas import Dataset
from woodlot_service.datasets.uploads import store_upload, upload_folder
from woodlot_service.http.bodies import Body, IncomingBody
from woodlot_service.http.fields import TextFields, from_text, repeated_field, validate
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, run_once
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import (
    error_responses,
    file_body,
    form_body,
    json_body,
    reply_headers,
    request_body,
)
from woodlot_service.http.query import QueryFields
from woodlot_service.http.replies import Reply
from woodlot_service.http.state import CurrentService
from woodlot_service.monitors import outcomes
from woodlot_service.monitors.export import export_log, size_of_export
from woodlot_service.monitors.log import get_monitor
from woodlot_service.monitors.periods import FROM_DESCRIPTION, TO_DESCRIPTION, Period, parse_window
from woodlot_service.monitors.report import build_monitor_report, size_of_log_work
from woodlot_service.monitors.report_schemas import (
    MonitorDatasetBody,
    MonitorReport,
    OutcomesBody,
    OutcomesOptions,
    OutcomesReceipt,
)
from woodlot_service.monitors.writer import CurrentLogWriter
from woodlot_service.storage.tables import DatasetRecord, MonitorRecord

router = APIRouter(tags=["monitors"])

From = Annotated[str | None, Query(alias="from", description=FROM_DESCRIPTION)]
To = Annotated[str | None, Query(alias="to", description=TO_DESCRIPTION)]
WindowLength = Annotated[
    str | None,
    Query(description="Such as `15m`, `6h`, `1d` or `1w`. By default there are about 50 windows."),
]
DescribedModel = Annotated[
    str | None, Query(description="The model to describe, if not the one that is followed now.")
]

_OUTCOMES = {"By customer": {"rows": [{"customer": "A-17", "left": "Yes"}]}}
_DATASETS = {"The labelled rows": {"name": "Spring", "from": "2026-03-01", "labelled_only": True}}


@router.get("/monitors/{id}", response_model=MonitorReport, responses=error_responses(404, 429))
async def get_monitor_report(
    service: CurrentService,
    writer: CurrentLogWriter,
    id: str,
    start: From = None,
    end: To = None,
    window: WindowLength = None,
    model_id: DescribedModel = None,
) -> Response:
    """Counts, drift, metrics on the labelled rows, the same by window, and alerts."""
    options = Period.parse(start, end), parse_window(window), model_id or None
    await writer.flush()
    size = await run_in_threadpool(size_of_log_work, service.database, id)
    return (await service.make_reply(size, _report_reply, id, *options)).response()


def _report_reply(
    backend: Backend, id: str, period: Period, window: int | None, model_id: str | None
) -> Reply:
    report = build_monitor_report(backend, id, period, window, model_id)
    return Reply(report.model_dump_json().encode())


@router.post(
    "/monitors/{id}/outcomes",
    responses=error_responses(404, 409, 413, 429),
    openapi_extra=request_body(
        json_body(OutcomesBody, _OUTCOMES)
        | form_body(OutcomesOptions, {})
        | file_body("customer,left\nA-17,Yes\n")
    ),
)
async def add_outcomes(
    service: CurrentService,
    writer: CurrentLogWriter,
    id: str,
    request: Request,
    query: Annotated[TextFields, Depends(QueryFields(OutcomesOptions))],
    idempotency_key: IdempotencyKey = None,
) -> OutcomesReceipt:
    """Store a table of the key and the target.

    An outcome labels its key's latest prediction so far, or else waits for one. A table with an
    unusable row is refused whole.
    """
    database = service.database
    async with IncomingBody(request, service) as body:
        outcomes.require_key(await run_in_threadpool(get_monitor, database, id))
        fields = from_text(OutcomesOptions, [*query, *body.fields])
        key = await IdempotentRequest.of(idempotency_key, f"outcomes of {id}", fields, body)
        options = validate(OutcomesOptions, fields)
        await writer.flush()
        size = max(body.size_as_table, await run_in_threadpool(size_of_log_work, database, id))
        checked = await service.run(size, outcomes.check_outcomes, id, body, options)
    store = partial(run_in_threadpool, outcomes.store_outcomes, database, id, checked, key)
    await run_once(database, key, MonitorRecord, store)
    return checked.receipt


@router.post(
    "/monitors/{id}/datasets",
    status_code=201,
    responses={201: reply_headers("Location")} | error_responses(404, 413, 429),
    openapi_extra=request_body(json_body(MonitorDatasetBody, _DATASETS), required=False),
)
async def store_monitor_dataset(
    service: CurrentService,
    writer: CurrentLogWriter,
    id: str,
    request: Request,
    response: Response,
    query: Annotated[TextFields, Depends(QueryFields(MonitorDatasetBody))],
    idempotency_key: IdempotencyKey = None,
) -> Dataset:
    """Store the logged rows as a dataset, oldest first, with their predictions and outcomes."""
    async with IncomingBody(request, service, "max_json_mb") as body:
        options = await service.run(Size.of_bytes(body.size), _parse_dataset_body, query, body)
    key = await IdempotentRequest.of(idempotency_key, f"dataset of {id}", options.model_dump())

    async def create() -> DatasetRecord:
        await writer.flush()
        size = await run_in_threadpool(size_of_export, service.database, id)
        with upload_folder() as folder:
            upload = await service.run(size, export_log, id, options, folder)
            return await run_in_threadpool(store_upload, service, upload, key)

    record = await run_once(service.database, key, DatasetRecord, create)
    response.headers["Location"] = f"/datasets/{record.id}"
    return await run_in_threadpool(Dataset.model_validate, record)


def _parse_dataset_body(backend: Backend, query: TextFields, body: Body) -> MonitorDatasetBody:
    has_fields = body.size or body.is_form
    fields = body.fields_without_file(MonitorDatasetBody, backend.settings) if has_fields else {}
    for name, value in from_text(MonitorDatasetBody, query).items():
        if isinstance(fields, dict) and fields.setdefault(name, value) != value:
            raise repeated_field(name)
    return validate(MonitorDatasetBody, fields)
