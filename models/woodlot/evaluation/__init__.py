"""Splits, metrics and reports.

`HeldOutScores` -> `figures.Figures` -> `build_report` -> `Report`.
"""

from woodlot.evaluation.comparison import (
    DEFAULT_METRICS,
    RANKABLE_METRICS,
    comparable_values,
    metric_value,
    paired_difference,
)
from woodlot.evaluation.records import (
    FoldRecord,
    LeaderboardRow,
    LearningCurve,
    ThresholdChoice,
    ValidationSummary,
)
from woodlot.evaluation.report import Report, build_report
from woodlot.evaluation.scores import HeldOutScores
from woodlot.evaluation.slices import MAX_SLICES, Slice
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
    "metric_value",
    "paired_difference",
]
