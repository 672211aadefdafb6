"""What a user can ask to have trained."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from woodlot.parameters import Seed
from woodlot.schema import Label, Task
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS
from woodlot.training.validation import AutoValidation, RequestPart, Validation


class ResamplerChoice(RequestPart):
    name: str = Field(json_schema_extra={"enum": [*RESAMPLERS]})
    params: dict[str, Any] = Field({}, description="As listed by `GET /algorithms`.")


class FixedThreshold(RequestPart):
    """Call a row positive when its score is at or above a given value."""

    method: Literal["fixed"] = "fixed"
    value: float = Field(ge=0, le=1)


class TrainingRequest(RequestPart):
    """Everything about a training but its table. Only `target` is required."""

    target: str = Field(description="The column to predict.")
    task: Task | None = Field(
        None,
        description="By default two distinct values are binary; text, or up to 20 distinct whole "
        "numbers, multiclass; and other numbers regression.",
    )
    positive_class: Label | None = Field(
        None,
        description="The label that binary scores are about. By default true, yes or 1 where the "
        "labels are such a pair, and otherwise the rarer one.",
    )
    features: list[str] | None = Field(
        None,
        min_length=1,
        description="The columns to learn from. By default all but identifiers and free text.",
    )
    ignore: list[str] = Field([], description="Columns not to learn from.")
    weight: str | None = Field(
        None, description="A column of row weights, which weigh both the fit and the metrics."
    )
    algorithm: str = Field(
        "auto", description="The learner.", json_schema_extra={"enum": [*ALGORITHMS]}
    )
    params: dict[str, Any] = Field(
        {},
        description="The learner's parameters, as listed by `GET /algorithms`. A nested learner is "
        'written `{"algorithm": ..., "params": ...}`.',
    )
    rotation: Literal["pca"] | None = Field(
        None,
        description="Turn the numeric columns onto their principal axes first, within each fold.",
    )
    resampler: ResamplerChoice | None = Field(
        None, description="Balances the classes of the training rows, never of held-out ones."
    )
    validation: Validation = Field(AutoValidation(), description="How rows are held out.")
    refit: bool | None = Field(
        None,
        description="Whether the served model is fitted again on all rows. Always so after "
        "k-fold; by default not after a holdout.",
    )
    threshold: FixedThreshold | None = Field(
        None, description="Binary only: the score from which a row is positive. By default 0.5."
    )
    seed: Seed = Field(0, description="One seed gives one model, on any number of threads.")
    time_limit: float = Field(
        600, gt=0, description="Seconds for all the fits. Boosting stops early to meet it."
    )

    @field_validator(
        "resampler", mode="before", json_schema_input_type=ResamplerChoice | str | None
    )
    @classmethod
    def _read_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _lift_refit(cls, fields: Any) -> Any:
        """`refit` belongs to every validation method, so it may be written inside any of them."""
        validation = fields.get("validation") if isinstance(fields, dict) else None
        if not isinstance(validation, dict) or "refit" not in validation:
            return fields
        rest = dict(validation)
        refit = rest.pop("refit")
        if fields.get("refit") not in (None, refit):
            raise ValueError("'refit' and 'validation.refit' disagree; give only one")
        return fields | {"validation": rest or AutoValidation(), "refit": refit}
