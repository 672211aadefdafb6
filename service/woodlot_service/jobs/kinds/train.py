"""`POST /train`: a job that trains a model, and stores it with its validation report.

`POST /monitors/{id}/retrain` queues the same job. `jobs/retraining.py` has the steps that it adds.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from fastapi import APIRouter
from pydantic import Field
from pydantic_core import to_json

from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.base.warnings import unique_warnings
from woodlot.io import StoredTable
from woodlot.runtime.memory import release_unused_memory
from woodlot.schema import ReadOptions
from woodlot.schema.tables import require_object
from woodlot.training import (
    Catalogue,
    TrainingRequest,
    check_request,
    check_training,
    describe_catalogue,
    plan_stored,
)
from woodlot.training import train as train_model
from woodlot.training.validation import DatasetValidation
from woodlot_service.backend import Backend, limits_of
from woodlot_service.datasets.store import (
    get_dataset,
    load_dataset,
    scan_dataset,
    stored_table,
    warnings_for_models,
)
from woodlot_service.datasets.uploads import Upload, read_upload
from woodlot_service.http.bodies import Body, take_long_rows
from woodlot_service.http.fields import Name, Notes, from_text, validate
from woodlot_service.http.openapi import EXAMPLE_DATASET_ID, EXAMPLE_ROWS, form_body, json_body
from woodlot_service.http.replies import JsonList
from woodlot_service.jobs import retraining
from woodlot_service.jobs.execution import cluster_for, local_resources, ran_in
from woodlot_service.jobs.queue import Success
from woodlot_service.jobs.schemas import Job
from woodlot_service.jobs.submission import CheckedJob, JobKind, Submission, Submitter, job_route
from woodlot_service.models.store import stage_model
from woodlot_service.monitors.writer import CurrentLogWriter
from woodlot_service.reports.store import stage_report
from woodlot_service.settings import Settings
from woodlot_service.storage.tables import JobRecord

router = APIRouter(tags=["training"])


class _StoredTraining(TrainingRequest):
    """What the worker needs. The notes stay out of the model's archive, as its name does."""

    notes: Notes = None


class TrainBody(_StoredTraining):
    """Give the table as either `dataset_id` or `rows`."""

    name: Name = None
    dataset_id: str | None = Field(None, description="A table stored by `POST /datasets`.")
    rows: list[dict[str, Any]] | None = Field(
        None, fail_fast=True, description="The table itself, as `{column: value}` objects."
    )


class TrainForm(ReadOptions, _StoredTraining):
    """The form fields that accompany an uploaded `file`. Objects are written as JSON text."""

    name: Name = None


_TrainingSubmission: TypeAlias = Submission[TrainBody | TrainForm]

_DATA_FORMS = "'dataset_id', 'rows', or a multipart 'file' (curl -F file=@table.csv -F target=...)"
_EXAMPLES = {
    "Rows inline": {"target": "left", "rows": EXAMPLE_ROWS},
    "A stored dataset, with choices": {
        "dataset_id": EXAMPLE_DATASET_ID,
        "target": "left",
        "algorithm": "random_forest",
        "params": {"n_estimators": 50},
        "resampler": {"name": "smote", "params": {"k_neighbors": 3}},
        "validation": {"method": "kfold", "folds": 4},
    },
}
_BODIES = json_body(TrainBody, _EXAMPLES) | form_body(TrainForm, {"target": "left"})
_RETRAIN_BODY = json_body(retraining.RetrainBody, {"And promote": {"promote": "if_better"}})


@router.post("/train", **job_route(_BODIES))
async def train(submitter: Submitter) -> Job:
    """Queue a training job. Its id also names the model and the report that it produces."""
    kind = JobKind("train", _StoredTraining, read=_read, read_table=_read_table, check=_check)
    return await submitter.submit(kind)


@router.post(
    "/monitors/{id}/retrain", tags=["monitors"], **job_route(_RETRAIN_BODY, 409, required=False)
)
async def retrain(submitter: Submitter, log_writer: CurrentLogWriter, id: str) -> Job:
    """Queue a training with the model's own request, on its table and the new labelled rows.

    The newest of those rows are held back, to compare the new model with the old one.
    """
    await log_writer.flush()
    read, check = partial(retraining.read_request, id), retraining.check
    kind = JobKind("train", _StoredTraining, read, check, size_of_check=retraining.size_of_check)
    return await submitter.submit(kind)


@router.get("/algorithms")
def list_algorithms() -> Catalogue:
    """The learners and resamplers, with each parameter's type, range and default."""
    return describe_catalogue()


def _read(backend: Backend, body: Body, folder: Path) -> _TrainingSubmission:
    """Parse the request, and reject inconsistent fields before its table is parsed."""
    submission = _read_any_form(backend.settings, body, folder)
    check_request(submission.request, limits=limits_of(backend.settings))
    return submission


