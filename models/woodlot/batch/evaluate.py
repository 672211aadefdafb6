"""Measures a finished model on another table, which is read by the model's own rules."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from woodlot.base.context import FitContext
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.evaluation import HeldOutScores
from woodlot.io import StoredTable
from woodlot.model.trained import TrainedModel
from woodlot.training.decisions import Answers, gather
from woodlot.training.diagnostics import scarce_classes
from woodlot.training.duplicates import hash_rows
from woodlot.training.request import Slices
from woodlot.training.rows import (
    EvaluationTable,
    LabelledRows,
    read_labelled,
    without_training_rows,
)
from woodlot.training.validation import RequestPart

_TRAINING_DATASET = warn(
    "training_dataset",
    "the model was trained on every row of this table, so these figures say how well it remembers "
    "them; its own report comes from held-out rows",
)


class EvaluationRequest(RequestPart):
    slices: Slices = Field([])


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    model: TrainedModel
    rows: LabelledRows
    warnings: list[WarningItem]


def plan_evaluation(
    request: EvaluationRequest, model: TrainedModel, dataset: EvaluationTable
) -> EvaluationPlan:
    """Make every check that comes before the work, and leave out the rows that were trained on."""
    validation = model.request.get("validation", {})
    rows, warnings = read_labelled(
        dataset,
        model.schema,
        model.target,
        weight=model.request.get("weight"),
        group=validation.get("column") if validation.get("method") == "group" else None,
        slices=request.slices,
    )
    if model.training_hashes is not None:
        has_copies = bool(validation.get("group_duplicates"))
        new_rows, overlap = without_training_rows(
            rows, model.training_hashes, has_copies=has_copies
        )
        rows, warnings = new_rows or rows, warnings + (overlap if new_rows else [_TRAINING_DATASET])
    return EvaluationPlan(
        model, rows, warnings + scarce_classes(rows.data, np.arange(rows.data.n_rows))
    )


def with_training_hashes(model: TrainedModel, trained_on: StoredTable) -> TrainedModel:
    """For a model that has none stored. Every row with a target counts as trained on."""
    parts = (trained_on.read(group=group) for group in range(len(trained_on.groups)))
    hashes = [
        hash_rows(model.schema.encode(part)[0])[~np.isnan(model.target.encode(part))]
        for part in parts
    ]
    return replace(model, training_hashes=np.concatenate(hashes))


def evaluate_model(plan: EvaluationPlan, context: FitContext) -> HeldOutScores:
    model, data = plan.model, plan.rows.data
    outputs, predicted = model.predict_encoded(
        data.features.values, model.threshold, context.n_threads
    )
    return gather(
        [Answers(0, 0, np.arange(data.n_rows), outputs, predicted)],
        plan.rows,
        model.target,
        validation={"method": "dataset", "reason": "The request named this table."},
        threshold=model.threshold,
        beta=(model.request.get("threshold") or {}).get("beta", 1.0),
    )
