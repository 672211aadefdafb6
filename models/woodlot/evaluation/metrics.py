"""The registry of metrics, and the functions that compute and compare them.

To add a metric, add one `Metric` to `_ENTRIES`. Reports, slices, comparisons of candidates, the
OpenAPI document, the pages and the command line all read this registry. For the mean of a loss, the
formula is `MeanLoss(function)`. Anything else subclasses `ConfusionFormula` or `Formula`.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from woodlot.evaluation.amounts import AT_OR_BELOW, COVERAGE, ActualToExpected, LorenzGini
from woodlot.evaluation.areas import ROC_AUC, AveragePrecision, Gini
from woodlot.evaluation.confusion import (
    FN,
    FP,
    TN,
    TP,
    Accuracy,
    BalancedAccuracy,
    BinaryRate,
    ConfusionFormula,
    FScore,
    GMean,
    MatthewsCorrelation,
)
from woodlot.evaluation.formulas import EvaluationSet, Formula, OneVsRest
from woodlot.evaluation.intervals import or_null, with_nulls
from woodlot.evaluation.losses import (
    DEVIANCE,
    HUBER_LOSS,
    INTERVAL_WIDTH,
    LOG_LOSS,
    MEAN_ABSOLUTE_ERROR,
    MEAN_SQUARED_ERROR,
    PINBALL_LOSS,
    BrierScore,
    Explained,
    RootMeanSquaredError,
)
from woodlot.evaluation.scores import REPORTED_COVERAGE, HeldOutScores, Interval, choice_of
from woodlot.schema import Task

MetricDirection: TypeAlias = Literal["maximize", "minimize"]
MetricFormat: TypeAlias = Literal["percent", "score", "number"]
MetricProminence: TypeAlias = Literal["main", "detail", "hidden"]


@dataclass(frozen=True, kw_only=True)
class Metric:
    """Everything that Woodlot knows about one metric."""

    name: str
    """The key in a report, and the value of `metric` in a training request."""
    label: str
    meaning: str
    """A sentence for an analyst, shown beside the value."""
    tasks: tuple[Task, ...]
    formula: Formula
    regression_formula: Formula | None = None
    """Replaces `formula`, where the same name means something else in regression."""
    applies: Callable[[HeldOutScores], bool] = lambda held_out: True
    """Whether a report of one of the `tasks` has this metric."""
    depends_on_objective: bool = False
    """Whether the objective defines the metric, so that it compares only models that share one."""
    direction: MetricDirection | None
    """None if the metric cannot rank models, as when a trivial model gets its best value."""
    format: MetricFormat
    """`percent` is shown as 12.3%, `score` as 0.123, and `number` to four significant digits."""
    within_folds: bool = False
    """Whether folds of groups or periods are measured separately. `formulas.py` says why."""
    prominence: MetricProminence = "main"
    """`main` metrics appear in every table, `detail` ones in the full table of a report's page, and
    `hidden` ones only in JSON."""

    def formula_for(self, data: EvaluationSet) -> Formula:
        formula = self.formula
        if data.held_out.task == "regression" and self.regression_formula:
            formula = self.regression_formula
        return formula.within_folds if self.within_folds and data.folds else formula

    def difference(
        self, data: EvaluationSet, other: EvaluationSet
    ) -> tuple[float, float, float] | None:
        """The value on `data` minus that on `other`, and the ends of its paired 95% interval."""
        first, second = (self.formula_for(side).estimate(side) for side in (data, other))
        difference = first.value - second.value
        if not math.isfinite(difference):
            return None
        margin = data.units.margin(first.influence - second.influence)
        return (difference, difference - margin, difference + margin) if margin >= 0 else None


def _objective_is(held_out: HeldOutScores, name: str) -> bool:
    return choice_of(held_out.objective).name == name


def _has_deviance(held_out: HeldOutScores) -> bool:
    """Squared error's deviance is listed only with an exposure. Otherwise it is the MSE."""
    if _objective_is(held_out, "squared"):
        return held_out.exposure is not None
    return bool(choice_of(held_out.objective).power)


def _is_non_negative(held_out: HeldOutScores) -> bool:
    """Fractions of a total mean nothing if its terms can cancel."""
    return bool(held_out.actual.min() >= 0)


def _has_bounds(held_out: HeldOutScores) -> bool:
    return held_out.lower is not None


_BINARY: tuple[Task, ...] = ("binary",)
_CLASSIFICATION: tuple[Task, ...] = ("binary", "multiclass")
_REGRESSION: tuple[Task, ...] = ("regression",)

