"""Decides whether a model can score a dataset's typed table, or must parse its file again."""

from collections.abc import Sequence

from woodlot.schema.cells import cell_text
from woodlot.schema.columns import Column
from woodlot.schema.encoders import (
    ModelColumn,
)
from woodlot.schema.numbers import parse_number
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.tables import Table


def parsed_like_model(
    inputs: Sequence[ModelColumn], header: Table, reading: Reading, options: ReadOptions
) -> bool:
    """Whether a dataset's typed values equal what a model would parse from the dataset's file.

    They usually do, and the model can then score the stored table in chunks. In any doubt this
    returns False, and the file is read again. `header` has the dataset's column for each input.
    """
    # In JSON a row can lack a key, which is an error that the typed table does not show.
    if options.types or reading.format in ("json", "jsonl"):
        return False
    with_warnings = {warning.get("column") for warning in header.warnings}
    for model, stored in zip(inputs, header.columns, strict=True):
        markers = {*model.missing, *map(str.strip, options.missing or ())}
        if model.matching and not all(name == cell_text(name) != "" for name in model.categories):
            agrees = False  # A dataset's strings are trimmed.
        elif model.holds_strings:
            keeps_text = reading.format == "csv" or not any(map(_is_padded, model.categories))
            agrees = stored.holds_strings and markers.issuperset(stored.missing) and keeps_text
        else:
            agrees = stored.name not in with_warnings and _same_format(model, stored, markers)
        if not agrees:
            return False
    return True


def _is_padded(category: str) -> bool:
    """Whether a category such as '07' matches a file's number 7, but not the stored string '7'."""
    number = parse_number(category, ".")
    return number is not None and cell_text(number) != category


def _same_format(model: Column, stored: Column, missing_markers: set[str]) -> bool:
    has_same_scale = model.unit in (None, stored.unit) and model.zone in (None, stored.zone)
    if model.type != stored.type or model.serial_dates or not has_same_scale:
        return False
    if model.type == "number":  # The model's extra sentinels, such as -999, apply to typed numbers.
        return (
            model.decimal == stored.decimal
            and model.has_thousands_marks >= stored.has_thousands_marks
            and missing_markers.issuperset(stored.missing)
        )
    return (
        (model.type != "datetime" or model.first_year == stored.first_year)
        and missing_markers == set(stored.missing)
        and stored.day_first in (None, model.day_first)
    )
