"""Splits, metrics and reports.

`HeldOutScores` -> `figures.Figures` -> `build_report` -> `Report`.
"""

from woodlot.evaluation.metrics import (
    DEFAULT_METRICS,
    RANKABLE_METRICS,
    comparable_values,
    metric_direction,
    metric_value,
    paired_difference,
    rankable_metrics,
)
from woodlot.evaluation.report import Report, build_report
from woodlot.evaluation.scores import (
    MAX_SLICES,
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
    "RANKABLE_METRICS",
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
    "metric_direction",
    "metric_value",
    "paired_difference",
    "rankable_metrics",
]
