"""The rows of delimited text as columns of text, read a section at a time.

pyarrow reads each section that is regular, and `records.scan` any other.
"""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from woodlot.errors import InputError
from woodlot.schema.cells import counted, quote
from woodlot.schema.readers.content import Content, count_line_ends, release
from woodlot.schema.readers.formulas import unmarked
from woodlot.schema.readers.limits import Limits
from woodlot.schema.readers.records import Record, has_regular_quotes, scan

_SECTION_BYTES = 2**25
_LINE_END = re.compile(rb"\r\n?|\n")
_LINES_IN_A_CELL = 1000
_BATCH_RECORDS = 2**14


def read_grid(
    data: Content, delimiter: str, start: int, end: int, width: int, limits: Limits
) -> list[pa.ChunkedArray]:
    """The records between two offsets, each of which must have `width` cells."""
    line, counted_to = 1, 0

    def records_until(stop: int) -> Iterator[Record]:
        nonlocal start, line, counted_to
        line, counted_to = line + count_line_ends(data[counted_to:start]), start
        for record in scan(data, delimiter, limits, start, line):
            start = record.end
            yield record
            if start >= stop:
                return

    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    n_filled = 0
    while start < end:
        release(data)
        first, stop = start, _section_end(data, start, end)
        section = _read_regular(data, delimiter, start, stop, width)
        if section is None:
            section = _read_irregular(records_until(stop), width, delimiter)
        n_filled += _count_filled(section)
        limits.check_lines(n_filled)
        start = max(start, stop)
        has_marks = data.find(b"'", first, start) >= 0
        for column, cells in zip(chunks, section, strict=True):
            column += (unmarked(cells) if has_marks else cells).chunks
    release(data)
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def _count_filled(columns: list[pa.ChunkedArray]) -> int:
    """Spreadsheets pad a table with empty lines, which are rows only in a lone column."""
    if len(columns) == 1 or any(cells.null_count == 0 for cells in columns):
        return len(columns[0])
    return int(pc.sum(reduce(pc.or_, map(pc.is_valid, columns))).as_py())


def _section_end(data: Content, start: int, end: int) -> int:
    """A line end, if possible after an even number of quotes and so outside any cell."""
    n_quotes, stop = 0, start
    for line_end in islice(_LINE_END.finditer(data, start + _SECTION_BYTES, end), _LINES_IN_A_CELL):
        if data.find(b'"', stop, line_end.end()) >= 0:
            n_quotes += data[stop : line_end.end()].count(b'"')
        stop = line_end.end()
        if n_quotes % 2 == 0:
            break
    return end if stop == start else stop


def _read_regular(
    data: Content, delimiter: str, start: int, end: int, width: int
) -> list[pa.ChunkedArray] | None:
    """The columns by pyarrow, or None if some record needs a closer look."""
    body = pa.py_buffer(data)[start:end]
    has_quotes = data.find(b'"', start, end) >= 0
    if has_quotes and not has_regular_quotes(body, delimiter):
        return None
    names = [str(position) for position in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=names, block_size=2**22),
            arrow_csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=width > 1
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


def _read_irregular(records: Iterator[Record], width: int, delimiter: str) -> list[pa.ChunkedArray]:
    rows = (
        _fitted(record, width, delimiter)
        for record in records
        if len(record.cells) == width or record.filled
    )
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, _BATCH_RECORDS)):
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(pa.array([cell or None for cell in cells], pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def _fitted(record: Record, width: int, delimiter: str) -> list[str]:
    if len(record.cells) == width:
        return record.cells
    raise InputError(
        "ragged_row",
        f"line {record.line} has {counted(len(record.cells), 'cell')} where the header has "
        f"{width}: {quote(delimiter.join(record.cells))}; give it a cell for every column and put "
        f"quotes around any that holds {delimiter!r}, or set `delimiter` or `header_row`",
    )