_ENTRIES = [
    Metric(
        name="roc_auc",
        label="ROC AUC",
        meaning="How well it ranks rows: 0.5 is chance, 1 is perfect.",
        tasks=_CLASSIFICATION,
        formula=ROC_AUC,
        direction="maximize",
        format="score",
        within_folds=True,
    ),
    Metric(
        name="gini",
        label="Gini",
        meaning="How well it ranks rows, on a scale where 0 is chance.",
        tasks=(*_CLASSIFICATION, *_REGRESSION),
        formula=Gini(),
        regression_formula=LorenzGini(),
        applies=_is_non_negative,
        direction="maximize",
        format="score",
        within_folds=True,
        prominence="detail",
    ),
    Metric(
        name="average_precision",
        label="Average precision",
        meaning="Precision averaged over all thresholds.",
        tasks=_CLASSIFICATION,
        formula=AveragePrecision(),
        direction="maximize",
        format="score",
        within_folds=True,
    ),
    Metric(
        name="accuracy",
        label="Accuracy",
        meaning="The fraction of all rows that it gets right.",
        tasks=_CLASSIFICATION,
        formula=Accuracy(),
        direction="maximize",
        format="percent",
    ),
    Metric(
        name="precision",
        label="Precision",
        meaning="Of the rows that it flags, the fraction that are right.",
        tasks=_CLASSIFICATION,
        formula=FScore(beta=0),
        direction="maximize",
        format="percent",
    ),
    Metric(
        name="recall",
        label="Recall",
        meaning="Of a class's rows, the fraction that it finds.",
        tasks=_CLASSIFICATION,
        formula=FScore(beta=math.inf),
        direction="maximize",
        format="percent",
    ),
    Metric(
        name="f1",
        label="F1",
        meaning="Precision and recall in one number, weighted equally.",
        tasks=_CLASSIFICATION,
        formula=FScore(beta=1),
        direction="maximize",
        format="score",
    ),
    Metric(
        name="f_beta",
        label="F-beta",
        meaning="Precision and recall in one number, weighted by beta.",
        tasks=_CLASSIFICATION,
        formula=FScore(),
        direction="maximize",
        format="score",
    ),
    Metric(
        name="tpr",
        label="True positive rate",
        meaning="The same as recall.",
        tasks=_BINARY,
        formula=BinaryRate(TP, FN),
        direction=None,
        format="percent",
        prominence="hidden",
    ),
    Metric(
        name="fnr",
        label="False negative rate",
        meaning="Of the positive rows, the fraction that it misses.",
        tasks=_BINARY,
        formula=BinaryRate(FN, TP),
        direction=None,
        format="percent",
        prominence="hidden",
    ),
    Metric(
        name="fpr",
        label="False alarm rate",
        meaning="Of the negative rows, the fraction that it flags.",
        tasks=_BINARY,
        formula=BinaryRate(FP, TN),
        direction=None,
        format="percent",
        prominence="detail",
    ),
    Metric(
        name="tnr",
        label="Specificity",
        meaning="Of the negative rows, the fraction that it does not flag.",
        tasks=_BINARY,
        formula=BinaryRate(TN, FP),
        direction=None,
        format="percent",
        prominence="detail",
    ),
    Metric(
        name="ppv",
        label="Positive predictive value",
        meaning="The same as precision.",
        tasks=_BINARY,
        formula=BinaryRate(TP, FP),
        direction=None,
        format="percent",
        prominence="hidden",
    ),
    Metric(
        name="fdr",
        label="False discovery rate",
        meaning="Of the rows that it flags, the fraction that are negative.",
        tasks=_BINARY,
        formula=BinaryRate(FP, TP),
        direction=None,
        format="percent",
        prominence="hidden",
    ),
    Metric(
        name="for",
        label="False omission rate",
        meaning="Of the rows that it does not flag, the fraction that are positive.",
        tasks=_BINARY,
        formula=BinaryRate(FN, TN),
        direction=None,
        format="percent",
        prominence="hidden",
    ),
    Metric(
        name="npv",
        label="Negative predictive value",
        meaning="Of the rows that it does not flag, the fraction that are negative.",
        tasks=_BINARY,
        formula=BinaryRate(TN, FN),
        direction=None,
        format="percent",
        prominence="detail",
    ),
    Metric(
        name="balanced_accuracy",
        label="Balanced accuracy",
        meaning="The mean of the classes' recalls.",
        tasks=_CLASSIFICATION,
        formula=BalancedAccuracy(),
        direction="maximize",
        format="percent",
        within_folds=True,
    ),
    Metric(
        name="g_mean",
        label="G-mean",
        meaning="The geometric mean of the classes' recalls.",
        tasks=_CLASSIFICATION,
        formula=GMean(),
        direction="maximize",
        format="score",
        within_folds=True,
        prominence="detail",
    ),
    Metric(
        name="mcc",
        label="Matthews correlation",
        meaning="Agreement with the actual classes: 0 is chance, 1 is perfect.",
        tasks=_CLASSIFICATION,
        formula=MatthewsCorrelation(),
        direction="maximize",
        format="score",
        within_folds=True,
        prominence="detail",
    ),
    Metric(
        name="log_loss",
        label="Log loss",
        meaning="The error of the probabilities. Lower is better.",
        tasks=_CLASSIFICATION,
        formula=LOG_LOSS,
        direction="minimize",
        format="score",
    ),
    Metric(
        name="brier",
        label="Brier score",
        meaning="The mean squared error of the probabilities. Lower is better.",
        tasks=_CLASSIFICATION,
        formula=BrierScore(),
        direction="minimize",
        format="score",
        prominence="detail",
    ),
    Metric(
        name="rmse",
        label="RMSE",
        meaning="Like the mean error, but large misses count for more.",
        tasks=_REGRESSION,
        formula=RootMeanSquaredError(),
        direction="minimize",
        format="number",
    ),
    Metric(
        name="mse",
        label="Mean squared error",
        meaning="The square of RMSE.",
        tasks=_REGRESSION,
        formula=MEAN_SQUARED_ERROR,
        direction="minimize",
        format="number",
        prominence="detail",
    ),
    Metric(
        name="mae",
        label="MAE",
        meaning="How far off a prediction is, on average.",
        tasks=_REGRESSION,
        formula=MEAN_ABSOLUTE_ERROR,
        direction="minimize",
        format="number",
    ),
    Metric(
        name="r2",
        label="R²",
        meaning="The fraction of the variance that it explains: 1 is perfect.",
        tasks=_REGRESSION,
        formula=Explained(MEAN_SQUARED_ERROR),
        direction="maximize",
        format="score",
        within_folds=True,
    ),
    Metric(
        name="deviance",
        label="Deviance",
        meaning="The mean loss of the model's objective. Lower is better.",
        tasks=_REGRESSION,
        formula=DEVIANCE,
        applies=_has_deviance,
        depends_on_objective=True,
        direction="minimize",
        format="number",
    ),
    Metric(
        name="deviance_explained",
        label="Deviance explained",
        meaning="The fraction of the mean's deviance that it removes.",
        tasks=_REGRESSION,
        formula=Explained(DEVIANCE, of_rates=True),
        applies=_has_deviance,
        depends_on_objective=True,
        direction="maximize",
        format="percent",
        within_folds=True,
    ),
    Metric(
        name="huber",
        label="Huber loss",
        meaning="Squared for small errors and linear for large ones. Lower is better.",
        tasks=_REGRESSION,
        formula=HUBER_LOSS,
        applies=lambda held_out: _objective_is(held_out, "huber"),
        direction="minimize",
        format="number",
    ),
    Metric(
        name="pinball",
        label="Pinball loss",
        meaning="The error of a predicted quantile. Lower is better.",
        tasks=_REGRESSION,
        formula=PINBALL_LOSS,
        applies=lambda held_out: _objective_is(held_out, "quantile"),
        depends_on_objective=True,
        direction="minimize",
        format="number",
    ),
    Metric(
        name="at_or_below",
        label="At or below",
        meaning="The fraction of rows at or below their prediction. It should match the quantile.",
        tasks=_REGRESSION,
        formula=AT_OR_BELOW,
        applies=lambda held_out: choice_of(held_out.objective).level is not None,
        direction=None,
        format="percent",
    ),
    Metric(
        name="actual_to_expected",
        label="Actual to expected",
        meaning="The actual total over the predicted total: 1 is unbiased.",
        tasks=_REGRESSION,
        formula=ActualToExpected(),
        applies=lambda held_out: (
            _is_non_negative(held_out) and not _objective_is(held_out, "quantile")
        ),
        direction=None,
        format="score",
    ),
    Metric(
        name="coverage",
        label="Interval coverage",
        meaning=f"The fraction of rows inside their {REPORTED_COVERAGE:.0%} prediction interval.",
        tasks=_REGRESSION,
        formula=COVERAGE,
        applies=_has_bounds,
        direction=None,
        format="percent",
    ),
    Metric(
        name="interval_width",
        label="Interval width",
        meaning=f"The mean width of the {REPORTED_COVERAGE:.0%} prediction intervals.",
        tasks=_REGRESSION,
        formula=INTERVAL_WIDTH,
        applies=_has_bounds,
        direction=None,
        format="number",
    ),
]

