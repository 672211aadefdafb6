"""`GET /models/{id}/effects`: a column's partial dependence, from the model or else its dataset."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.concurrency import run_in_threadpool

from woodlot.batch.training_table import effects_on_table
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import stored_table
from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import error_responses
from woodlot_service.http.state import CurrentService
from woodlot_service.models.cache import CurrentModelCache
from woodlot_service.models.schemas import Effects
from woodlot_service.models.store import find_model, load_model
from woodlot_service.reports.baseline import dataset_id_of, file_of, latest_report

router = APIRouter(tags=["models"])


@router.get(
    "/models/{id}/effects",
    response_model_exclude_none=True,
    responses=error_responses(404, 409, 429),
)
async def get_effects(
    service: CurrentService,
    model_cache: CurrentModelCache,
    id: str,
    column: Annotated[str, Query(description="One of the model's features.")],
) -> Effects:
    """A column's partial dependence. The model holds it, so it needs no dataset.

    For a model that holds none, such as one from release 0.1.0, it is computed from the training
    dataset, or from that of an imported model's latest evaluation. Without that dataset the answer
    is 409 `no_effects`. Free text has no curve.
    """
    model_id, model = await model_cache.get(id)
    if model.has_effects(column):
        return Effects(**await run_in_threadpool(model.effects, column))
    return Effects(**await service.run(Size.MEDIUM, _from_dataset, model_id, column))


def _from_dataset(backend: Backend, model_id: str, column: str) -> dict[str, Any]:
    with backend.database.read() as session:
        record = find_model(session, model_id)
        dataset_id = dataset_id_of(record, latest_report(session, record))
    reason, remedy = "its training dataset was deleted", "train it again"
    if record.dataset_id is None:
        reason, remedy = "it was imported", "measure it on a dataset with POST /evaluations"
    if dataset_id is not None:
        with suppress(NotFoundError), stored_table(backend, dataset_id) as table:
            file = file_of(backend, record, dataset_id)
            return effects_on_table(load_model(backend, model_id), column, table, file)
    raise ServiceError(
        409,
        "no_effects",
        f"the model holds no partial dependence for {column!r}, and {reason}, so there are no rows "
        f"to compute it from; {remedy}, or give rows to `effects` of woodlot.load's model",
    )
