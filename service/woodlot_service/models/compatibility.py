"""Finds the changes that would break an alias's callers if it were switched to another model.

Callers are assumed to send the current model's columns, with values like its training data.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation.report import ReportedObjective
from woodlot.schema.cells import quote, quote_some
from woodlot.schema.columns import CellParser, UnreadableCellError
from woodlot.schema.encoders import CategoryEncoder, ModelColumn, encoder_for
from woodlot.schema.encoders.imported import as_code
from woodlot.schema.tables import match_names
from woodlot_service.models.schemas import objective_of
from woodlot_service.storage.tables import ModelRecord

_TYPE_NAMES = {
    "number": "numbers",
    "boolean": "true or false",
    "category": "categories",
    "text": "text",
    "datetime": "dates",
    "time": "times of day",
}
_DATE_FORMATS = {True: "day first", False: "month first", None: "as YYYY-MM-DD"}
_MAX_SHOWN = 10


class BreakingChanges(NamedTuple):
    """A description of each breaking change. Both lists are empty for a compatible model."""

    inputs: list[str]
    outputs: list[str]

    @classmethod
    def between(cls, before: ModelRecord, after: ModelRecord) -> "BreakingChanges":
        return cls(list(_input_changes(before, after)), list(_output_changes(before, after)))

    @property
    def causes(self) -> list[str]:
        return self.inputs + self.outputs

    def as_warnings(self) -> list[WarningItem]:
        warnings = [
            warn("inputs_changed", "; ".join(self.inputs)),
            warn("outputs_changed", "; ".join(self.outputs)),
        ]
        return [warning for warning in warnings if warning["message"]]


def _input_changes(before: ModelRecord, after: ModelRecord) -> Iterator[str]:
    sent, needed = (
        {column["name"]: _model_column(column) for column in model.description["input_schema"]}
        for model in (before, after)
    )
    sent_as = match_names(needed, sent)
    if added := [name for name in needed if name not in sent_as]:
        yield f"the new model also needs {quote_some(added, _MAX_SHOWN)}"
    for name, old_name in sent_as.items():
        old, new = sent[old_name], needed[name]
        if _accepts_values_of(old, new):
            yield from _parsing_changes(old, new)
        else:
            yield _type_change(old, new)


def _model_column(stored: dict[str, Any]) -> ModelColumn:
    return ModelColumn.model_validate(stored | {"categories": stored["categories"] or []})


def _parsing_changes(old: ModelColumn, new: ModelColumn) -> Iterator[str]:
    """The ways in which the new model would parse the same text differently."""
    reads = f"the new model reads {new.name!r}"
    if old.type == new.type == "datetime" and old.day_first not in (None, new.day_first):
        yield f"{reads} {_DATE_FORMATS[new.day_first]}, not {_DATE_FORMATS[old.day_first]}"
    has_marks = old.has_thousands_marks or not old.whole
    if old.type == new.type == "number" and has_marks and old.decimal != new.decimal:
        yield f"{reads} with the decimal mark {new.decimal!r}, not {old.decimal!r}"
    if old.has_gaps and not new.holds_strings:
        parser = CellParser(new)
        if lost := [marker for marker in old.missing if not _reads_as_missing(parser, marker)]:
            yield f"the new model does not read {quote_some(lost)} in {new.name!r} as missing"


def _reads_as_missing(parser: CellParser, marker: str) -> bool:
    try:
        return parser(marker) is None
    except UnreadableCellError:
        return False


def _type_change(old: ModelColumn, new: ModelColumn) -> str:
    if new.matching == "codes":
        return f"the new model knows the categories of {new.name!r} only by their integer codes"
    if old.categories and new.categories:
        return (
            f"the new model knows none of the categories of {new.name!r}, "
            f"such as {quote(old.categories[0])}"
        )
    old_type, new_type = _TYPE_NAMES[old.type], _TYPE_NAMES[new.type]
    return f"the new model reads {new.name!r} as {new_type}, not as {old_type}"


def _accepts_values_of(old: ModelColumn, new: ModelColumn) -> bool:
    """Whether the new column can read the values that callers send for the old one.

    Categories and booleans are tried on the new model's encoder. Free text reads any string, and
    only text reads free text. Other types must be equal.
    """
    if new.matching == "codes":
        if old.holds_strings:
            return bool(old.categories) and None not in map(as_code, old.categories)
        return old.type == "boolean" or (old.type == "number" and old.whole)
    if old.reads_booleans and new.type == "boolean":
        return True
    if new.type == "text" and not (old.categories and new.categories):
        return old.holds_strings
    if old.type not in ("category", "boolean") and not old.categories:
        return old.type == new.type
    values = old.categories if old.holds_strings else [False, True]
    encoder = CategoryEncoder(new) if new.type == "text" else encoder_for(new)
    if not isinstance(encoder, CategoryEncoder):
        return all(map(encoder.parser.can_parse, values))
    is_known = [encoder.encode_cell(value) != UNSEEN_CATEGORY for value in values]
    if all(is_known):
        return True
    # Retraining often loses some categories, but losing all of them means that they were recoded.
    return old.holds_strings and any(is_known)


def _output_changes(before: ModelRecord, after: ModelRecord) -> Iterator[str]:
    old, new = before.summary, after.summary
    if not match_names([new["target"]], [old["target"]]):
        yield f"the new model predicts {new['target']!r}, not {old['target']!r}"
    if new["task"] != old["task"]:
        yield f"the new model's task is {new['task']}, not {old['task']}"
        return
    old_unit, new_unit = old.get("exposure"), new.get("exposure")
    if old_unit != new_unit and not (old_unit and new_unit and match_names([new_unit], [old_unit])):
        yield f"the new model has {_exposure(new_unit)}, but the old one has {_exposure(old_unit)}"
    if (new_estimate := _estimate(after)) != (old_estimate := _estimate(before)):
        yield f"the new model predicts {new_estimate}, not {old_estimate}"
    old_classes, new_classes = _classes(before), _classes(after)
    old_set, new_set = set(old_classes), set(new_classes)
    if old_set != new_set:
        differences = {
            "adds": [label for label in new_classes if label not in old_set],
            "lacks": [label for label in old_classes if label not in new_set],
        }
        listed = [
            f"{verb} {_format_labels(labels)}" for verb, labels in differences.items() if labels
        ]
        yield f"the new model has other classes: it {' and '.join(listed)}"
    elif old_classes != new_classes:
        yield (
            f"the new model's probabilities are in the order {_format_labels(new_classes)}, "
            f"not {_format_labels(old_classes)}"
        )
    old_positive, new_positive = _as_json(old["positive_class"]), _as_json(new["positive_class"])
    if old_positive != new_positive:
        yield f"the new model's scores are for the class {new_positive}, not {old_positive}"


def _exposure(name: str | None) -> str:
    return "no exposure" if name is None else f"the exposure {name!r}"


def _estimate(model: ModelRecord) -> str:
    """What the predictions estimate. Squared error and the deviances all give the mean."""
    match objective_of(model):
        case ReportedObjective(name="absolute") | ReportedObjective(params={"level": 0.5}):
            return "the median"
        case ReportedObjective(name="quantile", params={"level": level}):
            return f"the {level} quantile"
        case ReportedObjective(name="huber"):
            return "Huber's robust mean"
    return "the mean"


def _classes(model: ModelRecord) -> list[str]:
    return list(map(_as_json, model.description["classes"] or []))


def _as_json(label: Any) -> str:
    """Labels are compared as JSON, as callers receive them, because in Python `True == 1`."""
    return json.dumps(label, ensure_ascii=False)


def _format_labels(labels: list[str]) -> str:
    rest = len(labels) - _MAX_SHOWN
    return ", ".join(labels[:_MAX_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
