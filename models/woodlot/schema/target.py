"""`Target`: what a model predicts, and how its task, classes and positive class are inferred."""

import re
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field, model_validator

from woodlot.base.arrays import Floats, Integers
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.schema.cells import DistinctCells, quote, quote_some
from woodlot.schema.columns import NOT_RECORDED, CellParser, Column, UnreadableCellError
from woodlot.schema.labels import Label, default_positive_index, find_label, numeric_value
from woodlot.schema.numbers import is_number, parse_number
from woodlot.schema.options import ColumnType
from woodlot.schema.parsing import as_floats, parse_column
from woodlot.schema.sources import locate
from woodlot.schema.tables import RawTable, Table

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|#")
_PREPOSITIONS = frozenset({"per", "by", "in", "of", "for", "at"})
_COUNT_PREFIXES = frozenset({"n", "nb", "nbr", "num", "number", "count", "cnt", "total", "#"})
_QUANTITY_NOUNS = frozenset(
    {"count", "cnt", "nb", "total", "sum", "quantity", "qty", "amount", "price", "cost"}
    | {"minutes", "hours", "days", "nights", "weeks", "months", "years", "age"}
    | {"claims", "visits", "orders", "purchases", "accidents", "defects", "children"}
)
_CLASS_NOUNS = frozenset(
    {"class", "label", "category", "type", "kind", "code", "id", "group", "cluster", "segment"}
    | {"status", "state", "stage", "grade", "tier", "level", "severity", "priority", "rating"}
)
_NOISE = 3.0
"""How many standard deviations a histogram's bar must rise to count as a second peak."""
_THIN_TAIL = 0.1
"""The largest height of a count's last bar, as a fraction of its peak."""
_MAX_SHORT_HISTOGRAM = 6
"""With up to this many distinct values, class codes may have a single peak by chance."""
_MAX_RATING = 10
_MIN_DISPERSION = 0.6
"""Variance over mean. It is 1 for a Poisson count, and far lower for ratings."""

Task: TypeAlias = Literal["binary", "multiclass", "regression"]

_MAX_INTEGER_CLASSES = 20
_TOP_ROWS = 100_000
_INFINITIES = ("inf", "-inf")
_INFINITE = (
    "holds numbers, but also an infinite one such as 'inf'; correct it, or list it in `missing` to "
    "leave its rows out"
)
_ADVICE = "it is the target, so add it with each row's true value to measure predictions against"
_NAME_ADVICE = (
    "that is the default name of a model's target, so rename your target column, or import a "
    "LightGBM or XGBoost file again with `target`"
)
_CODE_ADVICE = (
    "; if those are codes of your labels, use the codes, or import a LightGBM or XGBoost file "
    "again with the labels in `classes`"
)


class Target(BaseModel):
    """The column that a model learns."""

    name: str
    task: Task
    classes: list[Label] = Field(default_factory=list)
    """Sorted; empty for regression."""
    positive_index: int | None = None
    column: Column | None = None
    """The labels' parsing rules. If None, labels are matched by the type of `classes`."""

    @model_validator(mode="after")
    def _check_positive_index(self) -> Self:
        if self.positive_index is not None and not 0 <= self.positive_index < len(self.classes):
            raise ValueError("positive_index is not the index of a class")
        return self

    @property
    def positive_class(self) -> Label | None:
        return None if self.positive_index is None else self.classes[self.positive_index]

    @classmethod
    def infer(
        cls,
        table: Table,
        name: str,
        task: Task | None,
        positive_class: Label | None,
        *,
        needs_classes: bool = False,
    ) -> tuple["Target", list[WarningItem]]:
        """Infer the task, classes and positive class that the request omits, and validate them.

        `needs_classes` says that the request has classification-only settings, so a few integers
        are taken for class codes.
        """
        table = table.select([name]).with_case_merged()
        column, cells = table.columns[0], table.data[name]
        if column.type == "number" and task in (None, "regression"):
            # Counting every value of a numeric target takes many times its memory, and the first
            # rows usually prove that the task is regression.
            top = cells[:_TOP_ROWS]
            cells = top if pc.count_distinct(top).as_py() > _MAX_INTEGER_CLASSES else cells
        value_counts = pc.value_counts(cells.drop_null())
        values = value_counts.field("values")
        if pa.types.is_floating(cells.type) and pc.any(pc.is_inf(table.data[name])).as_py():
            raise _invalid_target(column, _INFINITE)
        _check_exact(table, len(values), task)
        _check_learnable(column, values, task)
        task, warnings = _choose_task(column, value_counts, task, needs_classes=needs_classes)
        if task == "regression":  # Among classes, 99 is one more class.
            _refuse_warnings(table, ["sentinel_values"])
        if positive_class is not None and task != "binary":
            raise InputError(
                "invalid_target",
                f"`positive_class` is for two classes, but the task for {name!r} is {task}; "
                "leave it out",
            )
        rules = column.model_copy(update={"label_spellings": [], "case_variants": {}})
        target = cls(name=name, task=task, column=rules)
        if task != "regression":
            order = pc.sort_indices(values)
            target.classes = _as_sent(values.take(order).to_pylist(), column)
        if task == "binary" and positive_class is not None:
            target.positive_index = find_label(target.classes, positive_class)
        elif task == "binary":
            counts = value_counts.field("counts").take(order).to_pylist()
            target.positive_index = default_positive_index(target.classes, counts)
        return target, warnings

    def encode(self, source: Table | RawTable) -> Floats:
        """Each row's class index or value, and NaN where its cell is missing."""
        kind = "number" if self.task == "regression" else "category"
        own_rules = self.column or Column(name=self.name, type=kind)
        # A target without parsing rules came from a file or an estimator, not from a table.
        advice = _NAME_ADVICE if self.column is None and self.name == "y" else _ADVICE
        cells, rules, _, first_row = locate(source, [own_rules], advice)[0]
        if self.task == "regression":
            return as_floats(parse_column(cells, rules, first_row))
        distinct, parser = DistinctCells.of(cells), CellParser(rules)
        known = {value: i for i, value in enumerate(map(CellParser(own_rules), self.classes))}

        def index_of(cell: Any) -> float:
            try:
                value = parser(cell)
            except UnreadableCellError:  # such as yes, where the classes are 0 and 1
                return find_label(self.classes, cell)
            if value is not None and value not in known:
                known[value] = find_label(self.classes, value)
            return np.nan if value is None else known[value]

        indices = []
        for position, cell in enumerate(distinct.cells):
            try:
                indices.append(index_of(cell))
            except InputError as error:
                place = f"row {first_row + distinct.first_row(position) + 1}, column {self.name!r}"
                has_codes = self.column is None and self.classes == list(range(len(self.classes)))
                advice = _CODE_ADVICE if has_codes else ""
                raise InputError(error.code, f"{place}: {error.message}{advice}") from None
        return np.array(indices, np.float64)[distinct.index_of_row]


