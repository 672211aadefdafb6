"""Splitting rows for validation, and measuring a model on the held-out ones.

`splits` chooses the held-out rows, and `scores` stores a model's predictions for them. `metrics` is
the registry of metrics, whose formulas are in `confusion`, `areas`, `losses` and `amounts`.
`thresholds` chooses a binary model's threshold, and `report` puts everything together.
"""

from woodlot.evaluation.metrics import (
    DEFAULT_METRICS,
    METRICS,
    comparable_values,
    default_metric,
    headline_metrics,
    metric_direction,
    metric_value,
    paired_difference,
    rankable_metrics,
)
from woodlot.evaluation.report import Report, build_report
from woodlot.evaluation.scores import (
    MAX_SLICES,
    REPORTED_COVERAGE,
    FoldRecord,
    HeldOutScores,
    LeaderboardRow,
    LearningCurve,
    Slice,
    ThresholdChoice,
    ValidationSummary,
)
from woodlot.evaluation.thresholds import (
    ChosenThreshold,
    FixedThreshold,
    ThresholdGoal,
    choose_threshold,
)

__all__ = [
    "DEFAULT_METRICS",
    "MAX_SLICES",
    "METRICS",
    "REPORTED_COVERAGE",
    "ChosenThreshold",
    "FixedThreshold",
    "FoldRecord",
    "HeldOutScores",
    "LeaderboardRow",
    "LearningCurve",
    "Report",
    "Slice",
    "ThresholdChoice",
    "ThresholdGoal",
    "ValidationSummary",
    "build_report",
    "choose_threshold",
    "comparable_values",
    "default_metric",
    "headline_metrics",
    "metric_direction",
    "metric_value",
    "paired_difference",
    "rankable_metrics",
]
