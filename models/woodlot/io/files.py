"""Reads a table file of any supported format, detected from its content and never its name."""

import codecs
import re
import string
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Literal

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.errors import InputError
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.base.warnings import WarningItem, warn
from woodlot.io import content
from woodlot.io.arrow import read_arrow_file, read_parquet_file
from woodlot.io.chunks import concat_chunks
from woodlot.io.content import Content, unsupported_format
from woodlot.io.csv import read_delimited
from woodlot.io.excel import read_workbook, workbook_format
from woodlot.io.json import read_json
from woodlot.schema.cells import MIXED, is_text, quote, quote_some
from woodlot.schema.conventions import SAMPLE_ROWS
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.tables import RawTable

_GZIP_MAGIC, _ZIP_MAGIC = rb"\x1f\x8b", rb"PK\x03\x04"
_BINARY_READERS: dict[bytes, Callable[[Content, ReadOptions, Limits], Iterator[RawTable]]] = {
    _ZIP_MAGIC: read_workbook,
    rb"\xd0\xcf\x11\xe0": read_workbook,
    rb"PAR1[\0-\x08\x0e-\x1f]": read_parquet_file,
    rb"ARROW1\0|\xff\xff\xff\xff": read_arrow_file,
}
_BINARY_MAGIC = re.compile(b"|".join([_GZIP_MAGIC, *_BINARY_READERS]))
_UNSUPPORTED = {
    rb"FEA1\0": "in version 1 of the Feather format",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|(?s:RIFF....WEBP)": "an image",
    rb"SQLite format 3\0": "an SQLite database",
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "a tar archive",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b|7z\xbc\xaf|Rar!\x1a": (
        "compressed in a way other than one gzip or zip"
    ),
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "an HTML or XML document",
}
# A header such as `[id],[name]` opens with a bracket too, so the next character counts.
# JSON after a comment or a code fence matches too, so that it gets a JSON error.
_JSON_START = re.compile(rb'\s*+((//|```)[^\n]*+\s*+)?(\{\s*["}]|\[\s*[\[\]{"])')
_ACCENTED_WORD = re.compile(rb"\w{0,20}[\x80-\xff][\w\x80-\xff]{0,40}")


def read_file(
    source: Path | bytes, options: ReadOptions, limits: Limits = DEFAULT_LIMITS
) -> RawTable:
    """Read a whole file, which must fit in memory."""
    return concat_chunks(read_chunks(source, options, limits))


def read_chunks(
    source: Path | bytes | IO[bytes], options: ReadOptions, limits: Limits = DEFAULT_LIMITS
) -> Iterator[RawTable]:
    """Read CSV, JSON rows, a workbook, Parquet or Arrow, a few megabytes of rows at a time."""
    data, compression = _unpack(content.open_content(source), limits)
    for magic, description in _UNSUPPORTED.items():
        if re.match(magic, data):
            raise unsupported_format(description)
    readers = (reader for magic, reader in _BINARY_READERS.items() if re.match(magic, data))
    n_rows, top = 0, None
    for chunk in next(readers, _read_text)(data, options, limits):
        chunk.reading.compression = compression
        chunk.options, chunk.first_row, chunk.top = options, n_rows, top
        _check_chunk(chunk.cells, n_rows, limits)
        if top is None:
            top = chunk.cells[:SAMPLE_ROWS]
            chunk.warnings += _unused_options(options, chunk.reading)
        n_rows += chunk.cells.num_rows
        content.release(data)
        yield chunk
    if not n_rows:
        raise InputError("empty_table", "the file has no rows with values; send at least one")


def is_plain_text(start: bytes) -> bool:
    """Whether a file with these first bytes is uncompressed text, so its size is its true size."""
    return _BINARY_MAGIC.match(start) is None


def _check_chunk(table: pa.Table, first_row: int, limits: Limits) -> None:
    limits.check_rows(first_row + table.num_rows)
    limits.check_columns(table.num_columns)
    for name, cells in zip(table.column_names, table.columns, strict=True):
        limits.check_cell(len(name.encode()), "the header")
        if cells.nbytes > limits.max_cell_bytes and (is_text(cells) or cells.type == MIXED):
            lengths = pc.binary_length(cells if is_text(cells) else cells.cast(pa.string()))
            if (longest := pc.max(lengths).as_py() or 0) > limits.max_cell_bytes:
                row = first_row + pc.index(lengths, longest).as_py() + 1
                limits.check_cell(longest, f"row {row}, column {quote(name)}")


def _unpack(data: Content, limits: Limits) -> tuple[Content, Literal["gzip", "zip"] | None]:
    limits.check_size(len(data))
    if re.match(_GZIP_MAGIC, data):
        return content.gunzip(data, limits), "gzip"
    if re.match(_ZIP_MAGIC, data) and not workbook_format(data, limits):
        return content.unzip(data, limits), "zip"
    return data, None


def _unused_options(options: ReadOptions, reading: Reading) -> list[WarningItem]:
    return [
        warn("parameter_unused", f"`{name}` was not needed for this {reading.format} file")
        for name in ("sheet", "delimiter", "encoding", "header_row")
        if getattr(options, name) is not None and getattr(reading, name) is None
    ]


def _read_text(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    found = codecs.lookup(options.encoding or content.find_encoding(data)).name
    is_ascii = found == "ascii" and options.encoding is None
    encoding = "utf-8" if is_ascii or found == "utf-8-sig" else found
    data = content.as_utf8(data, encoding, limits, is_ascii=is_ascii)
    is_guessed = options.encoding is None and not encoding.startswith("utf")
    warnings = _code_page_warnings(data, encoding) if is_guessed else []
    chunks = (
        read_json(data, limits)
        if _JSON_START.match(data)
        else read_delimited(data, options, limits)
    )
    for chunk in chunks:
        chunk.reading.encoding = encoding
        chunk.warnings, warnings = chunk.warnings + warnings, []
        yield chunk


def _code_page_warnings(data: Content, encoding: str) -> list[WarningItem]:
    """Warn of a guessed code page, with sample words so that the user can check it."""
    accented = next((block for block in content.blocks(data) if not block.isascii()), b"")
    # A wrong code page often gets common letters right, so the samples differ in their accents.
    words = [word.decode(errors="ignore") for word in _ACCENTED_WORD.findall(accented)[:1000]]
    by_letters = {frozenset(word).difference(string.printable): word for word in reversed(words)}
    if not by_letters:
        return []
    message = (
        f"the file is not UTF-8 and was read as {encoding}, which gives "
        f"{quote_some(list(by_letters.values())[::-1], 5)}; set `encoding` if that looks wrong"
    )
    return [warn("guessed_encoding", message)]
