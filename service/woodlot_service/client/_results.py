"""The server's replies, field for field. `/docs` on a server describes each field.

The server's own classes would import the core, so a test checks these against its OpenAPI schema.
"""

from datetime import datetime
from typing import Any, Generic, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict

Label: TypeAlias = bool | int | float | str
Interval: TypeAlias = tuple[float, float]
MetricValues: TypeAlias = dict[str, float | None]
Intervals: TypeAlias = dict[str, Interval | None]
JsonObject: TypeAlias = dict[str, Any]
"""A part of a reply, left as the server sent it."""


class Result(BaseModel):
    # A later server may add fields and enum values, so extras are kept and enums are `str`.
    model_config = ConfigDict(extra="allow", defer_build=True)


Item = TypeVar("Item", bound=Result)


class Page(Result, Generic[Item]):
    items: list[Item]
    next_cursor: str | None


class Problem(Result):
    code: str
    detail: str


class Notice(Result):
    """A warning: something to know about a result that was still produced."""

    code: str
    message: str
    column: str | None = None


class ColumnProfile(Result):
    name: str
    type: str
    missing: int
    distinct: int
    min: int | float | str | None = None
    max: int | float | str | None = None
    mean: float | None = None
    commonest: list[JsonObject] | None = None
    is_quantity: bool | None = None
    content: str | None = None


class Dataset(Result):
    id: str
    name: str | None
    created_at: datetime
    rows: int
    columns: list[ColumnProfile]
    reading: JsonObject | None
    warnings: list[Notice]


class JobFailure(Result):
    code: str
    message: str


class MetricDifference(Result):
    value: float | None
    against: float | None
    difference: float | None
    interval: Interval | None
    direction: str | None
    verdict: str | None


class Promotion(Result):
    alias: str | None
    metric: str
    promoted: bool | None = None
    reason: str | None = None


class Job(Result):
    """A training's `id` also names its model and its report."""

    id: str
    kind: str
    name: str | None
    status: str
    progress: float
    stage: str | None
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: JobFailure | None
    warnings: list[Notice]
    dataset_id: str
    model_id: str | None = None
    against_model_id: str | None = None
    monitor_id: str | None = None
    promotion: Promotion | None = None
    comparison: dict[str, MetricDifference] | None = None
    task: str | None = None
    positive_class: Label | None = None
    ran_in: str | None = None
    result_dataset_id: str | None = None
    links: dict[str, str]


class ModelSummary(Result):
    id: str
    name: str | None
    created_at: datetime
    dataset_id: str | None
    algorithm: str | None
    resampler: str | None = None
    target: str
    task: str
    exposure: str | None = None
    positive_class: Label | None
    threshold: float | None
    size_bytes: int


class InputColumn(Result):
    name: str
    type: str
    categories: list[str] | None = None
    ordered: bool = False


class Drop(Result):
    drop: float
    standard_error: float


class Permutation(Result):
    rows: int
    columns: dict[str, Drop]


class ImportanceKinds(Result):
    impurity: dict[str, float] | None
    gain: dict[str, float] | None
    permutation: Permutation | None


class Effects(Result):
    """Partial dependence. A multiclass model has a list of means for each value, by `classes`."""

    column: str
    values: list[Label]
    means: list[float] | list[list[float]]
    classes: list[Label] | None = None
    rates: list[float] | None = None


class Model(ModelSummary):
    notes: str | None = None
    job_id: str | None = None
    copy_of: str | None = None
    evaluation_id: str | None = None
    input_schema: list[InputColumn]
    classes: list[Label] | None
    objective: JsonObject | None = None
    request: JsonObject
    choices: list[JsonObject] | None
    importances: dict[str, float]
    importance_kinds: ImportanceKinds
    trees: int
    explanation_method: str
    warnings: list[Notice]


class Switch(Result):
    model_id: str
    action: str
    at: datetime
    note: str | None = None


class Alias(Result):
    name: str
    model_id: str
    previous_model_id: str | None
    created_at: datetime
    updated_at: datetime
    history: list[Switch]
    warnings: list[Notice]


class Predictions(Result):
    model_id: str
    predictions: list[Label]
    rates: list[float] | None = None
    lower: list[float] | None = None
    upper: list[float] | None = None
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = None
    positive_class: Label | None = None
    scores: list[float] | None = None
    threshold: float | None = None
    decision_rule: str | None = None
    explanations: list[JsonObject] | None = None
    reasons: list[list[JsonObject]] | None = None
    explanation_scale: str | None = None
    kept: list[JsonObject] | None = None
    row_numbers: list[int] | None = None
    warnings: list[Notice]


class Validation(Result):
    method: str
    folds: int | None = None
    repeats: int | None = None
    test_size: float | None = None
    column: str | None = None
    dataset_id: str | None = None
    group_duplicates: bool | None = None
    reason: str | None = None
    rows: int