def default_task(column_type: ColumnType, n_distinct: int, *, are_class_codes: bool) -> Task:
    """The task for a target column when the request names none."""
    if n_distinct == 2:
        return "binary"
    return "regression" if column_type == "number" and not are_class_codes else "multiclass"


def may_be_class_codes(n_distinct: int, *, is_integer: bool) -> bool:
    """Whether a column has so few distinct integers that they could be classes or a quantity."""
    return is_integer and 2 < n_distinct <= _MAX_INTEGER_CLASSES


def is_quantity(name: str, values: Integers, counts: Integers) -> bool:
    """Whether a few sorted integers are a quantity rather than class codes.

    The column's name decides if it can, and otherwise the histogram does. Class codes have an
    arbitrary order, so theirs is flat or jagged and ends abruptly. A count's has one peak and a
    thin tail.
    """
    named = _named_as_quantity(name)
    if named is not None:
        return named
    return _is_count(values, counts) or _is_scattered(values, counts)


def _check_exact(table: Table, n_values: int, task: Task | None) -> None:
    """Reject a numeric target with cells such as >500, which may be its most extreme values."""
    column = table.columns[0]
    if column.holds_strings:
        # A few values such as 0, 1, 2 and 3+ stay strings, and are valid classes.
        if task is not None or n_values <= _MAX_INTEGER_CLASSES:
            return
    elif column.type != "number":
        return
    are_missing = column.type == "number" and all(
        is_number(text) or NOT_RECORDED.fullmatch(text) for text in column.missing
    )
    _refuse_warnings(table, ["censored_values", *([] if are_missing else ["stray_values"])])


def _refuse_warnings(table: Table, codes: list[str]) -> None:
    if found := [warning["message"] for warning in table.warnings if warning["code"] in codes]:
        problem = "has cells that are not exact numbers; upload it again with them resolved"
        raise _invalid_target(table.columns[0], f"{problem}: {'; and '.join(found)}")


def _check_learnable(column: Column, values: pa.Array, task: Task | None) -> None:
    if len(values) == 0:
        raise _invalid_target(column, "has no values; choose another column")
    sample = quote(values[0].as_py())
    if column.type in ("datetime", "time"):
        fix = "choose another column, or set `types` to category to use them as classes"
        raise _invalid_target(column, f"holds dates or times such as {sample}; {fix}")
    if len(values) == 1:
        raise _invalid_target(
            column, f"is {sample} in every row; it needs at least two different values"
        )
    if task == "regression" and column.type != "number":
        words = (word for word in values.to_pylist() if numeric_value(word) is None)
        fix = "list such values in `missing`, set `types` to number, or choose another task"
        found = quote(next(words, values[0].as_py()))
        raise _invalid_target(column, f"holds {found}, but regression needs numbers; {fix}")
    if column.holds_strings and pc.any(pc.is_in(values, pa.array(_INFINITIES))).as_py():
        others = set(values.to_pylist()).difference(_INFINITIES)
        if all(parse_number(word, ".") is not None for word in others):
            raise _invalid_target(column, _INFINITE)
    if task is None and column.type == "text" and len(values) > 2:
        fix = "choose another column, or set `task` to multiclass"
        raise _invalid_target(
            column, f"differs in nearly every row, like an identifier ({sample}); {fix}"
        )


