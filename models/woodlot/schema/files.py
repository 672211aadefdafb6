"""From a file's bytes to its cells. The content tells the format; the name is never asked."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

import charset_normalizer

from woodlot.errors import InputError
from woodlot.schema.delimited import read_delimited
from woodlot.schema.objects import read_json
from woodlot.schema.options import ReadOptions
from woodlot.schema.tables import RawTable

_GZIP_MAGIC = b"\x1f\x8b"
_UNSUPPORTED = {
    rb"PK\x03\x04": "an Excel workbook or another zip archive",
    rb"\xd0\xcf\x11\xe0": "an Excel 97-2003 workbook",
    rb"PAR1\x15": "a Parquet file",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file",
    rb"%PDF-": "a PDF document",
    rb"SQLite format 3\0": "an SQLite database",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed in a way other than one gzip",
    rb"(?i)\s*<(\?xml|!doctype|html)": "an HTML or XML document",
}
# With all of its encodings on offer, the detector misreads many short Western files.
_ENCODINGS = [
    "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251", "cp932", "gb18030", "cp949",
]  # fmt: skip
# A header such as `[id],[name]` opens with a bracket too, so the next character counts.
_JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[\]{])')
_BLOCK_BYTES = 2**22


def read_file(
    source: Path | bytes, options: ReadOptions, *, max_bytes: int | None = None
) -> RawTable:
    """Read CSV or JSON rows, plain or gzipped. `max_bytes` caps the unpacked size."""
    data, is_gzipped = _unpack(source, max_bytes)
    for magic, description in _UNSUPPORTED.items():
        if re.match(magic, data):
            raise InputError(
                "unsupported_format", f"the file is {description}; send it as CSV or JSON rows"
            )
    data, encoding = _as_utf8(data, options.encoding)
    raw = read_json(data) if _JSON_START.match(data) else read_delimited(data, options)
    raw.reading.encoding = encoding
    raw.reading.compression = "gzip" if is_gzipped else None
    raw.options = options
    return raw


def _unpack(source: Path | bytes, max_bytes: int | None) -> tuple[bytes, bool]:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        is_gzipped = file.read(2) == _GZIP_MAGIC
        file.seek(0)
        stream = gzip.GzipFile(fileobj=file) if is_gzipped else file
        unpacked = io.BytesIO()
        try:
            while block := stream.read(_BLOCK_BYTES):
                unpacked.write(block)
                if max_bytes is not None and unpacked.tell() > max_bytes:
                    raise InputError(
                        "too_large",
                        f"the file holds more than the limit of {max_bytes:,} bytes when "
                        "unpacked; send fewer rows or columns",
                    )
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(
                "unreadable_file", f"the gzip file is damaged or cut short ({error}); send it again"
            ) from None
        return unpacked.getvalue(), is_gzipped


def _as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    if encoding is None:
        match = charset_normalizer.from_bytes(
            data, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        encoding = match.encoding if match else "utf-8"
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
        data = text.encode()
    except UnicodeError as error:
        raise InputError(
            "unreadable_file",
            f"the file is not {encoding} text ({error}); save it as UTF-8, or set `encoding`",
        ) from None
    if b"\0" in data:
        raise InputError(
            "unreadable_file",
            "the file holds NUL bytes, so it is not a table in text; send CSV or JSON rows, "
            "or set `encoding`",
        )
    return data, codecs.lookup(encoding).name
