"""Resamples a whole table, for use outside Woodlot. Training resamples inside its folds instead.

A real row keeps all its cells. A synthetic row has the numbers and categories that the resampler
made, no identifiers, and otherwise the cells of the real row that it came from, such as its text.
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
from woodlot.base.warnings import WarningItem, warn
from woodlot.estimator import fit_encoders
from woodlot.io import StoredTable
from woodlot.parameters import Seed
from woodlot.resampling import Resampler
from woodlot.schema import Schema, Table, Target
from woodlot.training.builders import build_resampler
from woodlot.training.checks import check_names, check_roles, choose_features
from woodlot.training.placement import check_loading_fits, check_resampling_fits
from woodlot.training.request import ResamplerOrName, TrainingRequest
from woodlot.training.rows import LabelledRows, input_columns
from woodlot.training.validation import RequestPart

_RESAMPLED_DATASET = warn(
    "resampled_dataset",
    "this table was resampled, so a report on it will be too optimistic: its held-out rows are "
    "not representative, and may be copies or interpolations of training rows; for an unbiased "
    "report, train on the original table with 'resampler'",
)


class ResamplingRequest(RequestPart):
    """The fields of a resampling request, apart from its table."""

    target: str = Field(description="The column of classes.")
    resampler: ResamplerOrName = Field(description="A name, or a name with parameters.")
    task: Literal["binary", "multiclass"] | None = Field(
        None, description="Needed only if the labels would be taken for a numeric target."
    )
    features: list[str] | None = Field(
        None,
        min_length=1,
        description="The columns to compute distances on. By default all but identifiers.",
    )
    ignore: list[str] = Field([], description="Columns to copy, but not use as features.")
    weight: str | None = Field(
        None, description="A column of row weights. A new row gets the weight of its source."
    )
    seed: Seed = Field(0, description="One seed gives one table, on any number of threads.")


@dataclass(frozen=True, eq=False)
class ResamplingPlan:
    request: ResamplingRequest
    warnings: list[WarningItem]
    features: list[str]
    header: Table
    target: Target
    resampler: Resampler
    labels: TrainingSet
    """Every row of the table, without features. A row without a label has weight zero."""


def plan_resampling(
    request: ResamplingRequest, stored: StoredTable, limits: Limits = DEFAULT_LIMITS
) -> ResamplingPlan:
    """Check a request, reading only the labels and weights. Columns are chosen as in training."""
    as_training = TrainingRequest(**request.model_dump(include=set(ResamplingRequest.model_fields)))
    resampler = build_resampler(request.resampler.name, request.resampler.params)
    inputs, n_columns = input_columns(dict(request)), len(stored.header.columns)
    check_roles(as_training)
    check_names(as_training, stored.header)
    remedy = "send fewer rows or columns"
    check_loading_fits(stored.n_rows * n_columns, limits, "a resampler", remedy)
    table = stored.read([request.target, *inputs.values()])
    target, warnings = Target.infer(table, request.target, request.task, None, needs_classes=True)
    limits.check_classes(len(target.classes), target.name)
    if not target.classes:
        raise InputError(
            "invalid_target",
            f"a resampler balances classes, but {target.name!r} is numeric; choose another "
            "target, or set 'task' to 'multiclass' if its numbers are classes",
        )
    stored = stored.with_content()
    features, _ = choose_features(as_training, stored.header)
    targets = target.encode(table)
    labelled = LabelledRows.of(table, target, targets, inputs, compact=True)
    weights = np.zeros(len(targets))
    weights[labelled.positions] = labelled.data.weights
    warnings += labelled.warnings
    labels = TrainingSet(
        features=FeatureMatrix.without_columns(len(targets)),
        targets=np.nan_to_num(targets).astype(np.int64),
        weights=weights,
        n_classes=len(target.classes),
        classes=tuple(target.classes),
    )
    resampler._check_data(labels)
    check_resampling_fits(resampler, labels, n_columns, limits)
    return ResamplingPlan(request, warnings, features, stored.header, target, resampler, labels)


def resample_table(plan: ResamplingPlan, table: Table, context: FitContext) -> Table:
    """The resampled table. Its warnings include one against validating a model on it."""
    context = dataclasses.replace(context, seed=plan.request.seed, warnings=[])
    table = plan.header.with_data(table.data)
    schema = Schema.of_table(table, plan.features).for_classes(plan.labels.n_classes)
    rows = dataclasses.replace(plan.labels, features=schema.encode(table)[0])
    if plan.resampler._reads_features:
        schema, rows = fit_encoders(schema, rows, context)
    sample = plan.resampler._draw(rows, context)
    data = table.data.take(sample.sources[: sample.n_real])
    if sample.synthetic is not None:
        synthetic = schema.decode(rows.features.with_values(sample.synthetic))
        new_rows = _synthetic_rows(table, synthetic, sample.sources[sample.n_real :], plan.target)
        data = pa.concat_tables([data, new_rows], promote_options="permissive")
    columns = [
        column.model_copy(update={"whole": False}) if pa.types.is_floating(cells.type) else column
        for column, cells in zip(table.columns, data.columns, strict=True)
    ]
    return Table(data, columns, [*context.warnings, _RESAMPLED_DATASET])


def _synthetic_rows(
    table: Table, synthetic: pa.Table, sources: Integers, target: Target
) -> pa.Table:
    cells = {}
    for column in table.columns:
        name, real = column.name, table.data[column.name]
        is_drawn = (column.type == "number" or column.holds_strings) and not column.order
        if name in synthetic.column_names and is_drawn and not column.holds_words:
            cells[name] = synthetic[name]
        elif column.is_left_out and name not in (target.name, *synthetic.column_names):
            cells[name] = pa.nulls(len(sources), real.type)
        else:
            cells[name] = real.take(sources)
    return pa.table(cells)
