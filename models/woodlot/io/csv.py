"""Reads delimited text as a table of strings. Types are inferred later.

This module detects the delimiter, the header and the footer, and rewrites two dialects (columns
aligned by spaces, and backslash-escaped quotes) as ordinary CSV. `csv_parser` parses the rows.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import pyarrow as pa

from woodlot.base.limits import Limits
from woodlot.base.warnings import WarningItem, warn
from woodlot.io import layout
from woodlot.io.content import LINE_END, Content, blocks, contains, spooled
from woodlot.io.csv_parser import Dialect, read_grids, scan, unescape_formulas
from woodlot.io.data_rows import data_chunks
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
_MIN_REGULAR_FRACTION = 0.8

_EXCEL_HINT = re.compile(rb'"?sep=([,;\t|])"?[,;\t|]*(?:\r\n?|\n)')
_TAIL_BYTES = 2**12


def read_delimited(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    """Read UTF-8 text that has no byte-order mark."""
    hint = _EXCEL_HINT.match(data)
    start, line = (hint.end(), 2) if hint else (0, 1)
    delimiter = options.delimiter or (hint[1].decode() if hint else _find_delimiter(data))
    dialect, escape = Dialect(delimiter, options.quotes), None
    delimiter_warnings = (
        _space_delimiter_warnings(data) if delimiter == " " != options.delimiter else []
    )
    if options.quotes is None and (doubled := _with_doubled_quotes(data, delimiter, limits)):
        data, escape = doubled, "\\"
    if delimiter == " " and (with_tabs := _with_tabs_for_spaces(data, limits)):
        data, dialect = with_tabs, dialect._replace(delimiter="\t")
    top = layout.top_records(scan(data, dialect, limits, start, line), options.header_row)
    header, body, header_lines, warnings = layout.find_layout(top, options)
    if header and not options.delimiter and _is_one_column(header, top, delimiter):
        return read_delimited(data, options.model_copy(update={"delimiter": NO_DELIMITER}), limits)

    start = max([start, *(record.end for record in top[: len(top) - len(body)])])
    if header:
        header = _align_header(header, body, delimiter, is_quoted=data[start : start + 1] == b'"')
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
    return data_chunks(
        grids,
        header,
        footer,
        RawTable(pa.table({}), reading, delimiter_warnings + warnings, options),
    )


def _find_delimiter(data: Content) -> str:
    """The delimiter that splits most lines into equally many cells and leaves no other in them."""
    lines = _top_lines(data)
    candidates = [
        candidate for candidate in _DELIMITERS if any(candidate in line for line in lines)
    ]
    best = max(candidates, key=lambda candidate: _delimiter_score(lines, candidate), default=",")
    return " " if _is_space_delimited(lines, best) else best


def _space_delimiter_warnings(data: Content) -> list[WarningItem]:
    """Warn of a guessed space delimiter, unless quotes or numeric columns confirm it."""
    lines = _top_lines(data)
    if any('"' in line for line in lines) or _count_number_columns(_tokens(lines)) > 1:
        return []
    message = "the lines were split at their spaces; set `delimiter` to ',' if they are one column"
    return [warn("guessed_delimiter", message)]


def _with_tabs_for_spaces(data: Content, limits: Limits) -> Content | None:
    """Rewrite a table aligned by runs of spaces with tabs. None if it is not such a table."""
    if not _tokens(_top_lines(data)):
        return None
    lines = (_LINE_PADDING.sub(b"", block) for block in blocks(data, LINE_END))
    return spooled(
        (_QUOTED_OR_SPACES.sub(lambda found: found[1] or b"\t", x) for x in lines), limits
    )


def _with_doubled_quotes(data: Content, delimiter: str, limits: Limits) -> Content | None:
    r"""Rewrite the \" that R and MySQL write as CSV's doubled quote. None if there is none."""
    sep = re.escape(delimiter)
    opening = rf'(?<![^{sep}\r\n])"'
    # In ordinary CSV, a quote in a cell is followed by another quote, and a closing quote by a
    # delimiter or a line end. Anything else after a backslash and a quote proves an escape.
    escape = re.compile(
        rf'{opening}(?:[^"\\]|\\[^"])*+\\"(?: *+[^"{sep}\r\n]|"(?:[{sep}\r\n]|\Z))'.encode()
    )
    if not (contains(data, b"\\") and any(map(escape.search, blocks(data, LINE_END)))):
        return None
    cell = re.compile(rf'{opening}(?:[^"\\]|\\.)*+"'.encode(), re.DOTALL)

    def doubled(found: re.Match[bytes]) -> bytes:
        return b"\\".join(each.replace(b'\\"', b'""') for each in found[0].split(b"\\\\"))

    return spooled((cell.sub(doubled, block) for block in blocks(data, LINE_END)), limits)


