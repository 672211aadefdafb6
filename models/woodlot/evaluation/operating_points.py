"""The parts of a binary report that help to decide whom to flag."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from woodlot.evaluation.confusion import binary_figures
from woodlot.evaluation.curves import Ranking
from woodlot.evaluation.figures import with_nulls
from woodlot.evaluation.thresholds import BestFBeta, BestYouden, LeastCost, ThresholdGoal

_TABLE_FIGURES = ("precision", "recall", "fpr", "f1", "f_beta", "accuracy", "mcc")
_TOP_SHARES = np.append([0.001, 0.005, 0.01, 0.02], np.arange(1, 21) / 20)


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
        description="Always true: the best points' figures flatter them a little."
    )


class Gains(BaseModel):
    """What flagging only the highest scores would find. Empty without positive rows."""

    share: list[float] = Field(description="Of all rows, the share that is flagged.")
    gain: list[float] = Field(description="Of the positive rows, the share found.")
    lift: list[float] = Field(description="How many times more that is than by chance.")


class NetBenefit(BaseModel):
    """A decision curve: true positives less false ones at the threshold's odds, per row."""

    thresholds: list[float]
    model: list[float]
    flag_all: list[float] = Field(description="Flagging no row has a net benefit of 0.")


def threshold_table(
    ranking: Ranking, beta: float, threshold: float | None, requested: ThresholdGoal | None
) -> ThresholdTable:
    """Round thresholds, those at the highest shares of rows, and the report's own."""
    shares = np.array([0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5])
    at_shares = ranking.thresholds[np.searchsorted(ranking.flagged, shares * ranking.flagged[-1])]
    listed = {*(np.arange(1, 20) / 20).tolist(), *at_shares.tolist()}
    listed |= set() if threshold is None else {threshold}
    goals: dict[str, ThresholdGoal] = {
        "f1": BestFBeta(beta=1),
        "f_beta": BestFBeta(beta=beta),
        "youden": BestYouden(),
        "accuracy": LeastCost(false_positive=1, false_negative=1),
    }
    if requested is not None and requested.method not in ("fixed", *goals):
        goals[requested.method] = requested
    best = {}
    for name, goal in goals.items() if ranking.has_both_classes else ():
        chosen = goal.choose(ranking)
        point = _point(ranking, chosen.value, beta)
        best[name] = BestPoint(**dict(point), goal=goal.model_dump(), met=chosen.met)
    return ThresholdTable(
        rows=[_point(ranking, value, beta) for value in sorted(listed, reverse=True)],
        best=best,
        best_chosen_on_these_rows=True,
    )


def gains(ranking: Ranking) -> Gains:
    """Within a tie, positive rows are found at an even rate."""
    if not ranking.has_positives:
        return Gains(share=[], gain=[], lift=[])
    flagged = np.append(0.0, ranking.flagged)
    found = np.interp(_TOP_SHARES * flagged[-1], flagged, np.append(0.0, ranking.recall))
    return Gains(
        share=_TOP_SHARES.tolist(), gain=found.tolist(), lift=(found / _TOP_SHARES).tolist()
    )


def net_benefit(ranking: Ranking) -> NetBenefit:
    thresholds = np.append([0.001, 0.002, 0.005], np.arange(1, 100) / 100)
    odds, total = thresholds / (1 - thresholds), ranking.flagged[-1]
    true_positives, false_positives = ranking.flagged_at(thresholds)
    return NetBenefit(
        thresholds=thresholds.tolist(),
        model=((true_positives - odds * false_positives) / total).tolist(),
        flag_all=((ranking.positives - odds * ranking.negatives) / total).tolist(),
    )


def _point(ranking: Ranking, threshold: float, beta: float) -> OperatingPoint:
    tp, fp = (float(counts[0]) for counts in ranking.flagged_at(np.array([threshold])))
    fn, tn = ranking.positives - tp, ranking.negatives - fp
    figures = binary_figures(np.array([[tn, fp], [fn, tp]]), beta)
    metrics = {name: figures[name] for name in _TABLE_FIGURES} | {
        "youden": figures["tpr"] - figures["fpr"],
        "alert_rate": (tp + fp) / float(ranking.flagged[-1]),
    }
    return OperatingPoint(
        threshold=threshold, tp=tp, fp=fp, fn=fn, tn=tn, metrics=with_nulls(metrics)
    )
