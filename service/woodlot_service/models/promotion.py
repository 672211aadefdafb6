"""Moves an alias to a retrained model, if a paired comparison shows that model to be better."""

from pydantic import BaseModel, Field

from woodlot.evaluation.comparison import MetricDifference
from woodlot.evaluation.scores import SecondModel


class Promotion(BaseModel):
    """Whether a retraining moved its alias, and why."""

    alias: str | None = Field(description="The alias that may move. Null unless `if_better`.")
    metric: str = Field(description="The metric that decides. It is fixed before the training.")
    promoted: bool | None = Field(None, description="Null until the job has succeeded.")
    reason: str | None = Field(None, description="Why the alias moved or not, with the numbers.")
