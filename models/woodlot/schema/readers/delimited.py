"""CSV and its kin, as a table of text. No cell is given a type here."""

import re

import pyarrow as pa

from woodlot.schema.numerals import is_number
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.readers import layout
from woodlot.schema.readers.content import Content
from woodlot.schema.readers.data_rows import table_of_rows
from woodlot.schema.readers.formulas import unmarked
from woodlot.schema.readers.grids import read_grid
from woodlot.schema.readers.limits import Limits
from woodlot.schema.readers.records import Record, scan
from woodlot.schema.tables import RawTable

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for one column: the unit separator, which text does not hold
_EXCEL_HINT = re.compile(rb'"?sep=([,;\t|])"?[,;\t|]*(?:\r\n?|\n)')
_SAMPLE_BYTES = 2**15
_TAIL_BYTES = 2**12


def read_delimited(data: Content, options: ReadOptions, limits: Limits) -> RawTable:
    """Read UTF-8 text that has no byte-order mark."""
    hint = _EXCEL_HINT.match(data)
    start, line = (hint.end(), 2) if hint else (0, 1)
    delimiter = options.delimiter or (hint[1].decode() if hint else _find_delimiter(data))
    top = layout.top_records(scan(data, delimiter, limits, start, line), options.header_row)
    header, notices = layout.choose_header(top, options.header_row)
    if header and not options.delimiter and _is_one_column(header, top, delimiter):
        return read_delimited(data, options.model_copy(update={"delimiter": _NO_DELIMITER}), limits)

    if header:
        start = header.end
        header = _aligned(header, [record for record in top if record.line > header.line])
    width = len((header or next(record for record in top if record.filled)).cells)
    end, footer = _find_footer(data, delimiter, start, width)
    grid = read_grid(data, delimiter, start, end, width, limits)
    if header:
        header = header._replace(cells=unmarked(pa.chunked_array([header.cells])).to_pylist())
    reading = Reading(
        format="csv",
        delimiter=delimiter if width > 1 else None,
        header_row=header.line if header else 0,
    )
    raw = table_of_rows(grid, header, footer, reading)
    raw.notices = notices + raw.notices
    return raw


def _find_delimiter(data: Content) -> str:
    lines = data[:_SAMPLE_BYTES].splitlines()
    is_cut = len(data) > _SAMPLE_BYTES and len(lines) > 1
    lines = (lines[:-1] if is_cut else lines)[: layout.TOP_RECORDS]
    sample = b"\n".join(line for line in lines if line.strip()).decode(errors="ignore")
    marks = [mark for mark in _DELIMITERS if mark in sample]
    if len(marks) < 2:
        return marks[0] if marks else ","
    # Importing these takes a tenth of the service's start, and most files do not need them.
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(mark, '"', "") for mark in marks]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0.0).delimiter)


def _is_one_column(header: Record, top: list[Record], delimiter: str) -> bool:
    """Whether the would-be delimiters under a lone name are part of the values, as in 1,5."""
    split = [",".join(record.cells).strip() for record in top if len(record.cells) > 1]
    if len(header.cells) > 1 or not split:
        return False
    return all(map(is_number, split)) or delimiter != ","


def _aligned(header: Record, below: list[Record]) -> Record:
    """The header at the rows' width, where it or they alone end every line with a delimiter."""
    rows = [record.cells for record in below if record.filled]
    if len(set(map(len, rows))) != 1 or len(header.cells) == 1:
        return header
    width, shared = len(rows[0]), min(len(rows[0]), len(header.cells))
    if any(cell.strip() for cells in [header.cells, *rows] for cell in cells[shared:]):
        return header
    return header._replace(cells=(header.cells + [""] * width)[:width])


def _find_footer(data: Content, delimiter: str, start: int, width: int) -> tuple[int, list[Record]]:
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
    length = layout.footer_length(last, width)
    end = len(data) - sum(map(len, lines[len(lines) - length :]))
    return end, last[len(last) - length :]
