"""An Arrow file's rows and unpacked size, which pyarrow tells only by unpacking its buffers.

The field numbers are those of the format's FlatBuffers schemas, File.fbs and Message.fbs.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

_MAGIC = b"ARROW1"
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3
_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_LENGTH, _BATCH_BUFFERS, _BATCH_COMPRESSION = 0, 2, 3
_BLOCK, _BUFFER = "<qi4xq", "<qq"


class _FlatTable(NamedTuple):
    data: pa.Buffer
    start: int

    @classmethod
    def root(cls, data: pa.Buffer) -> "_FlatTable":
        return cls(data, _number("<I", data, 0))

    def place(self, field: int) -> int | None:
        """Where a field lies, if it is set."""
        offsets = self.start - _number("<i", self.data, self.start)
        slot = 4 + 2 * field
        is_listed = slot < _number("<H", self.data, offsets)
        offset = _number("<H", self.data, offsets + slot) if is_listed else 0
        return self.start + offset if offset else None

    def integer(self, field: int) -> int:
        place = self.place(field)
        return 0 if place is None else _number("<q", self.data, place)

    def target(self, field: int) -> int | None:
        """Where the table or vector in a field starts, if the field is set."""
        place = self.place(field)
        return None if place is None else place + _number("<I", self.data, place)

    def table(self, field: int) -> "_FlatTable":
        start = self.target(field)
        if start is None:
            raise ValueError("a message has no content")
        return _FlatTable(self.data, start)

    def structs(self, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
        if (start := self.target(field)) is not None:
            size = _number("<I", self.data, start) * struct.calcsize(layout)
            yield from struct.iter_unpack(layout, self.data[start + 4 : start + 4 + size])


def _number(layout: str, data: pa.Buffer, offset: int) -> int:
    return int(struct.unpack_from(layout, data, offset)[0])


def is_file(data: pa.Buffer) -> bool:
    """Whether this is the form with a footer, rather than a stream."""
    return bytes(data[: len(_MAGIC)]) == _MAGIC


def row_count(data: pa.Buffer) -> int:
    batches = (message for message in _messages(data) if message.type == "record batch")
    return sum(_header(batch).integer(_BATCH_LENGTH) for batch in batches)


def unpacked_size(data: pa.Buffer) -> int:
    return sum(_body_size(message) for message in _messages(data) if message.type != "schema")


def _messages(data: pa.Buffer) -> Iterator[pa.Message]:
    if not is_file(data):
        yield from pa.ipc.MessageReader.open_stream(data)
        return
    if bytes(data[-len(_MAGIC) :]) != _MAGIC:
        raise ValueError("it has no footer")
    end = data.size - len(_MAGIC) - 4
    footer = _FlatTable.root(data[end - _number("<i", data, end) : end])
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in footer.structs(field, _BLOCK):
            yield pa.ipc.read_message(data[offset:])


def _header(message: pa.Message) -> _FlatTable:
    return _FlatTable.root(message.metadata).table(_MESSAGE_HEADER)


def _body_size(message: pa.Message) -> int:
    batch = _header(message)
    if message.type == "dictionary":
        batch = batch.table(_DICTIONARY_DATA)
    buffers = [(start, size) for start, size in batch.structs(_BATCH_BUFFERS, _BUFFER) if size > 0]
    if batch.target(_BATCH_COMPRESSION) is None:
        return sum(size for _, size in buffers)
    # A compressed buffer opens with its unpacked length, or with -1 if it was left as it is.
    return sum(max(size, _number("<q", message.body, start)) for start, size in buffers)
