"""The grammar of delimited text, read record by record with line numbers.

This reads the top of every file, and any section that is too irregular for pyarrow.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.schema.readers.content import Content, count_line_ends

# Any other line is read cell by cell, so that one past a limit is never copied.
_SHORT_UNQUOTED_LINE = re.compile(rb'([^\r\n"]{0,16384}+)(?:\r\n?|\n|\Z)')


class Dialect(NamedTuple):
    delimiter: str
    quotes: bool | None = None
    """As the option has it: None until the user says whether quotes enclose cells."""


class Record(NamedTuple):
    line: int
    """Where the record starts, counted from 1."""
    cells: list[str]
    end: int
    """The offset of the next record."""

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip())]


def scan(
    data: Content, dialect: Dialect, limits: Limits, start: int, line: int
) -> Iterator[Record]:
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
            yield Record(line, plain[1].decode().split(delimiter), plain.end())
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
        yield Record(first_line, cells, start)
        line += 1


def has_regular_quotes(body: pa.Buffer, delimiter: str) -> bool:
    """Whether each quoted cell is just that. pyarrow lets an open quote swallow rows silently."""
    ends = rf"\x{ord(delimiter):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {ends}][^{ends}]*)?)'
    offsets = pa.array([0, body.size], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
    return bool(pc.match_substring_regex(whole, rf"\A(?:{cell}[{ends}])*{cell}\z")[0].as_py())
