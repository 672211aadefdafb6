"""A vector of `LANES` numbers that a kernel keeps in registers, and uses as it would one number.

LLVM vectorises simple loops by itself, but leaves their running totals in memory. These operations
are plain LLVM IR, which it lowers to whatever instructions a processor has. Integers are unsigned
and wrap around. A number beside a vector stands for that number in every lane.
"""

import operator
import os
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

Vector: TypeAlias = Any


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
    if isinstance(kind, _VectorType):
        return value
    number = context.cast(builder, value, kind, dtype)
    blank = ir.VectorType(number.type, LANES)(None)
    first_lane = ir.VectorType(cgutils.int32_t, LANES)(None)
    single = builder.insert_element(blank, number, cgutils.int32_t(0))
    return builder.shuffle_vector(single, blank, first_lane)


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _VectorType)), None)


def _define(function: Callable[..., Any], on_integers: str, on_floats: str = "") -> None:
    """Give an operator the meaning of an IR instruction, or of a comparison by its symbol."""
    compares = not on_integers.rstrip("_").isalpha()

    def result_type(left: Any, right: Any) -> Any:
        vector = _vector_among(left, right)
        return _VectorType(types.boolean) if vector and compares else vector

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = _vector_among(*signature.args).dtype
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


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, "udiv", "fdiv")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.rshift, "lshr")
_define(operator.lt, "<")
_define(operator.le, "<=")
_define(operator.gt, ">")
_define(operator.ge, ">=")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of the vector in the first argument, an array, at the flat index in the second."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    vector = context.get_value_type(_VectorType(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    """The elements from a flat index on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return _VectorType(array.dtype)(array, types.intp), emit


def _store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Overwrite the elements from a flat index on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.none(array, types.intp, _VectorType(array.dtype)), emit


def _spread(_: Any, number: Any) -> Any:
    """A number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], number, number)

    return _VectorType(number)(number), emit


def _where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose lane by lane, or between two numbers of one type without a branch to mispredict."""
    vector = _vector_among(if_true, if_false)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = (
            _as_vector(context, builder, value, kind, vector.dtype) if vector else value
            for value, kind in zip(arguments[1:], signature.args[1:], strict=True)
        )
        chosen = builder.select(arguments[0], *choices)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return (vector or if_true)(condition, if_true, if_false), emit


def _share_of(_: Any, amounts: Any, shares: Any) -> Any:
    """The upper half of each integer product: `shares` are fractions of their type's range."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        n_bits = amounts.dtype.bitwidth
        wide = ir.VectorType(ir.IntType(2 * n_bits), LANES)
        products = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(products, wide([n_bits] * LANES)), arguments[0].type)

    return amounts(amounts, amounts), emit


def _widen(_: Any, vector: Any) -> Any:
    """Integers in 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(arguments[0], context.get_value_type(signature.return_type))

    return _VectorType(types.uint32)(vector), emit


