"""Vectors of 8 doubles or 16 singles for numba, as generic LLVM vectors.

LLVM lowers them to whatever the processor has: one AVX-512 register, two AVX ones, or four SSE or
NEON ones. Nothing here checks bounds. An array must be C-contiguous, and a flat index stands for a
whole vector from there on, which is why rows are `padded`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

DOUBLES, SINGLES = 8, 16
_CACHE_LINE = 64
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)

# What an intrinsic returns: its signature, and the function that writes its instructions.
type Lowering = tuple[Any, Callable[..., Any]]


class _Vector(types.Type):
    """The numba type of a cache line of floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, 8 * _CACHE_LINE // dtype.bitwidth
        super().__init__(f"pymc_dirmult.Vector[{dtype}]")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def padded[Size: (int, np.ndarray)](size: Size, lanes: int) -> Size:
    """Round a row's length up to a whole number of vectors."""
    return -(-size // lanes) * lanes


@register_jitable
def aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector of them straddles two."""
    spare: np.ndarray = np.zeros(size + _CACHE_LINE, dtype)
    start = -np.int64(spare.ctypes.data) % _CACHE_LINE // spare.itemsize
    return spare[start : start + size]


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(lanes))


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT32(0))
    return _shuffle(builder, first, [0] * lanes)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: _Vector) -> Any:
    """Repeat a number in every lane; leave a vector as it is."""
    if isinstance(given, _Vector):
        return value
    return _repeat(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: int = 0) -> Any:
    """Point to flat index `args[1]` of the array `args[0]`, or to a vector that starts there."""
    array, index = signature.args[:2]
    data = context.make_array(array)(context, builder, args[0]).data
    first = builder.gep(data, [context.cast(builder, args[1], index, types.intp)])
    if not lanes:
        return first
    element = context.get_data_type(array.dtype)
    return builder.bitcast(first, ir.VectorType(element, lanes).as_pointer())


def _load(vector: _Vector, array: Any, index: Any) -> Lowering:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_address(context, builder, signature, args, vector.lanes), align=1)
        is_float = array.dtype == vector.dtype
        return values if is_float else builder.sitofp(values, context.get_value_type(vector))

    return vector(array, index), generate


@intrinsic
def doubles(_: Any, array: Any, index: Any) -> Lowering:
    """Read a vector of doubles from an array of them, or of signed integers."""
    return _load(_Vector(types.float64), array, index)


@intrinsic
def singles(_: Any, array: Any, index: Any) -> Lowering:
    """Read a vector of singles from an array of them, or of signed integers."""
    return _load(_Vector(types.float32), array, index)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Lowering:
    """Write a vector to an array of its own type of float."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, vector.lanes), align=1)

    return types.void(array, index, _Vector(array.dtype)), generate


@intrinsic
def gather(_: Any, indices: Any, index: Any, array: Any) -> Lowering:
    """Read an array of floats at the unsigned indices ``indices[index:]``."""
    vector = _Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Plain loads, because several families of processors have a very slow gather instruction.
        places = _address(context, builder, signature, args)
        data = context.make_array(array)(context, builder, args[2]).data
        values = context.get_constant_null(vector)
        for lane in map(_INT32, range(vector.lanes)):
            place = builder.load(builder.gep(places, [lane]))
            place = context.cast(builder, place, indices.dtype, types.intp)
            values = builder.insert_element(values, builder.load(builder.gep(data, [place])), lane)
        return values

    return vector(indices, index, array), generate


@intrinsic
def find(_: Any, array: Any, index: Any, value: Any) -> Lowering:
    """Return the place of a value among `DOUBLES` integers ``array[index:]``, or else `DOUBLES`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        held = builder.load(_address(context, builder, signature, args, DOUBLES), align=1)
        wanted = _repeat(builder, context.cast(builder, args[2], value, array.dtype), DOUBLES)
        bits = builder.bitcast(builder.icmp_unsigned("==", held, wanted), ir.IntType(DOUBLES))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), _INT64)

    return types.int64(array, index, value), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Lowering:
    """Ask the cache for the line at a flat index. An index out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, for_reading, keep_close, is_data])

    return types.void(array, index), generate


