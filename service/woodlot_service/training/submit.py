"""Reads a training request, in any of its forms, and checks it against its table."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from pydantic_core import to_json

from woodlot.errors import InputError
from woodlot.schema import ReadOptions, StoredTable
from woodlot.training import TrainingRequest, check_request
from woodlot.training.placement import plan_stored
from woodlot.training.validation import DatasetValidation
from woodlot_service.backend import Backend, training_limits
from woodlot_service.datasets import store as datasets
from woodlot_service.datasets.uploads import reading_upload
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import from_text, validate
from woodlot_service.jobs.submission import JobKind, PlannedJob, Submission
from woodlot_service.notices import as_warnings
from woodlot_service.placement import local_resources
from woodlot_service.settings import Settings
from woodlot_service.training.schemas import TrainBody, TrainForm

_Training: TypeAlias = Submission[TrainBody | TrainForm]

_DATA_FORMS = "'dataset_id', 'rows', or a multipart 'file' (curl -F file=@table.csv -F target=...)"


def _read(settings: Settings, body: Body) -> _Training:
    submission = _read_form(settings, body)
    check_request(submission.request, limits=training_limits(settings))
    return submission


def _read_form(settings: Settings, body: Body) -> _Training:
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
    request = validate(TrainBody, fields)
    if request.dataset_id is None and request.rows is None:
        raise InputError("missing_data", f"give the table as {_DATA_FORMS}")
    if request.dataset_id is not None and request.rows is not None:
        raise InputError("conflicting_data", f"give only one of {_DATA_FORMS}")
    return Submission(request, fields, body)


@contextmanager
def _receive(backend: Backend, submission: _Training) -> Iterator[_Training]:
    request, body = submission.request, submission.body
    name = body.filename or request.name
    options = request if isinstance(request, TrainForm) else ReadOptions()
    if isinstance(request, TrainBody):
        if request.rows is None:
            yield submission
            return
        _check_targets(request.rows, request.target)
        body, request = Body(to_json(request.rows)), request.model_copy(update={"rows": None})
    with reading_upload(backend, body, options, name) as upload:
        yield Submission(request, submission.fields_of(TrainingRequest), Body(), upload)


def _plan(backend: Backend, submission: _Training) -> PlannedJob:
    request, upload = submission.request, submission.upload
    recipe = TrainingRequest.model_validate(submission.fields_of(TrainingRequest))
    check = partial(
        plan_stored,
        recipe,
        resources=local_resources(backend),
        find_dataset=partial(datasets.load_dataset, backend),
        limits=training_limits(backend.settings),
        only_to_check=True,
    )
    if upload is not None:
        dataset, plan = upload.record, check(StoredTable(upload.table_file))
    else:
        assert isinstance(request, TrainBody)
        assert request.dataset_id is not None
        dataset = datasets.get_dataset(backend, request.dataset_id)
        with datasets.stored_table(backend, dataset.id) as table:
            plan = check(table)
    warnings = as_warnings(plan.notices)
    validation_dataset_id = None
    if isinstance(plan.validation, DatasetValidation):
        outside = datasets.get_dataset(backend, plan.validation.dataset_id)
        if outside.id == dataset.id:
            message = "'validation.dataset_id' is the training table itself; name another one"
            raise InputError("invalid_validation", message)
        validation_dataset_id = outside.id
        warnings += datasets.warnings_for_models(outside)
    return PlannedJob(
        name=request.name or dataset.name,
        dataset_id=dataset.id,
        task=plan.target.task,
        positive_class=plan.target.positive_class,
        warnings=warnings,
        validation_dataset_id=validation_dataset_id,
    )


def _check_targets(rows: list[dict[str, Any]], target: str) -> None:
    for number, row in enumerate(rows, 1):
        if row.get(target) in (math.inf, -math.inf):  # What a JSON 1e999 is read as.
            raise InputError(
                "invalid_target",
                f"row {number}, column {target!r}: the number is too large to hold; "
                "correct it, or send null to leave the row out",
            )


TRAINING = JobKind("train", TrainingRequest, _read, _plan, _receive)
