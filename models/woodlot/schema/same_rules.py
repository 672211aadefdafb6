"""Whether a dataset's typed values are what a model's own rules would make of its file.

They usually are, and the model can then read them a part at a time. In any doubt it reads the file.
"""

from collections.abc import Sequence

from woodlot.schema.cells import cell_text
from woodlot.schema.columns import Column
from woodlot.schema.inputs import Input
from woodlot.schema.numerals import parse_number
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.tables import Table


def typed_by_same_rules(
    inputs: Sequence[Input], head: Table, reading: Reading, options: ReadOptions
) -> bool:
    """`head` has the dataset's column for each input, in the same order."""
    if options.types or reading.format in ("json", "jsonl"):  # There a row can lack a key.
        return False
    doubted = {warning.get("column") for warning in head.warnings}
    for own, typed in zip(inputs, head.columns, strict=True):
        gaps = {*own.missing, *map(str.strip, options.missing or ())}
        if own.holds_words:
            is_text = reading.format == "csv" or not any(map(_is_respelled, own.categories))
            agrees = typed.holds_words and gaps.issuperset(typed.missing) and is_text
        else:
            agrees = typed.name not in doubted and _same_values(own, typed, gaps)
        if not agrees:
            return False
    return True


def _is_respelled(category: str) -> bool:
    """Whether a file's number 7 would stand for this category, as for '07', but its text not."""
    number = parse_number(category, ".")
    return number is not None and cell_text(number) != category


def _same_values(own: Column, typed: Column, gaps: set[str]) -> bool:
    has_same_scale = own.unit in (None, typed.unit) and own.zone in (None, typed.zone)
    if own.type != typed.type or own.serial_dates or not has_same_scale:
        return False
    if own.type == "number":  # A model's further gaps, such as -999, still apply to numbers.
        return (
            own.decimal == typed.decimal
            and own.has_thousands_marks >= typed.has_thousands_marks
            and gaps.issuperset(typed.missing)
        )
    has_same_century = own.type != "datetime" or own.first_year == typed.first_year
    return (
        has_same_century and gaps == set(typed.missing) and typed.day_first in (None, own.day_first)
    )