class ConfusionMatrix(Result):
    labels: list[Label]
    counts: list[list[int | float]]


class Baseline(Result):
    learnt_from: str
    metrics: MetricValues


class ClassReport(Result):
    label: Label
    support: int | float
    metrics: MetricValues
    intervals: Intervals
    roc: JsonObject
    precision_recall: JsonObject


class Subgroup(Result):
    label: Label | None
    kind: str
    min: Label | None = None
    max: Label | None = None
    rows: int
    positives: int | None = None
    mean_predicted: float | None = None
    mean_observed: float | None = None
    flagged: float | None = None
    small: bool
    metrics: MetricValues
    intervals: Intervals


class LeaderboardRow(Result):
    candidate: JsonObject
    metric: str
    score: float | None = None
    metrics: MetricValues = {}
    seconds: float
    rows: int | None = None
    difference: float | None = None
    interval: Interval | None = None
    verdict: str
    error: dict[str, str] | None = None


class ReportedObjective(Result):
    name: str
    params: JsonObject
    reason: str | None = None


class SecondModel(Result):
    model_id: str
    threshold: float | None
    rows: int
    reason: str


class Metrics(Result):
    """A report. A part that does not apply to the task is None."""

    id: str
    dataset: JsonObject | None = None
    woodlot_version: str | None = None
    task: str
    objective: ReportedObjective | None = None
    headline: list[str] = []
    huber_delta: float | None = None
    positive_class: Label | None = None
    threshold: float | None = None
    served_threshold: float | None = None
    threshold_choice: JsonObject | None = None
    beta: float | None = None
    validation: Validation
    confusion_matrix: ConfusionMatrix | None = None
    metrics: MetricValues
    intervals: Intervals
    baseline: Baseline
    per_fold: list[JsonObject]
    within_folds: JsonObject | None = None
    roc: JsonObject | None = None
    precision_recall: JsonObject | None = None
    per_class: list[ClassReport] | None = None
    threshold_table: JsonObject | None = None
    gains: JsonObject | None = None
    net_benefit: JsonObject | None = None
    reliability: JsonObject | None = None
    residuals: JsonObject | None = None
    lorenz: JsonObject | None = None
    by_decile: list[Subgroup] | None = None
    by_third: list[Subgroup] | None = None
    slices: dict[str, list[Subgroup]] | None = None
    learning_curve: list[JsonObject] | None = None
    leaderboard: list[LeaderboardRow] | None = None
    against: SecondModel | None = None
    comparison: dict[str, MetricDifference] | None = None
    warnings: list[Notice]


class MetricDefinition(Result):
    name: str
    label: str
    meaning: str
    tasks: list[str]
    direction: str | None
    format: str
    within_folds: bool
    prominence: str


class MetricDefinitions(Result):
    items: list[MetricDefinition]


class Monitor(Result):
    id: str
    name: str | None
    model_id: str
    key: str | None
    keep_days: float
    created_at: datetime
    lost: int
    last_lost_at: datetime | None
    warnings: list[Notice]


class Alert(Result):
    code: str
    message: str
    column: str | None = None


class Drift(Result):
    distance: float
    drifted: bool
    reason: str | None = None


class ColumnDrift(Drift):
    column: str
    importance: float
    missing_rate: float
    training_missing_rate: float
    unseen_rate: float


class EstimatedMetrics(Result):
    estimated: bool = True
    metrics: MetricValues
    confusion_matrix: ConfusionMatrix | None = None


class TrainingMetrics(Result):
    metrics: MetricValues
    intervals: Intervals


class Performance(Result):
    predictions: int
    labelled: int
    mean_score: float | None = None
    metrics: MetricValues = {}
    intervals: Intervals = {}
    measured_rows: int = 0
    estimate: EstimatedMetrics | None = None
    drift: list[ColumnDrift] = []
    score_drift: Drift | None = None


class Window(Performance):
    start: datetime
    end: datetime
    model_id: str


class LoggedModel(Result):
    model_id: str
    predictions: int
    labelled: int
    first_at: datetime
    last_at: datetime


class OutcomeCounts(Result):
    matched: int
    unmatched: int


class MonitorReport(Performance, Monitor):
    """The counts cover all models. Metrics, drift and alerts are those of `report_model_id`."""

    report_model_id: str
    task: str | None = None
    target: str | None = None
    positive_class: Label | None = None
    without_key: int
    outcomes: OutcomeCounts
    models: list[LoggedModel]
    headline: list[str] = []
    confusion_matrix: ConfusionMatrix | None = None
    training: TrainingMetrics | None = None
    window_seconds: int | None
    windows: list[Window]
    alerts: list[Alert]


class OutcomesReceipt(OutcomeCounts):
    rows: int
    blank: int
    repeated: int
    warnings: list[Notice]
