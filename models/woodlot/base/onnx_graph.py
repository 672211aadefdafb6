"""Builds an ONNX graph from expressions that read like NumPy.

A `Graph` is plain Python data, so predictors and encoders can describe their ONNX form without
importing the `onnx` package, which would slow every start. `woodlot.model.onnx` serialises it.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from woodlot.base.arrays import Array
from woodlot.base.errors import InputError

ML_DOMAIN = "ai.onnx.ml"

Operand: TypeAlias = "Tensor | Array | float | list[int]"
"""A tensor or a constant. ONNX has no implicit casts: `1` is an int64 and `1.0` is a double."""

_MAX_FILE_BYTES = 2**31 - 2**24
"""Protobuf's 2 GB limit, less a margin for names and operators, whose size is not counted."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value that the graph computes. Each method adds an operator and returns its result."""

    graph: "Graph"
    name: str

    def apply(self, operator: str, *others: Operand, **attributes: Any) -> "Tensor":
        """Apply any ONNX operator, with this tensor as its first input."""
        return self.graph.apply(operator, self, *others, **attributes)

    def __add__(self, other: Operand) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        """Unlike in NumPy, integers stay integers and are rounded towards zero."""
        return self.apply("Div", other)

    def __mod__(self, other: Operand) -> "Tensor":
        return self.apply("Mod", other)

    def __ge__(self, other: Operand) -> "Tensor":
        return self.apply("GreaterOrEqual", other)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return self.apply("Cast", to=np.dtype(dtype))

    def isnan(self) -> "Tensor":
        return self.apply("IsNaN")

    def choose(self, if_true: Operand, if_false: Operand) -> "Tensor":
        """`np.where(self, if_true, if_false)`."""
        return self.apply("Where", if_true, if_false)

    def columns(self, positions: Operand) -> "Tensor":
        """`self[:, positions]`."""
        return self.apply("Gather", positions, axis=1)

    def look_up(self, table: Array) -> "Tensor":
        """`table[self]`."""
        return self.graph.apply("Gather", table, self)

    def reshape_rows(self, *shape: int) -> "Tensor":
        """`self.reshape(len(self), *shape)`."""
        return self.apply("Reshape", [0, *shape])

    def hstack(self, *others: "Tensor") -> "Tensor":
        """`np.hstack([self, *others])`."""
        return self.apply("Concat", *others, axis=1)

    def argmax(self) -> "Tensor":
        """`self.argmax(axis=1)`. Ties go to the first column."""
        return self.apply("ArgMax", axis=1, keepdims=0)

    def sum_in_order(self) -> "Tensor":
        """Sum along axis 1 from left to right.

        ReduceSum may add in any order, and the different rounding could flip a tied decision.
        """
        return self.apply("CumSum", 1).columns(-1)


class Operation(NamedTuple):
    """One node of a graph."""

    operator: str
    domain: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    """A value is a scalar, an array, a dtype, or a `Graph` that is the body of a loop."""


class TensorSpec(NamedTuple):
    """An input or output of a graph. A string in `shape` names a dimension of variable size."""

    name: str
    dtype: np.dtype[Any]
    shape: Sequence[int | str]


class Graph:
    """The operations and constants of one ONNX graph. Generated names start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.inputs: list[TensorSpec] = []
        self.outputs: list[TensorSpec] = []
        self.operations: list[Operation] = []
        self.constants: dict[str, Array] = {}
        self.n_bytes = 0
        self.cells_per_row = 1
        self._name_counter = itertools.count()

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> Tensor:
        self.inputs.append(TensorSpec(name, np.dtype(dtype), shape))
        return Tensor(self, name)

    def output(
        self, name: str, tensor: Tensor, dtype: DTypeLike, shape: Sequence[int | str]
    ) -> None:
        self.operations.append(Operation("Identity", "", [tensor.name], [name], {}))
        self.outputs.append(TensorSpec(name, np.dtype(dtype), shape))

    def apply(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        """Add an operator that has one result."""
        return self.apply_multi(1, operator, *operands, **attributes)[0]

    def apply_multi(
        self, n_results: int, operator: str, *operands: Operand, domain: str = "", **attributes: Any
    ) -> list[Tensor]:
        """Add an operator that has `n_results` results."""
        inputs = [self._name_of(operand) for operand in operands]
        outputs = [self._new_name() for _ in range(n_results)]
        self.operations.append(Operation(operator, domain, inputs, outputs, attributes))
        return [Tensor(self, name) for name in outputs]

    def count_bytes(self, n_bytes: int) -> None:
        """Add to the estimated file size. Constants count themselves; large attributes do not."""
        self.n_bytes += n_bytes
        check_file_size(self.n_bytes)

    def note_cells_per_row(self, n_cells: int) -> None:
        """Record the width of an intermediate tensor. The widest sets the rows per block."""
        self.cells_per_row = max(self.cells_per_row, n_cells)

    def _new_name(self) -> str:
        return f"{self.prefix}{next(self._name_counter)}"

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, Tensor):
            return operand.name
        constant, name = np.asarray(operand), self._new_name()
        self.count_bytes(constant.nbytes)
        self.constants[name] = constant
        return name


def not_exportable(reason: str) -> InputError:
    return InputError("not_exportable", f"the model cannot be exported to ONNX: {reason}")


def check_file_size(n_bytes: int) -> None:
    if n_bytes > _MAX_FILE_BYTES:
        reason = "it needs more than the 2 GB that a file holds; use fewer or smaller trees"
        raise not_exportable(reason)
