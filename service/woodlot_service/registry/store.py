"""Stores, finds and deletes models."""

from sqlalchemy import delete

from woodlot import archive
from woodlot.model import Model
from woodlot_service.database.blobs import sweep_blobs, write_blob
from woodlot_service.database.engine import Database, find
from woodlot_service.database.tables import JobRecord, ModelRecord, ReportRecord
from woodlot_service.errors import WarningItem
from woodlot_service.jobs.store import refuse_missing_result, refuse_model_in_use


def stage_model(
    database: Database, job: JobRecord, model: Model, warnings: list[WarningItem]
) -> ModelRecord:
    """Write a model's archive, and return the record that makes it visible once published."""
    data = archive.to_bytes(model)
    target = model.target
    return ModelRecord(
        id=job.id,
        name=job.name,
        warnings=warnings,
        summary={
            "dataset_id": job.details["dataset_id"],
            "algorithm": model.recipe["algorithm"],
            "target": target.name,
            "task": target.task,
            "positive_class": target.positive_class,
            "threshold": model.threshold,
            "size_bytes": len(data),
        },
        description={
            "classes": target.classes or None,
            "request": model.recipe,
            "input_schema": [
                {"name": column.name, "type": column.type, "categories": column.categories or None}
                for column in model.schema.columns
            ],
            "importances": model.importances(),
            "importance_kinds": model.importance_kinds(),
            "trees": model.n_trees,
            "explanation_method": model.explainer.method,
        },
        archive_id=write_blob(database, data, job_id=job.id, attempt=job.attempt),
    )


def get_model(database: Database, model_id: str) -> ModelRecord:
    with database.read() as session:
        record = find(session, ModelRecord, model_id)
        return record or refuse_missing_result(session, "model", model_id)


def delete_model(database: Database, model_id: str) -> None:
    """Delete a model and its report. Its job stays, as history."""
    get_model(database, model_id)
    with database.write() as session:
        refuse_model_in_use(session, model_id)
        for table in (ModelRecord, ReportRecord):
            session.execute(delete(table).where(table.id == model_id))
    sweep_blobs(database)
