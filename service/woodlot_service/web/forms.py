"""Describes the fields of the two generated forms, for the templates to render.

The training form is built from the catalogue and the request's JSON schema, so a new learner or
parameter appears without a change here. "Try a row" is built from a model's input columns, and what
is typed there is parsed by the same rules as a cell in a file.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, get_args

from pydantic import TypeAdapter

from woodlot.evaluation import ThresholdGoal
from woodlot.objectives.choice import ObjectiveName
from woodlot.schema import Column, ColumnProfile, Label, Task
from woodlot.schema.numbers import ABBREVIATED, DURATION
from woodlot.training import describe_catalogue
from woodlot.training.catalogue import CatalogueItem
from woodlot.training.validation import Validation
from woodlot_service import vocabulary
from woodlot_service.web.formats import cell

Schema = Mapping[str, Any]
Options = Sequence[tuple[Any, str]]
"""A dropdown's options, as (value, label) pairs."""

# An objective without an entry in these is still offered, under its title alone.
_OBJECTIVE_USES = {
    "poisson": "counts",
    "gamma": "positive amounts",
    "tweedie": "amounts with zeros",
}
_OBJECTIVE_HINTS = {
    "squared": "Predicts the mean of any number.",
    "absolute": "Predicts the median, which outliers hardly move.",
    "huber": "Like squared error, but outliers count less.",
    "quantile": "Predicts a value that a given fraction of the rows stay under.",
    "poisson": "Predicts the mean of a count, and never below zero.",
    "gamma": "Predicts the mean of amounts above zero.",
    "tweedie": "Predicts the mean of amounts that are often 0.",
}
_SET_BY_THE_SERVICE = ("method", "random_state", "n_jobs")
_CLASSIFICATION: list[Task] = ["binary", "multiclass"]
_MAX_OPTIONS = 200
_MAX_CODES = 20
_PLACEHOLDERS = {"datetime": "2024-12-31", "time": "14:30"}
_UNIT_HINTS = {
    "%": "Write the sign, as in 25%. Without it, 0.25 means the same",
    DURATION: "Such as 1:30:00, or a number of seconds",
    ABBREVIATED: "Such as 950, 12K or 1.2M",
}


@dataclass(frozen=True)
class FormField:
    """A training field: a dropdown if it has `options`, and otherwise a number or JSON input."""

    path: str
    """The field's path in a request, such as `validation.folds`."""
    label: str
    about: str
    default: str
    is_required: bool
    is_number: bool
    options: Options | None


class FieldGroup(NamedTuple):
    tasks: list[Task] | None
    fields: list[FormField]


class Choice(NamedTuple):
    """A learner, resampler, validation method or threshold goal, with its fields."""

    name: str
    summary: str
    tasks: list[Task] | None
    """None if the choice applies to every task."""
    groups: list[FieldGroup]


class TargetOption(NamedTuple):
    """A column that can be the target. train.js reads the fields by position."""

    name: str
    tasks: list[Task]
    """The possible tasks, likeliest first."""
    labels: Sequence[Label | float]
    """The two classes of a binary column. Empty for any other column."""


class ObjectiveOption(NamedTuple):
    name: str
    label: str
    hint: str


class TrainingForm(NamedTuple):
    targets: list[TargetOption]
    learners: list[Choice]
    resamplers: list[Choice]
    validations: list[Choice]
    goals: list[Choice]
    objectives: list[ObjectiveOption]
    orderable: list[str]
    """The columns that may be given an order: categories, and numbers that may be codes."""


class CellField(NamedTuple):
    """The input for one column in "Try a row"."""

    column: str
    label: str
    hint: str
    placeholder: str
    value: Any
    options: list[Any]
    """Empty for a text input."""
    is_text: bool = False
    """Whether the model reads its words, so that it gets a text area."""


def training_form(columns: Sequence[ColumnProfile], other_tables: Options) -> TrainingForm:
    catalogue = describe_catalogue()
    dropdowns = {"column": [(each.name, each.name) for each in columns], "dataset_id": other_tables}
    return TrainingForm(
        targets=[_target(column) for column in columns if _can_be_target(column)],
        learners=[_catalogue_choice(each, "params") for each in catalogue.algorithms],
        resamplers=[_catalogue_choice(each, "resampler.params") for each in catalogue.resamplers],
        validations=_method_choices(Validation, "validation", dropdowns),
        goals=threshold_goals(),
        objectives=[_objective(name) for name in get_args(ObjectiveName) if name != "auto"],
        orderable=[column.name for column in columns if _can_be_ordered(column)],
    )


@functools.cache
def threshold_goals() -> list[Choice]:
    return _method_choices(ThresholdGoal, "threshold", {})


def row_form(
    input_schema: Sequence[Mapping[str, Any]], exposure: str | None, row: Mapping[str, Any]
) -> list[CellField]:
    """The fields of "Try a row". `input_schema` is the stored one, which has the parsing rules."""
    fields = [_cell_field(stored, row.get(stored["name"])) for stored in input_schema]
    hint = "The exposure: a positive amount, or 1 for a rate"
    return [
        each._replace(hint=hint, placeholder="Required") if each.column == exposure else each
        for each in fields
    ]


