"""`POST /models/{id}/copies`: a binary model at another threshold, with a report of its own.

The route is here, and not with the models, because a goal is met on the report's held-out scores.
"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from pydantic import Field, field_validator
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot.evaluation import ThresholdGoal
from woodlot.evaluation.thresholds import FixedThreshold
from woodlot.model import archive
from woodlot.training.decisions import decided_for, warn_of_shortfall
from woodlot.training.request import with_default_method
from woodlot.training.validation import RequestPart
from woodlot_service.backend import Backend
from woodlot_service.datasets.uploads import upload_folder
from woodlot_service.http.bodies import receive_fields
from woodlot_service.http.fields import Name, Notes
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, record_key, run_once
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import error_responses, json_body, reply_headers, request_body
from woodlot_service.http.state import CurrentService, Service
from woodlot_service.models.schemas import ModelDetail
from woodlot_service.models.store import (
    describe_model,
    find_model,
    load_model,
    size_of_loading,
    training_job_id,
)
from woodlot_service.reports.baseline import latest_report
from woodlot_service.reports.store import load_scores, report_like, size_of_scores
from woodlot_service.storage.blobs import publishing_blobs
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import ModelRecord, ReportRecord, new_id

router = APIRouter(tags=["models"])

_ARCHIVE_FILE, _SCORES_FILE = "archive", "scores"
_EXAMPLES = {
    "A number": {"threshold": 0.3, "name": "More alerts"},
    "A goal": {"threshold": {"method": "min_recall", "value": 0.9}},
}


class CopyBody(RequestPart):
    threshold: ThresholdGoal = Field(
        description="A number from 0 to 1, or any goal that a training request's `threshold` "
        "takes. A goal is met on the original's held-out scores, or on the latest evaluation of "
        "an imported model."
    )
    name: Name = None
    notes: Notes = None

    @field_validator("threshold", mode="before", json_schema_input_type=ThresholdGoal | float)
    @classmethod
    def _as_goal(cls, value: Any) -> Any:
        return with_default_method({"value": value} if type(value) in (int, float) else value)


class _Records(NamedTuple):
    model: ModelRecord
    report: ReportRecord | None
    """None for an imported model that has not been evaluated."""


@router.post(
    "/models/{id}/copies",
    status_code=201,
    responses={201: reply_headers("Location")} | error_responses(404, 409, 413, 429),
    openapi_extra=request_body(json_body(CopyBody, _EXAMPLES)),
)
async def copy_model(
    service: CurrentService,
    request: Request,
    response: Response,
    id: str,
    idempotency_key: IdempotencyKey = None,
) -> ModelDetail:
    """Store a binary model again at another threshold, with its own report. Nothing is trained."""
    options = await receive_fields(request, service, CopyBody)
    key = await IdempotentRequest.of(idempotency_key, "copy", {"id": id, **options.model_dump()})
    create = partial(_create_copy, service, id, options, key)
    record = await run_once(service.database, key, ModelRecord, create)
    response.headers["Location"] = f"/models/{record.id}"
    return ModelDetail.in_full(record)


async def _create_copy(
    service: Service, reference: str, options: CopyBody, key: IdempotentRequest | None
) -> ModelRecord:
    original, size = await run_in_threadpool(_find_original, service.database, reference, options)
    with upload_folder() as folder:
        copy = await service.run(size, _write_copy, original, options, folder)
        return await run_in_threadpool(_store, service.database, copy, folder, key)


def _find_original(database: Database, reference: str, options: CopyBody) -> tuple[_Records, Size]:
    with database.read() as session:
        model = find_model(session, reference)
        report = latest_report(session, model)
    if (task := model.summary["task"]) != "binary":
        message = f"a copy has another threshold, which needs a binary model; this one is {task}"
        raise InputError("threshold_not_applicable", message)
    if report is None and not isinstance(options.threshold, FixedThreshold):
        raise InputError(
            "no_held_out_scores",
            "a goal is met on held-out scores, and an imported model has none yet; measure it on "
            "a labelled dataset with POST /evaluations, or give 'threshold' as a number",
        )
    size = max(size_of_loading(model), size_of_scores(database, report) if report else Size.SMALL)
    return _Records(model, report), size


def _write_copy(backend: Backend, original: _Records, options: CopyBody, folder: Path) -> _Records:
    """Write the copy's archive and scores into `folder`, and return its records."""
    source, goal, id = original.model, options.threshold, new_id()
    warnings = [each for each in source.warnings if each["code"] != "threshold_not_met"]
    threshold, report = getattr(goal, "value", None), None
    if original.report is not None:
        scores = load_scores(backend, original.report)
        if original.report.id != source.id:  # An evaluation may have compared two models.
            scores = replace(scores, against=None, second_predictions={})
        scores = decided_for(goal, scores)
        threshold, warnings = scores.threshold, warnings + warn_of_shortfall(scores)
        report = report_like(original.report, scores)
        report.id, report.warnings = id, warnings
        (folder / _SCORES_FILE).write_bytes(scores.to_bytes())

    model, changed = load_model(backend, source.id), {"threshold": goal.model_dump(mode="json")}
    # A saved estimator has no request, and gets none.
    model = replace(model, threshold=threshold, request=model.request and model.request | changed)
    n_bytes = (folder / _ARCHIVE_FILE).write_bytes(archive.to_bytes(model))

    record = describe_model(model, n_bytes, dataset_id=source.dataset_id)
    record.id, record.warnings = id, warnings
    record.name = options.name or (source.name and f"{source.name:.170} at {threshold:.3g}")
    record.notes = options.notes or source.notes
    record.description |= {"copy_of": source.id, "job_id": training_job_id(source)}
    if original.report is not None and source.dataset_id is None:
        evaluation_id = source.description.get("evaluation_id", original.report.id)
        record.description["evaluation_id"] = evaluation_id
    return _Records(record, report)


def _store(
    database: Database, copy: _Records, folder: Path, key: IdempotentRequest | None
) -> ModelRecord:
    names = [_ARCHIVE_FILE, _SCORES_FILE] if copy.report else [_ARCHIVE_FILE]
    with ExitStack() as stack:
        files = [stack.enter_context((folder / name).open("rb")) for name in names]
        session, blob_ids = stack.enter_context(publishing_blobs(database, *files))
        copy.model.archive_id = blob_ids[0]
        # A model of release 0.1.0 has its reference for monitors here, and not in its archive.
        # An imported model's reference may be from another evaluation than the copy's report.
        if "evaluation_id" not in copy.model.description:
            is_original = ModelRecord.id == copy.model.description["copy_of"]
            copy.model.reference = session.scalar(select(ModelRecord.reference).where(is_original))
        session.add(copy.model)
        if copy.report:
            copy.report.scores_id = blob_ids[1]
            session.add(copy.report)
        return record_key(session, key, copy.model)
