"""Opens, decompresses and decodes a file's bytes, which are memory-mapped rather than loaded."""

import codecs
import errno
import gzip
import mmap
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import IO, TypeAlias
from zipfile import BadZipFile, ZipFile

import chardet
import pyarrow as pa

from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.schema.cells import quote_some

Content: TypeAlias = bytes | mmap.mmap

# chardet misreads many short files if it may choose among all of its encodings.
_ENCODINGS = [
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be",
    "cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949",
]  # fmt: skip
_BLOCK_BYTES = 2**20
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Finds a safe place to end a block. At an even offset, none of these bytes continues a character in
# any of `_ENCODINGS`.
_BLOCK_END = re.compile(rb"(?s)(?:..){0,65536}?(?=[\0\r ,]|(?<!\r)\n)|")
LINE_END = re.compile(rb"\r\n?|\n")
_DOCUMENTATION = re.compile(r"(?i)readme|licen[cs]e|.*\.(md|pdf|docx?|names)$")


def open_content(source: Path | bytes | IO[bytes]) -> Content:
    if not isinstance(source, Path):
        return source if isinstance(source, bytes) else _mapped(source)
    with source.open("rb") as file:
        return _mapped(file)


def unsupported_format(description: str) -> InputError:
    formats = "CSV, a workbook, Parquet, Arrow or JSON rows, plain, gzipped or alone in a zip"
    return InputError("unsupported_format", f"the file is {description}; send {formats}")


@contextmanager
def corruption_errors(kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn `errors` and decompression errors into an `unreadable_file` error."""
    errors += (BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)
    try:
        yield
    except InputError:
        raise
    except errors as error:
        # The disk is full, and the upload is not at fault.
        if getattr(error, "errno", None) in _DISK_FULL:
            raise
        cause = str(error).strip().partition("\n")[0][:200]
        message = f"the {kind} is damaged or cut short ({cause}); send it again"
        raise InputError("unreadable_file", message) from None


def spooled(pieces: Iterable[bytes], limits: Limits) -> Content:
    """Write blocks to a temporary file, within the size limit, and memory-map it."""
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            limits.check_size(file.tell() + len(piece))
            file.write(piece)
        file.flush()
        return _mapped(file)


def blocks(data: Content, end: re.Pattern[bytes] = _BLOCK_END) -> Iterator[bytes]:
    """The bytes in blocks of about a megabyte, split between characters or after an `end`."""
    start = 0
    while start < len(data):
        stop = found.end() if (found := end.search(data, start + _BLOCK_BYTES)) else len(data)
        yield data[start:stop]
        start = stop
        release(data)


def contains(data: Content, byte: bytes) -> bool:
    """Whether `data` contains `byte`, without copying it or keeping its pages in memory."""
    for start in range(0, len(data), 16 * _BLOCK_BYTES):
        is_found = data.find(byte, start, start + 16 * _BLOCK_BYTES) >= 0
        release(data)
        if is_found:
            return True
    return False


def gunzip(data: Content, limits: Limits) -> Content:
    with corruption_errors("gzip file"):
        return spooled(_unpacked(gzip.GzipFile(fileobj=pa.BufferReader(data)), data), limits)


def zip_members(data: Content, limits: Limits) -> list[str]:
    with _opened_zip(data) as archive:
        limits.check_size(sum(member.file_size for member in archive.infolist()))
        return archive.namelist()


def unzip(data: Content, limits: Limits) -> Content:
    """The only file in a zip archive, ignoring documentation and hidden files."""
    names = [
        name
        for name in zip_members(data, limits)
        if not name.endswith("/") and not re.search(r"(^|/)(\.|__MACOSX/)", name)
    ]
    tables = [name for name in names if not _DOCUMENTATION.match(PurePosixPath(name).name)]
    if len(tables) != 1:
        raise unsupported_format(f"a zip archive of {quote_some(names) or 'no files'}")
    with _opened_zip(data) as archive:
        if archive.getinfo(tables[0]).flag_bits & 1:
            raise unsupported_format("a zip archive with a password")
        return spooled(_unpacked(archive.open(tables[0]), data), limits)


def find_encoding(data: Content) -> str:
    """Detect the encoding from the first non-ASCII block, since all agree on ASCII."""
    sample = next((block for block in blocks(data) if not block.isascii()), data[:1024])
    found = chardet.detect(
        sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    # chardet returns None for a NUL byte, which `_decoded` then reports with its line.
    return found or "utf-8"


def as_utf8(data: Content, encoding: str, limits: Limits, *, is_ascii: bool) -> Content:
    """The text as UTF-8 without a byte-order mark. Plain UTF-8 is validated but not copied."""
    if is_ascii and not contains(data, b"\0"):
        return data
    texts = _decoded(data, encoding)
    try:
        first = next(texts, "")
        if encoding == "utf-8" and not first.startswith("\ufeff"):
            for _ in texts:
                pass
            return data
        return spooled(map(str.encode, chain([first.removeprefix("\ufeff")], texts)), limits)
    except UnicodeError as error:
        raise InputError(
            "unreadable_file",
            f"the file is not {encoding} text ({error}); save it as UTF-8, or set `encoding`",
        ) from None


def count_line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def release(data: Content) -> None:
    """Free the mapped pages that have been read. They are reloaded from disk if needed again."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


def _mapped(file: IO[bytes]) -> Content:
    is_empty = os.fstat(file.fileno()).st_size == 0
    return b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _unpacked(stream: IO[bytes] | gzip.GzipFile, data: Content) -> Iterator[bytes]:
    with stream:
        for block in iter(partial(stream.read, _BLOCK_BYTES), b""):
            yield block
            release(data)


@contextmanager
def _opened_zip(data: Content) -> Iterator[ZipFile]:
    guard = corruption_errors("zip file or workbook", ValueError, RuntimeError)
    with guard, ZipFile(pa.BufferReader(data)) as archive:
        yield archive


def _decoded(data: Content, encoding: str) -> Iterator[str]:
    for index, text in enumerate(codecs.iterdecode(blocks(data), encoding)):
        if "\0" in text:
            earlier = islice(codecs.iterdecode(blocks(data), encoding), index)
            pieces = chain(earlier, [text.partition("\0")[0]])
            line = 1 + sum(count_line_ends(piece.encode()) for piece in pieces)
            raise InputError(
                "unreadable_file",
                f"line {line} holds a NUL byte, which text does not; "
                "send CSV or JSON rows without it, or set `encoding`",
            )
        yield text
