"""Keeps text in a CSV file from running as a spreadsheet formula, and gets the text back.

A leading apostrophe is how spreadsheets mark a cell as text. Text that already looks marked gets
one more, so that taking one off restores it. Text in single quotes, such as the label '-1', is
neither a formula nor marked, so text that one mark would put in quotes gets two.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.io import layout
from woodlot.io.content import LINE_END, Content, count_line_ends, release
from woodlot.io.data_rows import Grid
from woodlot.io.layout import RawRow
from woodlot.schema.cells import counted, quote, text_bytes, top_texts

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_SINGLE_QUOTED = re.compile(r"^'[^']*' *$")
_HARMLESS = re.compile(
    r" *(?:[+-]+|[+-] ?[$£¥€]? ?(?:[.,'\u00a0\u202f ]?\d)+\.?(?:[eE][+-]?\d+)? ?[%$£¥€]?) *"
)
"""Signs alone, and one number, which a spreadsheet shows as they are."""


def escape_formula(text: str) -> str:
    if not _FORMULA.match(text) or _HARMLESS.fullmatch(text) or _SINGLE_QUOTED.fullmatch(text):
        return text
    return f"''{text}" if _SINGLE_QUOTED.fullmatch(f"'{text}") else f"'{text}"


def unescape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    is_marked = pc.and_not(
        pc.match_substring_regex(cells, f"^'{_FORMULA.pattern}"),
        pc.match_substring_regex(cells, _SINGLE_QUOTED.pattern),
    )
    rest = pc.utf8_slice_codeunits(cells, 1)
    has_two = pc.match_substring_regex(rest, _SINGLE_QUOTED.pattern)
    return pc.if_else(is_marked, pc.if_else(has_two, pc.utf8_slice_codeunits(rest, 1), rest), cells)


# MERGED from woodlot.schema.readers.records:
# The grammar of delimited text, read record by record with line numbers.
#
# This reads the top of every file, and any section that is too irregular for pyarrow.


# Any other line is read cell by cell, so that one past a limit is never copied.
_SHORT_UNQUOTED_LINE = re.compile(rb'([^\r\n"]{0,16384}+)(?:\r\n?|\n|\Z)')


class Dialect(NamedTuple):
    delimiter: str
    quotes: bool | None = None
    """As the option has it: None until the user says whether quotes enclose cells."""


def scan(
    data: Content, dialect: Dialect, limits: Limits, start: int, line: int
) -> Iterator[RawRow]:
    """Every record from an offset on, blank ones included. Quoted cells may be padded."""
    delimiter, gap = dialect.delimiter, re.escape(dialect.delimiter)
    mark = "\0" if dialect.quotes is False else '"'  # Text holds no NUL.
    padding = "" if delimiter == " " else " *"
    end_of_cell = rf"(?P<end>{gap}|\r\n?|\n|\Z)"
    cell_pattern = re.compile(
        rf'(?:{padding}{mark}(?P<quoted>(?:[^"]++|"")*+)"{padding}'
        # Text may follow a quotation that closes on its own line: "5" pipe.
        rf'|(?P<bare>(?:{padding}{mark}[^"\r\n]*"|(?!{padding}{mark}))[^{gap}\r\n]*)){end_of_cell}'.encode()
    )
    separator = delimiter.encode()
    while start < len(data):
        if plain := _SHORT_UNQUOTED_LINE.match(data, start):
            yield RawRow(line, plain[1].decode().split(delimiter), plain.end())
            start, line = plain.end(), line + 1
            continue
        cells: list[str] = []
        first_line, end = line, separator
        while end == separator:
            cell = cell_pattern.match(data, start)
            if cell is None:
                raise InputError(
                    "unclosed_quote",
                    f"line {line} opens a quote that is not closed at the end of a cell; "
                    'close it and write a quote inside a cell as "", or set `quotes` to false',
                )
            first, last = max(cell.span("bare"), cell.span("quoted"))
            limits.check_cell(last - first, f"line {line}")
            limits.check_columns(len(cells) + 1, f"line {first_line}")
            text = cell["bare"] if cell["quoted"] is None else cell["quoted"].replace(b'""', b'"')
            cells.append(text.decode())
            line += count_line_ends(text)
            start, end = cell.end(), cell["end"]
        yield RawRow(first_line, cells, start)
        line += 1


def has_regular_quotes(body: pa.Buffer, delimiter: str) -> bool:
    """Whether each quoted cell is just that. pyarrow lets an open quote swallow rows silently."""
    ends = rf"\x{ord(delimiter):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {ends}][^{ends}]*)?)'
    offsets = pa.array([0, body.size], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
    return bool(pc.match_substring_regex(whole, rf"\A(?:{cell}[{ends}])*{cell}\z")[0].as_py())


# MERGED from woodlot.schema.readers.grids:
# The rows of delimited text as columns of text, read a section at a time.
#
# pyarrow reads each section that is regular, and `records.scan` any other.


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

    def records_until(stop: int) -> Iterator[RawRow]:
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
        yield Grid(list(map(unescape_formulas, section)) if has_marks else section, warnings)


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
        self._short: list[RawRow] = []
        self._count = 0

    def filled_up(self, records: Iterator[RawRow]) -> Iterator[list[str]]:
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

    def _refusal(self, record: RawRow) -> InputError:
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


def _open_quote(records: Iterator[RawRow]) -> InputError:
    record = next(each for each in records if LINE_END.search("".join(each.cells).encode()))
    return InputError(
        "unclosed_quote",
        f"line {record.line} opens a quote that a later line closes, and the lines between look "
        "like rows; set `quotes` to false if they are, or to true if they are one cell",
    )
