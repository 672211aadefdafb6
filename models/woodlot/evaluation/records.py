"""What a training notes beside its held-out scores, because the scores cannot tell it.

These are stored with the scores, which must stay readable, so a new field needs a default.
"""

from typing import Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.data import TrainingSet

Interval: TypeAlias = tuple[float, float]


class ValidationSummary(BaseModel):
    """How rows were held out."""

    method: str
    folds: int | None = None
    repeats: int | None = None
    test_size: float | None = None
    column: str | None = None
    dataset_id: str | None = None
    group_duplicates: bool | None = Field(None, description="Whether equal rows shared a fold.")
    reason: str | None = Field(None, description="One sentence on why this method was used.")
    rows: int = Field(description="The rows held out, each counted once however often it was.")


class FoldRecord(BaseModel):
    """What was learnt from one fold's training rows."""

    repeat: int
    fold: int
    baseline: list[float]
    """What a model without features would say: the classes' shares, or the mean."""
    threshold: float | None = None
    candidate: dict[str, Any] | None = None
    """The winner, if there was a comparison."""

    @classmethod
    def of(cls, training: TrainingSet, **fields: Any) -> Self:
        """From the fold's training rows, before any resampling."""
        if training.n_classes:
            baseline = (training.class_totals() / training.weights.sum()).tolist()
        else:
            baseline = [float(np.average(training.targets, weights=training.weights))]
        return cls(baseline=baseline, **fields)


class LearningCurve(BaseModel):
    """One fold's held-out loss as its boosted model grows, before any calibration."""

    repeat: int
    fold: int
    metric: Literal["log_loss", "rmse"]
    rounds: list[int]
    losses: list[float | None]


class ThresholdChoice(BaseModel):
    """What the served threshold was chosen for."""

    goal: dict[str, Any] = Field(description="In the form of a training request's `threshold`.")
    met: bool = Field(
        description="False if no threshold meets the goal, or held-out rows clearly miss it."
    )
    shortfall: str | None = None


class LeaderboardRow(BaseModel):
    """One candidate, by the scores that it was selected on."""

    candidate: dict[str, Any] = Field(description="Its `algorithm`, `params` and `resampler`.")
    metric: str = Field(description="The figure that ranks the candidates.")
    score: float | None = Field(None, description="Its value of that figure.")
    metrics: dict[str, float | None] = {}
    seconds: float
    rows: int | None = Field(None, description="Halving: the rows that it was last tried on.")
    difference: float | None = Field(None, description="Its figure minus the best one's.")
    interval: Interval | None = Field(None, description="95%, for the paired difference.")
    verdict: Literal["best", "no_clear_difference", "worse", "eliminated", "skipped", "failed"]
    error: dict[str, str] | None = Field(None, description="A failure's `code` and `message`.")
