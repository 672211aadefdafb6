"""From a file's bytes to its cells. The content tells the format; the name is never asked."""

import codecs
import gzip
import io
import math
import re
import zlib
from pathlib import Path

import charset_normalizer

from woodlot.errors import InputError, Notice
from woodlot.schema.cells import quote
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
# JSON under a comment or a code fence counts as well, so that it is refused as JSON.
_JSON_START = re.compile(rb'\s*+((//|```)[^\n]*+\s*+)?(\{\s*["}]|\[\s*[\[\]{])')
_ACCENTED_WORD = re.compile(rb"\w{0,20}[\x80-\xff][\w\x80-\xff]{0,40}")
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
    encoding = codecs.lookup(options.encoding or _find_encoding(data)).name
    data = _as_utf8(data, encoding)
    raw = read_json(data) if _JSON_START.match(data) else read_delimited(data, options)
    raw.reading.encoding = encoding
    raw.reading.compression = "gzip" if is_gzipped else None
    raw.options = options
    if options.encoding is None:
        raw.notices += _code_page_notices(data, encoding)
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


def _find_encoding(data: bytes) -> str:
    # The library's own ranking takes one in six short UTF-8 files with a rare sign or an emoji
    # for a legacy code page. So it is asked for every encoding that fits, and UTF-8 comes first.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return min((match.encoding for match in matches), key="utf_8".__ne__, default="utf_8")


def _as_utf8(data: bytes, encoding: str) -> bytes:
    try:
        data = data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        raise InputError(
            "unreadable_file",
            f"the file is not {encoding} text ({error}); save it as UTF-8, or set `encoding`",
        ) from None
    if (offset := data.find(b"\0")) >= 0:
        raise InputError(
            "unreadable_file",
            f"line {len(data[: offset + 1].splitlines())} holds a NUL byte, which text does not; "
            "send CSV or JSON rows without it, or set `encoding`",
        )
    return data


def _code_page_notices(data: bytes, encoding: str) -> list[Notice]:
    """Legacy code pages share their bytes, so show what the chosen one made of them."""
    word = None if encoding.startswith("utf") else _ACCENTED_WORD.search(data)
    if word is None:
        return []
    message = (
        f"the file is not UTF-8 and was read as {encoding}, which gives "
        f"{quote(word[0].decode(errors='ignore'))}; set `encoding` if that looks wrong"
    )
    return [Notice("guessed_encoding", message)]