METRICS = {metric.name: metric for metric in _ENTRIES}
"""Every metric by name, in the order in which tables show them."""

DEFAULT_METRICS: dict[Task, str] = {
    "binary": "roc_auc",
    "multiclass": "log_loss",
    "regression": "rmse",
}
_METRIC_OF_OBJECTIVE = {
    "absolute": "mae",
    "huber": "huber",
    "quantile": "pinball",
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "deviance"),
}
_HEADLINES = {
    "roc_auc": ("roc_auc", "recall", "precision", "accuracy"),
    "log_loss": ("accuracy", "balanced_accuracy", "f1", "roc_auc"),
    "rmse": ("rmse", "r2", "mae", "coverage"),
    "mae": ("mae", "at_or_below", "r2", "coverage"),
    "huber": ("huber", "mae", "r2", "coverage"),
    "pinball": ("pinball", "at_or_below", "coverage"),
    "deviance": ("deviance", "deviance_explained", "gini", "actual_to_expected"),
}
"""What a report leads with, by its default metric."""


def default_metric(task: Task, objective: Mapping[str, Any] | None = None) -> str:
    """The metric that ranks candidates when a request names none: the objective's own loss."""
    return _METRIC_OF_OBJECTIVE.get(choice_of(objective).name, DEFAULT_METRICS[task])


