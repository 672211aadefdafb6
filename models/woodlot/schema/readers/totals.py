"""Tells a row that adds up the others from a row of data."""

import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema.cells import cell_texts, quote, top_texts
from woodlot.schema.columns import MISSING_AMONG_VALUES, Column
from woodlot.schema.conversion import convert_readable
from woodlot.schema.numerals import OTHER_MARK, is_number, marks_proven, parse_number
from woodlot.schema.options import DecimalMark

_Parts: TypeAlias = Callable[[], Iterable[pa.Table]]

_LABEL = re.compile(
    r"(grand |overall )?(total[se]?|totaal|sum|summe|somme|suma|gesamt(ergebnis)?)\b.{0,20}|all",
    re.IGNORECASE,
)
_TOLERANCE = 1e-3
_TRIAL_ROWS = 200
_FEWEST_ROWS = 3
_FEWEST_TERMS_WITHOUT_LABEL = 3
"""Fewer different ones add up by chance, as 1 and 2 do in a column that counts."""


def judge_last_row(table: pa.Table, read_again: _Parts | None) -> tuple[bool, list[WarningItem]]:
    """Whether to leave the last row out, with a warning if it is or may be a total.

    `table` is the last part. `read_again` gives all the parts, where there are others.
    """
    if table.num_rows < _FEWEST_ROWS:
        return False, []
    last = [(cells, top_texts(cells[-1:], 1)[0]) for cells in table.columns]
    names = zip(table.column_names, last, strict=True)
    amounts, sums = [name for name, (_, text) in names if is_number(text)], _Sums(table, read_again)
    gaps = [(cells, text) for cells, text in last if text.lower() in MISSING_AMONG_VALUES]
    label = next((text for c, text in last if _LABEL.fullmatch(text) and _is_new(c, text)), None)
    if label:
        if any(map(sums.adds_up, amounts)):
            return True, [_left_out(f"the last row, {quote(label)},")]
        return False, [_kept(f"says {quote(label)} but does not add up the others")]
    if len(amounts) + len(gaps) < len(last):
        return False, []
    adds_up = partial(sums.adds_up, fewest_terms=_FEWEST_TERMS_WITHOUT_LABEL)
    if any(_is_new(cells, text) for cells, text in gaps):  # where a label would stand
        n_sums = sum(map(adds_up, amounts))
        is_total = n_sums > 1 or n_sums == len(amounts) == 1
    else:
        n_sums, is_total = 0, len(amounts) > 1 and all(map(adds_up, amounts))
    if is_total:
        return True, [_left_out("the last row,")]
    return False, [_kept("adds up one column but not the others")] if n_sums else []


def stray_total_warnings(table: pa.Table, rows: list[int]) -> list[WarningItem]:
    """A warning for a total in one of these rows: the first, or those above other summaries."""
    for row in rows if table.num_rows >= _FEWEST_ROWS and table.num_columns > 1 else ():
        for cells in table.columns[:2]:
            (text,) = top_texts(cells[row:], 1)
            if _LABEL.fullmatch(text) and pc.sum(pc.equal(cell_texts(cells), text)).as_py() == 1:
                return [_kept("is not the last", f"the row {quote(text)}")]
    return []


def _left_out(row: str) -> WarningItem:
    return warn("totals_row", f"left out {row} which adds up the rows above it")


def _kept(doubt: str, row: str = "the last row") -> WarningItem:
    message = f"{row} {doubt}, so it was kept; remove it if it is not data"
    return warn("possible_totals_row", message)


def _is_new(cells: pa.ChunkedArray, text: str) -> bool:
    """Whether no cell above the last has this text."""
    if text in top_texts(cells[:-1], _TRIAL_ROWS):
        return False
    return not pc.any(pc.equal(pc.fill_null(cell_texts(cells[:-1]), ""), text)).as_py()


class _Sums:
    """Tells which columns end in their sum. A long file is read again only if one may well do."""

    def __init__(self, last_part: pa.Table, read_again: _Parts | None) -> None:
        self._table, self._read_again = last_part, read_again

    def adds_up(self, name: str, fewest_terms: int = 0) -> bool:
        cells = self._table[name]
        top, last = top_texts(cells[:-1], _TRIAL_ROWS), top_texts(cells[-1:], 1)[0]
        for mark in marks_proven([*top, last]) or OTHER_MARK:
            total = parse_number(last, mark)
            trial = [number for text in top if (number := parse_number(text, mark))]
            if not total or len(set(trial)) < fewest_terms:
                continue
            is_passed_at_the_top = min(trial, default=0) > 0 and sum(trial) > 2 * abs(total)
            stands_out = abs(total) > 2 * max(map(abs, trial), default=0)
            if is_passed_at_the_top or (self._read_again and not stands_out):
                continue
            parts = self._read_again() if self._read_again else [self._table]
            above = sum(_sum(part[name], mark) for part in parts) - total
            if math.isclose(above, total, rel_tol=_TOLERANCE):
                return True
        return False


def _sum(cells: pa.ChunkedArray, mark: DecimalMark) -> float:
    numbers, _ = convert_readable(cells, Column(name="", type="number", decimal=mark))
    return float(pc.sum(numbers, min_count=0).as_py())
