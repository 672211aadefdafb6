"""How delimited text parts its cells, and the rewriting of two dialects as ordinary CSV."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import pyarrow as pa

from woodlot.base.limits import Limits
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.io import layout
from woodlot.io.content import LINE_END, Content, blocks, holds, spooled
from woodlot.io.csv_parser import Dialect, read_grids, scan, unescape_formulas
from woodlot.io.data_rows import data_parts
from woodlot.io.layout import RawRow
from woodlot.schema.datetimes import match_datetime
from woodlot.schema.numbers import is_number
from woodlot.schema.options import NO_DELIMITER, Reading, ReadOptions
from woodlot.schema.tables import RawTable

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 2**15
_QUOTED = re.compile(r'(?<![^\n,;\t| ])"(?:[^"]|"")*+"')
_TOKEN = re.compile(r'"(?:[^"]|"")*"|[^ \t]+')
_QUOTED_OR_SPACES = re.compile(rb'("[^"\r\n]*")|[ \t]+')
_LINE_PADDING = re.compile(rb"(?m)^[ \t]+|[ \t]+(?=\r|$)")
_MOST_LINES = 0.8


def find_delimiter(data: Content) -> str:
    """The one that gives the same number of cells in most lines, with no other left in them."""
    lines = _top_lines(data)
    marks = [mark for mark in _DELIMITERS if any(mark in line for line in lines)]
    best = max(marks, key=lambda mark: _fit(lines, mark), default=",")
    return " " if _is_parted_by_spaces(lines, best) else best


def _top_lines(data: Content) -> list[str]:
    lines = data[:_SAMPLE_BYTES].splitlines()
    is_cut = len(data) > _SAMPLE_BYTES and len(lines) > 1
    lines = (lines[:-1] if is_cut else lines)[: layout.TOP_RECORDS]
    return [line.decode(errors="ignore") for line in lines if line.strip()]


def _fit(lines: list[str], mark: str) -> tuple[float, int]:
    # What is quoted says nothing of the delimiter.
    rows = [line.split(mark) for line in _QUOTED.sub("", "\n".join(lines)).split("\n")]
    width, n_rows = max(
        Counter(len(row) for row in rows if len(row) > 1).items(),
        key=lambda pair: pair[::-1],
        default=(1, 0),
    )
    cells = [cell.strip() for row in rows if len(row) == width for cell in row]
    n_clean = sum(set(cell).isdisjoint(_DELIMITERS) or is_number(cell) for cell in cells)
    return 2 * n_rows / len(rows) + (n_clean / len(cells) if n_rows else 0), width


def _tokens(lines: list[str]) -> list[list[str]]:
    """The lines' words, if most lines have equally many. Those of titles are left out."""
    rows = list(map(_TOKEN.findall, lines))
    width = Counter(map(len, rows[1:] or rows)).most_common(1)[0][0] if rows else 0
    even = [row for row in rows if len(row) == width]
    has_row_names = even and len(rows[0]) == width - 1 and all(row[0][0] == '"' for row in even)
    is_even = len(even) + bool(has_row_names) >= max(2, _MOST_LINES * len(rows))
    return even if width > 1 and is_even else []


def _is_parted_by_spaces(lines: list[str], rival: str) -> bool:
    """Spaces also stand inside cells, so any other delimiter that fits goes first."""
    rows = _tokens(lines)
    if not rows or all(match_datetime(" ".join(row)) for row in rows[1:]):
        return False
    # Where the header is the odd line, the rows are one column of several words.
    if len(_TOKEN.findall(lines[0])) < len(rows[0]) and lines[0][0] not in '#"':
        return False
    bare = _QUOTED.sub("", "\n".join(lines)).split("\n")
    if rival not in bare[0] or rival not in bare[-1]:
        return rival not in bare[-1] or _count_number_columns(rows) > 1
    is_aligned_by_both = rival == "\t" and len(rows[0]) >= _fit(lines, rival)[1] + 2
    return is_aligned_by_both and _count_number_columns(rows) >= len(rows[0]) - 1


def _count_number_columns(rows: list[list[str]]) -> int:
    return layout.column_kinds(rows[1:]).count("value")


def doubts_about_spaces(data: Content) -> list[WarningItem]:
    """Without quotes or columns of numbers, the file may be one column of several words."""
    lines = _top_lines(data)
    if any('"' in line for line in lines) or _count_number_columns(_tokens(lines)) > 1:
        return []
    message = "the lines were split at their spaces; set `delimiter` to ',' if they are one column"
    return [warn("guessed_delimiter", message)]


def with_tabs_for_spaces(data: Content, limits: Limits) -> Content | None:
    """A table that is aligned by runs of spaces. None where each space ends a cell."""
    if not _tokens(_top_lines(data)):
        return None
    lines = (_LINE_PADDING.sub(b"", block) for block in blocks(data, LINE_END))
    return spooled(
        (_QUOTED_OR_SPACES.sub(lambda found: found[1] or b"\t", x) for x in lines), limits
    )


