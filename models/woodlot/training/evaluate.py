"""Measures a finished model on another table, which is read by the model's own rules."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from woodlot.context import FitContext
from woodlot.errors import Notice
from woodlot.evaluation import HeldOutScores
from woodlot.model import TrainedModel
from woodlot.training.data_warnings import scarce_classes
from woodlot.training.held_out import Answers, gather
from woodlot.training.labelled import Dataset, LabelledRows, read_labelled
from woodlot.training.request import Slices
from woodlot.training.validation import RequestPart


class EvaluationRequest(RequestPart):
    slices: Slices = Field([])


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    model: TrainedModel
    rows: LabelledRows
    notices: list[Notice]


def plan_evaluation(
    request: EvaluationRequest, model: TrainedModel, dataset: Dataset
) -> EvaluationPlan:
    """Make every check that comes before the work."""
    validation = model.request.get("validation", {})
    rows, notices = read_labelled(
        dataset,
        model.schema,
        model.target,
        weight=model.request.get("weight"),
        group=validation.get("column") if validation.get("method") == "group" else None,
        slices=request.slices,
    )
    return EvaluationPlan(
        model, rows, notices + scarce_classes(rows.data, np.arange(rows.data.n_rows))
    )


def evaluate(plan: EvaluationPlan, context: FitContext) -> HeldOutScores:
    model, data = plan.model, plan.rows.data
    outputs, predicted = model.answer(data.features.values, model.threshold, context.n_threads)
    return gather(
        [Answers(0, 0, np.arange(data.n_rows), outputs, predicted)],
        plan.rows,
        model.target,
        validation={"method": "dataset"},
        threshold=model.threshold,
        beta=(model.request.get("threshold") or {}).get("beta", 1.0),
    )
