"""Stores, finds and deletes models."""

from dataclasses import replace
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem
from woodlot.evaluation import HeldOutScores
from woodlot.model import archive
from woodlot.model.trained import TrainedModel
from woodlot.training.conformal import calibrate_without_features
from woodlot.training.ranges import with_profiled_ranges
from woodlot.trees.imported import ImportedEnsemble
from woodlot_service.backend import Backend
from woodlot_service.errors import ServiceError
from woodlot_service.http.load import Size
from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.blobs import blob_size, open_blob, read_blob, sweep_blobs, write_blob
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.references import (
    check_not_in_use,
    check_not_monitored,
    raise_missing_result,
)
from woodlot_service.storage.tables import (
    AliasRecord,
    DatasetRecord,
    JobRecord,
    ModelRecord,
    ReportRecord,
)

LOADED_BYTES_PER_BYTE = 4
"""Memory per byte of archive: the arrays, their validation, and the prediction layout."""
SCORES_BYTES_PER_BYTE = 30
"""Held-out scores are stored compressed, and their users sort copies of them."""
_MAX_SCORES_BYTES = 32 * MEGABYTE
"""About two million held-out rows. More would slow each load of a model too much."""


def stage_model(
    backend: Backend,
    job: JobRecord,
    dataset_id: str,
    model: TrainedModel,
    warnings: list[WarningItem],
) -> ModelRecord:
    """Write a model's archive, and return the record that the worker will publish."""
    data = archive.to_bytes(model)
    if len(data) > backend.settings.max_model_mb * MEGABYTE:
        limit = backend.settings.describe_limit("max_model_mb", "MB")
        raise InputError(
            "model_too_large",
            f"the model takes {len(data) / MEGABYTE:,.1f} MB, more than {limit}; "
            "lower n_estimators or max_depth, or raise min_samples_leaf",
        )
    record = describe_model(model, len(data), dataset_id=dataset_id)
    record.id, record.name, record.warnings = job.id, job.name, warnings
    record.archive_id = write_blob(backend.database, data, job_id=job.id, attempt=job.attempt)
    return record


def describe_model(model: TrainedModel, n_bytes: int, *, dataset_id: str | None) -> ModelRecord:
    """A record with everything that the API shows about a model, so that it need not be loaded."""
    target, predictor = model.target, model.predictor
    library = predictor.library if isinstance(predictor, ImportedEnsemble) else None
    return ModelRecord(
        dataset_id=dataset_id,
        summary={
            "algorithm": model.request.get("algorithm", library),
            "resampler": (model.request.get("resampler") or {}).get("name"),
            "target": target.name,
            "task": target.task,
            "exposure": model.schema.exposure and model.schema.exposure.name,
            "positive_class": target.positive_class,
            "threshold": model.threshold,
            "size_bytes": n_bytes,
        },
        description={
            "classes": target.classes or None,
            "objective": model.objective,
            "request": model.request,
            "choices": model.choices,
            # The API does not show the parsing rules, but the alias compatibility check uses them.
            "input_schema": [
                column.model_dump(mode="json") | {"categories": column.categories or None}
                for column in model.schema.inputs
            ],
            "importances": model.importances(),
            "importance_kinds": model.importance_kinds(),
            "trees": model.n_trees,
            "explanation_method": model.explainer.method,
        },
    )


def resolve_alias(session: Session, reference: str) -> str:
    """The model id that an alias points to. Any other text is returned unchanged."""
    query = select(AliasRecord.model_id).where(AliasRecord.id == reference)
    return session.scalar(query) or reference


def find_model(session: Session, reference: str, *, lock: bool = False) -> ModelRecord:
    """The model with this id or alias. Raises an error that says why there is none."""
    record = find(session, ModelRecord, resolve_alias(session, reference), lock=lock)
    return record or raise_missing_result(session, "model", reference)


def get_model(database: Database, reference: str) -> ModelRecord:
    with database.read() as session:
        return find_model(session, reference)


def update_model(database: Database, reference: str, fields: dict[str, str | None]) -> ModelRecord:
    with database.write() as session:
        record = find_model(session, reference, lock=True)
        for name, value in fields.items():
            setattr(record, name, value)
        return record


def training_job_id(model: ModelRecord) -> str | None:
    """The id of the job that fitted the model, or its original. None if it was imported."""
    return model.description.get("job_id", model.id) if model.dataset_id else None


def request_as_sent(session: Session, model: ModelRecord) -> dict[str, Any] | None:
    """The model's training request, without the choices that training made. None if imported."""
    job = find(session, JobRecord, training_job_id(model) or "")
    if job is None:
        return None
    if "copy_of" in model.description:
        return job.request | {"threshold": model.description["request"]["threshold"]}
    return job.request


def load_model(backend: Backend, model_id: str) -> TrainedModel:
    record = get_model(backend.database, model_id)
    backend.allow_memory(LOADED_BYTES_PER_BYTE * record.summary["size_bytes"])
    with open_blob(backend.database, record.archive_id, "model") as file:
        model = archive.from_file(file)
    if model.reference is None and record.dataset_id is not None:
        model = _with_ranges_of_dataset(backend, model, record.dataset_id)
    if model.target.task == "regression" and model.conformal is None:
        return _calibrated_on_report(backend, model, record.id)
    return model


def _with_ranges_of_dataset(backend: Backend, model: TrainedModel, dataset_id: str) -> TrainedModel:
    """Let a model of release 0.1.0 warn of far-off values, for as long as its dataset is there."""
    with backend.database.read() as session:
        dataset = find(session, DatasetRecord, dataset_id)
    return with_profiled_ranges(model, dataset.columns, dataset.rows) if dataset else model


def _calibrated_on_report(backend: Backend, model: TrainedModel, model_id: str) -> TrainedModel:
    """Give a model of release 0.1.0 its prediction intervals."""
    scores = find_held_out_scores(backend, model_id)
    return model if scores is None else replace(model, conformal=calibrate_without_features(scores))


def find_held_out_scores(backend: Backend, model_id: str) -> HeldOutScores | None:
    """None if they are too many to load with the model. An imported model has none."""
    with backend.database.read() as session:
        report = find(session, ReportRecord, model_id)
    if report is None:
        return None
    n_bytes = blob_size(backend.database, report.scores_id, "model")
    if n_bytes > _MAX_SCORES_BYTES:
        return None
    backend.allow_memory(SCORES_BYTES_PER_BYTE * n_bytes)
    return HeldOutScores.from_bytes(read_blob(backend.database, report.scores_id, "model"))


def size_of_loading(model: ModelRecord) -> Size:
    return Size.of(model.summary["size_bytes"], small=4 * MEGABYTE, medium=64 * MEGABYTE)


def delete_model(database: Database, reference: str) -> None:
    """Delete a model and its report. Its training job is kept as history."""

    def delete_rows(session: Session) -> None:
        model_id = find_model(session, reference, lock=True).id
        check_not_in_use(session, "model", model_id)
        alias = session.scalar(select(AliasRecord.id).where(AliasRecord.model_id == model_id))
        if alias is not None:
            message = f"the alias {alias!r} points at this model; move or delete the alias first"
            raise ServiceError(409, "model_in_use", message)
        check_not_monitored(session, "model", model_id)
        for table in (ModelRecord, ReportRecord):
            session.execute(delete(table).where(table.id == model_id))

    database.write_on_full_disk(delete_rows)
    sweep_blobs(database)
