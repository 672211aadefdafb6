"""Parses delimited text into columns of strings, a section of a few megabytes at a time.

pyarrow parses each regular section. `scan`, which is slower but tracks line numbers, parses the top
of every file and any section with irregular quotes or row lengths. Formula escaping is here too,
since reading a CSV file reverses it.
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
from woodlot.base.warnings import WarningItem, warn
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
"""Bare signs and single numbers, which a spreadsheet does not evaluate."""


# Matches the lines that can simply be split. Others are read cell by cell, so that a line over a
# limit is never copied.
_SHORT_UNQUOTED_LINE = re.compile(rb'([^\r\n"]{0,16384}+)(?:\r\n?|\n|\Z)')

_SECTION_BYTES = 2**23
_BYTES_PER_COLUMN = 2**13
_MAX_LINES_PER_CELL = 1000
_BATCH_RECORDS = 2**12
_SAMPLE_ROWS = 50


class Dialect(NamedTuple):
    delimiter: str
    quotes: bool | None = None
    """The `quotes` read option. None means that quotes enclose cells unless that looks wrong."""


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
            section = _read_irregular(short_rows.padded(records_until(stop)), width)
        may_swallow = dialect.quotes is None and data.find(b'"', first, stop) >= 0
        if may_swallow and _swallows_rows(section, dialect.delimiter):
            start = first
            raise _unclosed_quote_error(records_until(stop))
        start = max(start, stop)
        has_apostrophes = data.find(b"'", first, start) >= 0
        warnings = short_rows.warnings() if start >= end else []
        yield Grid(list(map(unescape_formulas, section)) if has_apostrophes else section, warnings)


def scan(
    data: Content, dialect: Dialect, limits: Limits, start: int, line: int
) -> Iterator[RawRow]:
    """Every record from the offset `start`, including blank ones. Quoted cells may be padded."""
    delimiter, escaped = dialect.delimiter, re.escape(dialect.delimiter)
    # NUL never occurs in the text, so it disables quoting.
    quote_char = "\0" if dialect.quotes is False else '"'
    padding = "" if delimiter == " " else " *"
    end_of_cell = rf"(?P<end>{escaped}|\r\n?|\n|\Z)"
    cell_pattern = re.compile(
        rf'(?:{padding}{quote_char}(?P<quoted>(?:[^"]++|"")*+)"{padding}'
        # Text may follow a quotation that closes on its own line: "5" pipe.
        rf'|(?P<bare>(?:{padding}{quote_char}[^"\r\n]*"|(?!{padding}{quote_char}))[^{escaped}\r\n]*)){end_of_cell}'.encode()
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


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula.

    Text that already looks escaped gets one more, so that removing one always restores it. Text in
    single quotes, such as the label '-1', is neither a formula nor escaped. So text that would look
    quoted after one apostrophe gets two.
    """
    if not _FORMULA.match(text) or _HARMLESS.fullmatch(text) or _SINGLE_QUOTED.fullmatch(text):
        return text
    return f"''{text}" if _SINGLE_QUOTED.fullmatch(f"'{text}") else f"'{text}"


def unescape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The inverse of `escape_formula`, for a whole column."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    is_escaped = pc.and_not(
        pc.match_substring_regex(cells, f"^'{_FORMULA.pattern}"),
        pc.match_substring_regex(cells, _SINGLE_QUOTED.pattern),
    )
    rest = pc.utf8_slice_codeunits(cells, 1)
    has_two = pc.match_substring_regex(rest, _SINGLE_QUOTED.pattern)
    return pc.if_else(
        is_escaped, pc.if_else(has_two, pc.utf8_slice_codeunits(rest, 1), rest), cells
    )


