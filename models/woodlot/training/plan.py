"""From a request and a table to a `TrainingPlan`, or to an `InputError`.

`check_training` runs before a job is queued. It reads the target, weight, exposure, group and time
columns, and builds no feature matrix. `plan_training` runs once, in the job: it also tests for
leakage to choose the validation, and encodes the features. Both call the steps at the end of this
file, so a new check belongs in one of those steps.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.base.warnings import WarningItem
from woodlot.evaluation import default_metric
from woodlot.io import StoredTable
from woodlot.schema import Schema, Table, Target
from woodlot.training.candidates import candidates_for_rows
from woodlot.training.checks import (
    check_names,
    check_request,
    choose_features,
    warn_of_unused_fields,
    within,
)
from woodlot.training.constraints import check_constrained_columns, constrain
from woodlot.training.decisions import default_threshold_goal
from woodlot.training.duplicates import find_new_rows, group_duplicates, hash_rows
from woodlot.training.evaluation_tables import EvaluationTable, read_evaluation_rows
from woodlot.training.leakage import (
    Probe,
    TableSample,
    ValidationChoice,
    choose_validation,
    columns_to_check,
    recheck_duplicates,
)
from woodlot.training.objectives import check_targets
from woodlot.training.pipeline import Pipeline
from woodlot.training.placement import Resources, check_job_memory, choose_hosts, without_text
from woodlot.training.request import TrainingRequest
from woodlot.training.rows import Exposures, LabelledRows, input_columns, read_groups, read_times
from woodlot.training.sources import LoadedTable, StreamedTable, TableSource
from woodlot.training.validation import (
    AutoValidation,
    DatasetValidation,
    GroupValidation,
    OutOfBagValidation,
    TimeValidation,
    ValidationMethod,
    keeps_duplicates_together,
    with_automatic_size,
    with_default_size,
)

MIN_SECONDS = 3.0
"""However short the time limit, no leakage test or fold is skipped in these first seconds."""


FindDataset = Callable[[str], EvaluationTable]
"""Returns the dataset that `validation.dataset_id` names."""


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """Everything that `train` needs."""

    request: TrainingRequest
    """The request with every default resolved. With the same table, it gives the same model.

    `train` adds the objective that it settles on, and that objective's metric.
    """
    warnings: list[WarningItem]
    schema: Schema
    target: Target
    pipelines: list[Pipeline]
    """One for each candidate."""
    validation: ValidationMethod
    is_automatic: bool
    """Whether the request left the choice of `validation` to `auto`."""
    reason: str
    """One sentence on why that validation method is used."""
    rows: LabelledRows
    validation_rows: LabelledRows | None
    """The rows of `validation.dataset_id`, if the request has one."""
    seconds: float
    """The time that reading and planning took, which counts against the time limit."""

    @property
    def data(self) -> TrainingSet:
        return self.rows.data


def check_training(
    request: TrainingRequest,
    stored: StoredTable,
    distinct_counts: Mapping[str, int],
    resources: Resources,
    find_dataset: FindDataset | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> tuple[Target, list[WarningItem]]:
    """Raise any error that planning would, except those that depend on a leakage test.

    `distinct_counts` come from the dataset's profile, and show which columns may be keys.
    """
    check_names(request, stored.header)
    stored = stored.with_content()
    hosts = choose_hosts(request, stored, resources, limits)
    if hosts is not None:
        stored = stored.with_header(without_text(request, stored.header))
    table = StreamedTable(stored, resources.machine).with_orders(request.orders)
    target, features, rows, warnings = _read_labels(request, table, limits)

    columns = columns_to_check(request, stored.header, features, distinct_counts, rows.data.n_rows)
    sample = TableSample.of(table, rows, request, only=columns)
    choice = choose_validation(request, sample, features, probe=None)

    if request.orders:  # Finds the values that an order omits.
        table.schema(list(request.orders), rows.positions)
    schema = Schema.of_header(table.header, choice.features).for_classes(rows.data.n_classes)
    schema = _with_exposure(schema, request, table)
    rows = rows.with_features(schema, schema.encode_rows([])[0].placeholder(rows.data.n_rows))
    rows, validation, size_warnings = _prepare_validation(request, choice, table, rows)
    warnings += [*choice.warnings, *rows.warnings, *size_warnings]

    validation_rows = None
    if isinstance(validation, DatasetValidation):
        # The overlap between the tables depends on the features, which are streamed and hashed.
        schema = table.schema(choice.features, rows.positions).for_classes(rows.data.n_classes)
        hashes = table.hashes(schema, rows.positions)
        schema = _with_exposure(schema, request, table)
        validation_rows, dataset_warnings = _read_validation_dataset(
            request, find_dataset, schema, target, hashes
        )
        warnings += dataset_warnings

    pipelines = _build_pipelines(request, schema, target, rows, limits)
    check_job_memory(rows, validation, validation_rows, pipelines, hosts, limits)
    return target, warnings


def plan_stored(
    request: TrainingRequest,
    stored: StoredTable,
    resources: Resources,
    find_dataset: FindDataset | None,
    limits: Limits,
) -> TrainingPlan:
    """Plan to train on a stored table: in memory if it fits, else from disk or on the cluster."""
    started = time.monotonic()
    stored = stored.with_content()
    hosts = choose_hosts(request, stored, resources, limits)
    table = stored.read() if hosts is None else StreamedTable(stored, hosts)
    n_threads = resources.machine.resources.n_threads
    plan = plan_training(request, table, find_dataset, limits, n_threads=n_threads, started=started)
    # This worker may have less memory than the API assumed.
    check_job_memory(
        plan.rows, plan.validation, plan.validation_rows, plan.pipelines, hosts, limits
    )
    return plan


def plan_training(
    request: TrainingRequest,
    table: Table | StreamedTable,
    find_dataset: FindDataset | None = None,
    limits: Limits = DEFAULT_LIMITS,
    *,
    n_threads: int = 1,
    started: float | None = None,
) -> TrainingPlan:
    """Choose the features and the validation, encode the rows and build the pipelines.

    `started` is the `time.monotonic()` at which the job began, if that was before this call.
    """
    started = time.monotonic() if started is None else started
    source = LoadedTable(table) if isinstance(table, Table) else table
    check_names(request, source.header)
    if isinstance(source, StreamedTable):
        source = source.with_header(without_text(request, source.header))
    source = source.with_orders(request.orders)
    target, features, rows, warnings = _read_labels(request, source, limits)

    probing = FitContext(n_threads, deadline=started + max(request.time_limit / 2, MIN_SECONDS))
    sample = TableSample.of(source, rows, request)
    choice = choose_validation(request, sample, features, Probe(sample, probing))
    sampled_all_rows = sample.has_all_rows
    del sample  # Frees memory for the features.

    source = source.with_header(source.header.with_contents(choice.contents))
    schema, matrix = source.encode(choice.features, rows.positions, rows.data.n_classes)
    schema = _with_exposure(schema, request, source)
    rows = rows.with_features(schema, matrix).with_slices(source.select, request.slices)
    is_automatic = isinstance(request.validation, AutoValidation)
    if is_automatic and not sampled_all_rows:
        choice = recheck_duplicates(choice, rows.data)
    if keeps_duplicates_together(choice.validation):
        rows = rows.with_data(groups=group_duplicates(matrix))
    rows, validation, size_warnings = _prepare_validation(request, choice, source, rows)
    warnings += [*choice.warnings, *probing.warnings, *rows.warnings, *size_warnings]

    validation_rows = None
    if isinstance(validation, DatasetValidation):
        validation_rows, dataset_warnings = _read_validation_dataset(
            request, find_dataset, schema, target, hash_rows(matrix)
        )
        warnings += dataset_warnings

    pipelines = _build_pipelines(request, schema, target, rows, limits)
    return TrainingPlan(
        request=_resolve_request(request, target, pipelines, validation, rows.data),
        warnings=warnings,
        schema=schema,
        target=target,
        pipelines=pipelines,
        validation=validation,
        is_automatic=is_automatic,
        reason=choice.reason,
        rows=rows,
        validation_rows=validation_rows,
        seconds=time.monotonic() - started,
    )


class _Labels(NamedTuple):
    target: Target
    features: list[str]
    """The columns that may be features. Keys have not been removed yet."""
    rows: LabelledRows
    warnings: list[WarningItem]


def _read_labels(request: TrainingRequest, table: TableSource, limits: Limits) -> _Labels:
    """Infer the task, check the request for that task, and read the per-row inputs."""
    target, warnings = Target.infer(
        table.select([request.target]),
        request.target,
        request.implied_task,
        request.positive_class,
        needs_classes=request.needs_classes,
    )
    check_request(request, target.task, limits)
    limits.check_classes(len(target.classes), target.name)
    features, column_warnings = choose_features(request, table.header)
    columns = input_columns(dict(request))
    inputs, compact = table.select(list(columns.values())), isinstance(table, StreamedTable)
    name = request.exposure
    exposures = None if name is None else Exposures.of(table.select([name]), name)
    targets = table.targets(target)
    rows = LabelledRows.of(inputs, target, targets, columns, exposures, compact=compact)
    return _Labels(
        target, features, rows, warnings + warn_of_unused_fields(request) + column_warnings
    )


def _with_exposure(schema: Schema, request: TrainingRequest, table: TableSource) -> Schema:
    """Added once the rows are encoded, since those that are left out may lack an exposure."""
    name = request.exposure
    return schema if name is None else schema.with_exposure(table.header.column(name))


def _prepare_validation(
    request: TrainingRequest, choice: ValidationChoice, table: TableSource, rows: LabelledRows
) -> tuple[LabelledRows, ValidationMethod, list[WarningItem]]:
    """Add the method's groups or times to the rows, set its size, and check that they suit it."""
    method, positions = choice.validation, rows.positions
    column: str | None = getattr(method, "column", None)
    if isinstance(method, GroupValidation):
        cells = table.select([method.column])
        rows = rows.with_data(groups=read_groups(cells, method.column, positions))
    elif isinstance(method, TimeValidation):
        times = positions  # Without a column, the file's order is the time order.
        if column is not None:
            cells = table.select([column])
            times = read_times(cells, column, positions, allow_missing=method.allow_missing)
        rows = rows.with_data(times=times)

    is_automatic = isinstance(request.validation, AutoValidation)
    with_size = with_automatic_size if is_automatic else with_default_size
    method = with_size(method, rows.data, request.refit)
    try:
        return rows, method, method.check_data(rows.data)
    except InputError as error:
        if column is None or not is_automatic:
            raise
        raise InputError(
            error.code,
            f"random folds would leak, as rows are related by {column!r}, but they cannot be "
            f"held out by it: {error.message}. Set 'validation' to choose a method",
        ) from None