@intrinsic
def full(_: Any, value: Any) -> Lowering:
    """Repeat a float in every lane."""
    vector = _Vector(value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, args[0], vector.lanes)

    return vector(value), generate


@intrinsic
def without(_: Any, vector: Any, bits: Any) -> Lowering:
    """Put zero in the lanes whose bits are set, in an integer with one bit for each."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.bitcast(args[1], ir.VectorType(cgutils.bool_t, vector.lanes))
        return builder.select(chosen, context.get_constant_null(vector), args[0])

    return vector(vector, bits), generate


@intrinsic
def cumulate(_: Any, vector: Any) -> Lowering:
    """Return the sum of the lanes before each lane, and the sum of all lanes."""
    lanes = range(vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Each round joins neighbouring blocks, of which the upper adds the lower one's sum.
        before, sums = context.get_constant_null(vector), args[0]
        for block in (2**power for power in range(len(lanes).bit_length() - 1)):
            other = _shuffle(builder, sums, [lane ^ block for lane in lanes])
            upper = ir.VectorType(cgutils.bool_t, len(lanes))([bool(i & block) for i in lanes])
            before = builder.select(upper, builder.fadd(before, other), before)
            sums = builder.fadd(sums, other)
        total = builder.extract_element(sums, _INT32(0))
        return context.make_tuple(builder, signature.return_type, [before, total])

    return types.Tuple([vector, vector.dtype])(vector), generate


@intrinsic
def row_sums(_: Any, array: Any, index: Any) -> Lowering:
    """Read a square of floats, and return the sum of its row ``i`` in lane ``i``."""
    vector = _Vector(array.dtype)
    lanes = range(vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _address(context, builder, signature, args, vector.lanes)
        kind = context.get_value_type(vector)
        rows = [
            builder.load(builder.gep(first, [_INT32(i)], source_etype=kind), align=1) for i in lanes
        ]
        # Each round folds two rows into one, by adding neighbouring lanes.
        halves = [ir.VectorType(_INT32, len(lanes))([2 * i + j for i in lanes]) for j in (0, 1)]
        while len(rows) > 1:
            rows = [
                builder.fadd(*(builder.shuffle_vector(*pair, half) for half in halves))
                for pair in zip(rows[::2], rows[1::2], strict=True)
            ]
        return rows[0]

    return vector(array, index), generate


def _at_most(builder: Any, vector: Any, limits: Any) -> Any:
    bits = builder.fcmp_ordered("<=", vector, limits)
    return builder.zext(builder.bitcast(bits, ir.IntType(bits.type.count)), _INT64)


@intrinsic
def at_most(_: Any, vector: Any, limits: Any) -> Lowering:
    """Set a bit for each lane that does not exceed that of `limits`. A NaN never sets one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _at_most(builder, *args)

    return types.uint64(vector, vector), generate


@intrinsic
def count_at_most(_: Any, vector: Any, limits: Any) -> Lowering:
    """Count the bits that `at_most` sets."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(_at_most(builder, *args))

    return types.int64(vector, vector), generate


@intrinsic
def pop_lowest(_: Any, bits: Any) -> Lowering:
    """Return the place of the lowest bit that is set, and the other bits. One must be set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # The mask changes nothing, but tells LLVM that the place is no negative index.
        place = builder.and_(builder.cttz(args[0], cgutils.true_bit), _INT64(63))
        others = builder.and_(args[0], builder.sub(args[0], _INT64(1)))
        return context.make_tuple(builder, signature.return_type, [place, others])

    return types.Tuple([types.int64, types.uint64])(types.uint64), generate


@intrinsic
def maximum(_: Any, vector: Any, other: Any) -> Lowering:
    """Return the larger in each lane, of a vector and a vector or number; if unordered, `other`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floor = _as_vector(context, builder, args[1], other, vector)
        return builder.select(builder.fcmp_ordered(">", args[0], floor), args[0], floor)

    return vector(vector, other), generate


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    """Let the operation act lane by lane on two vectors, or on a vector and a number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Lowering:
        vector = left if isinstance(left, _Vector) else right

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, signature.args, strict=True)
            operands = [_as_vector(context, builder, *pair, vector) for pair in pairs]
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return vector(left, right), generate

    @overload(operation)
    def select(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if _Vector in (type(left), type(right)) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
