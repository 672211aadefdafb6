"""Accepts a training request, or refuses it before anything is stored."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any

from pydantic_core import to_json

from woodlot.errors import InputError
from woodlot.schema import ReadOptions
from woodlot.training import Plan, TrainingRequest, check_request, plan_training
from woodlot.training.validation import OnDataset
from woodlot_service.backend import Backend
from woodlot_service.database.tables import DatasetRecord, JobRecord
from woodlot_service.datasets import store as datasets
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import from_text, validate
from woodlot_service.jobs import store as jobs
from woodlot_service.jobs.schemas import JobDetails
from woodlot_service.settings import Settings
from woodlot_service.training.schemas import TrainBody, TrainForm
from woodlot_service.training.warnings import training_warnings

_DATA_FORMS = "'dataset_id', 'rows', or a multipart 'file' (curl -F file=@table.csv -F target=...)"


def submit_training(backend: Backend, body: Body, *, key: str | None) -> JobRecord:
    request, fields = _read_request(backend.settings, body)
    check_request(request)

    def queue(job: JobRecord) -> None:
        # Planning gives the same result again, so the worker gets the request as it was sent.
        job.request = {
            name: fields[name] for name in fields if name in TrainingRequest.model_fields
        }
        _plan_and_queue(backend, job, request, body)

    content = [fields, body.digest() if key and body.has_file else None]
    return jobs.submit_once(backend.database, "train", queue, key=key, content=content)


def _read_request(settings: Settings, body: Body) -> tuple[TrainBody | TrainForm, dict[str, Any]]:
    if body.has_file:
        if any(name in ("dataset_id", "rows") for name, _ in body.fields):
            raise InputError("conflicting_data", f"give only one of {_DATA_FORMS}")
        fields = from_text(TrainForm, body.fields)
        return validate(TrainForm, fields), fields
    if not body.is_form and body.first_key() is None:
        raise InputError(
            "malformed_json", f"the body must be a JSON object or a form, with {_DATA_FORMS}"
        )
    fields = from_text(TrainBody, body.fields) if body.is_form else body.json(settings)
    request = validate(TrainBody, fields)
    if request.dataset_id is None and request.rows is None:
        raise InputError("missing_data", f"give the table as {_DATA_FORMS}")
    if request.dataset_id is not None and request.rows is not None:
        raise InputError("conflicting_data", f"give only one of {_DATA_FORMS}")
    return request, fields


def _plan_and_queue(
    backend: Backend, job: JobRecord, request: TrainBody | TrainForm, body: Body
) -> None:
    recipe = TrainingRequest.model_validate(job.request)
    find_dataset = partial(datasets.load_dataset, backend)
    with ExitStack() as staging:
        if isinstance(request, TrainBody) and request.dataset_id is not None:
            dataset = datasets.get_dataset(backend, request.dataset_id)
            plan = plan_training(recipe, datasets.load_table(backend, dataset.id), find_dataset)
            new_records = []
        else:
            upload = _read_upload(backend.settings, request, body)
            plan = plan_training(recipe, upload.table, find_dataset)
            name = body.filename or request.name
            dataset = staging.enter_context(datasets.staged(backend, upload, name))
            new_records = [dataset]
        _describe(job, request.name, dataset, plan)
        dataset_ids = [dataset.id]
        if isinstance(plan.validation, OnDataset):
            outside = datasets.get_dataset(backend, plan.validation.dataset_id)
            if outside.id == dataset.id:
                message = "'validation.dataset_id' is the training table itself; name another one"
                raise InputError("invalid_validation", message)
            dataset_ids.append(outside.id)
            job.warnings += [each for each in outside.warnings if "column" not in each]
        with backend.database.write() as session:
            session.add_all(new_records)
            jobs.enqueue(session, job, dataset_ids=dataset_ids)


def _read_upload(settings: Settings, request: TrainBody | TrainForm, body: Body) -> datasets.Upload:
    if isinstance(request, TrainForm):
        return datasets.read_upload(settings, body, request)
    for number, row in enumerate(request.rows or [], 1):
        if row.get(request.target) in (math.inf, -math.inf):  # What a JSON 1e999 is read as.
            raise InputError(
                "invalid_target",
                f"row {number}, column {request.target!r}: the number is too large to hold; "
                "correct it, or send null to leave the row out",
            )
    return datasets.read_upload(settings, Body(to_json(request.rows)), ReadOptions())


def _describe(job: JobRecord, name: str | None, dataset: DatasetRecord, plan: Plan) -> None:
    job.name = name or dataset.name
    job.warnings = training_warnings(plan, plan.notices, after=dataset.warnings)
    job.details = JobDetails(
        dataset_id=dataset.id,
        task=plan.target.task,
        positive_class=plan.target.positive_class,
        links={"model": f"/models/{job.id}", "metrics": f"/metrics/{job.id}"},
    ).model_dump()
