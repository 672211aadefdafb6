"""Creates, lists and deletes monitors."""

from contextlib import suppress
from functools import partial

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot_service.datasets.store import size_of_reading
from woodlot_service.http.bodies import receive_fields
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, run_once
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import (
    EXAMPLE_MODEL_ID,
    error_responses,
    json_body,
    reply_headers,
    request_body,
)
from woodlot_service.http.paging import DEFAULT_LIMIT, Cursor, Limit, newest_first
from woodlot_service.http.state import CurrentService, Service
from woodlot_service.models.store import get_model, size_of_loading
from woodlot_service.monitors import store
from woodlot_service.monitors.schemas import Monitor, MonitorBody, MonitorPage
from woodlot_service.monitors.writer import CurrentLogWriter
from woodlot_service.reports.baseline import dataset_id_of, latest_report
from woodlot_service.reports.reference import model_reference
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import DatasetRecord, ModelRecord, MonitorRecord

router = APIRouter(tags=["monitors"])

_EXAMPLES = {"By customer": {"model_id": EXAMPLE_MODEL_ID, "key": "customer", "keep_days": 90}}


@router.post(
    "/monitors",
    status_code=201,
    responses={201: reply_headers("Location")} | error_responses(404, 409, 413, 429),
    openapi_extra=request_body(json_body(MonitorBody, _EXAMPLES)),
)
async def create_monitor(
    service: CurrentService,
    writer: CurrentLogWriter,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Monitor:
    """Start logging the predictions of a model or an alias, with the rows that they were for."""
    options = await receive_fields(request, service, MonitorBody)
    key = await IdempotentRequest.of(idempotency_key, "monitor", options.model_dump())
    create = partial(_create, service, options, key)
    record = await run_once(service.database, key, MonitorRecord, create)
    await writer.refresh()
    response.headers["Location"] = f"/monitors/{record.id}"
    return Monitor.of(record)


@router.get("/monitors")
def list_monitors(
    service: CurrentService, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> MonitorPage:
    records, next_cursor = newest_first(service.database, MonitorRecord, limit=limit, cursor=cursor)
    return MonitorPage(items=list(map(Monitor.of, records)), next_cursor=next_cursor)


@router.delete("/monitors/{id}", status_code=204, responses=error_responses(404))
async def delete_monitor(service: CurrentService, writer: CurrentLogWriter, id: str) -> None:
    """Delete a monitor, with its logged predictions and outcomes."""
    await run_in_threadpool(store.delete_monitor, service.database, id)
    await writer.refresh()


async def _create(
    service: Service, options: MonitorBody, key: IdempotentRequest | None
) -> MonitorRecord:
    """Settle the model's reference first, which for an old model needs its training dataset."""
    model = await run_in_threadpool(get_model, service.database, options.model_id)
    size = await run_in_threadpool(_size_of_reference, service.database, model)
    with suppress(InputError):  # If that is too large for a request, the log is still of use.
        await service.run(size, model_reference, model.id)
    return await run_in_threadpool(store.create_monitor, service.database, options, key)


def _size_of_reference(database: Database, model: ModelRecord) -> Size:
    """At most medium, because most models hold a reference and their dataset is not read."""
    with database.read() as session:
        dataset_id = dataset_id_of(model, latest_report(session, model))
        dataset = find(session, DatasetRecord, dataset_id or "")
    of_dataset = size_of_reading(dataset, dataset.rows) if dataset else Size.SMALL
    return min(Size.MEDIUM, max(size_of_loading(model), of_dataset))