def _read_validation_dataset(
    request: TrainingRequest,
    find_dataset: FindDataset | None,
    schema: Schema,
    target: Target,
    training_hashes: Integers,
) -> tuple[LabelledRows, list[WarningItem]]:
    """The rows of `validation.dataset_id` that are not also training rows."""
    assert isinstance(request.validation, DatasetValidation)
    assert find_dataset is not None
    table, columns = find_dataset(request.validation.dataset_id), input_columns(dict(request))
    with within("validation.dataset_id"):
        rows, hashes, warnings = read_evaluation_rows(
            table, schema, target, columns=columns, group_column=None, slices=request.slices
        )
        check_targets(request.objective, rows, target.name)
    new_rows, overlap = find_new_rows(hashes, training_hashes)
    if not len(new_rows):
        message = "every row of 'validation.dataset_id' is in the training table; name another one"
        raise InputError("invalid_validation", message)
    return rows.take(new_rows) if overlap else rows, [
        warning | {"message": "in the validation dataset, " + warning["message"]}
        for warning in [*warnings, *overlap]
    ]


def _build_pipelines(
    request: TrainingRequest, schema: Schema, target: Target, rows: LabelledRows, limits: Limits
) -> list[Pipeline]:
    """Raise only if no candidate suits the rows. Otherwise the leaderboard lists the failures."""
    check_constrained_columns(request, schema)
    pipelines, errors, n_trees, data = [], [], 0, rows.data
    for origin, candidate in candidates_for_rows(request, data, limits):
        if isinstance(request.validation, OutOfBagValidation):
            candidate.params = candidate.params | {"oob_score": True}
        pipeline = Pipeline.of(candidate, target.task, schema)
        with within(origin):
            constrain(pipeline.learner, request, schema)
        pipelines.append(pipeline)
        n_trees += pipeline.learner._count_trees(data.n_classes)
        try:
            check_targets(candidate.objective, rows, target.name)
            pipeline.check_data(data)
        except InputError as error:
            errors.append((origin, error))
            pipelines[-1] = replace(pipeline, error=error)
    limits.check_trees(n_trees)
    if len(errors) == len(pipelines):
        with within(errors[0][0]):
            raise errors[0][1]
    return pipelines


def _resolve_request(
    request: TrainingRequest,
    target: Target,
    pipelines: list[Pipeline],
    validation: ValidationMethod,
    data: TrainingSet,
) -> TrainingRequest:
    """The request with every default and automatic choice written out."""
    schema = pipelines[0].schema
    fields = dict(request) | {
        "task": target.task,
        "positive_class": target.positive_class,
        "features": schema.names,
        "validation": validation,
        "refit": request.refit is not False,
        "threshold": request.threshold or default_threshold_goal(data, pipelines),
    }
    if not request.compares:
        return TrainingRequest(**fields | pipelines[0].resolved())
    if target.classes:
        fields["metric"] = request.metric or default_metric(target.task)
    if request.candidates is not None:
        # The model records the winner's fields, which incomplete candidates would then inherit.
        limits = Limits(max_candidates=len(request.candidates))
        listed = candidates_for_rows(request, data, limits, with_search=False)
        fields["candidates"] = [
            Pipeline.of(candidate, target.task, schema).resolved() for _, candidate in listed
        ]
    return TrainingRequest(**fields)