@functools.cache
def table_page_labels(*, has_source: bool) -> dict[str, str]:
    """Field labels on a table's page, by path. Only an upload has the reading options."""
    form = training_form([], [])
    choices = [*form.validations, *form.goals, *form.learners, *form.resamplers]
    fields = (each for choice in choices for group in choice.groups for each in group.fields)
    labels = vocabulary.TRAINING_LABELS | {each.path: each.label for each in fields}
    return labels | vocabulary.READING_LABELS if has_source else labels


def _can_be_target(column: ColumnProfile) -> bool:
    return column.type in ("number", "boolean", "category") and column.distinct > 1


def _can_be_ordered(column: ColumnProfile) -> bool:
    may_be_codes = isinstance(column.min, int) and 2 < column.distinct <= _MAX_CODES
    return column.type == "category" or may_be_codes


def _target(column: ColumnProfile) -> TargetOption:
    """A possible target, with its default task first."""
    if column.task == "binary":
        common = [each.value for each in column.commonest or ()]
        ends = [end for end in (column.min, column.max) if end is not None]
        return TargetOption(column.name, ["binary"], common or ends)
    other: Task = "regression" if column.task == "multiclass" else "multiclass"
    tasks: list[Task] = [column.task, other] if column.type == "number" else [column.task]
    return TargetOption(column.name, tasks, [])


def _objective(name: str) -> ObjectiveOption:
    label = vocabulary.title(name)
    if use := _OBJECTIVE_USES.get(name):
        label += f", for {use}"
    return ObjectiveOption(name, label, _OBJECTIVE_HINTS.get(name, ""))


def _catalogue_choice(item: CatalogueItem, prefix: str) -> Choice:
    groups = [FieldGroup(_CLASSIFICATION, _fields({"properties": item.parameters}, prefix, {}))]
    if item.regression_parameters:
        schema = {"properties": item.regression_parameters}
        groups.append(FieldGroup(["regression"], _fields(schema, prefix, {})))
    return Choice(item.name, item.summary, item.tasks, groups)


def _method_choices(union: Any, prefix: str, dropdowns: Mapping[str, Options]) -> list[Choice]:
    whole = TypeAdapter(union).json_schema()
    members = [whole["$defs"][each["$ref"].rpartition("/")[2]] for each in whole["oneOf"]]
    return [
        Choice(
            member["properties"]["method"]["const"],
            member["description"],
            None,
            [FieldGroup(None, _fields(member, prefix, dropdowns))],
        )
        for member in members
    ]


def _fields(owner: Schema, prefix: str, dropdowns: Mapping[str, Options]) -> list[FormField]:
    fields = []
    for name, schema in owner["properties"].items():
        if name in _SET_BY_THE_SERVICE:
            continue
        kinds = [kind for kind in schema.get("anyOf", [schema]) if kind.get("type") != "null"]
        default = schema.get("default")
        fields.append(
            FormField(
                path=f"{prefix}.{name}",
                # A learner's parameters keep the names that scikit-learn and XGBoost gave them.
                label=name if prefix.endswith("params") else vocabulary.title(name),
                about=schema.get("description") or _range_hint(schema),
                default="" if default is None else _as_text(default),
                is_required=name in owner.get("required", ()),
                is_number=all(kind.get("type") in ("integer", "number") for kind in kinds),
                options=dropdowns.get(name, _options(kinds)),
            )
        )
    return fields


def _options(kinds: Sequence[Schema]) -> Options | None:
    """A field's options if it is a boolean or an enum, and otherwise None."""
    values = []
    for kind in kinds:
        if kind.get("type") == "boolean":
            values += [True, False]
        elif "enum" in kind or "const" in kind:
            values += kind.get("enum") or [kind["const"]]
        else:
            return None
    return [(value, _as_text(value)) for value in values]


def _range_hint(schema: Schema) -> str:
    return "From 0 to 1, so 0.8 is 80%." if schema.get("maximum") == 1 else ""


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _cell_field(stored: Mapping[str, Any], value: Any) -> CellField:
    column = Column.model_validate(stored)
    if column.type == "text":
        return CellField(column.name, column.name, "", "Not known", value or "", [], is_text=True)
    options = [True, False] if column.type == "boolean" else stored["categories"] or []
    if not 0 < len(options) <= _MAX_OPTIONS:
        options, value = [], _cell_text(value, column)
    elif value is not None and value not in options:
        options = [*options, value]
    hint = _UNIT_HINTS.get(column.unit or "", "")
    if column.zone == "offset":
        hint = "With its time zone, as in 2024-12-31 12:00+09:00"
    label = f"{column.name} ({column.unit})" if column.unit else column.name
    placeholder = _PLACEHOLDERS.get(column.type, "Not known")
    return CellField(column.name, label, hint, placeholder, value, options)


def _cell_text(value: Any, column: Column) -> str:
    """A stored value as text that the column's rules read back as that value."""
    if value is None or column.type != "number":
        return cell(value) + ("+00:00" if value and column.zone == "offset" else "")
    is_percent = column.unit == "%"
    number = Decimal(str(value)).scaleb(2 if is_percent else 0).normalize()
    return f"{number:f}".replace(".", column.decimal) + ("%" if is_percent else "")