def _invalid_target(column: Column, problem: str) -> InputError:
    return InputError("invalid_target", f"the target {column.name!r} {problem}")


def _choose_task(
    column: Column, value_counts: pa.StructArray, task: Task | None, *, needs_classes: bool
) -> tuple[Task, list[WarningItem]]:
    values = value_counts.field("values")
    name, count = column.name, len(values)
    if task is None:
        return _infer_task(column, value_counts, needs_classes=needs_classes)
    if task == "multiclass" and count == 2:
        message = f"the target {name!r} has two classes, so the task is binary"
        return "binary", [warn("task_changed", message, name)]
    if task == "binary" and count != 2:
        found = quote_some(values.to_pylist(), 6)
        fix = "merge them, list missing-value markers in `missing`, or choose another task"
        raise _invalid_target(
            column, f"has {count:,} values ({found}), but binary needs two; {fix}"
        )
    return task, []


def _infer_task(
    column: Column, value_counts: pa.StructArray, *, needs_classes: bool
) -> tuple[Task, list[WarningItem]]:
    """The default task, with a warning if it rests on a guess about a few integers."""
    name, values = column.name, value_counts.field("values")
    are_codes = may_be_class_codes(len(values), is_integer=pa.types.is_integer(values.type))
    warnings = []
    if are_codes and not needs_classes:
        ordered = value_counts.take(pc.sort_indices(values))
        are_codes = not is_quantity(name, *(field.to_numpy() for field in ordered.flatten()))
        taken = (
            "classes; set `task` to regression if they are counts or amounts"
            if are_codes
            else "counts or amounts; set `task` to multiclass if they are classes"
        )
        found = f"the target {name!r} holds {len(values)} different whole numbers"
        warnings = [warn("task_inferred", f"{found}, which were taken as {taken}", name)]
    return default_task(column.type, len(values), are_class_codes=are_codes), warnings


def _as_sent(values: list[Any], column: Column) -> list[Label]:
    """The classes in the JSON type and spelling in which they were uploaded."""
    parser = CellParser(column)
    spelled = {parser(text): text for text in reversed(column.label_spellings)}
    return [spelled.get(value, value) for value in values]


def _named_as_quantity(name: str) -> bool | None:
    """True for a name such as `n_claims`, False for `claim_type`, and None for `y`."""
    words = [word.lower() for word in _WORD.findall(name)]
    if len(words) > 1 and words[0] in _COUNT_PREFIXES:
        return True
    # The last noun before any preposition is the subject, as in "visits per segment".
    end = next((at for at, word in enumerate(words) if at and word in _PREPOSITIONS), len(words))
    for word in reversed(words[:end]):
        if word in _QUANTITY_NOUNS or word in _CLASS_NOUNS:
            return word in _QUANTITY_NOUNS
    return None


def _is_count(values: Integers, counts: Integers) -> bool:
    if len(values) == 3:  # Three imbalanced classes are common, so a count must fall steeply.
        return bool(values[0] == 0 and counts[0] >= 3 * counts[1] and counts[1] >= 5 * counts[2])
    if counts[-1] > _THIN_TAIL * counts.max() or not _has_one_peak(values, counts):
        return False
    if len(values) <= _MAX_SHORT_HISTOGRAM and values[0] != 0:
        # Ratings and class codes are numbered from 1 too, so a count needs a far thinner tail.
        return bool(values[0] == 1 and counts[-1] <= counts[0] / 50)
    if counts.argmax() == 0 or values[-1] > _MAX_RATING:
        return True
    mean = np.average(values, weights=counts)
    variance = np.average((values - mean) ** 2, weights=counts)
    return bool(values[0] >= 0 and variance >= _MIN_DISPERSION * mean)


def _has_one_peak(values: Integers, counts: Integers) -> bool:
    """Whether the histogram falls on both sides of its peak, apart from noise."""
    if values[0] == 0 and len(values) > _MAX_SHORT_HISTOGRAM:
        # Counts often have extra zeros, and a last bar that stands for "or more".
        values, counts = values[1:-1], counts[1:-1]
    # A skipped number is a bar of height zero.
    heights = np.insert(counts, np.flatnonzero(np.diff(values) > 1) + 1, 0)
    peak = int(heights.argmax())
    for side in (heights[peak:], heights[peak::-1]):
        lowest = np.minimum.accumulate(side)
        if np.any(side - lowest > _NOISE * np.sqrt(side + lowest)):
            return False
    return True


def _is_scattered(values: Integers, counts: Integers) -> bool:
    """Whether the values are too far apart to be codes, as 0, 500 and 25000 are."""
    if np.ptp(values) < 2 * len(values):
        return False
    n_lengths = len({len(str(abs(value))) for value in values})
    return n_lengths >= 3 or (len(values) >= 5 and bool(np.median(counts) <= 3))
