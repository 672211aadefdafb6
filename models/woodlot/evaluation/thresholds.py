"""Chooses a binary model's threshold to meet a goal, such as a minimum recall or the lowest cost.

Each goal scores every possible threshold of the ranked rows, and takes the best. Training and the
report's threshold table both choose through these classes. A goal's docstring is shown to users.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from woodlot.base.arrays import Bools, Floats
from woodlot.evaluation.curves import Ranking
from woodlot.evaluation.intervals import wilson

_ROUNDING = 1e-12
_PRIOR_POSITIVES = 100
"""With this many positives above a threshold, their labels weigh as much as their probabilities."""
_MIN_ALERTS = 20


@dataclass(frozen=True)
class ChosenThreshold:
    value: float
    shortfall: str | None = None
    """Why the goal could not be met, and what was done instead."""

    @property
    def met(self) -> bool:
        return self.shortfall is None


class _Goal(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    profits_from_luck: ClassVar[bool] = False
    """True if the goal seeks a maximum, which a few lucky rows can make optimistic."""


class FixedThreshold(_Goal):
    """Call a row positive when its score is at or above a given value."""

    method: Literal["fixed"] = "fixed"
    value: float = Field(ge=0, le=1)

    def choose(self, ranking: Ranking) -> ChosenThreshold:
        return ChosenThreshold(self.value)


class BestFBeta(_Goal):
    """The highest F-beta."""

    profits_from_luck = True

    method: Literal["f_beta"] = "f_beta"
    beta: float = Field(1.0, gt=0, description="How much recall outweighs precision.")

    def choose(self, ranking: Ranking) -> ChosenThreshold:
        precision_weight = 1 / (1 + self.beta * self.beta)
        sizes = precision_weight * ranking.flagged + (1 - precision_weight) * ranking.positives
        return _threshold_after(ranking, np.argmax(ranking.true_positives / sizes))


class BestNegativeFBeta(_Goal):
    """The highest F-beta of the negative class, for when that is the rare one."""

    profits_from_luck = True

    method: Literal["negative_f_beta"] = "negative_f_beta"
    beta: float = Field(1.0, gt=0, description="How much recall outweighs precision.")

    def choose(self, ranking: Ranking) -> ChosenThreshold:
        precision_weight = 1 / (1 + self.beta * self.beta)
        unflagged = ranking.flagged[-1] - ranking.flagged
        sizes = precision_weight * unflagged + (1 - precision_weight) * ranking.negatives
        true_negatives = ranking.negatives - ranking.false_positives
        return _threshold_after(ranking, np.argmax(true_negatives / sizes))


class BestYouden(_Goal):
    """The largest difference between the true and the false positive rate."""

    profits_from_luck = True

    method: Literal["youden"] = "youden"

    def choose(self, ranking: Ranking) -> ChosenThreshold:
        youden = ranking.recall - ranking.false_positives / ranking.negatives
        return _threshold_after(ranking, np.argmax(youden))


class MinRecall(_Goal):
    """The fewest alerts that find a given fraction of the positive rows."""

    method: Literal["min_recall"] = "min_recall"
    value: float = Field(gt=0, le=1)

    def choose(self, ranking: Ranking) -> ChosenThreshold:
        return _threshold_after(ranking, np.argmax(ranking.recall >= self.value - _ROUNDING))


class MinPrecision(_Goal):
    """The highest recall at which a given fraction of the alerts is right."""

    profits_from_luck = True

    method: Literal["min_precision"] = "min_precision"
    value: float = Field(gt=0, le=1)

    def choose(self, ranking: Ranking) -> ChosenThreshold:
        best = ranking.precision.max()
        is_enough = ranking.precision >= min(self.value, best) - _ROUNDING
        shortfall = None
        if best < self.value - _ROUNDING:
            shortfall = (
                f"no threshold reaches a precision of {self.value:g}; the one with the highest "
                f"precision, {best:.3g}, was taken"
            )
        return _threshold_after(ranking, np.argmax(ranking.recall * is_enough), shortfall)

    def shortfall_on(self, is_positive: Bools, weights: Floats) -> str | None:
        """A message if these flagged rows miss the goal by more than sampling error, else None."""
        precision = float(np.average(is_positive, weights=weights))
        low, high = wilson(precision, weights.sum() ** 2 / np.square(weights).sum())
        if high >= self.value:
            return None
        return (
            f"a precision of {self.value:g} was not reached: on held-out rows it is "
            f"{precision:.3g} ({low:.3g} to {high:.3g})"
        )


class AlertRate(_Goal):
    """As many alerts as fit within a given fraction of the rows."""

    method: Literal["alert_rate"] = "alert_rate"
    value: float = Field(gt=0, le=1)

    def choose(self, ranking: Ranking) -> ChosenThreshold:
        rates = ranking.flagged / ranking.flagged[-1]
        n_within = np.searchsorted(rates, self.value + _ROUNDING, side="right")
        if n_within:
            return _threshold_after(ranking, n_within - 1)
        shortfall = (
            f"no threshold flags as few as {self.value:g} of the rows, since {rates[0]:.3g} of "
            "them share the highest score; those are flagged"
        )
        return _threshold_after(ranking, 0, shortfall)


class LeastCost(_Goal):
    """The lowest total cost of mistakes, which may mean flagging nothing."""

    profits_from_luck = True

    method: Literal["cost"] = "cost"
    false_positive: float = Field(ge=0, description="The cost of flagging a negative row.")
    false_negative: float = Field(ge=0, description="The cost of missing a positive row.")

    @model_validator(mode="after")
    def _check_costs(self) -> Self:
        if not (self.false_positive or self.false_negative):
            raise ValueError("'false_positive' or 'false_negative' must be above 0")
        return self

    def choose(self, ranking: Ranking) -> ChosenThreshold:
        unit = max(self.false_positive, self.false_negative)
        savings = (
            self.false_negative / unit * ranking.true_positives
            - self.false_positive / unit * ranking.false_positives
        )
        if savings.max() < 0 and ranking.thresholds[0] < 1:
            return ChosenThreshold(1.0)
        return _threshold_after(ranking, np.argmax(savings))


ThresholdGoal: TypeAlias = Annotated[
    FixedThreshold
    | BestFBeta
    | BestNegativeFBeta
    | BestYouden
    | MinRecall
    | MinPrecision
    | AlertRate
    | LeastCost,
    Field(discriminator="method"),
]


def stored_goal(fields: Mapping[str, Any]) -> ThresholdGoal:
    """Rebuild a goal without validating it, so that stricter rules never break an old report."""
    kinds = get_args(get_args(ThresholdGoal)[0])
    by_method = {kind.model_fields["method"].default: kind for kind in kinds}
    goal: ThresholdGoal = by_method[fields["method"]].model_construct(**fields)
    return goal


def choose_threshold(
    goal: ThresholdGoal,
    actual_is_positive: Bools,
    scores: Floats,
    weights: Floats,
    probabilities: Floats | None = None,
) -> ChosenThreshold:
    """The threshold that best meets a goal on these rows.

    With calibrated `probabilities`, the counts are smoothed first. The threshold then follows the
    trend instead of single rows, so metrics on these same rows are hardly optimistic.
    """
    if isinstance(goal, FixedThreshold):
        return ChosenThreshold(goal.value)
    if not (weights[actual_is_positive].any() and weights[~actual_is_positive].any()):
        return ChosenThreshold(0.5, "the rows to choose a threshold on lack a class, so it is 0.5")
    ranking = Ranking.of(scores, actual_is_positive, weights)
    observed = goal.choose(ranking)
    if probabilities is None:
        return observed
    smoothed = goal.choose(_smoothed(ranking, probabilities, weights))
    # Calibrated probabilities stop short of 1, so only the labels can show a precision near 1.
    if observed.met and not smoothed.met and (scores >= observed.value).sum() >= _MIN_ALERTS:
        return observed
    if isinstance(goal, MinPrecision) and smoothed.met:
        is_flagged = scores >= smoothed.value
        shortfall = goal.shortfall_on(actual_is_positive[is_flagged], weights[is_flagged])
        return replace(smoothed, shortfall=shortfall)
    return smoothed


def _smoothed(ranking: Ranking, probabilities: Floats, weights: Floats) -> Ranking:
    """Shrink the counts towards their expected values where few rows support them."""

    def at_or_above(values: Floats) -> Floats:
        return np.cumsum(np.bincount(ranking.ranks, values), dtype=np.float64)

    n_positives = at_or_above(probabilities)
    n_rows = np.minimum(n_positives, (1 - probabilities).sum())
    trust = n_rows / (n_rows + _PRIOR_POSITIVES)
    expected = at_or_above(probabilities * weights)
    true_positives = trust * ranking.true_positives + (1 - trust) * expected
    false_positives = ranking.flagged - true_positives
    return replace(ranking, true_positives=true_positives, false_positives=false_positives)


def _threshold_after(
    ranking: Ranking, last: int | np.integer, shortfall: str | None = None
) -> ChosenThreshold:
    """The threshold that flags the scores up to rank `last`: halfway to the next lower one."""
    if last + 1 == len(ranking.thresholds):
        return ChosenThreshold(0.0, shortfall)
    flagged, unflagged = ranking.thresholds[last : last + 2].tolist()
    halfway = (flagged + unflagged) / 2
    return ChosenThreshold(halfway if halfway > unflagged else flagged, shortfall)