def _top_lines(data: Content) -> list[str]:
    lines = data[:_SAMPLE_BYTES].splitlines()
    is_truncated = len(data) > _SAMPLE_BYTES and len(lines) > 1
    lines = (lines[:-1] if is_truncated else lines)[: layout.TOP_RECORDS]
    return [line.decode(errors="ignore") for line in lines if line.strip()]


def _delimiter_score(lines: list[str], candidate: str) -> tuple[float, int]:
    """A sort key for a candidate delimiter: its score, and then its number of columns."""
    # Quoted text is removed first, because it may contain any delimiter.
    rows = [line.split(candidate) for line in _QUOTED.sub("", "\n".join(lines)).split("\n")]
    width, n_rows = max(
        Counter(len(row) for row in rows if len(row) > 1).items(),
        key=lambda pair: pair[::-1],
        default=(1, 0),
    )
    cells = [cell.strip() for row in rows if len(row) == width for cell in row]
    n_clean = sum(set(cell).isdisjoint(_DELIMITERS) or is_number(cell) for cell in cells)
    return 2 * n_rows / len(rows) + (n_clean / len(cells) if n_rows else 0), width


def _tokens(lines: list[str]) -> list[list[str]]:
    """The space-separated tokens of the lines with the usual count, if most lines have it."""
    rows = list(map(_TOKEN.findall, lines))
    width = Counter(map(len, rows[1:] or rows)).most_common(1)[0][0] if rows else 0
    regular = [row for row in rows if len(row) == width]
    has_row_names = (
        regular and len(rows[0]) == width - 1 and all(row[0][0] == '"' for row in regular)
    )
    is_regular = len(regular) + bool(has_row_names) >= max(2, _MIN_REGULAR_FRACTION * len(rows))
    return regular if width > 1 and is_regular else []


def _is_space_delimited(lines: list[str], rival: str) -> bool:
    """Whether spaces are the delimiter. They also occur in cells, so `rival` wins if it fits."""
    rows = _tokens(lines)
    if not rows or all(match_datetime(" ".join(row)) for row in rows[1:]):
        return False
    # A header with fewer tokens than the rows means one column of multi-word strings.
    if len(_TOKEN.findall(lines[0])) < len(rows[0]) and lines[0][0] not in '#"':
        return False
    bare = _QUOTED.sub("", "\n".join(lines)).split("\n")
    if rival not in bare[0] or rival not in bare[-1]:
        return rival not in bare[-1] or _count_number_columns(rows) > 1
    is_aligned_by_both = rival == "\t" and len(rows[0]) >= _delimiter_score(lines, rival)[1] + 2
    return is_aligned_by_both and _count_number_columns(rows) >= len(rows[0]) - 1


def _count_number_columns(rows: list[list[str]]) -> int:
    return layout.column_kinds(rows[1:]).count("value")


def _is_one_column(header: RawRow, top: list[RawRow], delimiter: str) -> bool:
    """Whether the header has one name and the delimiters below it belong to values, as in 1,5."""
    split = [",".join(record.cells).strip() for record in top if len(record.cells) > 1]
    if len(header.cells) > 1 or not split:
        return False
    return all(map(is_number, split)) or delimiter != ","


def _align_header(
    header: RawRow, below: list[RawRow], delimiter: str, *, is_quoted: bool
) -> RawRow:
    """The header padded or trimmed to the rows' width, for row names or trailing delimiters."""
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
    """Whether each row starts with a name that has no header cell, as R writes them."""
    names = [cells[0].strip() for cells in rows]
    if len(set(names)) < max(2, len(names)) or not any(cells[-1].strip() for cells in rows):
        return False
    # An unquoted comma in a number or a name also produces one extra cell.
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
        # An unpaired quote may close a cell that began on an earlier line.
        if text.count(b'"') % 2 or (width == 1 and text.strip()):
            break
        cells = text.decode().rstrip("\r\n").split(delimiter)
        is_quoted_note = text.count(b'"') == 2 and re.fullmatch(rb'".*"\s*', text)
        last.insert(0, RawRow(0, [delimiter.join(cells)] if is_quoted_note else cells, 0))
    length = layout.footer_length(last, width, options)
    end = len(data) - sum(map(len, lines[len(lines) - length :]))
    return end, last[len(last) - length :]
