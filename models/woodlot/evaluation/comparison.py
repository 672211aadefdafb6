"""Compares two models on the same rows, by each metric's paired difference."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

from woodlot.evaluation.formulas import EvaluationSet
from woodlot.evaluation.intervals import or_null
from woodlot.evaluation.metrics import Metric, MetricDirection, applicable_metrics, metric_direction
from woodlot.evaluation.scores import HeldOutScores, Interval

Verdict: TypeAlias = Literal["better", "worse", "no_clear_difference"]


class MetricDifference(BaseModel):
    value: float | None = Field(description="The metric of this model.")
    against: float | None = Field(description="That of the second model, on the same rows.")
    difference: float | None = Field(description="`value` minus `against`.")
    interval: Interval | None = Field(description="The paired 95% interval of `difference`.")
    direction: MetricDirection | None = Field(
        description="Whether higher or lower is better. Null if the metric cannot rank models."
    )
    verdict: Verdict | None = Field(
        description="Whether `interval` shows this model to be better or worse than the second. "
        "Null without an `interval` or a `direction`."
    )


def compare(scores: HeldOutScores) -> dict[str, MetricDifference]:
    """Each metric that both models have. `scores` must hold a second model's predictions."""
    first, second = EvaluationSet.of(scores), EvaluationSet.of(scores.of_second_model())
    return {
        metric.name: _difference(metric, first, second)
        for metric in applicable_metrics(first)
        if metric.applies(second.held_out)
    }


def _difference(metric: Metric, first: EvaluationSet, second: EvaluationSet) -> MetricDifference:
    value, against = (metric.formula_for(side).value(side) for side in (first, second))
    paired = metric.difference(first, second)
    verdict: Verdict | None = None
    if paired and metric.direction:
        low, high = sorted(end * metric_direction(metric.name) for end in paired[1:])
        verdict = "better" if low > 0 else "worse" if high < 0 else "no_clear_difference"
    return MetricDifference(
        value=or_null(value),
        against=or_null(against),
        difference=or_null(value - against),
        interval=paired[1:] if paired else None,
        direction=metric.direction,
        verdict=verdict,
    )
