"""The JSON half of a model archive, and the checks that need none of its arrays.

The stored request is never held to today's catalogue, so learners' parameters are free to change.
"""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from woodlot.base.errors import check_version
from woodlot.ensembles.tuning import TuningChoice
from woodlot.predictor import require
from woodlot.schema import Schema, Target
from woodlot.schema.columns import CellParser

FORMAT_VERSION = 2


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Validation(_Strict):
    method: str | None = None
    column: str | None = None


class _ThresholdGoal(_Strict):
    beta: Annotated[float, Field(gt=0)] = 1.0


class _Request(_Strict):
    """The parts of a stored request that are read again. The rest is only shown, as it is."""

    algorithm: str | None = None
    weight: str | None = None
    validation: _Validation = _Validation()
    threshold: _ThresholdGoal | None = None


class Manifest(_Strict):
    format: Literal["woodlot"] = "woodlot"
    version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    inputs: Schema = Field(alias="schema")
    target: Target
    threshold: Annotated[float, Field(ge=0, le=1)] | None
    cost_sensitive: bool = True
    """Version 1 lacks this field, and always picks a class before calibration."""
    request: dict[str, Any]
    choices: list[TuningChoice] | None = None
    predictor: Any
    """This and the next three are as `archive` packs them."""
    permutation: Any = None
    background: Any = None
    training_hashes: Any = None

    def to_json(self) -> str:
        return json.dumps(self.model_dump(by_alias=True), allow_nan=False)


def read_manifest(text: bytes) -> Manifest:
    fields = from_json(text, allow_inf_nan=False)
    require(fields.get("format") == "woodlot", "its manifest is not that of a Woodlot model")
    check_version("the model archive", fields["version"], FORMAT_VERSION)
    manifest = Manifest.model_validate(fields)
    _Request.model_validate(manifest.request)
    # A number such as 1e999 is read as infinity, which this refuses.
    json.dumps([manifest.request, manifest.target.classes], allow_nan=False)
    _check_inputs(manifest.inputs)
    _check_target(manifest.target)
    require(
        manifest.threshold is None or manifest.target.task == "binary",
        "a threshold needs two classes",
    )
    return manifest


def _check_inputs(schema: Schema) -> None:
    require(0 < len(schema.columns) == len(set(schema.names)), "its columns lack distinct names")
    for column in schema.columns:
        require(
            len(set(column.categories)) == len(column.categories)
            and (column.holds_words or not column.categories),
            f"the categories of {column.name!r} are invalid",
        )


def _check_target(target: Target) -> None:
    classes, rules = target.classes, target.column
    fits_task = {
        "regression": not classes and (rules is None or rules.type == "number"),
        "binary": len(classes) == 2,
        "multiclass": len(classes) > 2,
    }
    require(
        fits_task[target.task]
        and len(set(classes)) == len(classes)
        and (target.positive_index is not None) == (target.task == "binary"),
        "its classes do not fit its task",
    )
    if rules is not None:
        parser = CellParser(rules)
        try:
            labels = {parser(label) for label in classes}
        except ValueError:
            labels = set()
        require(
            rules.name == target.name and len(labels) == len(classes),
            "its classes do not fit the rules of their column",
        )
