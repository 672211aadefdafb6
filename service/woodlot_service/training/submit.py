"""Reads a training request, in any of its forms, and checks it against its table."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from pydantic_core import to_json

from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    unique_warnings,
)
from woodlot.io import StoredTable
from woodlot.schema import ReadOptions
from woodlot.schema.tables import require_object
from woodlot.training import TrainingRequest, check_request
from woodlot.training.placement import plan_stored
from woodlot.training.validation import DatasetValidation
from woodlot_service.backend import Backend, limits_of
from woodlot_service.datasets import store as datasets
from woodlot_service.datasets.uploads import Upload, read_upload
from woodlot_service.http.bodies import Body, take_long_rows
from woodlot_service.http.fields import from_text, validate
from woodlot_service.http.replies import JsonList
from woodlot_service.jobs.submission import JobKind, PlannedJob, Submission
from woodlot_service.placement import local_resources
from woodlot_service.settings import Settings
from woodlot_service.training.schemas import TrainBody, TrainForm

_Training: TypeAlias = Submission[TrainBody | TrainForm]

_DATA_FORMS = "'dataset_id', 'rows', or a multipart 'file' (curl -F file=@table.csv -F target=...)"


def _read(backend: Backend, body: Body, folder: Path) -> _Training:
    submission = _read_form(backend.settings, body, folder)
    check_request(submission.request, limits=limits_of(backend.settings))
    return submission


def _read_form(settings: Settings, body: Body, folder: Path) -> _Training:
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
    parts = long_rows.chunks() if long_rows else [request.rows]
    table = _save_rows(_checking_targets(parts, request.target), folder / "rows.json")
    del fields["rows"]
    return Submission(request.model_copy(update={"rows": None}), fields, table)


def _save_rows(parts: Iterable[list[Any]], path: Path) -> Body:
    with path.open("wb") as file:
        file.writelines(JsonList(map(to_json, parts)).chunks())
    return Body(path)


def _read_table(backend: Backend, submission: _Training, folder: Path) -> Upload:
    request, table = submission.request, submission.table
    assert table is not None
    options = request if isinstance(request, TrainForm) else ReadOptions()
    return read_upload(backend, table, options, table.filename or request.name, folder)


def _plan(backend: Backend, submission: _Training) -> PlannedJob:
    request, upload = submission.request, submission.upload
    recipe = TrainingRequest.model_validate(submission.fields_of(TrainingRequest))
    check = partial(
        plan_stored,
        recipe,
        resources=local_resources(backend),
        find_dataset=partial(datasets.load_dataset, backend),
        limits=limits_of(backend.settings),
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
    warnings = unique_warnings(plan.warnings)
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


def _checking_targets(parts: Iterable[list[Any]], target: str) -> Iterator[list[Any]]:
    n_rows = 0
    for rows in parts:
        for index, row in enumerate(rows, n_rows):
            require_object(row, index)
            if row.get(target) in (math.inf, -math.inf):  # What a JSON 1e999 is read as.
                raise InputError(
                    "invalid_target",
                    f"row {index + 1}, column {target!r}: the number is too large to hold; "
                    "correct it, or send null to leave the row out",
                )
        n_rows += len(rows)
        yield rows


TRAINING = JobKind("train", TrainingRequest, _read, _plan, _read_table)