def _has_regular_quotes(body: pa.Buffer, delimiter: str) -> bool:
    """Whether every quote is well formed. pyarrow lets an unclosed quote swallow rows silently."""
    ends = rf"\x{ord(delimiter):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {ends}][^{ends}]*)?)'
    offsets = pa.array([0, body.size], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
    return bool(pc.match_substring_regex(whole, rf"\A(?:{cell}[{ends}])*{cell}\z")[0].as_py())


def _section_end(data: Content, start: int, end: int, width: int) -> int:
    """A line end, if possible after an even number of quotes and so outside any cell."""
    n_quotes, stop = 0, start
    size = min(max(_SECTION_BYTES, width * _BYTES_PER_COLUMN), 8 * _SECTION_BYTES)
    if end - start < 1.25 * size:  # A short last section has too few rows to detect a totals row.
        return end
    for line_end in islice(LINE_END.finditer(data, start + size, end), _MAX_LINES_PER_CELL):
        if data.find(b'"', stop, line_end.end()) >= 0:
            n_quotes += data[stop : line_end.end()].count(b'"')
        stop = line_end.end()
        if n_quotes % 2 == 0:
            break
    return end if stop == start else stop


def _read_regular(
    data: Content, dialect: Dialect, start: int, end: int, width: int
) -> list[pa.ChunkedArray] | None:
    """The columns as parsed by pyarrow, or None if the section needs `scan`."""
    body = pa.py_buffer(data)[start:end]
    delimiter = dialect.delimiter
    has_quotes = dialect.quotes is not False and data.find(b'"', start, end) >= 0
    if has_quotes and not _has_regular_quotes(body, delimiter):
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
    """Pads rows whose writer omitted trailing empty cells, and rejects other ragged rows.

    A single short row is more likely corrupt, and so is one whose cells do not match their columns.
    """

    def __init__(self, width: int, delimiter: str) -> None:
        self._width, self._delimiter = width, delimiter
        self._full: list[list[str]] = []
        self._short: list[RawRow] = []
        self._count = 0

    def padded(self, records: Iterator[RawRow]) -> Iterator[list[str]]:
        for record in records:
            n_absent = self._width - len(record.cells)
            if n_absent == 0:
                self._full += [record.cells][: _SAMPLE_ROWS - len(self._full)]
                yield record.cells
            elif record.filled:
                if not 0 < n_absent < len(record.cells):
                    raise self._error(record)
                self._count += 1
                self._short += [record][: _BATCH_RECORDS - len(self._short)]
                yield record.cells + [""] * n_absent

    def warnings(self) -> list[WarningItem]:
        """Call this after the last row. It raises if the short rows look corrupt."""
        kinds = layout.column_kinds(self._full)
        for record in self._short:
            if self._count == 1 or not kinds or not layout.matches_kinds(record.cells, kinds):
                raise self._error(record)
        lines = [record.line for record in self._short[:1]]
        found = f"{counted(self._count, 'row')} have too few cells, so their last ones are missing"
        return [warn("short_rows", f"{found}; the first is on line {line}") for line in lines]

    def _error(self, record: RawRow) -> InputError:
        delimiter = self._delimiter
        return InputError(
            "ragged_row",
            f"line {record.line} has {counted(len(record.cells), 'cell')} where the header has "
            f"{self._width}: {quote(delimiter.join(record.cells))}; give it a cell for every "
            f"column and put quotes around any that holds {delimiter!r}, or set `delimiter` or "
            "`header_row`",
        )


def _swallows_rows(section: list[pa.ChunkedArray], delimiter: str) -> bool:
    """Whether every multi-line cell looks like rows caught between two stray quotes."""
    width, inner_lines = len(section), []
    for position, cells in enumerate(section if width > 1 else ()):
        has_breaks = any(
            ((text == 10) | (text == 13)).any() for text, _ in map(text_bytes, cells.chunks)
        )
        long = cells.filter(pc.match_substring_regex(cells, "[\r\n]")) if has_breaks else cells[:0]
        for cell in long[:_SAMPLE_ROWS].to_pylist():
            whole = delimiter * position + cell + delimiter * (width - 1 - position)
            inner_lines += [line.split(delimiter) for line in whole.splitlines() if line]
    if not inner_lines or any(len(cells) != width for cells in inner_lines):
        return False
    kinds = layout.column_kinds(
        list(zip(*(top_texts(c, _SAMPLE_ROWS) for c in section), strict=True))
    )
    could_be_prose = delimiter == "," and width == 2 and "value" not in kinds
    return not could_be_prose and all(layout.matches_kinds(cells, kinds) for cells in inner_lines)


def _unclosed_quote_error(records: Iterator[RawRow]) -> InputError:
    record = next(each for each in records if LINE_END.search("".join(each.cells).encode()))
    return InputError(
        "unclosed_quote",
        f"line {record.line} opens a quote that a later line closes, and the lines between look "
        "like rows; set `quotes` to false if they are, or to true if they are one cell",
    )
