"""Evaluates a trained model on another table, which is parsed with the model's parsing rules."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from woodlot.base.context import FitContext
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation import HeldOutScores
from woodlot.evaluation.scores import REPORTED_COVERAGE, choice_of
from woodlot.io import StoredTable
from woodlot.model.trained import TrainedModel
from woodlot.training.decisions import FoldPredictions, collect_scores
from woodlot.training.diagnostics import warn_of_scarce_classes
from woodlot.training.duplicates import find_new_rows, hash_rows
from woodlot.training.evaluation_tables import EvaluationTable, read_evaluation_rows
from woodlot.training.objectives import check_evaluation_targets
from woodlot.training.request import Slices
from woodlot.training.rows import LabelledRows, input_columns
from woodlot.training.validation import RequestPart

_TRAINING_DATASET = warn(
    "training_dataset",
    "the model was trained on every row of this table, so these metrics only show how well it "
    "memorised them; its own report comes from held-out rows",
)


class EvaluationRequest(RequestPart):
    slices: Slices = Field([])


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    """A model and the rows to evaluate it on."""

    model: TrainedModel
    rows: LabelledRows
    warnings: list[WarningItem]


def plan_evaluation(
    request: EvaluationRequest, model: TrainedModel, table: EvaluationTable
) -> EvaluationPlan:
    """Read the labelled rows, and leave out those that the model was trained on.

    With a `ScannedEvaluationTable` this is only a check, and the plan has no features.
    """
    validation = model.request.get("validation", {})
    rows, hashes, warnings = read_evaluation_rows(
        table,
        model.schema,
        model.target,
        columns=input_columns(model.request),
        group_column=model.validation_column("group"),
        slices=request.slices,
    )
    if model.objective is not None:
        warnings += check_evaluation_targets(choice_of(model.objective), rows, model.target.name)
    if model.training_hashes is not None:
        grouped = bool(validation.get("group_duplicates"))
        new_rows, overlap = find_new_rows(
            hashes, model.training_hashes, keeps_duplicates_together=grouped
        )
        if not len(new_rows):
            warnings.append(_TRAINING_DATASET)
        elif overlap:
            rows, warnings = rows.take(new_rows), warnings + overlap
    warnings += warn_of_scarce_classes(rows.data, np.arange(rows.data.n_rows))
    return EvaluationPlan(model, rows, warnings)


def with_training_hashes(model: TrainedModel, trained_on: StoredTable) -> TrainedModel:
    """Add row hashes to a model that has none. Every row with a target counts as trained on."""
    chunks = (trained_on.read(group=group) for group in range(len(trained_on.groups)))
    hashes = [
        hash_rows(model.schema.unfitted.features_only.encode(chunk)[0])[
            ~np.isnan(model.target.encode(chunk))
        ]
        for chunk in chunks
    ]
    return replace(model, training_hashes=np.concatenate(hashes))


def evaluate_model(plan: EvaluationPlan, context: FitContext) -> HeldOutScores:
    model, data = plan.model, plan.rows.data
    outputs, predicted = model.predict_encoded(
        data.features.values, model.threshold, context.n_threads
    )
    scores = collect_scores(
        [FoldPredictions(0, 0, np.arange(data.n_rows), outputs, predicted)],
        plan.rows,
        model.target,
        validation={"method": "dataset", "reason": "The request named this table."},
        threshold=model.threshold,
        objective=model.objective,
        beta=(model.request.get("threshold") or {}).get("beta", 1.0),
    )
    if model.conformal is None or not model.conformal.supports(REPORTED_COVERAGE):
        return scores
    lower, upper = model.conformal.bounds(
        data.features.values, outputs[:, 0], data.exposures, REPORTED_COVERAGE, context.n_threads
    )
    return replace(scores, lower=lower, upper=upper)
