"""SIMD vectors and other processor instructions that Numba does not expose, for use in kernels.

A `Vector` holds `LANES` numbers in registers, and supports arithmetic and comparison operators.
Integers are unsigned and wrap around, and a scalar operand is broadcast to every lane. LLVM does
vectorise simple loops by itself, but it leaves their running totals in memory.

Everything here is portable LLVM IR, which LLVM lowers to the instructions that a processor has.
Each operation is a Numba intrinsic: a function that takes the argument types, and returns a
signature and a code generator. An `index` is a flat index into a C-contiguous array. Bounds checks
cover the writes but not `load`, which kernels may let run past a slice into its buffer's padding.
"""

import operator
import os
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

Vector: TypeAlias = Any

# The annotation tells mypy that an intrinsic is called without its first parameter.
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic

# For each 8-bit mask, the permutation of 8 lanes that puts the set lanes first.
_COMPRESS_PERMUTATIONS = bytes(
    lane for bits in range(256) for lane in sorted(range(8), key=lambda lane: ~bits >> lane & 1)
)


# The vector type and its operators


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    """Broadcast a scalar to a vector of `dtype`, or pass a vector through."""
    if isinstance(kind, _VectorType):
        return value
    number = context.cast(builder, value, kind, dtype)
    blank = ir.VectorType(number.type, LANES)(None)
    first_lane = ir.VectorType(cgutils.int32_t, LANES)(None)
    single = builder.insert_element(blank, number, cgutils.int32_t(0))
    return builder.shuffle_vector(single, blank, first_lane)


def _first_vector_type(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _VectorType)), None)


def _overload_operator(function: Callable[..., Any], on_integers: str, on_floats: str = "") -> None:
    """Overload an operator for vectors, given its IR instructions or its comparison symbol."""
    compares = not on_integers.rstrip("_").isalpha()

    def result_type(left: Any, right: Any) -> Any:
        vector = _first_vector_type(left, right)
        return _VectorType(types.boolean) if vector and compares else vector

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = _first_vector_type(*signature.args).dtype
        left, right = (
            _as_vector(context, builder, value, kind, dtype)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        if compares:
            compare = builder.fcmp_ordered if dtype in types.real_domain else builder.icmp_unsigned
            return compare(on_integers, left, right)
        return getattr(builder, on_floats if dtype in types.real_domain else on_integers)(
            left, right
        )

    type_callable(function)(lambda context: result_type)
    for kinds in ((_VectorType,) * 2, (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *kinds)(emit)


_overload_operator(operator.add, "add", "fadd")
_overload_operator(operator.sub, "sub", "fsub")
_overload_operator(operator.mul, "mul", "fmul")
_overload_operator(operator.truediv, "udiv", "fdiv")
_overload_operator(operator.and_, "and_")
_overload_operator(operator.or_, "or_")
_overload_operator(operator.xor, "xor")
_overload_operator(operator.rshift, "lshr")
_overload_operator(operator.lt, "<")
_overload_operator(operator.le, "<=")
_overload_operator(operator.gt, ">")
_overload_operator(operator.ge, ">=")


def _element_address(
    context: Any, builder: Any, signature: Any, arguments: Any, n_written: int = 0
) -> Any:
    """The address of `array[index]`, where those are the first two arguments.

    With `NUMBA_BOUNDSCHECK=1`, the `n_written` elements from there on must lie in the array.
    """
    array, index = (
        context.make_array(signature.args[0])(context, builder, arguments[0]),
        arguments[1],
    )
    if n_written and context.enable_boundscheck:
        for checked in (index, builder.add(index, index.type(n_written - 1))):
            cgutils.do_boundscheck(context, builder, checked, array.nitems)
    return builder.gep(array.data, [index])


def _vector_address(
    context: Any, builder: Any, signature: Any, arguments: Any, n_written: int = 0
) -> Any:
    """Like `_element_address`, as a pointer to a vector."""
    vector = context.get_value_type(_VectorType(signature.args[0].dtype))
    address = _element_address(context, builder, signature, arguments, n_written)
    return builder.bitcast(address, vector.as_pointer())


# Functions of vectors


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The `LANES` elements from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, arguments), align=1)

    return _VectorType(array.dtype)(array, types.intp), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Overwrite the `LANES` elements from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _vector_address(context, builder, signature, arguments, n_written=LANES)
        builder.store(arguments[2], address, align=1)

    return types.none(array, types.intp, _VectorType(array.dtype)), emit


