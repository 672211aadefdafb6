"""A table's page, where it is looked over and a model is asked for, and its files."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from woodlot_service.backend import Backend
from woodlot_service.datasets import store
from woodlot_service.datasets.schemas import Dataset
from woodlot_service.http.replies import Reply
from woodlot_service.http.state import CurrentService
from woodlot_service.storage.tables import ModelRecord
from woodlot_service.web import lookups
from woodlot_service.web.rendering import Visit, page
from woodlot_service.web.spreadsheet import spreadsheet_reply
from woodlot_service.web.training_form import training_form

router = APIRouter()

PREVIEW_ROWS = 8
_MOST_MODELS = 10


@router.get("/ui/datasets/{id}")
async def show_dataset(service: CurrentService, request: Request, id: str) -> Response:
    size = await run_in_threadpool(lookups.size_of_preview, service, id)
    return await service.run(size, _dataset_page, Visit.of(request), id)


def _dataset_page(backend: Backend, visit: Visit, id: str) -> Response:
    record = store.get_dataset(backend, id)
    dataset = Dataset.model_validate(record)
    others = [table for table in lookups.uploaded_tables(backend) if table[0] != id]
    trained_on_it = ModelRecord.dataset_id == id
    return page(
        visit,
        "datasets/dataset.html",
        dataset=dataset,
        options=record.read_options or {},
        rows=lookups.rows_of(backend, dataset, 0, PREVIEW_ROWS),
        form=training_form(dataset.columns, others),
        models=lookups.listed_models(backend, trained_on_it, limit=_MOST_MODELS),
    )


@router.get("/ui/datasets/{id}/source")
def download_source(service: CurrentService, id: str) -> Response:
    """The file as it was uploaded, which the page sends again with other reading options."""
    file = store.open_source(service, store.get_dataset(service, id).id)
    headers = {"Content-Disposition": "attachment"}
    return Reply(file, "application/octet-stream", headers).response()


@router.get("/ui/datasets/{id}/spreadsheet")
async def download_spreadsheet(
    service: CurrentService,
    id: str,
    format: Literal["csv", "xlsx"] = "csv",
    semicolons: bool | None = None,
) -> Response:
    return await spreadsheet_reply(service, id, format, semicolons=semicolons)
