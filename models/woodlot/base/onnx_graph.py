"""Writes an ONNX graph from expressions that read like NumPy's."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from woodlot.base.arrays import Array
from woodlot.base.errors import InputError

ML_DOMAIN = "ai.onnx.ml"

Operand: TypeAlias = "Tensor | Array | float | list[int]"
"""ONNX converts nothing by itself: 1 is an int64, and 1.0 a double."""

_MOST_BYTES = 2**31 - 2**24
"""Protobuf's limit, less room for the names and operators, which are not counted."""


def not_exportable(reason: str) -> InputError:
    return InputError("not_exportable", f"the model cannot be exported to ONNX: {reason}")


def check_size(n_bytes: int) -> None:
    if n_bytes > _MOST_BYTES:
        raise not_exportable(
            "it needs more than the 2 GB that a file holds; use fewer or smaller trees"
        )


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value that the graph will compute."""

    graph: "Graph"
    name: str

    def apply(self, operator: str, *others: Operand, **attributes: Any) -> "Tensor":
        return self.graph.apply(operator, self, *others, **attributes)

    def __add__(self, other: Operand) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        """Integers stay integers, rounded towards zero."""
        return self.apply("Div", other)

    def __mod__(self, other: Operand) -> "Tensor":
        return self.apply("Mod", other)

    def __ge__(self, other: Operand) -> "Tensor":
        return self.apply("GreaterOrEqual", other)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return self.apply("Cast", to=_element_type(dtype))

    def is_gap(self) -> "Tensor":
        return self.apply("IsNaN")

    def choose(self, if_true: Operand, if_false: Operand) -> "Tensor":
        return self.apply("Where", if_true, if_false)

    def columns(self, positions: Operand) -> "Tensor":
        return self.apply("Gather", positions, axis=1)

    def look_up(self, table: Array) -> "Tensor":
        """`table[self]`."""
        return self.graph.apply("Gather", table, self)

    def per_row(self, *shape: int) -> "Tensor":
        """The same rows, each in another shape."""
        return self.apply("Reshape", [0, *shape])

    def beside(self, *others: "Tensor") -> "Tensor":
        return self.apply("Concat", *others, axis=1)

    def argmax(self) -> "Tensor":
        """Each row's first largest."""
        return self.apply("ArgMax", axis=1, keepdims=0)

    def sum_in_order(self) -> "Tensor":
        """Along each row. ReduceSum may add in any order, and so round a tie another way."""
        return self.apply("CumSum", 1).columns(-1)


class Graph:
    """Every name that it makes up starts with `prefix`."""

    def __init__(self, proto: onnx.GraphProto, prefix: str) -> None:
        self.proto, self.prefix = proto, prefix
        self.proto.name = prefix
        self.n_bytes = 0
        self.cells_per_row = 1
        self._numbers = itertools.count()

    def count_bytes(self, n_bytes: int) -> None:
        self.n_bytes += n_bytes
        check_size(self.n_bytes)

    def note_cells_per_row(self, n_cells: int) -> None:
        """Say how wide a tensor gets, which decides how many rows are taken at a time."""
        self.cells_per_row = max(self.cells_per_row, n_cells)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> Tensor:
        self.proto.input.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return Tensor(self, name)

    def output(
        self, name: str, tensor: Tensor, dtype: DTypeLike, shape: Sequence[int | str]
    ) -> None:
        self.proto.node.add(op_type="Identity", input=[tensor.name], output=[name])
        self.proto.output.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def apply(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        return self.apply_for(1, operator, *operands, **attributes)[0]

    def apply_for(
        self, n_results: int, operator: str, *operands: Operand, domain: str = "", **attributes: Any
    ) -> list[Tensor]:
        inputs = [self._name_of(operand) for operand in operands]
        outputs = [self._new_name() for _ in range(n_results)]
        node = self.proto.node.add(op_type=operator, domain=domain, input=inputs, output=outputs)
        for name, value in attributes.items():
            _set_attribute(node, name, value)
        return [Tensor(self, name) for name in outputs]

    def _new_name(self) -> str:
        return f"{self.prefix}{next(self._numbers)}"

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, Tensor):
            return operand.name
        constant, name = np.asarray(operand), self._new_name()
        self.count_bytes(constant.nbytes)
        self.proto.initializer.append(numpy_helper.from_array(constant, name))
        return name


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _set_attribute(node: onnx.NodeProto, name: str, value: Any) -> None:
    """Arrays become lists directly, where onnx's helper would inspect each of their items."""
    kinds = onnx.AttributeProto
    if not isinstance(value, np.ndarray):
        node.attribute.append(helper.make_attribute(name, value))
    elif value.dtype == np.float64:
        node.attribute.add(name=name, type=kinds.TENSOR, t=numpy_helper.from_array(value))
    elif value.dtype == np.float32:
        node.attribute.add(name=name, type=kinds.FLOATS, floats=value.tolist())
    elif value.dtype == object:
        node.attribute.add(name=name, type=kinds.STRINGS, strings=value.tolist())
    else:
        node.attribute.add(name=name, type=kinds.INTS, ints=value.astype(np.int64).tolist())
