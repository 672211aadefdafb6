"""`TrainingRequest`: the fields of a training request. Their descriptions appear in the API."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field, field_validator, model_validator

from woodlot.evaluation import MAX_SLICES, ThresholdGoal, rankable_metrics
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.parameters import Seed
from woodlot.schema import Label, Task
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS
from woodlot.training.validation import AutoValidation, RequestPart, Validation

Calibration: TypeAlias = Literal["auto", "none", "prior", "sigmoid", "isotonic"]
Slices: TypeAlias = Annotated[
    list[str],
    Field(max_length=MAX_SLICES, description="Columns whose subgroups get their own metrics."),
]


def with_default_method(goal: Any) -> Any:
    """A threshold goal as it was sent, with the `method` that its other fields imply."""
    if not isinstance(goal, dict):
        return goal
    return {"method": "f_beta" if "beta" in goal else "fixed"} | goal


class ResamplerChoice(RequestPart):
    name: str = Field(json_schema_extra={"enum": [*RESAMPLERS]})
    params: dict[str, Any] = Field({}, description="As listed in the catalogue of algorithms.")


ResamplerOrName: TypeAlias = Annotated[
    ResamplerChoice,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value,
        json_schema_input_type=ResamplerChoice | str,
    ),
]


class Candidate(RequestPart):
    """A learner with its preprocessing. In `candidates`, omitted fields come from the request."""

    algorithm: str = Field(
        "auto", description="The learner.", json_schema_extra={"enum": [*ALGORITHMS]}
    )
    params: dict[str, Any] = Field(
        {},
        description="The learner's parameters, as listed in the catalogue of algorithms. A nested "
        'learner is written `{"algorithm": ..., "params": ...}`.',
    )
    objective: ObjectiveChoice | None = Field(
        None,
        description="Regression only: the loss to minimise, as a name or `{name, params}`. By "
        "default the algorithm's own, which `auto` chooses from the target and held-out loss.",
    )
    resampler: ResamplerOrName | None = Field(
        None, description="Balances the classes of the training rows, never of held-out ones."
    )
    rotation: Literal["pca"] | None = Field(
        None,
        description="Replace the numeric columns with their principal components, in each fold.",
    )


class Search(RequestPart):
    """A search over combinations of parameter values."""

    method: Literal["grid", "random", "halving"] = Field(
        "grid",
        description="`grid` tries every combination, and `random` a sample of them. `halving` "
        "tries a sample on few rows, then the best third on three times as many, and so on.",
    )
    space: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        min_length=1,
        max_length=32,
        description="The values to try for each parameter. `estimator.max_depth` is a nested "
        "learner's parameter, `resampler.k_neighbors` is the resampler's, and `resampler` lists "
        "resamplers. `objective.power` and `objective` work alike. The parameters of a null "
        "learner or resampler are skipped.",
    )
    trials: int | None = Field(
        None,
        ge=1,
        description="The most combinations to try. By default 20 for random, and 81 for halving.",
    )


class TrainingRequest(Candidate):
    """The fields of a training request, apart from its table. Only `target` is required."""

    target: str = Field(description="The column to predict.")
    task: Task | None = Field(
        None,
        description="By default two distinct values are binary; text or class codes multiclass; "
        "and counts and other numbers regression. `objective` or `exposure` implies regression.",
    )
    positive_class: Label | None = Field(
        None,
        description="The class whose probability is the score. By default one such as yes, 1 or "
        "positive; otherwise one with at most 40% of the rows; otherwise the last when sorted.",
    )
    features: list[str] | None = Field(
        None,
        min_length=1,
        description="The columns to learn from. By default all but keys and identifiers.",
    )
    ignore: list[str] = Field([], description="Columns not to learn from.")
    weight: str | None = Field(
        None, description="A column of row weights, used in both the fit and the metrics."
    )
    exposure: str | None = Field(
        None,
        description="A column of positive amounts, such as years insured, to which the target is "
        "proportional. It is not a feature, and every row to be scored needs it.",
    )
    monotone: dict[str, Literal["increasing", "decreasing"]] = Field(
        {},
        description="Columns in which the amount, or the probability of the positive class, may "
        "only rise or only fall.",
    )
    orders: dict[str, list[Label]] = Field(
        {}, description="Makes a category ordinal, by listing its values from lowest to highest."
    )
    candidates: list[Candidate] | None = Field(
        None,
        min_length=1,
        max_length=10_000,
        description="Models to compare on the same folds. The best is served.",
    )
    search: Search | None = Field(None, description="Parameter values to compare on those folds.")
    metric: str | None = Field(
        None,
        description="The metric that ranks candidates. By default roc_auc, log_loss for "
        "multiclass, and for regression the loss of the first objective that is named, or else "
        "of the one that the candidates share.",
        json_schema_extra=lambda schema: schema.update(enum=[*rankable_metrics(), None]),
    )
    validation: Validation = Field(AutoValidation(), description="How rows are held out.")
    refit: bool | None = Field(
        None,
        description="Whether the served model is fitted again on all rows, as it is by default. "
        "With false, the model that the holdout evaluated is served.",
    )
    calibration: Calibration = Field(
        "auto",
        description="How probabilities are calibrated to the real class frequencies. `auto` is "
        "`sigmoid` after resampling or class weights, and otherwise `none`.",
    )
    threshold: ThresholdGoal | None = Field(
        None,
        description="Binary only: how to choose the lowest score that counts as positive. By "
        "default the best F1 of a class that has under a third of the rows, and otherwise 0.5.",
    )
    slices: Slices = Field([])
    seed: Seed = Field(0, description="One seed gives one model, on any number of threads.")
    time_limit: float = Field(
        600,
        gt=0,
        description="Seconds for the job. To meet it, learners, resamplers and searches stop early "
        "and folds are dropped, with a warning.",
    )

    @property
    def compares(self) -> bool:
        """Whether there are several candidates, of which the best must be selected."""
        return self.candidates is not None or self.search is not None

    @property
    def regression_field(self) -> str | None:
        """The name of a field that is set and applies only to regression, if there is one."""
        if self.exposure is not None:
            return "exposure"
        searched = self.search.space.get("objective", []) if self.search else []
        named = [each.objective for each in (self, *(self.candidates or ()))]
        return "objective" if any(each is not None for each in (*named, *searched)) else None

    @property
    def implied_task(self) -> Task | None:
        """The task, unless only the target's values can tell it."""
        return self.task or ("regression" if self.regression_field else None)

    @property
    def needs_classes(self) -> bool:
        """Whether a setting applies only to classification, so whole numbers are class codes."""
        return self.metric in rankable_metrics("multiclass") or (
            self.calibration not in ("auto", "none")
            or any(
                each.resampler is not None
                or each.params.get("class_weight") is not None
                or (each.algorithm in ALGORITHMS and ALGORITHMS[each.algorithm].regressor is None)
                for each in (self, *(self.candidates or ()))
            )
        )

    @field_validator("threshold", mode="before", json_schema_input_type=ThresholdGoal | None)
    @classmethod
    def _default_threshold_method(cls, value: Any) -> Any:
        return with_default_method(value)

    @model_validator(mode="before")
    @classmethod
    def _move_refit_to_top_level(cls, fields: Any) -> Any:
        """`refit` may also be written inside `validation`, with any method."""
        validation = fields.get("validation") if isinstance(fields, dict) else None
        if not isinstance(validation, dict) or "refit" not in validation:
            return fields
        rest = dict(validation)
        refit = rest.pop("refit")
        if fields.get("refit") not in (None, refit):
            raise ValueError("'refit' and 'validation.refit' disagree; give only one")
        return fields | {"validation": rest or AutoValidation(), "refit": refit}
