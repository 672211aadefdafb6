"""The request and response models of `POST /predict`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from woodlot.base.warnings import WarningItem
from woodlot.batch.predict import ScoringRequest
from woodlot.explain.contributions import Method, Scale
from woodlot.explain.words import MAX_WORDS
from woodlot.schema import Label
from woodlot.schema.options import DecimalMark

Logged = Annotated[
    bool, Field(description="False keeps the rows out of monitors' logs, as for a trial.")
]


class PredictOptions(ScoringRequest):
    model_id: str = Field(description="A model's id, or an alias.")
    log: Logged = True


class PredictBody(PredictOptions):
    rows: list[dict[str, Any]] = Field(
        min_length=1,
        fail_fast=True,
        description="`{column: value}` objects. Null is a missing value.",
    )


class PredictFile(PredictOptions):
    """The options for scoring a file. The model fixes the column types, so there is no `types`."""

    sheet: str | None = Field(None, description="As for `POST /datasets`.")
    delimiter: str | None = Field(None, description="As for `POST /datasets`.")
    encoding: str | None = Field(None, description="As for `POST /datasets`.")
    header_row: int | None = Field(None, description="As for `POST /datasets`.")
    header_lines: int | None = Field(None, description="As for `POST /datasets`.")
    quotes: bool | None = Field(None, description="As for `POST /datasets`.")
    keep_all_rows: bool | None = Field(None, description="As for `POST /datasets`.")
    decimal: DecimalMark | None = Field(None, description="As for `POST /datasets`.")
    day_first: bool | None = Field(None, description="As for `POST /datasets`.")
    missing: list[str] | None = Field(
        None, description="Markers of missing values, in addition to those of training."
    )


class RowWord(BaseModel):
    word: str = Field(description="As it was first written in the cell.")
    contribution: float = Field(description="Its share of the column's contribution, on `scale`.")


class RowExplanation(BaseModel):
    """`baseline` and the `contributions` add up to `output`."""

    label: Label | None = Field(alias="class", description="Null for regression.")
    method: Method
    scale: Scale
    baseline: float
    contributions: dict[str, float] = Field(description="By column, largest magnitude first.")
    output: float = Field(
        description="The score on `scale`, before any calibration. On `log_value` it is the "
        "logarithm of the prediction. With an exposure it is about the rate, not the total."
    )
    factors: dict[str, float] | None = Field(
        None, description="On `log_value`: what each column multiplies the prediction by."
    )
    words: dict[str, list[RowWord]] | None = Field(
        None,
        description="Present if the model has text columns: for each, up to "
        f"{MAX_WORDS} words that mattered most, largest magnitude first.",
    )


class RowReason(BaseModel):
    column: str
    value: Any = Field(description="The cell as it was sent. A long text is shortened.")
    contribution: float = Field(
        description="Positive, and on `explanation_scale`. On the scale `log_value`, the column "
        "multiplies the prediction by exp(contribution)."
    )


class Predictions(BaseModel):
    """A field that does not apply to the model's task is left out."""

    model_id: str
    predictions: list[Label] = Field(description="With an exposure, the expected totals.")
    rates: list[float] | None = Field(None, description="The predictions per unit of exposure.")
    lower: list[float] | None = Field(None, description="With `interval`, each row's lower bound.")
    upper: list[float] | None = Field(None, description="Both are in the units of `predictions`.")
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = Field(
        None, description="One list per row, in the order of `classes`."
    )
    positive_class: Label | None = None
    scores: list[float] | None = Field(None, description="The positive class's probability.")
    threshold: float | None = Field(None, description="A score at or above this is positive.")
    decision_rule: Literal["highest_probability", "class_costs"] | None = Field(
        None,
        description="For a classifier with no threshold. With `class_costs`, a prediction need "
        "not be the class with the highest probability.",
    )
    explanations: list[RowExplanation] | None = None
    reasons: list[list[RowReason]] | None = Field(
        None, description="For each row, largest first. A row may have fewer than were asked for."
    )
    explanation_scale: Scale | None = Field(None, description="The scale of the `reasons`.")
    kept: list[dict[str, Any]] | None = None
    row_numbers: list[int] | None = Field(
        None, description="Each prediction's row in the file, present if any rows were skipped."
    )
    warnings: list[WarningItem]