def _read_any_form(settings: Settings, body: Body, folder: Path) -> _TrainingSubmission:
    """The table may come as a multipart file, as inline `rows` or as a `dataset_id`."""
    if body.has_file:
        if any(name in ("dataset_id", "rows") for name, _ in body.fields):
            raise InputError("conflicting_data", f"give only one of {_DATA_FORMS}")
        fields = from_text(TrainForm, body.fields)
        return Submission(validate(TrainForm, fields), fields, body)
    if not body.is_form and not body.opens_as_object():
        raise InputError(
            "invalid_json", f"the body must be a JSON object or a form, with {_DATA_FORMS}"
        )
    fields = from_text(TrainBody, body.fields) if body.is_form else body.json(settings)
    long_rows = take_long_rows(fields)
    request = validate(TrainBody, fields)
    if request.dataset_id is None and request.rows is None:
        raise InputError("missing_data", f"give the table as {_DATA_FORMS}")
    if request.dataset_id is not None and request.rows is not None:
        raise InputError("conflicting_data", f"give only one of {_DATA_FORMS}")
    if request.rows is None:
        return Submission(request, fields)
    chunks = long_rows.chunks() if long_rows else [request.rows]
    table = _save_rows(_with_finite_targets(chunks, request.target), folder / "rows.json")
    del fields["rows"]
    return Submission(request.model_copy(update={"rows": None}), fields, table)


def _with_finite_targets(chunks: Iterable[list[Any]], target: str) -> Iterator[list[Any]]:
    """Pass the inline rows through, and reject a target that JSON parsing made infinite."""
    n_rows = 0
    for rows in chunks:
        for index, row in enumerate(rows, n_rows):
            require_object(row, index)
            if row.get(target) in (math.inf, -math.inf):  # JSON's 1e999 parses as infinity.
                raise InputError(
                    "invalid_target",
                    f"row {index + 1}, column {target!r}: the number is too large to hold; "
                    "correct it, or send null to leave the row out",
                )
        n_rows += len(rows)
        yield rows


def _save_rows(chunks: Iterable[list[Any]], path: Path) -> Body:
    with path.open("wb") as file:
        file.writelines(JsonList(map(to_json, chunks)).chunks())
    return Body(path)


def _read_table(backend: Backend, submission: _TrainingSubmission, folder: Path) -> Upload:
    request, table = submission.request, submission.table
    assert table is not None
    options = request if isinstance(request, TrainForm) else ReadOptions()
    return read_upload(backend, table, options, table.filename or request.name, folder)


def _check(backend: Backend, submission: _TrainingSubmission) -> CheckedJob:
    body, upload = submission.request, submission.upload
    request = TrainingRequest.model_validate(submission.fields_of(TrainingRequest))
    dataset = upload.record if upload else get_dataset(backend, submission.fields["dataset_id"])
    with (
        nullcontext(StoredTable(upload.table_file)) if upload else stored_table(backend, dataset.id)
    ) as table:
        target, warnings = check_training(
            request,
            table,
            {profile["name"]: profile["distinct"] for profile in dataset.columns},
            local_resources(backend),
            partial(scan_dataset, backend),
            limits_of(backend.settings),
        )
    warnings, validation_dataset_id = unique_warnings(warnings), None
    if isinstance(request.validation, DatasetValidation):
        validation_dataset = get_dataset(backend, request.validation.dataset_id)
        if validation_dataset.id == dataset.id:
            message = "'validation.dataset_id' is the training table itself; name another one"
            raise InputError("invalid_validation", message)
        validation_dataset_id = validation_dataset.id
        warnings += warnings_for_models(validation_dataset)
    return CheckedJob(
        name=body.name or dataset.name,
        dataset_id=dataset.id,
        task=target.task,
        positive_class=target.positive_class,
        warnings=warnings,
        validation_dataset_id=validation_dataset_id,
    )


def run(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    fields = dict(job.request)
    notes = fields.pop("notes", None)
    context.step(0, 1, "reading").report_progress(0)
    if job.against_model_id:
        retrainer = retraining.Retraining.prepare(backend, job, fields)
        request, dataset = retrainer.plan.request, retrainer.dataset
    else:
        retrainer = None
        request = TrainingRequest.model_validate(fields)
        dataset = get_dataset(backend, job.dataset_id)
    limits = limits_of(backend.settings)
    with (
        stored_table(backend, dataset.id) as table,
        cluster_for(backend, table.n_rows) as cluster,
    ):
        resources = replace(local_resources(backend), cluster=cluster)
        plan = plan_stored(request, table, resources, partial(load_dataset, backend), limits)
        release_unused_memory()
        result = train_model(plan, replace(context, cluster=cluster))
        place = ran_in(cluster, was_streamed=plan.data.features.is_out_of_core)
    del plan  # Frees the features before the report is computed.
    release_unused_memory()
    context.step(0, 1, "saving").report_progress(1)
    earlier_warnings = retrainer.plan.warnings if retrainer else job.warnings
    warnings = unique_warnings([*earlier_warnings, *result.warnings])
    model = stage_model(backend, job, dataset.id, result.model, warnings)
    model.notes = notes
    report = stage_report(backend.database, job, dataset, result.scores, warnings)
    success = Success([model, report], warnings, {"ran_in": place})
    return retrainer.finish(result.model, report, success, context) if retrainer else success
