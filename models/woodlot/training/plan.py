"""Turns a request and a table into work that can start, or into a refusal."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.evaluation import DEFAULT_METRICS
from woodlot.schema import Schema, Table, Target
from woodlot.training.candidates import list_candidates
from woodlot.training.checks import (
    check_names,
    check_request,
    choose_features,
    side_columns,
    within,
)
from woodlot.training.decisions import default_goal
from woodlot.training.duplicates import hash_rows
from woodlot.training.leakage import Probe, TableSample, find_structure, with_distant_copies
from woodlot.training.pipeline import Pipeline
from woodlot.training.request import TrainingRequest
from woodlot.training.rows import (
    EvaluationTable,
    LabelledRows,
    LoadedTable,
    StreamedTable,
    UsableRows,
    read_labelled,
    without_training_rows,
)
from woodlot.training.validation import (
    AutoValidation,
    DatasetValidation,
    GroupValidation,
    OutOfBagValidation,
    TimeValidation,
    ValidationMethod,
    with_automatic_size,
    with_default_size,
)

LEAST_SECONDS = 3.0
"""However short the time limit, no probe or fold is dropped from a job that ends this soon."""


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    request: TrainingRequest
    """With nothing left to defaults. Sent again with the same table, it gives the same model."""
    warnings: list[WarningItem]
    schema: Schema
    target: Target
    pipelines: list[Pipeline]
    validation: ValidationMethod
    is_automatic: bool
    """Whether that method was found, and not asked for."""
    reason: str
    """One sentence on why that method is used."""
    rows: LabelledRows
    outside: LabelledRows | None
    """The rows of the dataset to validate on, if one was named."""
    seconds: float
    """How long reading and planning took, which counts against the time limit."""

    @property
    def data(self) -> TrainingSet:
        return self.rows.data


def plan_training(
    request: TrainingRequest,
    table: Table | StreamedTable,
    find_dataset: Callable[[str], EvaluationTable] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    *,
    n_threads: int = 1,
    only_to_check: bool = False,
    started: float | None = None,
) -> TrainingPlan:
    """Make every check and choice. With `only_to_check`, skip those that need a model's fit.

    `started` is the `time.monotonic()` at which the job began, if it has read the table since.
    """
    started = time.monotonic() if started is None else started
    probing = FitContext(n_threads, deadline=started + max(request.time_limit / 2, LEAST_SECONDS))
    check_request(request, None, limits)
    source = LoadedTable(table) if isinstance(table, Table) else table
    check_names(request, source.header)
    target, warnings = Target.infer(
        source.select([request.target]),
        request.target,
        request.task,
        request.positive_class,
        needs_classes=request.needs_classes,
    )
    check_request(request, target.task, limits)
    limits.check_classes(len(target.classes), target.name)
    features, column_warnings = choose_features(request, source.header)
    side = source.select(side_columns(request))
    usable = UsableRows.of(side, target.name, source.targets(target), request.weight)
    sample = TableSample.of(source, usable, target, request.weight)
    probe = None if only_to_check else Probe(sample, probing)
    structure = find_structure(request, sample, features, probe)
    is_automatic = isinstance(request.validation, AutoValidation)
    may_miss_copies = is_automatic and probe is not None and not sample.has_all_rows
    del sample, probe  # The features need the room.
    schema, matrix = source.encode(structure.features, usable.positions)
    rows = LabelledRows.of(side, usable, matrix, schema, target, request.slices)
    if may_miss_copies:
        structure = with_distant_copies(structure, rows.data)
    rows = _related(rows, source, structure.validation)
    with_size = with_automatic_size if is_automatic else with_default_size
    validation = with_size(structure.validation, rows.data, request.refit)
    warnings += [
        *_unused_parameters(request),
        *column_warnings,
        *structure.warnings,
        *probing.warnings,
    ]
    warnings += [*usable.warnings, *_check_validation(request, validation, rows.data)]

    outside = None
    if isinstance(validation, DatasetValidation):
        assert find_dataset is not None
        dataset = find_dataset(validation.dataset_id)
        outside, outside_warnings = _read_outside(request, dataset, schema, target, rows.data)
        warnings += outside_warnings
    pipelines = _pipelines(request, schema, target, rows.data, limits)
    resolved = _resolved(request, target, structure.features, pipelines, validation, rows.data)
    return TrainingPlan(
        resolved,
        warnings,
        schema,
        target,
        pipelines,
        validation,
        is_automatic,
        structure.reason,
        rows,
        outside,
        time.monotonic() - started,
    )


def _unused_parameters(request: TrainingRequest) -> list[WarningItem]:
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
        warn("parameter_unused", f"{name!r} was not needed: {reason}")
        for name, reason in reasons.items()
    ]


def _related(
    rows: LabelledRows, table: LoadedTable | StreamedTable, validation: ValidationMethod
) -> LabelledRows:
    """The rows with the groups or the order that every split, however deep, must respect."""
    if isinstance(validation, GroupValidation):
        return rows.grouped_by(table.select([validation.column]), validation.column)
    if isinstance(validation, TimeValidation):
        cells = table.select([] if validation.column is None else [validation.column])
        return rows.ordered_by(cells, validation.column, allow_missing=validation.allow_missing)
    return rows.grouped_by_features() if getattr(validation, "group_duplicates", False) else rows


def _check_validation(
    request: TrainingRequest, chosen: ValidationMethod, data: TrainingSet
) -> list[WarningItem]:
    try:
        return chosen.check_data(data)
    except InputError as error:
        column = getattr(chosen, "column", None)
        if column is None or not isinstance(request.validation, AutoValidation):
            raise
        raise InputError(
            error.code,
            f"random folds would flatter the model, as rows are related by {column!r}, but they "
            f"cannot be held out by it: {error.message}. Set 'validation' to choose a method",
        ) from None


def _read_outside(
    request: TrainingRequest,
    dataset: EvaluationTable,
    schema: Schema,
    target: Target,
    data: TrainingSet,
) -> tuple[LabelledRows, list[WarningItem]]:
    with within("validation.dataset_id"):
        rows, warnings = read_labelled(
            dataset, schema, target, weight=request.weight, group=None, slices=request.slices
        )
    new_rows, overlap = without_training_rows(rows, hash_rows(data.features))
    if new_rows is None:
        message = "every row of 'validation.dataset_id' is in the training table; name another one"
        raise InputError("invalid_validation", message)
    return new_rows, [
        warning | {"message": "in the validation dataset, " + warning["message"]}
        for warning in [*warnings, *overlap]
    ]


def _pipelines(
    request: TrainingRequest, schema: Schema, target: Target, data: TrainingSet, limits: Limits
) -> list[Pipeline]:
    """A candidate that does not suit the rows will be listed as failed, unless all would be."""
    pipelines, refusals, n_trees = [], [], 0
    for origin, candidate in list_candidates(request, limits):
        if isinstance(request.validation, OutOfBagValidation):
            candidate.params = candidate.params | {"oob_score": True}
        pipelines.append(Pipeline.of(candidate, target.task, schema))
        n_trees += pipelines[-1].learner._count_trees(data.n_classes)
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
    validation: ValidationMethod,
    data: TrainingSet,
) -> TrainingRequest:
    fields = {name: getattr(request, name) for name in TrainingRequest.model_fields} | {
        "task": target.task,
        "positive_class": target.positive_class,
        "features": features,
        "validation": validation,
        "refit": request.refit is not False,
        "threshold": request.threshold or default_goal(data, pipelines),
    }
    if not request.compares:
        return TrainingRequest(**fields | pipelines[0].resolved())
    fields["metric"] = request.metric or DEFAULT_METRICS[target.task]
    if request.candidates is not None:
        # Written out, so that they inherit nothing from the winner, which the model will record.
        bases = list_candidates(
            request.model_copy(update={"search": None}),
            Limits(max_candidates=len(request.candidates)),
        )
        fields["candidates"] = [
            Pipeline.of(base, target.task, pipelines[0].schema).resolved() for _, base in bases
        ]
    return TrainingRequest(**fields)
