"""An archive's `manifest.json`: its fields, and the checks of them that need no arrays."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from woodlot.base.errors import check_version
from woodlot.learners.boosting.tuning import TuningChoice
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.predictor import require
from woodlot.schema import Schema, Target
from woodlot.schema.columns import CellParser

FORMAT_VERSION = 2


class _StrictModel(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class Manifest(_StrictModel):
    """The contents of `manifest.json`."""

    format: Literal["woodlot"] = "woodlot"
    version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    inputs: Schema = Field(alias="schema")
    target: Target
    threshold: Annotated[float, Field(ge=0, le=1)] | None
    cost_sensitive: bool = True
    """Version 1 lacks this field, and always picked the class before calibration."""
    request: dict[str, Any]
    choices: list[TuningChoice] | None = None
    objective: dict[str, Any] | None = None
    predictor: Any
    """This field and those after it are written by `pack`."""
    permutation: Any = None
    background: Any = None
    training_hashes: Any = None
    dependence: Any = None
    conformal: Any = None
    reference: Any = None
    states: dict[str, Any] = Field(default_factory=dict, exclude_if=lambda states: not states)
    """What the encoders learnt, by column."""

    def to_json(self) -> str:
        return json.dumps(self.model_dump(by_alias=True), allow_nan=False)

    def checked_objective(self) -> dict[str, Any] | None:
        """A regression's objective, even if the archive does not record it."""
        if self.target.task != "regression":
            return None
        stored = self.objective or implied_objective(self.request)
        objective = _StoredObjective.model_validate(stored)
        require(objective.name != "auto", "its objective is not settled")
        return objective.model_dump()


class _StoredValidation(_StrictModel):
    method: str | None = None
    column: str | None = None


class _StoredThreshold(_StrictModel):
    beta: Annotated[float, Field(gt=0)] = 1.0


class _StoredResampler(_StrictModel):
    name: str | None = None


class _StoredRequest(_StrictModel):
    """The fields of the stored training request that code reads. The others are only displayed.

    The request is never validated against the current catalogue, so learners' parameters can
    change.
    """

    algorithm: str | None = None
    resampler: _StoredResampler | None = None
    weight: str | None = None
    validation: _StoredValidation = _StoredValidation()
    threshold: _StoredThreshold | None = None


class _StoredObjective(ObjectiveChoice):
    model_config = ConfigDict(extra="ignore")

    reason: str


def read_manifest(text: bytes) -> Manifest:
    fields = from_json(text, allow_inf_nan=False)
    require(fields.get("format") == "woodlot", "its manifest is not that of a Woodlot model")
    check_version("the model archive", fields["version"], FORMAT_VERSION)
    manifest = Manifest.model_validate(fields)
    _StoredRequest.model_validate(manifest.request)
    # The parser reads 1e999 as infinity. Serialising the free-form fields again rejects that.
    json.dumps([manifest.request, manifest.target.classes], allow_nan=False)
    _check_inputs(manifest.inputs)
    _check_target(manifest.target)
    if (exposure := manifest.inputs.exposure) is not None:
        require(
            exposure.type == "number" and manifest.target.task == "regression",
            "an exposure must be a number, and needs a regression target",
        )
    require(
        manifest.threshold is None or manifest.target.task == "binary",
        "a threshold needs two classes",
    )
    return manifest


def implied_objective(request: dict[str, Any]) -> dict[str, Any]:
    """The objective of a format 1 model, in which only `gradient_boosting` had several losses."""
    if not request:
        reason = "The model does not record it, so it is assumed."
        return {"name": "squared", "params": {}, "reason": reason}
    params = request.get("params", {}) if request.get("algorithm") == "gradient_boosting" else {}
    name = params.get("loss", "squared").removesuffix("_error")
    level = {"level": params["alpha"]} if name == "quantile" else {}
    return {"name": name, "params": level, "reason": "It follows from the model's request."}


def _check_inputs(schema: Schema) -> None:
    names = {column.name for column in schema.inputs}
    require(schema.columns and len(schema.inputs) == len(names), "its columns lack distinct names")
    for column in schema.inputs:
        require(
            len(set(column.categories)) == len(column.categories)
            and (column.holds_strings or not column.categories)
            and (
                (column.categories and column.type == "category")
                or not (column.ordered or column.matching)
            )
            and not (column.ordered and column.matching == "codes"),
            f"the categories of {column.name!r} are invalid",
        )
        require(column.state is None, f"{column.name!r} has a state outside 'states'")


def _check_target(target: Target) -> None:
    classes, column = target.classes, target.column
    fits_task = {
        "regression": not classes and (column is None or column.type == "number"),
        "binary": len(classes) == 2,
        "multiclass": len(classes) > 2,
    }
    require(
        fits_task[target.task]
        and len(set(classes)) == len(classes)
        and (target.positive_index is not None) == (target.task == "binary"),
        "its classes do not fit its task",
    )
    if column is not None:
        parser = CellParser(column)
        try:
            labels = {parser(label) for label in classes}
        except ValueError:
            labels = set()
        require(
            column.name == target.name and len(labels) == len(classes),
            "its classes do not fit the rules of their column",
        )
