"""The encoders of an imported model's categories, which match cells as its own library would.

LightGBM and XGBoost know a category only by its exact value, so LEEDS is not Leeds.
"""

import math
from functools import cached_property
from typing import Any

from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.errors import InputError
from woodlot.schema.cells import cell_text, quote
from woodlot.schema.columns import CellParser
from woodlot.schema.encoders.categories import CategoryEncoder, OrdinalEncoder
from woodlot.schema.numbers import parse_number


class ExactCategoryEncoder(CategoryEncoder):
    """A category is its position in the list that the model's file, or its importer, gave."""

    _FATE_OF_UNSEEN = "which goes with the categories that a split does not name"

    def _code(self, cell: Any, parser: CellParser) -> float:
        if isinstance(cell, str) and cell in self._codes:
            return self._codes[cell]
        if (text := parser(cell)) is None:
            return math.nan
        code = self._codes_by_text.get(text)
        # A file may write the category 3 as 3.0, and the category true as True.
        if code is None and (plain := _as_plain_value(text)) is not None:
            code = self._codes.get(plain)
        if code is None and not isinstance(cell, str):
            code = self._codes_by_value.get(parse_number(text, "."))
        return UNSEEN_CATEGORY if code is None else code

    @cached_property
    def _codes_by_text(self) -> dict[str, int]:
        """Cells are trimmed when they are read, so the categories are too."""
        return {cell_text(name): code for name, code in self._codes.items()} | self._codes


class ExactOrdinalEncoder(ExactCategoryEncoder, OrdinalEncoder):
    """The same for categories whose codes the trees split like numbers."""

    _FATE_OF_UNSEEN = OrdinalEncoder._FATE_OF_UNSEEN


class CodeEncoder(ExactCategoryEncoder):
    """Categories that the model's file knows only by their integer codes.

    A name is refused, because every name would count as unseen and get the same prediction.
    """

    _UNSEEN = "not among the codes in the model's file"

    def _code(self, cell: Any, parser: CellParser) -> float:
        if (text := parser(cell)) is None:
            return math.nan
        if (code := as_code(cell)) is None:
            raise InputError(
                "unreadable_value",
                f"column {self.column.name!r} holds {quote(text)}, but the model knows its "
                "categories only by their integer codes; send those, or import the model again "
                "with their names in `categories`",
            )
        if code in parser.missing_numbers:
            return math.nan
        return self._codes.get(str(code), UNSEEN_CATEGORY)


def as_code(cell: Any) -> int | None:
    """The whole number that a cell holds, if any."""
    number = float(cell) if isinstance(cell, bool) else parse_number(cell_text(cell), ".")
    return int(number) if number is not None and number.is_integer() else None


def _as_plain_value(text: str) -> str | None:
    """How `cell_text` writes the number or boolean in a text."""
    if text.lower() in ("true", "false"):
        return text.lower()
    number = parse_number(text, ".")
    return None if number is None or abs(number) >= 2**53 else cell_text(number)
