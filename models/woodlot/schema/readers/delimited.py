"""CSV and its kin, as a table of text. No cell is given a type here."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import pyarrow as pa

from woodlot.base.limits import Limits
from woodlot.schema.numerals import is_number
from woodlot.schema.options import NO_DELIMITER, Reading, ReadOptions
from woodlot.schema.readers import dialects, layout
from woodlot.schema.readers.content import Content
from woodlot.schema.readers.data_rows import data_parts
from woodlot.schema.readers.formulas import unmarked
from woodlot.schema.readers.grids import read_grids
from woodlot.schema.readers.records import Dialect, Record, scan
from woodlot.schema.tables import RawTable

_EXCEL_HINT = re.compile(rb'"?sep=([,;\t|])"?[,;\t|]*(?:\r\n?|\n)')
_TAIL_BYTES = 2**12


def read_delimited(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    """Read UTF-8 text that has no byte-order mark."""
    hint = _EXCEL_HINT.match(data)
    start, line = (hint.end(), 2) if hint else (0, 1)
    delimiter = options.delimiter or (hint[1].decode() if hint else dialects.find_delimiter(data))
    dialect, escape = Dialect(delimiter, options.quotes), None
    doubts = dialects.doubts_about_spaces(data) if delimiter == " " != options.delimiter else []
    if options.quotes is None and (
        doubled := dialects.with_doubled_quotes(data, delimiter, limits)
    ):
        data, escape = doubled, "\\"
    if delimiter == " " and (with_tabs := dialects.with_tabs_for_spaces(data, limits)):
        data, dialect = with_tabs, dialect._replace(delimiter="\t")
    top = layout.top_records(scan(data, dialect, limits, start, line), options.header_row)
    header, body, header_lines, warnings = layout.find_layout(top, options)
    if header and not options.delimiter and _is_one_column(header, top, delimiter):
        return read_delimited(data, options.model_copy(update={"delimiter": NO_DELIMITER}), limits)

    start = max([start, *(record.end for record in top[: len(top) - len(body)])])
    if header:
        header = _aligned(header, body, delimiter, is_quoted=data[start : start + 1] == b'"')
        header = header._replace(cells=unmarked(pa.chunked_array([header.cells])).to_pylist())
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


def _is_one_column(header: Record, top: list[Record], delimiter: str) -> bool:
    """Whether the would-be delimiters under a lone name are part of the values, as in 1,5."""
    split = [",".join(record.cells).strip() for record in top if len(record.cells) > 1]
    if len(header.cells) > 1 or not split:
        return False
    return all(map(is_number, split)) or delimiter != ","


def _aligned(header: Record, below: list[Record], delimiter: str, *, is_quoted: bool) -> Record:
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
) -> tuple[int, list[Record]]:
    """Where the rows end, and the notes and blank lines that follow them."""
    offset = max(start, len(data) - _TAIL_BYTES)
    lines = data[offset:].splitlines(keepends=True)
    last: list[Record] = []
    for text in reversed(lines[1:]):
        # An odd quote may close a cell that began on an earlier line.
        if text.count(b'"') % 2 or (width == 1 and text.strip()):
            break
        cells = text.decode().rstrip("\r\n").split(delimiter)
        is_quoted_note = text.count(b'"') == 2 and re.fullmatch(rb'".*"\s*', text)
        last.insert(0, Record(0, [delimiter.join(cells)] if is_quoted_note else cells, 0))
    length = layout.footer_length(last, width, options)
    end = len(data) - sum(map(len, lines[len(lines) - length :]))
    return end, last[len(last) - length :]
