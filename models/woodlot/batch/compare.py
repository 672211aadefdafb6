"""Evaluates two models on the same rows of a table, so that they can be compared in pairs.

Each model reads its own columns by its own rules. The first model's weights, groups and objective
apply to both.
"""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, unique_warnings
from woodlot.batch.evaluate import (
    EvaluationPlan,
    EvaluationRequest,
    evaluate_model,
    plan_evaluation,
)
from woodlot.evaluation import HeldOutScores
from woodlot.learners.meta_estimators import prefix_errors
from woodlot.model.trained import TrainedModel
from woodlot.schema import Target
from woodlot.schema.tables import match_names
from woodlot.training.evaluation_tables import EvaluationTable


class ComparisonPlan(NamedTuple):
    """Two plans with the same rows."""

    first: EvaluationPlan
    second: EvaluationPlan

    @property
    def warnings(self) -> list[WarningItem]:
        """A warning that only the second model causes says so."""
        of_second = [
            each | {"message": f"for the model in 'against', {each['message']}"}
            for each in self.second.warnings
            if each not in self.first.warnings or each["code"].startswith("training_")
        ]
        return unique_warnings([*self.first.warnings, *of_second])


def plan_comparison(
    request: EvaluationRequest, first: TrainedModel, second: TrainedModel, table: EvaluationTable
) -> ComparisonPlan:
    """Read the labelled rows for both models, and leave out those that either was trained on."""
    _check_same_target(first.target, second.target)
    own = plan_evaluation(request, first, table)
    unweighted = replace(second, request=second.request | {"weight": None})
    with prefix_errors("against"):
        other = plan_evaluation(EvaluationRequest(slices=[]), unweighted, table)
    _, in_own, in_other = np.intersect1d(
        own.rows.positions, other.rows.positions, assume_unique=True, return_indices=True
    )
    if not len(in_own):
        raise InputError(
            "no_common_rows",
            "no row is left to compare the models on, as each was used to train one of them or is "
            "left out by one of them; send rows that are new to both",
        )
    rows, other_rows = own.rows.take(in_own), other.rows.take(in_other)
    if rows.data.groups is None:
        rows = rows.with_data(groups=other_rows.data.groups)
    return ComparisonPlan(replace(own, rows=rows), replace(other, rows=other_rows))


def evaluate_pair(
    plan: ComparisonPlan, second_id: str, reason: str, context: FitContext
) -> HeldOutScores:
    """The first model's scores, with the second's predictions. `reason` describes the rows."""
    first, second = (evaluate_model(each, context) for each in plan)
    return first.compared_with(second, second_id, reason)


def _check_same_target(first: Target, second: Target) -> None:
    name = first.name if match_names([first.name], [second.name]) else second.name
    facts = {
        "task": (first.task, second.task),
        "target": (first.name, name),
        "classes": (first.classes, second.classes),
        "positive class": (first.positive_class, second.positive_class),
    }
    for fact, values in facts.items():
        own, other = map(_as_json, values)
        if own != other:
            raise InputError(
                "models_not_comparable",
                f"the model in 'against' has the {fact} {other:.200}, but the one in 'model_id' "
                f"has {own:.200}; name a model with the same {fact}",
            )


def _as_json(value: Any) -> str:
    """Labels are compared as JSON, because in Python `True == 1`."""
    return json.dumps(value, ensure_ascii=False)