def headline_metrics(
    task: Task, objective: Mapping[str, Any] | None, among: Collection[str]
) -> list[str]:
    """The metrics that a report leads with, of those that it has. A list shows only the first."""
    return [name for name in _HEADLINES[default_metric(task, objective)] if name in among]


def rankable_metrics(task: Task | None = None) -> list[str]:
    """The names of the metrics that can rank models of a task, or of any task."""
    return [
        metric.name
        for metric in METRICS.values()
        if metric.direction and (task is None or task in metric.tasks)
    ]


def metric_direction(name: str) -> int:
    """1 if a higher value of a rankable metric is better, and -1 if a lower one is."""
    return 1 if METRICS[name].direction == "maximize" else -1


def metric_value(scores: HeldOutScores, name: str) -> float | None:
    data = EvaluationSet.of(scores)
    return or_null(METRICS[name].formula_for(data).value(data))


def comparable_values(scores: HeldOutScores) -> dict[str, float | None]:
    """The values that a report on these scores would have as its `metrics`."""
    return with_nulls(compute_values(EvaluationSet.of(scores)))


def paired_difference(
    scores: HeldOutScores, best: HeldOutScores, name: str
) -> tuple[float, float, float] | None:
    """A metric on `scores` minus that on `best`, and the ends of the difference's 95% interval.

    Both must list the same entries in the same order, so that the noise common to both cancels.
    Returns None if the difference or its interval is undefined.
    """
    return METRICS[name].difference(EvaluationSet.of(scores), EvaluationSet.of(best))


def compute_values(data: EvaluationSet, metrics: list[Metric] | None = None) -> dict[str, float]:
    """The values of some metrics, by default of all that apply to the set."""
    metrics = applicable_metrics(data) if metrics is None else metrics
    return {metric.name: metric.formula_for(data).value(data) for metric in metrics}


def compute_intervals(
    data: EvaluationSet, metrics: list[Metric] | None = None
) -> dict[str, Interval]:
    """The 95% intervals of some metrics, by default of all that apply to the set."""
    metrics = applicable_metrics(data) if metrics is None else metrics
    return {metric.name: metric.formula_for(data).interval(data) for metric in metrics}


def applicable_metrics(data: EvaluationSet) -> list[Metric]:
    """The metrics that apply to a set, in the order of a report's keys.

    Reports list the metrics of the confusion matrix first. A multiclass report lists the macro
    averages last among those.
    """
    is_one_class = isinstance(data, OneVsRest)
    task = "binary" if is_one_class else data.held_out.task

    def position(metric: Metric) -> tuple[bool, bool]:
        is_macro = task == "multiclass" and isinstance(metric.formula, FScore)
        return not isinstance(metric.formula, ConfusionFormula), is_macro

    metrics = (
        metric
        for metric in METRICS.values()
        if task in metric.tasks
        and (metric.formula.is_per_class or not is_one_class)
        and metric.applies(data.held_out)
    )
    return sorted(metrics, key=position)
