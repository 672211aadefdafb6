"""Takes in a model archive from elsewhere, after trying what the service will ask of it."""

import numpy as np
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot.model import archive
from woodlot.model.trained import TrainedModel
from woodlot.predictor import require
from woodlot_service.backend import Backend, limits_of
from woodlot_service.http.bodies import Body
from woodlot_service.http.idempotency import IdempotentRequest, record_key
from woodlot_service.http.load import Size
from woodlot_service.http.state import Service
from woodlot_service.models.store import LOADED_BYTES_PER_BYTE, describe_model
from woodlot_service.settings import Settings
from woodlot_service.storage.blobs import publishing_blob
from woodlot_service.storage.tables import ModelRecord, new_id

_DEEPEST_TREE = 10_000
"""Explanations and rules take memory by a tree's depth, which the file's size hardly bounds."""


async def import_model(
    service: Service, body: Body, name: str | None, key: IdempotentRequest | None
) -> ModelRecord:
    def store(record: ModelRecord) -> ModelRecord:
        with body.open() as file, publishing_blob(service.database, file) as (session, blob_id):
            record.archive_id = blob_id
            session.add(record)
            return record_key(session, key, record)

    if body.size == 0:
        message = "send a model archive as the body, or in the form field 'file'"
        raise InputError("missing_data", message)
    record = await service.run(Size.of_bytes(body.size), _describe, body)
    record.id, record.name, record.warnings = new_id(), name or body.filename, []
    return await run_in_threadpool(store, record)


def _describe(backend: Backend, body: Body) -> ModelRecord:
    backend.allow_memory(LOADED_BYTES_PER_BYTE * body.size)
    with body.open() as file:
        model = archive.from_file(file, limits_of(backend.settings))
    _check_limits(backend.settings, model)
    with np.errstate(all="ignore"):
        _check_answers(model)
        return describe_model(model, body.size, dataset_id=None)


def _check_limits(settings: Settings, model: TrainedModel) -> None:
    limits = limits_of(settings)
    limits.check_classes(len(model.target.classes), model.target.name)
    limits.check_trees(model.n_trees)
    limits.check_columns(len(model.schema.columns), "the model")
    if (depth := model.depth) > _DEEPEST_TREE:
        message = f"a tree is {depth:,} splits deep, and the limit is {_DEEPEST_TREE:,}"
        raise InputError("tree_too_large", message)


def _check_answers(model: TrainedModel) -> None:
    """Each stored number is finite, but their sums and products may still not be."""
    kinds = model.importance_kinds()
    shares = [model.importances(), kinds["impurity"] or {}, kinds["gain"] or {}]
    require(all(np.isfinite([*each.values()]).all() for each in shares), "its importances overflow")
    gaps, _ = model.schema.encode_rows([dict.fromkeys(model.schema.names)])
    outputs, _ = model.answer(np.vstack([gaps.values, np.zeros_like(gaps.values)]), None, 1)
    require(np.isfinite(outputs).all(), "its predictions overflow")
