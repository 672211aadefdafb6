"""A file's bytes, unpacked and decoded. They stay on disk, and are mapped rather than loaded."""

import codecs
import gzip
import math
import mmap
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, TypeAlias

import charset_normalizer
import pyarrow as pa

from woodlot.errors import InputError
from woodlot.schema.readers.limits import Limits

Content: TypeAlias = bytes | mmap.mmap

# With all of its encodings on offer, the detector misreads many short Western files.
_ENCODINGS = [
    "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251", "cp932", "gb18030", "cp949",
]  # fmt: skip
_BLOCK_BYTES = 2**20
# At an even offset, none of these bytes continues a character in any of those encodings.
_TO_A_BREAK = re.compile(rb"(?s)(?:..){0,65536}?(?=[\0\r ,]|(?<!\r)\n)|")


def open_content(source: Path | bytes) -> Content:
    if isinstance(source, bytes):
        return source
    with source.open("rb") as file:
        return _mapped(file)


def unsupported_format(description: str) -> InputError:
    formats = "CSV, xlsx, Parquet, Arrow or JSON rows, plain or gzipped"
    return InputError("unsupported_format", f"the file is {description}; send {formats}")


def _mapped(file: IO[bytes]) -> Content:
    is_empty = os.fstat(file.fileno()).st_size == 0
    return b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _spooled(parts: Iterable[bytes], limits: Limits) -> Content:
    with tempfile.TemporaryFile() as file:
        for part in parts:
            limits.check_size(file.tell() + len(part))
            file.write(part)
        file.flush()
        return _mapped(file)


def blocks(data: Content) -> Iterator[bytes]:
    """The bytes in pieces of about a megabyte, cut between characters."""
    start = 0
    while start < len(data):
        cut = _TO_A_BREAK.match(data, start + _BLOCK_BYTES)
        assert cut is not None
        yield data[start : cut.end()]
        start = cut.end()
        release(data)


def gunzip(data: Content, limits: Limits) -> Content:
    try:
        with gzip.GzipFile(fileobj=pa.BufferReader(data)) as stream:
            return _spooled(iter(partial(stream.read, _BLOCK_BYTES), b""), limits)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            "unreadable_file", f"the gzip file is damaged or cut short ({error}); send it again"
        ) from None


def find_encoding(data: Content) -> str:
    """Judged by the first block that is not ASCII, since the encodings agree on the others."""
    sample = next((block for block in blocks(data) if not block.isascii()), data[:1024])
    # The library's own ranking takes one in six short UTF-8 files with a rare sign or an emoji
    # for a legacy code page. So it is asked for every encoding that fits, and UTF-8 comes first.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return min((match.encoding for match in matches), key="utf_8".__ne__, default="utf_8")


def as_utf8(data: Content, encoding: str, limits: Limits) -> Content:
    """The text without its byte-order mark. UTF-8 is checked where it lies."""
    texts = _decoded(data, encoding)
    try:
        first = next(texts, "")
        if encoding == "utf-8" and not first.startswith("\ufeff"):
            for _ in texts:
                pass
            return data
        return _spooled(map(str.encode, chain([first.removeprefix("\ufeff")], texts)), limits)
    except UnicodeError as error:
        raise InputError(
            "unreadable_file",
            f"the file is not {encoding} text ({error}); save it as UTF-8, or set `encoding`",
        ) from None


def _decoded(data: Content, encoding: str) -> Iterator[str]:
    for index, text in enumerate(codecs.iterdecode(blocks(data), encoding)):
        if "\0" in text:
            earlier = islice(codecs.iterdecode(blocks(data), encoding), index)
            parts = chain(earlier, [text.partition("\0")[0]])
            line = 1 + sum(count_line_ends(part.encode()) for part in parts)
            raise InputError(
                "unreadable_file",
                f"line {line} holds a NUL byte, which text does not; "
                "send CSV or JSON rows without it, or set `encoding`",
            )
        yield text


def count_line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def release(data: Content) -> None:
    """Give back the pages that have been read. They return from disk if they are read again."""
    if isinstance(data, mmap.mmap):
        data.madvise(mmap.MADV_DONTNEED)
