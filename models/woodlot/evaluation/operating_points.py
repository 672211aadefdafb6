"""The parts of a binary report that help to choose a threshold: a table, gains and net benefit."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from woodlot.evaluation.confusion import ConfusionCounts, ConfusionFormula
from woodlot.evaluation.curves import Ranking
from woodlot.evaluation.formulas import OneVsRest
from woodlot.evaluation.intervals import with_nulls
from woodlot.evaluation.metrics import METRICS
from woodlot.evaluation.thresholds import BestFBeta, BestYouden, LeastCost, ThresholdGoal

_TABLE_METRICS = ("precision", "recall", "fpr", "f1", "f_beta", "accuracy", "mcc")
_TABLE_ALERT_RATES = np.array([0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5])
_GAINS_ALERT_RATES = np.append([0.001, 0.005, 0.01, 0.02], np.arange(1, 21) / 20)


class OperatingPoint(BaseModel):
    threshold: float
    tp: float
    fp: float
    fn: float
    tn: float
    metrics: dict[str, float | None]


class BestPoint(OperatingPoint):
    goal: dict[str, Any] = Field(description="In the form of a training request's `threshold`.")
    met: bool


class ThresholdTable(BaseModel):
    rows: list[OperatingPoint] = Field(description="From the highest threshold to the lowest.")
    best: dict[str, BestPoint] = Field(description="The best point for each criterion.")
    best_chosen_on_these_rows: bool = Field(
        description="Always true, so the metrics of the best points are slightly optimistic."
    )


class Gains(BaseModel):
    """The cumulative gains curve. Empty without positive rows."""

    share: list[float] = Field(description="The fraction of all rows that is flagged.")
    gain: list[float] = Field(description="The fraction of the positive rows that is found.")
    lift: list[float] = Field(description="`gain` divided by `share`.")


class NetBenefit(BaseModel):
    """A decision curve: (TP - FP * the threshold's odds) per row."""

    thresholds: list[float]
    model: list[float]
    flag_all: list[float] = Field(
        description="The net benefit of flagging every row. That of flagging none is 0."
    )


def threshold_table(
    positive: OneVsRest, threshold: float | None, requested: ThresholdGoal | None
) -> ThresholdTable:
    """The metrics at round thresholds, at some alert rates, at `threshold`, and at each optimum."""
    ranking = positive.ranking
    at_rates = np.searchsorted(ranking.flagged, _TABLE_ALERT_RATES * ranking.flagged[-1])
    thresholds = {*(np.arange(1, 20) / 20).tolist(), *ranking.thresholds[at_rates].tolist()}
    thresholds |= set() if threshold is None else {threshold}
    goals: dict[str, ThresholdGoal] = {
        "f1": BestFBeta(beta=1),
        "f_beta": BestFBeta(beta=positive.held_out.beta),
        "youden": BestYouden(),
        "accuracy": LeastCost(false_positive=1, false_negative=1),
    }
    if requested is not None and requested.method not in ("fixed", *goals):
        goals[requested.method] = requested
    best = {}
    for name, goal in goals.items() if ranking.has_both_classes else ():
        chosen = goal.choose(ranking)
        point = _operating_point(positive, chosen.value)
        best[name] = BestPoint(**dict(point), goal=goal.model_dump(), met=chosen.met)
    return ThresholdTable(
        rows=[_operating_point(positive, value) for value in sorted(thresholds, reverse=True)],
        best=best,
        best_chosen_on_these_rows=True,
    )


def gains(positive: OneVsRest) -> Gains:
    """The gains curve. Where folds are kept apart, each flags the same fraction of its rows."""
    rankings = positive.rankings
    if not rankings or not positive.ranking.has_positives:
        return Gains(share=[], gain=[], lift=[])
    by_fold = [_recall_at_alert_rates(ranking) for _, ranking in rankings]
    gain = np.average(by_fold, axis=0, weights=[fraction for fraction, _ in rankings])
    rates = _GAINS_ALERT_RATES
    return Gains(share=rates.tolist(), gain=gain.tolist(), lift=(gain / rates).tolist())


def net_benefit(ranking: Ranking) -> NetBenefit:
    thresholds = np.append([0.001, 0.002, 0.005], np.arange(1, 100) / 100)
    odds, total = thresholds / (1 - thresholds), ranking.flagged[-1]
    true_positives, false_positives = ranking.flagged_at(thresholds)
    return NetBenefit(
        thresholds=thresholds.tolist(),
        model=((true_positives - odds * false_positives) / total).tolist(),
        flag_all=((ranking.positives - odds * ranking.negatives) / total).tolist(),
    )


def _recall_at_alert_rates(ranking: Ranking) -> list[float]:
    """Interpolation assumes that positive rows are spread evenly among tied scores."""
    flagged = np.append(0.0, ranking.flagged)
    return list(np.interp(_GAINS_ALERT_RATES * flagged[-1], flagged, ranking.tpr))


def _operating_point(positive: OneVsRest, threshold: float) -> OperatingPoint:
    counts = _counts_at(positive.ranking, threshold, positive.held_out.beta)
    (tn, fp), (fn, tp) = counts.matrix.tolist()
    values = {name: _metric_of(counts, name) for name in _TABLE_METRICS} | {
        "youden": _youden(counts),
        "alert_rate": (tp + fp) / float(positive.ranking.flagged[-1]),
    }
    metrics = with_nulls(values)
    if positive.folds:
        metrics |= _skill_within_folds(positive, threshold)
    return OperatingPoint(threshold=threshold, tp=tp, fp=fp, fn=fn, tn=tn, metrics=metrics)


def _skill_within_folds(positive: OneVsRest, threshold: float) -> dict[str, float | None]:
    """MCC and Youden's index compare with chance, so they are averaged over the folds."""
    if not positive.rankings:
        return {"mcc": None, "youden": None}
    mcc = youden = 0.0
    for fraction, ranking in positive.rankings:
        counts = _counts_at(ranking, threshold)
        (_, fp), (_, tp) = counts.matrix
        mcc += fraction * _metric_of(counts, "mcc")
        youden += fraction * float(tp / ranking.positives - fp / ranking.negatives)
    return {"mcc": mcc, "youden": youden}


def _counts_at(ranking: Ranking, threshold: float, beta: float = 1.0) -> ConfusionCounts:
    (tp,), (fp,) = ranking.flagged_at(np.array([threshold]))
    matrix = np.array([[ranking.negatives - fp, fp], [ranking.positives - tp, tp]])
    return ConfusionCounts(matrix, beta)


def _youden(counts: ConfusionCounts) -> float:
    return _metric_of(counts, "tpr") - _metric_of(counts, "fpr")


def _metric_of(counts: ConfusionCounts, name: str) -> float:
    formula = METRICS[name].formula
    assert isinstance(formula, ConfusionFormula)
    return formula.of_counts(counts)