@_intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """A vector with the number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], number, number)

    return _VectorType(number)(number), emit


@_intrinsic
def where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Like `np.where`. For two scalars of one type it is a branchless select."""
    vector = _first_vector_type(if_true, if_false)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = (
            _as_vector(context, builder, value, kind, vector.dtype) if vector else value
            for value, kind in zip(arguments[1:], signature.args[1:], strict=True)
        )
        chosen = builder.select(arguments[0], *choices)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return (vector or if_true)(condition, if_true, if_false), emit


@_intrinsic
def multiply_high(_: Any, values: Any, fractions: Any) -> Any:
    """The high half of each product. For uint32 that is `values * fractions / 2**32`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        n_bits = values.dtype.bitwidth
        wide = ir.VectorType(ir.IntType(2 * n_bits), LANES)
        products = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(products, wide([n_bits] * LANES)), arguments[0].type)

    return values(values, values), emit


@_intrinsic
def widen(_: Any, vector: Any) -> Any:
    """Zero-extend each lane to uint32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(arguments[0], context.get_value_type(signature.return_type))

    return _VectorType(types.uint32)(vector), emit


@_intrinsic
def to_floats(_: Any, vector: Any) -> Any:
    """Convert each lane from an unsigned integer to float64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.uitofp(arguments[0], context.get_value_type(signature.return_type))

    return _VectorType(types.float64)(vector), emit


@_intrinsic
def to_bitmask(_: Any, condition: Any) -> Any:
    """An integer with a bit set for each lane where the condition holds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(condition), emit


@_intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """The largest lane, by repeated halving. No lane may be NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compare = (
            builder.fcmp_ordered if vector.dtype in types.real_domain else builder.icmp_unsigned
        )
        rest = arguments[0]
        while (size := rest.type.count // 2) > 0:
            lanes = ir.VectorType(cgutils.int32_t, size)
            low, high = (
                builder.shuffle_vector(rest, rest, lanes(list(range(first, first + size))))
                for first in (0, size)
            )
            rest = builder.select(compare("<", low, high), high, low)
        return builder.extract_element(rest, cgutils.int32_t(0))

    return vector.dtype(vector), emit


@_intrinsic
def lane_indices(_: Any) -> Any:
    """The vector 0, 1, ..., `LANES - 1`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.VectorType(cgutils.int32_t, LANES)(list(range(LANES)))

    return _VectorType(types.uint32)(), emit


# Vector instructions on plain arrays


