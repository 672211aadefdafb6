"""The request and response models of `/models`."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from woodlot.base.warnings import WarningItem
from woodlot.evaluation.report import ReportedObjective
from woodlot.explain.contributions import Method, Scale
from woodlot.learners.boosting.tuning import TuningChoice
from woodlot.model.importing import ImportOptions
from woodlot.model.manifest import implied_objective
from woodlot.schema import ColumnType, Label, Task
from woodlot_service.http.fields import Name, Notes
from woodlot_service.http.paging import Page
from woodlot_service.models.store import training_job_id
from woodlot_service.storage.tables import ModelRecord


class ModelChanges(BaseModel):
    """A field that is left out stays as it is, and null clears one."""

    model_config = ConfigDict(extra="forbid")

    name: Name = None
    notes: Notes = None


class ImportBody(ImportOptions):
    name: Name = None
    notes: Notes = None


class InputColumn(BaseModel):
    name: str
    type: ColumnType
    categories: list[str] | None = Field(
        None,
        description="The values seen in training. A `text` column takes any other value too. Null "
        "for free text, and for a key with the scope `predict`.",
    )
    ordered: bool = Field(
        False,
        exclude_if=lambda ordered: not ordered,
        description="Present if the column is ordinal, and `categories` go from lowest to highest.",
    )


class ModelInputs(BaseModel):
    """All that a key with the scope `predict` sees of a model."""

    id: str
    input_schema: list[InputColumn] = Field(description="The columns that a prediction needs.")

    @staticmethod
    def without_categories(record: ModelRecord) -> "ModelInputs":
        stored = record.description["input_schema"]
        columns = [InputColumn(name=column["name"], type=column["type"]) for column in stored]
        return ModelInputs(id=record.id, input_schema=columns)


class ModelSummary(BaseModel):
    id: str
    name: str | None
    created_at: datetime
    dataset_id: str | None = Field(
        description="The training dataset, which may have been deleted. Null if imported."
    )
    algorithm: str | None = Field(
        description="`lightgbm` or `xgboost` for those libraries' models. Null for an estimator "
        "saved by `woodlot.save`."
    )
    resampler: str | None = Field(description="The resampler's name. `request` has its parameters.")
    target: str
    task: Task
    exposure: str | None = Field(
        None, description="The input that turns a predicted rate into a total. It is no feature."
    )
    positive_class: Label | None
    threshold: float | None
    size_bytes: int = Field(description="The size of the archive.")

    @classmethod
    def of(cls, record: ModelRecord, **details: Any) -> Self:
        columns = {key: getattr(record, key) for key in ("id", "name", "created_at", "dataset_id")}
        return cls.model_validate(columns | record.summary | details)


class PermutationDrop(BaseModel):
    drop: float = Field(
        description="The drop in R², in the objective's D², or in the Brier skill score."
    )
    standard_error: float


class PermutationImportance(BaseModel):
    rows: int = Field(description="How many held-out rows it was measured on.")
    columns: dict[str, PermutationDrop]


class ImportanceKinds(BaseModel):
    """Feature importances by method. A method that does not apply to the model is null."""

    impurity: dict[str, float] | None = Field(
        description="Each column's fraction of the total split gain."
    )
    gain: dict[str, float] | None = Field(description="Each column's mean split gain, normalised.")
    permutation: PermutationImportance | None = Field(
        description="The drop in held-out score when a column is shuffled."
    )


def objective_of(record: ModelRecord) -> ReportedObjective | None:
    if record.summary["task"] != "regression":
        return None
    stored = record.description
    return ReportedObjective(**stored.get("objective") or implied_objective(stored["request"]))


class ModelDetail(ModelInputs, ModelSummary):
    notes: str | None
    job_id: str | None = Field(description="The job that fitted it. Null if imported.")
    copy_of: str | None = Field(
        None, description="The model that this is a copy of, which may have been deleted."
    )
    evaluation_id: str | None = Field(
        None, description="For a copy of an imported model, the evaluation that its report is from."
    )
    classes: list[Label] | None
    objective: ReportedObjective | None = Field(
        None, description="The loss that a regressor minimised. Null for a classifier."
    )
    request: dict[str, Any] = Field(description="The training request, every default filled in.")
    choices: list[TuningChoice] | None = Field(
        description="The tuning choices of `auto`, or of `extreme_boosting` without `n_estimators`."
    )
    importances: dict[str, float] = Field(description="Each column's importance, as a fraction.")
    importance_kinds: ImportanceKinds
    trees: int = Field(description="How many trees `/models/{id}/trees/{n}` can show.")
    explanation_method: Method
    warnings: list[WarningItem]

    @classmethod
    def in_full(cls, record: ModelRecord) -> Self:
        details = record.description | {"objective": objective_of(record)}
        details["job_id"] = training_job_id(record)
        return cls.of(record, **details, notes=record.notes, warnings=record.warnings)


class Effects(BaseModel):
    """Partial dependence: the mean prediction if every training row had each of `values`."""

    column: str
    values: list[bool | int | float | str] = Field(
        description="Quantiles of a number or date, or the commonest categories. In their order."
    )
    means: list[float] | list[list[float]] = Field(
        description="For each value, the mean score or prediction. A multiclass model has a list "
        "of mean probabilities for each value."
    )
    classes: list[Label] | None = Field(None, description="Multiclass only: those lists' order.")
    rates: list[float] | None = Field(
        None, description="With an exposure only: the means per unit of exposure."
    )


class TreeSplit(BaseModel):
    """`left`, `right`, `missing` and `unseen` are positions in `nodes`."""

    column: str
    part: str | None = Field(
        description="What is split on: a date's `month`, `day`, `weekday` or `hour`, or a text's "
        "`length`, `text score`, `text score for CLASS` or `text component N`."
    )
    threshold: float | str | None = Field(description="Values up to this one go left.")
    categories: list[str | bool] | None = Field(description="Without a threshold, these go left.")
    left: int
    right: int
    missing: int
    unseen: int | None = Field(description="The child for a category not seen in training.")
    gain: float


class TreeNode(BaseModel):
    depth: int
    weight: float = Field(description="The total weight of the node's training rows.")
    values: list[float] = Field(description="One for each of `classes`, or the one value.")
    truncated: bool = Field(description="Whether `depth` hid a split here.")
    split: TreeSplit | None


class Tree(BaseModel):
    model_id: str
    tree: int
    trees: int
    member: str | None = Field(description="The voting, bagging or stacking member with this tree.")
    combination: Literal["mean", "sum", "weighted_median"]
    scale: Scale
    classes: list[Label]
    base: list[float] | None = Field(description="The base score that a sum of trees starts from.")
    nodes: list[TreeNode] = Field(description="The root is first.")


class ModelPage(Page[ModelSummary]):
    """Newest first."""
