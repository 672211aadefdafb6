"""From a file's bytes to its cells. The content tells the format; the name is never asked."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path

from woodlot.errors import Notice
from woodlot.schema.cells import quote
from woodlot.schema.options import ReadOptions
from woodlot.schema.readers import content
from woodlot.schema.readers.columnar import read_arrow_file, read_parquet_file
from woodlot.schema.readers.content import Content, unsupported_format
from woodlot.schema.readers.delimited import read_delimited
from woodlot.schema.readers.json_objects import read_json
from woodlot.schema.readers.limits import NO_LIMITS, Limits
from woodlot.schema.readers.workbooks import read_workbook
from woodlot.schema.tables import RawTable

_GZIP_MAGIC = b"\x1f\x8b"
_BINARY_READERS: dict[bytes, Callable[[Content, ReadOptions, Limits], RawTable]] = {
    rb"PK\x03\x04": read_workbook,
    rb"PAR1[\0-\x08\x0e-\x1f]": read_parquet_file,
    rb"ARROW1\0|\xff\xff\xff\xff": read_arrow_file,
}
_UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an Excel 97-2003 workbook, or one with a password",
    rb"FEA1\0": "in version 1 of the Feather format",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|(?s:RIFF....WEBP)": "an image",
    rb"SQLite format 3\0": "an SQLite database",
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "a tar archive",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b|7z\xbc\xaf|Rar!\x1a": (
        "compressed in a way other than one gzip"
    ),
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "an HTML or XML document",
}
# A header such as `[id],[name]` opens with a bracket too, so the next character counts.
# JSON under a comment or a code fence counts as well, so that it is refused as JSON.
_JSON_START = re.compile(rb'\s*+((//|```)[^\n]*+\s*+)?(\{\s*["}]|\[\s*[\[\]{"])')
_ACCENTED_WORD = re.compile(rb"\w{0,20}[\x80-\xff][\w\x80-\xff]{0,40}")


def read_file(source: Path | bytes, options: ReadOptions, limits: Limits = NO_LIMITS) -> RawTable:
    """Read CSV, JSON rows, an xlsx workbook, Parquet or Arrow, plain or gzipped."""
    data = content.open_content(source)
    limits.check_size(len(data))
    is_gzipped = data[:2] == _GZIP_MAGIC
    if is_gzipped:
        data = content.gunzip(data, limits)
    for magic, description in _UNSUPPORTED.items():
        if re.match(magic, data):
            raise unsupported_format(description)
    readers = (reader for magic, reader in _BINARY_READERS.items() if re.match(magic, data))
    raw = next(readers, _read_text)(data, options, limits)
    limits.check_table(raw.cells)
    raw.reading.compression = "gzip" if is_gzipped else None
    raw.options = options
    for name in ("sheet", "delimiter", "encoding", "header_row"):
        if getattr(options, name) is not None and getattr(raw.reading, name) is None:
            message = f"`{name}` was not needed for this {raw.reading.format} file"
            raw.notices.append(Notice("parameter_unused", message))
    return raw


def _read_text(data: Content, options: ReadOptions, limits: Limits) -> RawTable:
    encoding = codecs.lookup(options.encoding or content.find_encoding(data)).name
    data = content.as_utf8(data, encoding, limits)
    is_json = _JSON_START.match(data)
    raw = read_json(data, limits) if is_json else read_delimited(data, options, limits)
    raw.reading.encoding = encoding
    if options.encoding is None and not encoding.startswith("utf"):
        raw.notices += _code_page_notices(data, encoding)
    return raw


def _code_page_notices(data: Content, encoding: str) -> list[Notice]:
    """Legacy code pages share their bytes, so show what the chosen one made of them."""
    accented = next((block for block in content.blocks(data) if not block.isascii()), b"")
    word = _ACCENTED_WORD.search(accented)
    if word is None:
        return []
    message = (
        f"the file is not UTF-8 and was read as {encoding}, which gives "
        f"{quote(word[0].decode(errors='ignore'))}; set `encoding` if that looks wrong"
    )
    return [Notice("guessed_encoding", message)]