@_intrinsic
def add_pair(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add `first` and `second` to the two elements at `index`, with one vector instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(arguments[2].type, 2)
        addends = vector(ir.Undefined)
        for lane, addend in enumerate(arguments[2:]):
            addends = builder.insert_element(addends, addend, cgutils.int32_t(lane))
        address = _element_address(context, builder, signature, arguments, n_written=2)
        address = builder.bitcast(address, vector.as_pointer())
        add = builder.fadd if isinstance(array.dtype, types.Float) else builder.add
        builder.store(add(builder.load(address, align=8), addends), address, align=8)

    return types.none(array, types.intp, array.dtype, array.dtype), emit


@_intrinsic
def look_up_bytes(_: Any, table: Any, index: Any, positions: Any) -> Any:
    """Replace each byte of a uint16 vector by `table[index + byte]`. Each must be below 16."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries, result = (ir.VectorType(cgutils.int8_t, size) for size in (16, 2 * LANES))
        address = _element_address(context, builder, signature, arguments)
        entries = builder.load(builder.bitcast(address, entries.as_pointer()), align=1)
        wanted, found = builder.bitcast(arguments[2], result), result(None)
        for lane in map(cgutils.int32_t, range(result.count)):
            entry = builder.extract_element(entries, builder.extract_element(wanted, lane))
            found = builder.insert_element(found, entry, lane)
        return builder.bitcast(found, arguments[2].type)

    return positions(table, types.intp, positions), emit


def shuffles_bytes() -> bool:
    """Whether `look_up_bytes` is known to be one instruction here. Elsewhere it may be 32 loads."""
    return "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2]


@_intrinsic
def take_flags(_: Any, array: Any, index: Any) -> Any:
    """Return the 64 booleans from `index` on as a bitmask, and clear them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cleared = ir.VectorType(cgutils.int8_t, 64)(None)
        address = _element_address(context, builder, signature, arguments, n_written=64)
        address = builder.bitcast(address, cleared.type.as_pointer())
        flags = builder.icmp_unsigned("!=", builder.load(address, align=1), cleared)
        builder.store(cleared, address, align=1)
        return builder.bitcast(flags, ir.IntType(64))

    return types.int64(array, types.intp), emit


@_intrinsic
def compress_store(_: Any, target: Any, index: Any, source: Any, start: Any, mask: Any) -> Any:
    """Copy the masked elements of `source[start : start + 8]` to `target[index:]`, and count them.

    It is one table-driven permutation, so it always writes 8 elements, with the masked ones first.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, order = ir.VectorType(cgutils.int32_t, 8), ir.VectorType(cgutils.int8_t, 8)
        source = context.make_array(signature.args[2])(context, builder, arguments[2])
        orders = context.insert_const_bytes(builder.module, _COMPRESS_PERMUTATIONS)
        byte = builder.and_(arguments[4], arguments[4].type(255))
        lanes = builder.load(
            builder.gep(builder.bitcast(orders, order.as_pointer()), [byte]), align=1
        )
        lanes = builder.zext(lanes, vector)
        address = builder.bitcast(builder.gep(source.data, [arguments[3]]), vector.as_pointer())
        elements, chosen = builder.load(address, align=4), vector(None)
        for lane in map(cgutils.int32_t, range(8)):
            element = builder.extract_element(elements, builder.extract_element(lanes, lane))
            chosen = builder.insert_element(chosen, element, lane)
        address = _element_address(context, builder, signature, arguments, n_written=8)
        builder.store(chosen, builder.bitcast(address, vector.as_pointer()), align=4)
        return builder.ctpop(byte)

    if not target.dtype == source.dtype == types.uint32:
        return None
    return types.int64(target, types.intp, source, types.intp, types.int64), emit


# Scalar instructions


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the element at `index` into the cache. The index may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _element_address(context, builder, signature, arguments)
        for_reading, keep_close, is_data = map(cgutils.int32_t, (0, 3, 1))
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        address = builder.bitcast(address, cgutils.voidptr_t)
        builder.call(function, [address, for_reading, keep_close, is_data])

    return types.none(array, types.intp), emit


@_intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit. The word must not be zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@_intrinsic
def float_from_bits(_: Any, bits: Any) -> Any:
    """Reinterpret an int64 as a float64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.DoubleType())

    return types.float64(types.int64), emit


@_intrinsic
def float_bits(_: Any, value: Any) -> Any:
    """Reinterpret a float64 as an int64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), emit


# Synchronisation between threads


@_intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    """Read the int64 at `index` with acquire ordering, so its writer's earlier writes show."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element_address(context, builder, signature, arguments)
        return builder.load_atomic(address, "acquire", 8)

    return types.int64(array, types.intp), emit


@_intrinsic
def atomic_max(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Atomically raise the int64 at `index` to at least `value`, and return the old value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element_address(context, builder, signature, arguments)
        return builder.atomic_rmw("max", address, arguments[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), emit


@_intrinsic
def yield_processor(_: Any) -> Any:
    """Let another thread have this processor, if one is waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        declared = ir.FunctionType(cgutils.int32_t, [])
        builder.call(cgutils.get_or_insert_function(builder.module, declared, name), [])

    return types.none(), emit
