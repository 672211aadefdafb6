"""Gives a model's reference for drift, and keeps it in the model's row."""

from contextlib import suppress

from sqlalchemy import select, update
from sqlalchemy.exc import SQLAlchemyError

from woodlot.batch.training_table import reference_on_table
from woodlot.model import archive
from woodlot.monitoring.reference import Reference
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import stored_table
from woodlot_service.errors import NotFoundError
from woodlot_service.models.store import find_held_out_scores, get_model, load_model
from woodlot_service.reports.baseline import baseline_report, dataset_id_of, file_of, latest_report
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import DatasetRecord, ModelRecord

_NO_REFERENCE = b""


def model_reference(backend: Backend, model_id: str) -> Reference | None:
    """The reference in the model's archive, or else one that is made from its training dataset.

    For an imported model, the dataset of an evaluation takes that place. The result is None if the
    model has neither, or was deleted.

    The first call stores the answer for every process, so only that call loads the model, and the
    dataset may then be deleted. An imported model's None is not stored: it may yet be evaluated.
    """
    is_model = ModelRecord.id == model_id
    query = select(ModelRecord.reference).where(is_model)
    with backend.database.read() as session:
        row = session.execute(query.add_columns(ModelRecord.dataset_id)).first()
    if row is None:
        return None
    if (data := row.reference) is None:
        reference = _find_reference(backend, model_id)
        if reference is None and row.dataset_id is None:
            return None
        data = archive.reference_to_bytes(reference) if reference else _NO_REFERENCE
        # If the database is full, a later call makes the same reference again.
        with suppress(SQLAlchemyError), backend.database.write() as session:
            unsettled = update(ModelRecord).where(is_model, ModelRecord.reference.is_(None))
            session.execute(unsettled.values(reference=data))
            data = session.scalar(query)
    return archive.reference_from_bytes(data) if data else None


def settled_reference(database: Database, model_id: str) -> Reference | None:
    """What `model_reference` has given, if it has been called. This never waits for a writer."""
    with database.read() as session:
        data = session.scalar(select(ModelRecord.reference).where(ModelRecord.id == model_id))
    return archive.reference_from_bytes(data) if data else None


def _find_reference(backend: Backend, model_id: str) -> Reference | None:
    try:
        record = get_model(backend.database, model_id)
        baseline = baseline_report(backend.database, model_id)
        with backend.database.read() as session:
            dataset_id = dataset_id_of(record, baseline)
            if find(session, DatasetRecord, dataset_id or "") is None:
                dataset_id = dataset_id_of(record, latest_report(session, record))
        model = load_model(backend, model_id)
        if model.reference is not None or dataset_id is None:
            return model.reference
        with stored_table(backend, dataset_id) as table:
            scores = find_held_out_scores(backend, model_id)
            return reference_on_table(model, table, scores, file_of(backend, record, dataset_id))
    except NotFoundError:
        return None
