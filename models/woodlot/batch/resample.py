"""Resamples a whole table, for use elsewhere. Training resamples inside its folds instead.

A real row keeps every cell. A synthetic row has the resampler's features, and otherwise the cells
of the real row that it started from, except that it has no identifiers or free text.
"""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.io import StoredTable
from woodlot.parameters import Seed
from woodlot.resampling import Resampler
from woodlot.schema import Schema, Table, Target
from woodlot.training.checks import check_names, check_roles, choose_features
from woodlot.training.pipeline import build_resampler
from woodlot.training.placement import check_loading_fits, check_resampling_fits
from woodlot.training.request import ResamplerOrName, TrainingRequest
from woodlot.training.rows import UsableRows
from woodlot.training.validation import RequestPart

_TOO_HOPEFUL = warn(
    "resampled_dataset",
    "this table was resampled, so a report on it will be too hopeful: its held-out rows are no "
    "fair sample, and may be copies or blends of training rows; for an honest report, train on "
    "the original table with 'resampler'",
)


class ResamplingRequest(RequestPart):
    """Everything about a resampling but its table."""

    target: str = Field(description="The column of classes.")
    resampler: ResamplerOrName = Field(description="A name, or a name with parameters.")
    task: Literal["binary", "multiclass"] | None = Field(
        None, description="Needed only where the labels would be taken for amounts."
    )
    features: list[str] | None = Field(
        None,
        min_length=1,
        description="The columns to measure and blend. By default all but text columns.",
    )
    ignore: list[str] = Field([], description="Columns to carry along, but not measure or blend.")
    weight: str | None = Field(
        None, description="A column of row weights, which follow their rows."
    )
    seed: Seed = Field(0, description="One seed gives one table, on any number of threads.")


@dataclass(frozen=True, eq=False)
class ResamplingPlan:
    request: ResamplingRequest
    warnings: list[WarningItem]
    features: list[str]
    target: Target
    resampler: Resampler
    labels: TrainingSet
    """Every row of the table, without features. One without a label has weight zero."""


def plan_resampling(
    request: ResamplingRequest,
    stored: StoredTable,
    limits: Limits = DEFAULT_LIMITS,
) -> ResamplingPlan:
    """Make every check that comes before the work. Columns get their roles as in training.

    Only the labels and the weights are read.
    """
    roles = TrainingRequest(**request.model_dump(include=set(ResamplingRequest.model_fields)))
    assert roles.resampler is not None
    resampler, n_columns = build_resampler(roles.resampler), len(stored.header.columns)
    check_roles(roles)
    check_names(roles, stored.header)
    remedy = "send fewer rows or columns"
    check_loading_fits(stored.n_rows * n_columns, limits, "a resampler", remedy)
    table = stored.read([name for name in (request.target, request.weight) if name is not None])
    target, warnings = Target.infer(table, request.target, request.task, None, needs_classes=True)
    limits.check_classes(len(target.classes), target.name)
    if not target.classes:
        raise InputError(
            "invalid_target",
            f"a resampler balances classes, but {target.name!r} holds amounts; choose another "
            "target, or set 'task' to 'multiclass' if its numbers are classes",
        )
    features, _ = choose_features(roles, stored.header)
    targets = target.encode(table)
    usable = UsableRows.of(table, target.name, targets, request.weight)
    weights = np.zeros(len(targets))
    weights[usable.positions] = usable.weights
    warnings += usable.warnings
    labels = TrainingSet(
        features=FeatureMatrix(np.empty((len(targets), 0)), np.zeros(0, np.int64)),
        targets=np.nan_to_num(targets).astype(np.int64),
        weights=weights,
        n_classes=len(target.classes),
        classes=tuple(target.classes),
    )
    resampler._check_data(labels)
    check_resampling_fits(resampler, labels, n_columns, limits)
    return ResamplingPlan(request, warnings, features, target, resampler, labels)


def resample_table(plan: ResamplingPlan, table: Table, context: FitContext) -> Table:
    """The balanced table, with the resampler's warnings and one for whoever trains on it."""
    context = dataclasses.replace(context, seed=plan.request.seed, warnings=[])
    schema = Schema.of_table(table, plan.features)
    features = schema.encode(table)[0]
    sample = plan.resampler._draw(dataclasses.replace(plan.labels, features=features), context)
    data = table.data.take(sample.sources[: sample.n_real])
    if sample.synthetic is not None:
        made = schema.decode(features.with_values(sample.synthetic))
        new_rows = _new_rows(table, made, sample.sources[sample.n_real :], plan.target)
        data = pa.concat_tables([data, new_rows], promote_options="permissive")
    columns = [
        column.model_copy(update={"whole": False}) if pa.types.is_floating(cells.type) else column
        for column, cells in zip(table.columns, data.columns, strict=True)
    ]
    return Table(data, columns, [*context.warnings, _TOO_HOPEFUL])


def _new_rows(table: Table, made: pa.Table, sources: Integers, target: Target) -> pa.Table:
    cells = {}
    for column in table.columns:
        name, real = column.name, table.data[column.name]
        if name in made.column_names and (column.type == "number" or column.holds_strings):
            cells[name] = made[name]
        elif column.type == "text" and name != target.name:
            cells[name] = pa.nulls(len(sources), real.type)
        else:
            cells[name] = real.take(sources)
    return pa.table(cells)
