"""The rows of delimited text as columns of text, read a section at a time.

pyarrow reads each section that is regular, and `records.scan` any other.
"""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema.cells import counted, quote, text_bytes, top_texts
from woodlot.schema.readers import layout
from woodlot.schema.readers.content import LINE_END, Content, count_line_ends, release
from woodlot.schema.readers.data_rows import Grid
from woodlot.schema.readers.formulas import unmarked
from woodlot.schema.readers.records import Dialect, Record, has_regular_quotes, scan

_SECTION_BYTES = 2**23
_BYTES_A_COLUMN = 2**13
_LINES_IN_A_CELL = 1000
_BATCH_RECORDS = 2**12
_TRIAL_ROWS = 50


def read_grids(
    data: Content, dialect: Dialect, start: int, end: int, width: int, limits: Limits
) -> Iterator[Grid]:
    """The records between two offsets, in sections of `width` columns."""
    line, counted_to = 1, 0

    def records_until(stop: int) -> Iterator[Record]:
        nonlocal start, line, counted_to
        for offset in range(counted_to, start, _SECTION_BYTES):
            text = data[offset : min(start, offset + _SECTION_BYTES)]
            line += count_line_ends(text) - (
                offset > 0 and data[offset - 1 : offset + 1] == b"\r\n"
            )
            release(data)
        counted_to = start
        for record in scan(data, dialect, limits, start, line):
            start = record.end
            yield record
            if start >= stop:
                return

    short_rows = _ShortRows(width, dialect.delimiter)
    while start < end:
        release(data)
        first, stop = start, _section_end(data, start, end, width)
        section = _read_regular(data, dialect, start, stop, width)
        if section is None:
            section = _read_irregular(short_rows.filled_up(records_until(stop)), width)
        may_swallow = dialect.quotes is None and data.find(b'"', first, stop) >= 0
        if may_swallow and _swallows_rows(section, dialect.delimiter):
            start = first
            raise _open_quote(records_until(stop))
        start = max(start, stop)
        has_marks = data.find(b"'", first, start) >= 0
        warnings = short_rows.warnings() if start >= end else []
        yield Grid(list(map(unmarked, section)) if has_marks else section, warnings)


def _section_end(data: Content, start: int, end: int, width: int) -> int:
    """A line end, if possible after an even number of quotes and so outside any cell."""
    n_quotes, stop = 0, start
    size = min(max(_SECTION_BYTES, width * _BYTES_A_COLUMN), 8 * _SECTION_BYTES)
    if end - start < 1.25 * size:  # The last section has enough rows to judge a total by.
        return end
    for line_end in islice(LINE_END.finditer(data, start + size, end), _LINES_IN_A_CELL):
        if data.find(b'"', stop, line_end.end()) >= 0:
            n_quotes += data[stop : line_end.end()].count(b'"')
        stop = line_end.end()
        if n_quotes % 2 == 0:
            break
    return end if stop == start else stop


def _read_regular(
    data: Content, dialect: Dialect, start: int, end: int, width: int
) -> list[pa.ChunkedArray] | None:
    """The columns by pyarrow, or None if some record needs a closer look."""
    body = pa.py_buffer(data)[start:end]
    delimiter = dialect.delimiter
    has_quotes = dialect.quotes is not False and data.find(b'"', start, end) >= 0
    if has_quotes and not has_regular_quotes(body, delimiter):
        return None
    names = [str(position) for position in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                column_names=names, block_size=max(2**22, (end - start) // 2 + 1)
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=width > 1,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)


def _read_irregular(rows: Iterator[list[str]], width: int) -> list[pa.ChunkedArray]:
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, _BATCH_RECORDS)):
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(pa.array([cell or None for cell in cells], pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


class _ShortRows:
    """Some writers leave off a row's last cells if they are empty. Any other misfit is refused.

    One short row is more likely damage, and so is one whose cells do not suit their columns.
    """

    def __init__(self, width: int, delimiter: str) -> None:
        self._width, self._delimiter = width, delimiter
        self._full: list[list[str]] = []
        self._short: list[Record] = []
        self._count = 0

    def filled_up(self, records: Iterator[Record]) -> Iterator[list[str]]:
        for record in records:
            n_absent = self._width - len(record.cells)
            if n_absent == 0:
                self._full += [record.cells][: _TRIAL_ROWS - len(self._full)]
                yield record.cells
            elif record.filled:
                if not 0 < n_absent < len(record.cells):
                    raise self._refusal(record)
                self._count += 1
                self._short += [record][: _BATCH_RECORDS - len(self._short)]
                yield record.cells + [""] * n_absent

    def warnings(self) -> list[WarningItem]:
        """To be called after the last row, since it may refuse them."""
        kinds = layout.column_kinds(self._full)
        for record in self._short:
            if self._count == 1 or not kinds or not layout.suits(record.cells, kinds):
                raise self._refusal(record)
        lines = [record.line for record in self._short[:1]]
        found = f"{counted(self._count, 'row')} have too few cells, so their last ones are missing"
        return [warn("short_rows", f"{found}; the first is on line {line}") for line in lines]

    def _refusal(self, record: Record) -> InputError:
        delimiter = self._delimiter
        return InputError(
            "ragged_row",
            f"line {record.line} has {counted(len(record.cells), 'cell')} where the header has "
            f"{self._width}: {quote(delimiter.join(record.cells))}; give it a cell for every "
            f"column and put quotes around any that holds {delimiter!r}, or set `delimiter` or "
            "`header_row`",
        )


def _swallows_rows(section: list[pa.ChunkedArray], delimiter: str) -> bool:
    """Whether every cell of several lines looks like rows that lie between two stray quotes."""
    width, inner_lines = len(section), []
    for position, cells in enumerate(section if width > 1 else ()):
        has_breaks = any(
            ((text == 10) | (text == 13)).any() for text, _ in map(text_bytes, cells.chunks)
        )
        long = cells.filter(pc.match_substring_regex(cells, "[\r\n]")) if has_breaks else cells[:0]
        for cell in long[:_TRIAL_ROWS].to_pylist():
            whole = delimiter * position + cell + delimiter * (width - 1 - position)
            inner_lines += [line.split(delimiter) for line in whole.splitlines() if line]
    if not inner_lines or any(len(cells) != width for cells in inner_lines):
        return False
    kinds = layout.column_kinds(
        list(zip(*(top_texts(c, _TRIAL_ROWS) for c in section), strict=True))
    )
    could_be_prose = delimiter == "," and width == 2 and "value" not in kinds
    return not could_be_prose and all(layout.suits(cells, kinds) for cells in inner_lines)


def _open_quote(records: Iterator[Record]) -> InputError:
    record = next(each for each in records if LINE_END.search("".join(each.cells).encode()))
    return InputError(
        "unclosed_quote",
        f"line {record.line} opens a quote that a later line closes, and the lines between look "
        "like rows; set `quotes` to false if they are, or to true if they are one cell",
    )
