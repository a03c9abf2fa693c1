"""A register-wide vector type for kernels.

An embedding fills only two registers. Loops that short defeat the compiler's own vectoriser, so
kernels step through a row themselves: `for c in range(0, width, lanes(matrix))`. Vectors take
`+`, `-` and `*`, with each other and with scalars. A flat array counts as row 0 of a matrix.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_BITS = 512 if binding.get_host_cpu_features().get("avx512f") else 256
REGISTERS = 32 if _BITS == 512 else 16
_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, _BITS // dtype.bitwidth
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        super().__init__(name=f"Vector({self.suffix})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT, lanes), None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return _repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def _call(builder: Any, name: str, returns: Any, arguments: list[Any], **flags: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **flags)


def _address(context: Any, builder: Any, kind: Any, arguments: Any) -> Any:
    """The vector at `matrix[row, column]`. Rows must be contiguous; nothing is bounds-checked."""
    matrix = context.make_array(kind)(context, builder, arguments[0])
    stride = builder.extract_value(matrix.strides, 0)
    start = builder.bitcast(matrix.data, cgutils.voidptr_t)
    row = builder.gep(start, [builder.mul(arguments[1], stride)])
    element = builder.gep(builder.bitcast(row, matrix.data.type), [arguments[2]])
    return builder.bitcast(element, context.get_value_type(Vector(kind.dtype)).as_pointer())


def _inside(context: Any, builder: Any, kind: Any, arguments: Any) -> tuple[Any, Any]:
    """Whether the whole vector lies inside the row, and the mask of the lanes that do."""
    matrix = context.make_array(kind)(context, builder, arguments[0])
    left = builder.sub(builder.extract_value(matrix.shape, kind.ndim - 1), arguments[2])
    width = Vector(kind.dtype).lanes
    positions = ir.Constant(ir.VectorType(_INT, width), list(range(width)))
    mask = builder.icmp_signed("<", positions, _repeat(builder, builder.trunc(left, _INT), width))
    return builder.icmp_signed(">=", left, left.type(width)), mask


def _lanes(typing: Any, array: Any) -> Any:
    """How many of the array's elements fill a vector."""
    width = Vector(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, width)


def _splat(typing: Any, array: Any, scalar: Any) -> Any:
    """A vector of the array's element type, with `scalar` in every lane."""
    vector = Vector(array.dtype)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[1], scalar, vector)

    return vector(array, scalar), build


def _load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The vector at `matrix[row, column:]`, with zeros past the row's end."""
    vector = Vector(matrix.dtype)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, matrix, arguments)
        whole, mask = _inside(context, builder, matrix, arguments)
        kind = context.get_value_type(vector)
        result = cgutils.alloca_once(builder, kind)
        with builder.if_else(whole, likely=True) as (inside, at_the_end):
            with inside:
                builder.store(builder.load(address, align=1), result)
            with at_the_end:
                masked = [address, _INT(1), mask, ir.Constant(kind, None)]
                name = f"llvm.masked.load.{vector.suffix}.p0"
                builder.store(_call(builder, name, kind, masked), result)
        return builder.load(result)

    return vector(matrix, types.intp, types.intp), build


def _store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write `vector` at `matrix[row, column:]`, as far as the row goes."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = _address(context, builder, matrix, arguments)
        whole, mask = _inside(context, builder, matrix, arguments)
        with builder.if_else(whole, likely=True) as (inside, at_the_end):
            with inside:
                builder.store(arguments[3], address, align=1)
            with at_the_end:
                name = f"llvm.masked.store.{vector.suffix}.p0"
                _call(builder, name, ir.VoidType(), [arguments[3], address, _INT(1), mask])

    return types.void(matrix, types.intp, types.intp, vector), build


def _load_whole(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`load` for scratch space whose width is a whole number of vectors."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, matrix, arguments), align=1)

    return Vector(matrix.dtype)(matrix, types.intp, types.intp), build


def _store_whole(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """`store` for scratch space whose width is a whole number of vectors."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, matrix, arguments), align=1)

    return types.void(matrix, types.intp, types.intp, vector), build


def _prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start fetching `matrix[row, column]` into the cache. Any address is safe."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, matrix, arguments), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(2), _INT(1)])

    return types.void(matrix, types.intp, types.intp), build


def _total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        element = context.get_value_type(vector.dtype)
        name = f"llvm.vector.reduce.fadd.{vector.suffix}"
        return _call(builder, name, element, [element(-0.0), arguments[0]], fastmath=("reassoc",))

    return vector.dtype(vector), build


def _if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Per lane, `then if left < right else otherwise`. All but `left` may be scalars."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        a, b, x, y = (_as_vector(context, builder, value, kind, left) for value, kind in pairs)
        chosen = builder.select(builder.fcmp_ordered("<", a, b), x, y)
        if _BITS == 512:
            return chosen
        # Unfenced, a choice that is stored becomes a masked store, which AMD's AVX2 runs slowly.
        return _call(builder, f"llvm.arithmetic.fence.{left.suffix}", chosen.type, [chosen])

    return left(left, right, then, otherwise), build


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    def apply(typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            a = _as_vector(context, builder, arguments[0], left, vector)
            b = _as_vector(context, builder, arguments[1], right, vector)
            return getattr(builder, instruction)(a, b, flags=("contract",))

        return vector(left, right), build

    compiled: Any = intrinsic(apply)

    @overload(symbol, strict=False)
    def on_vectors(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: compiled(left, right)
        return None


for _symbols, _instruction in [
    ((operator.add, operator.iadd), "fadd"),
    ((operator.sub, operator.isub), "fsub"),
    ((operator.mul, operator.imul), "fmul"),
]:
    for _symbol in _symbols:
        _define(_symbol, _instruction)

lanes: Any = intrinsic(_lanes)
splat: Any = intrinsic(_splat)
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
load_whole: Any = intrinsic(_load_whole)
store_whole: Any = intrinsic(_store_whole)
prefetch: Any = intrinsic(_prefetch)
total: Any = intrinsic(_total)
if_less: Any = intrinsic(_if_less)
