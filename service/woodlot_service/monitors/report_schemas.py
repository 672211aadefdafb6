"""The request and response models of a monitor's report, its outcomes and its datasets."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from woodlot.base.warnings import WarningItem
from woodlot.evaluation.report import ConfusionMatrix
from woodlot.evaluation.scores import Interval
from woodlot.schema import Label, ReadOptions, Task
from woodlot_service.http.fields import Name
from woodlot_service.monitors.periods import FROM_DESCRIPTION, TO_DESCRIPTION
from woodlot_service.monitors.schemas import Monitor

AlertCode: TypeAlias = Literal[
    "input_drift", "score_drift", "performance_drop", "rows_lost", "missing_keys"
]


class Alert(BaseModel):
    code: AlertCode
    message: str
    column: str | None = Field(
        None, exclude_if=lambda column: column is None, description="Only for `input_drift`."
    )


class Drift(BaseModel):
    """How far some logged values are from those of training."""

    distance: float = Field(description="0 for the same distribution, and at most 1.")
    drifted: bool = Field(description="Whether the shift is both large and beyond sampling noise.")
    reason: str | None = Field(description="If it drifted, what changed.")


class ColumnDrift(Drift):
    column: str
    importance: float
    missing_rate: float
    training_missing_rate: float
    unseen_rate: float = Field(description="The fraction of rows with a category that is new.")


class EstimatedMetrics(BaseModel):
    """What the metrics would be if the scores were still calibrated. It uses no outcomes."""

    estimated: Literal[True] = True
    metrics: dict[str, float | None]
    confusion_matrix: ConfusionMatrix | None = Field(
        None, description="The expected counts. A window of very many classes has none."
    )


class TrainingMetrics(BaseModel):
    """From the model's own report, on the rows that training held out."""

    metrics: dict[str, float | None]
    intervals: dict[str, Interval | None]


class Performance(BaseModel):
    """One model's results on some logged rows."""

    mean_score: float | None = Field(
        None,
        description="The mean probability of the positive class, or of the predicted one of "
        "several classes. For regression, the mean prediction.",
    )
    metrics: dict[str, float | None] = Field(
        {}, description="As in a model's report. Empty without labelled rows."
    )
    intervals: dict[str, Interval | None] = {}
    measured_rows: int = Field(
        0, description="The labelled rows behind `metrics`: all, or a random sample of very many."
    )
    estimate: EstimatedMetrics | None = Field(
        None, description="Null unless the model's scores are calibrated probabilities."
    )
    drift: list[ColumnDrift] = Field([], description="The most important column comes first.")
    score_drift: Drift | None = None


class Window(Performance):
    """One model's rows in one step of time. A step in which an alias moved has two windows."""

    start: datetime
    end: datetime
    model_id: str
    predictions: int
    labelled: int


class LoggedModel(BaseModel):
    model_id: str
    predictions: int
    labelled: int
    first_at: datetime
    last_at: datetime


class OutcomeCounts(BaseModel):
    """Distinct keys with an outcome, over the whole log."""

    matched: int
    unmatched: int = Field(description="Keys without a logged prediction, so far.")


class MonitorReport(Performance, Monitor):
    """The counts cover all models. Metrics, drift and alerts are those of `report_model_id`."""

    report_model_id: str = Field(
        description="The model that is followed now. With a past `to`, the period's last one."
    )
    task: Task | None = None
    target: str | None = None
    positive_class: Label | None = None
    predictions: int
    labelled: int
    without_key: int = Field(description="Predictions whose row had no key.")
    outcomes: OutcomeCounts
    models: list[LoggedModel] = Field(description="Those with rows in the period, oldest first.")
    headline: list[str] = Field([], description="The metrics to read first.")
    confusion_matrix: ConfusionMatrix | None = None
    training: TrainingMetrics | None = Field(None, description="Null if the model has no report.")
    window_seconds: int | None = Field(description="The windows' length. Null without rows.")
    windows: list[Window] = Field(description="Oldest first. Those without rows are left out.")
    alerts: list[Alert]
    warnings: list[WarningItem] = Field(description="What the report leaves out, and why.")


class OutcomesReceipt(BaseModel):
    rows: int = Field(description="The rows of the table.")
    blank: int = Field(description="Rows without an outcome, which change nothing.")
    repeated: int = Field(description="Rows that a later row with the same key replaces.")
    matched: int = Field(description="Keys with a logged prediction.")
    unmatched: int = Field(description="Keys without one. Their outcomes are kept until it comes.")
    warnings: list[WarningItem]


class OutcomesOptions(ReadOptions):
    resent: bool | None = Field(
        None,
        description="For a key that was scored again since its outcome: whether the same value is "
        "the old outcome again, and is left out. By default this is judged from the whole table.",
    )


class OutcomesBody(BaseModel):
    rows: list[dict[str, Any]] = Field(description="Each has the monitor's key and the target.")


class MonitorDatasetBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name = None
    start: str | None = Field(None, alias="from", description=FROM_DESCRIPTION)
    end: str | None = Field(None, alias="to", description=TO_DESCRIPTION)
    labelled_only: bool = Field(False, description="Leave out the rows without an outcome.")
