"""The protocol's tensors, read and written as JSON or as binary data."""

import math
import struct
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from woodlot.base.arrays import Array
from woodlot.base.errors import InputError

Datatype: TypeAlias = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "FP32", "FP64", "BYTES",
]  # fmt: skip

_STRING_LENGTH = struct.Struct("<I")


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int] = Field(description="-1 stands for the number of rows.")


class TensorParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class Tensor(TensorMetadata):
    shape: list[NonNegativeInt]
    parameters: TensorParameters | None = None
    data: list[Any] | None = Field(None, description="Left out where the data is binary.")

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None

    @property
    def n_rows(self) -> int:
        if any(size != 1 for size in self.shape[1:]):
            raise self._error(
                f"has the shape {self.shape}; send one tensor for each of the model's columns, "
                "named after it and of the shape [rows] or [rows, 1]"
            )
        return math.prod(self.shape)

    def cells(self, binary: bytes) -> list[Any]:
        """One value per row, from `data` or else from this tensor's part of the binary data."""
        if (self.data is None) == (self.binary_size is None):
            raise self._error("needs either 'data' or the parameter 'binary_data_size'")
        if self.data is not None:
            is_nested = all(isinstance(cell, list) and len(cell) == 1 for cell in self.data)
            cells = [cell[0] for cell in self.data] if is_nested else self.data
        elif self.datatype == "BYTES":
            cells = self._texts(binary)
        elif len(binary) == self.n_rows * (dtype := _dtype(self.datatype)).itemsize:
            cells = np.frombuffer(binary, dtype).tolist()
        else:
            raise self._error(f"has {len(binary)} bytes, which are not {self.n_rows} values")
        if len(cells) != self.n_rows:
            raise self._error(f"has the shape {self.shape}, but {len(cells)} values")
        return _shortest_decimals(cells) if self.datatype == "FP32" else cells

    def _texts(self, binary: bytes) -> list[str]:
        texts, end = list[str](), 0
        try:
            for _ in range(self.n_rows):
                start = end + _STRING_LENGTH.size
                end = start + _STRING_LENGTH.unpack_from(binary, end)[0]
                texts.append(binary[start:end].decode())
        except (struct.error, UnicodeDecodeError):
            end = -1
        if end != len(binary):
            raise self._error(f"is not {self.n_rows} UTF-8 texts, each after its length")
        return texts

    def _error(self, reason: str) -> InputError:
        return InputError("invalid_field", f"the input {self.name!r:.100} {reason}")


def _shortest_decimals(cells: list[Any]) -> list[Any]:
    """Convert float32 values by their shortest decimal form, so that -99.9 is not -99.9000015."""
    if not all(type(cell) is float for cell in cells):
        return [_shortest_decimals([cell])[0] if type(cell) is float else cell for cell in cells]
    with np.errstate(over="ignore"):
        narrow = np.array(cells, np.float32)
    values: list[Any] = np.where(
        narrow == np.array(cells), narrow.astype(str).astype(float), cells
    ).tolist()
    return values


def write_tensor(
    name: str, datatype: Datatype, values: Array, *, is_binary: bool
) -> tuple[dict[str, Any], bytes]:
    """An output's JSON object, and its binary data."""
    head = {"name": name, "datatype": datatype, "shape": values.shape}
    if not is_binary:
        return head | {"data": values.ravel()}, b""
    if datatype == "BYTES":
        texts = (text.encode() for text in values.ravel().tolist())
        binary = b"".join(_STRING_LENGTH.pack(len(text)) + text for text in texts)
    else:
        binary = values.astype(_dtype(datatype)).tobytes()
    return head | {"parameters": {"binary_data_size": len(binary)}}, binary


def _dtype(datatype: Datatype) -> np.dtype[Any]:
    return np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")
