"""Splitting rows for validation, and measuring a model on the held-out ones.

Held-out rows  splits.py chooses them. scores.py holds a model's predictions for them, and
               slices.py their subgroups.
Metrics        metrics.py is the registry. Its formulas are in confusion.py, areas.py, losses.py
               and amounts.py, and are built on formulas.py, curves.py and intervals.py.
Thresholds     thresholds.py chooses a binary model's threshold.
The report     report.py puts it together, with baseline.py, breakdowns.py, operating_points.py
               and comparison.py.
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
    REPORTED_COVERAGE,
    FoldRecord,
    HeldOutScores,
    LeaderboardRow,
    LearningCurve,
    ThresholdChoice,
    ValidationSummary,
)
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
