"""Turns an uploaded model file into a stored model. Another library's file becomes an archive."""

import tempfile
from pathlib import Path
from typing import IO

import numpy as np
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.model import archive
from woodlot.model.importing import check_depth, is_archive, is_gzipped, read_model
from woodlot.model.trained import TrainedModel
from woodlot.predictor import require
from woodlot_service.backend import Backend, limits_of
from woodlot_service.http.bodies import Body
from woodlot_service.http.idempotency import IdempotentRequest, record_key
from woodlot_service.http.load import Size
from woodlot_service.http.state import Service
from woodlot_service.models.schemas import ImportBody
from woodlot_service.models.store import LOADED_BYTES_PER_BYTE, describe_model
from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.blobs import publishing_blobs
from woodlot_service.storage.tables import ModelRecord, new_id

_PARSED_BYTES_PER_BYTE = 16
"""The memory that reading another library's file takes, per byte of its text."""


async def import_file(
    service: Service, body: Body, options: ImportBody, key: IdempotentRequest | None
) -> ModelRecord:
    def save(record: ModelRecord, file: IO[bytes]) -> ModelRecord:
        with file, publishing_blobs(service.database, file) as (session, blob_ids):
            (record.archive_id,) = blob_ids
            session.add(record)
            return record_key(session, key, record)

    if body.size == 0:
        message = "send a model file as the body, or in the form field 'file'"
        raise InputError("missing_data", message)
    size, is_own = Size.of_bytes(body.size), is_archive(body.mapped()[:8])
    # Another library's file is never small work, so a request process's limits always apply.
    size = size if is_own else max(size, Size.MEDIUM)
    with tempfile.TemporaryDirectory(prefix="model-") as folder:
        converted = None if is_own else Path(folder, "archive")
        record = await service.run(size, _inspect, body, options, converted)
        record.id, record.name = new_id(), options.name or body.filename
        record.notes = options.notes
        file = converted.open("rb") if converted else body.open()
        return await run_in_threadpool(save, record, file)


def _inspect(
    backend: Backend, body: Body, options: ImportBody, converted: Path | None
) -> ModelRecord:
    """Load an untrusted file and exercise it, so that a bad one fails now and not in use."""
    settings, n_bytes = backend.settings, body.size
    backend.allow_memory(_memory_needed(backend, body))
    with body.open() as file:
        model, warnings = read_model(file, options, limits_of(settings))
    _check_limits(model, limits_of(settings))
    if converted is not None:
        n_bytes = converted.write_bytes(archive.to_bytes(model))
        if n_bytes > settings.max_model_mb * MEGABYTE:
            limit = settings.describe_limit("max_model_mb", "MB")
            raise InputError("too_large", f"as an archive, the model takes more than {limit}")
    with np.errstate(all="ignore"):
        _check_finite_outputs(model)
        record = describe_model(model, n_bytes, dataset_id=None)
    record.warnings = warnings
    return record


def _memory_needed(backend: Backend, body: Body) -> int:
    if is_archive(head := body.mapped()[:8]):
        return LOADED_BYTES_PER_BYTE * body.size
    # Text of numbers packs to about a quarter, and this allows for twice that.
    n_bytes = body.size * (8 if is_gzipped(head) else 1)
    return _PARSED_BYTES_PER_BYTE * min(n_bytes, backend.settings.max_json_mb * MEGABYTE)


def _check_limits(model: TrainedModel, limits: Limits) -> None:
    limits.check_classes(len(model.target.classes), model.target.name)
    limits.check_trees(model.n_trees)
    limits.check_columns(len(model.schema.columns), "the model")
    check_depth(model.depth)


def _check_finite_outputs(model: TrainedModel) -> None:
    """Loading checks that each stored number is finite, but their sums can still overflow."""
    kinds = model.importance_kinds()
    importances = [model.importances(), kinds["impurity"] or {}, kinds["gain"] or {}]
    for by_column in importances:
        require(np.isfinite([*by_column.values()]).all(), "its importances overflow")
    missing_row, _ = model.schema.encode_rows([model.schema.blank_row()])
    outputs, _ = model.predict_encoded(
        np.vstack([missing_row.values, np.zeros_like(missing_row.values)]), None, 1
    )
    require(np.isfinite(outputs).all(), "its predictions overflow")