def _as_bits(_: Any, condition: Any) -> Any:
    """An integer with a bit set for each lane where the condition holds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(condition), emit


def _largest(_: Any, vector: Any) -> Any:
    """Of lanes that are not NaN."""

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


def _lane_numbers(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.VectorType(cgutils.int32_t, LANES)(list(range(LANES)))

    return _VectorType(types.uint32)(), emit


largest = intrinsic(_largest)
lane_numbers = intrinsic(_lane_numbers)
load = intrinsic(_load)
store = intrinsic(_store)
spread = intrinsic(_spread)
where = intrinsic(_where)
share_of = intrinsic(_share_of)
widen = intrinsic(_widen)
to_bitmask = intrinsic(_as_bits)


# MERGED from woodlot.trees.intrinsics:
# Single instructions that Numba does not expose. LLVM lowers each for any processor.


_CHOSEN_FIRST = bytes(
    lane for bits in range(256) for lane in sorted(range(8), key=lambda lane: ~bits >> lane & 1)
)


def _element_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address in the first argument, an array, at the flat index in the second."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _add_pair(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to two neighbouring elements at a flat index, with one vector instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(arguments[2].type, 2)
        amounts = vector(ir.Undefined)
        for lane, amount in enumerate(arguments[2:]):
            amounts = builder.insert_element(amounts, amount, cgutils.int32_t(lane))
        address = _element_address(context, builder, signature, arguments)
        address = builder.bitcast(address, vector.as_pointer())
        add = builder.fadd if isinstance(array.dtype, types.Float) else builder.add
        builder.store(add(builder.load(address, align=8), amounts), address, align=8)

    return types.none(array, types.intp, array.dtype, array.dtype), emit


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the element at a flat index to be brought into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _element_address(context, builder, signature, arguments)
        for_reading, keep_close, is_data = map(cgutils.int32_t, (0, 3, 1))
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        address = builder.bitcast(address, cgutils.voidptr_t)
        builder.call(function, [address, for_reading, keep_close, is_data])

    return types.none(array, types.intp), emit


def _lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that is not zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit


def _take_flags(_: Any, array: Any, index: Any) -> Any:
    """Clear 64 boolean elements from a flat index on, and return them as the bits of a word."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cleared = ir.VectorType(cgutils.int8_t, 64)(None)
        address = _element_address(context, builder, signature, arguments)
        address = builder.bitcast(address, cleared.type.as_pointer())
        flags = builder.icmp_unsigned("!=", builder.load(address, align=1), cleared)
        builder.store(cleared, address, align=1)
        return builder.bitcast(flags, ir.IntType(64))

    return types.int64(array, types.intp), emit


def _copy_chosen(_: Any, target: Any, place: Any, source: Any, start: Any, bits: Any) -> Any:
    """Of eight elements from `start` on, copy those whose bit is set to `place`, and count them.

    Eight are written, so that it takes one permutation, looked up by the bits.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, order = ir.VectorType(cgutils.int32_t, 8), ir.VectorType(cgutils.int8_t, 8)
        target, source = (
            context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2)
        )
        orders = context.insert_const_bytes(builder.module, _CHOSEN_FIRST)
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
        address = builder.bitcast(builder.gep(target.data, [arguments[1]]), vector.as_pointer())
        builder.store(chosen, address, align=4)
        return builder.ctpop(byte)

    if not target.dtype == source.dtype == types.uint32:
        return None
    return types.int64(target, types.intp, source, types.intp, types.int64), emit


def _float_from_bits(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.DoubleType())

    return types.float64(types.int64), emit


def _float_bits(_: Any, value: Any) -> Any:
    """The bits of a float64, as an integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), emit


def _read_shared(_: Any, array: Any, index: Any) -> Any:
    """Read an integer at a flat index, and see all that its writer wrote before it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element_address(context, builder, signature, arguments)
        return builder.load_atomic(address, "acquire", 8)

    return types.int64(array, types.intp), emit


def _raise_shared(_: Any, array: Any, index: Any, least: Any) -> Any:
    """Atomically raise the integer at a flat index to `least`, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element_address(context, builder, signature, arguments)
        return builder.atomic_rmw("max", address, arguments[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), emit


def _yield_processor(_: Any) -> Any:
    """Let another thread have this processor, if one is waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        declared = ir.FunctionType(cgutils.int32_t, [])
        builder.call(cgutils.get_or_insert_function(builder.module, declared, name), [])

    return types.none(), emit


add_pair = intrinsic(_add_pair)
prefetch = intrinsic(_prefetch)
lowest_bit = intrinsic(_lowest_bit)
float_bits = intrinsic(_float_bits)
float_from_bits = intrinsic(_float_from_bits)
compress_store = intrinsic(_copy_chosen)
take_flags = intrinsic(_take_flags)
atomic_load = intrinsic(_read_shared)
atomic_max = intrinsic(_raise_shared)
yield_processor = intrinsic(_yield_processor)
