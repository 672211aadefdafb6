"""Turns a request and a table into work that can start, or into a refusal. Nothing is fitted."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from woodlot.data import TrainingSet
from woodlot.errors import InputError, Notice
from woodlot.evaluation import DEFAULT_METRICS
from woodlot.schema import Schema, Table, Target
from woodlot.training.candidates import list_candidates
from woodlot.training.column_roles import check_names, choose_features, side_columns
from woodlot.training.labelled import Dataset, LabelledRows, UsableRows, read_labelled
from woodlot.training.limits import DEFAULT_LIMITS, TrainingLimits, count_trees
from woodlot.training.pipeline import Pipeline
from woodlot.training.request import TrainingRequest
from woodlot.training.request_checks import check_request, within
from woodlot.training.tables import LoadedTable, StreamedTable
from woodlot.training.validation import (
    DatasetValidation,
    GroupValidation,
    Method,
    OutOfBagValidation,
    TimeValidation,
    count_folds,
    settled,
)


@dataclass(frozen=True, eq=False)
class Plan:
    request: TrainingRequest
    """With nothing left to defaults. Sent again with the same table, it gives the same model."""
    notices: list[Notice]
    schema: Schema
    target: Target
    pipelines: list[Pipeline]
    validation: Method
    rows: LabelledRows
    outside: LabelledRows | None
    """The rows of the dataset to validate on, if one was named."""

    @property
    def data(self) -> TrainingSet:
        return self.rows.data


def plan_training(
    request: TrainingRequest,
    table: Table | StreamedTable,
    find_dataset: Callable[[str], Dataset] | None = None,
    limits: TrainingLimits = DEFAULT_LIMITS,
) -> Plan:
    """Make every check and every choice that comes before the first fit."""
    check_request(request, None, limits)
    source = LoadedTable(table) if isinstance(table, Table) else table
    check_names(request, source.head)
    target, notices = Target.infer(
        source.select([request.target]), request.target, request.task, request.positive_class
    )
    check_request(request, target.task, limits)
    limits.check_classes(target)
    features, column_notices = choose_features(request, source.head)
    schema, rows, row_notices = _read_rows(request, source, target, features)
    validation = settled(request.validation, rows.data, request.refit)
    notices += _unused_parameters(request)
    notices += [*column_notices, *row_notices, *validation.check_data(rows.data)]

    outside = None
    if isinstance(validation, DatasetValidation):
        assert find_dataset is not None
        dataset = find_dataset(validation.dataset_id)
        with within("validation.dataset_id"):
            outside, outside_notices = read_labelled(
                dataset, schema, target, weight=request.weight, group=None, slices=request.slices
            )
        notices += [
            dataclasses.replace(notice, message=f"in the validation dataset, {notice.message}")
            for notice in outside_notices
        ]
    pipelines = _pipelines(request, target, rows.data, limits)
    resolved = _resolved(request, target, features, pipelines, validation)
    return Plan(resolved, notices, schema, target, pipelines, validation, rows, outside)


def _unused_parameters(request: TrainingRequest) -> list[Notice]:
    reasons = {}
    if request.params.get("oob_score") and not isinstance(request.validation, OutOfBagValidation):
        reasons["oob_score"] = (
            "the report has out-of-bag figures only with the validation method 'oob'"
        )
    if request.metric is not None and not request.compares:
        reasons["metric"] = (
            "it only ranks 'candidates' or a 'search', and changes neither the fit nor the report"
        )
    return [
        Notice("parameter_unused", f"{name!r} was not needed: {reason}")
        for name, reason in reasons.items()
    ]


def _read_rows(
    request: TrainingRequest,
    table: LoadedTable | StreamedTable,
    target: Target,
    features: list[str],
) -> tuple[Schema, LabelledRows, list[Notice]]:
    side = table.select(side_columns(request))
    usable = UsableRows.of(side, target.name, table.targets(target), request.weight)
    schema, matrix = table.encode(features, usable.positions)
    rows = LabelledRows.of(side, usable, matrix, schema, target, request.slices)
    if isinstance(request.validation, GroupValidation):
        rows = rows.grouped_by(side, request.validation.column)
    elif isinstance(request.validation, TimeValidation):
        rows = rows.ordered_by(side, request.validation.column)
    return schema, rows, usable.notices


def _pipelines(
    request: TrainingRequest, target: Target, data: TrainingSet, limits: TrainingLimits
) -> list[Pipeline]:
    """A candidate that does not suit the rows will be listed as failed, unless all would be."""
    pipelines, refusals, n_trees = [], [], 0
    for origin, candidate in list_candidates(request, limits.candidates):
        if isinstance(request.validation, OutOfBagValidation):
            candidate.params = candidate.params | {"oob_score": True}
        pipelines.append(Pipeline.of(candidate, target.task))
        n_trees += count_trees(pipelines[-1].learner, data.n_classes)
        try:
            with within(origin):
                pipelines[-1].check_data(data)
        except InputError as refusal:
            refusals.append(refusal)
    limits.check_trees(n_trees)
    if len(refusals) == len(pipelines):
        raise refusals[0]
    return pipelines


def _resolved(
    request: TrainingRequest,
    target: Target,
    features: list[str],
    pipelines: list[Pipeline],
    validation: Method,
) -> TrainingRequest:
    fields = {name: getattr(request, name) for name in TrainingRequest.model_fields} | {
        "task": target.task,
        "positive_class": target.positive_class,
        "features": features,
        "validation": validation,
        "refit": request.refit or count_folds(validation) > 1,
    }
    if not request.compares:
        return TrainingRequest(**fields | pipelines[0].resolved())
    fields["metric"] = request.metric or DEFAULT_METRICS[target.task]
    if request.candidates is not None:
        # Written out, so that they inherit nothing from the winner, which the model will record.
        bases = list_candidates(
            request.model_copy(update={"search": None}), len(request.candidates)
        )
        fields["candidates"] = [Pipeline.of(base, target.task).resolved() for _, base in bases]
    return TrainingRequest(**fields)