def with_doubled_quotes(data: Content, delimiter: str, limits: Limits) -> Content | None:
    r"""R and MySQL write a quote inside a cell as \", where CSV has two. None for other files."""
    gap = re.escape(delimiter)
    opening = rf'(?<![^{gap}\r\n])"'
    # In ordinary CSV, a quote inside a cell is followed by another, and a closing one by a gap.
    escape = re.compile(
        rf'{opening}(?:[^"\\]|\\[^"])*+\\"(?: *+[^"{gap}\r\n]|"(?:[{gap}\r\n]|\Z))'.encode()
    )
    if not (holds(data, b"\\") and any(map(escape.search, blocks(data, LINE_END)))):
        return None
    cell = re.compile(rf'{opening}(?:[^"\\]|\\.)*+"'.encode(), re.DOTALL)

    def doubled(found: re.Match[bytes]) -> bytes:
        return b"\\".join(each.replace(b'\\"', b'""') for each in found[0].split(b"\\\\"))

    return spooled((cell.sub(doubled, block) for block in blocks(data, LINE_END)), limits)


# MERGED from woodlot.schema.readers.delimited:
# CSV and its kin, as a table of text. No cell is given a type here.


_EXCEL_HINT = re.compile(rb'"?sep=([,;\t|])"?[,;\t|]*(?:\r\n?|\n)')
_TAIL_BYTES = 2**12


def read_delimited(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    """Read UTF-8 text that has no byte-order mark."""
    hint = _EXCEL_HINT.match(data)
    start, line = (hint.end(), 2) if hint else (0, 1)
    delimiter = options.delimiter or (hint[1].decode() if hint else find_delimiter(data))
    dialect, escape = Dialect(delimiter, options.quotes), None
    doubts = doubts_about_spaces(data) if delimiter == " " != options.delimiter else []
    if options.quotes is None and (doubled := with_doubled_quotes(data, delimiter, limits)):
        data, escape = doubled, "\\"
    if delimiter == " " and (with_tabs := with_tabs_for_spaces(data, limits)):
        data, dialect = with_tabs, dialect._replace(delimiter="\t")
    top = layout.top_records(scan(data, dialect, limits, start, line), options.header_row)
    header, body, header_lines, warnings = layout.find_layout(top, options)
    if header and not options.delimiter and _is_one_column(header, top, delimiter):
        return read_delimited(data, options.model_copy(update={"delimiter": NO_DELIMITER}), limits)

    start = max([start, *(record.end for record in top[: len(top) - len(body)])])
    if header:
        header = _aligned(header, body, delimiter, is_quoted=data[start : start + 1] == b'"')
        header = header._replace(
            cells=unescape_formulas(pa.chunked_array([header.cells])).to_pylist()
        )
    width = len((header or next(record for record in body if record.filled)).cells)
    end, footer = _find_footer(data, dialect.delimiter, start, width, options)
    reading = Reading(
        format="csv",
        delimiter=delimiter if width > 1 else None,
        header_row=header.line if header else 0,
        header_lines=header_lines,
        escape=escape,
    )
    grids = partial(read_grids, data, dialect, start, end, width, limits)
    return data_parts(
        grids, header, footer, RawTable(pa.table({}), reading, doubts + warnings, options)
    )


def _is_one_column(header: RawRow, top: list[RawRow], delimiter: str) -> bool:
    """Whether the would-be delimiters under a lone name are part of the values, as in 1,5."""
    split = [",".join(record.cells).strip() for record in top if len(record.cells) > 1]
    if len(header.cells) > 1 or not split:
        return False
    return all(map(is_number, split)) or delimiter != ","


def _aligned(header: RawRow, below: list[RawRow], delimiter: str, *, is_quoted: bool) -> RawRow:
    """The header at the rows' width, where it or they alone end every line with a delimiter."""
    rows = [record.cells for record in below if record.filled]
    if len(set(map(len, rows))) != 1 or len(header.cells) == 1:
        return header
    if len(rows[0]) == len(header.cells) + 1 and _has_row_names(
        rows, delimiter, is_quoted=is_quoted
    ):
        return header._replace(cells=["", *header.cells])
    width, shared = len(rows[0]), min(len(rows[0]), len(header.cells))
    if any(cell.strip() for cells in [header.cells, *rows] for cell in cells[shared:]):
        return header
    return header._replace(cells=(header.cells + [""] * width)[:width])


def _has_row_names(rows: list[list[str]], delimiter: str, *, is_quoted: bool) -> bool:
    """R writes a name before each row, and none above those in the header."""
    names = [cells[0].strip() for cells in rows]
    if len(set(names)) < max(2, len(names)) or not any(cells[-1].strip() for cells in rows):
        return False
    # A comma in an amount or in a name also gives one cell too many.
    is_counted = names == [str(number) for number in range(1, len(names) + 1)]
    are_digits = [all(map(str.isdigit, cells)) for cells in zip(*rows, strict=True)][1:]
    has_cents = any(map(all, pairwise(are_digits)))
    return delimiter != "," or is_quoted or (is_counted and not has_cents)


def _find_footer(
    data: Content, delimiter: str, start: int, width: int, options: ReadOptions
) -> tuple[int, list[RawRow]]:
    """Where the rows end, and the notes and blank lines that follow them."""
    offset = max(start, len(data) - _TAIL_BYTES)
    lines = data[offset:].splitlines(keepends=True)
    last: list[RawRow] = []
    for text in reversed(lines[1:]):
        # An odd quote may close a cell that began on an earlier line.
        if text.count(b'"') % 2 or (width == 1 and text.strip()):
            break
        cells = text.decode().rstrip("\r\n").split(delimiter)
        is_quoted_note = text.count(b'"') == 2 and re.fullmatch(rb'".*"\s*', text)
        last.insert(0, RawRow(0, [delimiter.join(cells)] if is_quoted_note else cells, 0))
    length = layout.footer_length(last, width, options)
    end = len(data) - sum(map(len, lines[len(lines) - length :]))
    return end, last[len(last) - length :]
