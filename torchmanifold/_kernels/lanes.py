"""SIMD vectors as a Numba type. LLVM lowers them to AVX-512, AVX2 or NEON.

Numba's vectoriser is too fragile to rely on, so kernels spell their vectors out. Operators work
lane by lane, a scalar operand is broadcast, and comparisons give vectors of booleans.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16

Lanes = Any  # for annotations: vectors exist only inside compiled code

_INT = ir.IntType(32)
_FUSED = ("contract",)


class _Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"lanes({element})")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


_MASK = _Vector(types.boolean)


def call_llvm(builder: Any, name: str, vector: Any) -> Any:
    """Emit a call to a unary LLVM intrinsic, such as ``sqrt``, on a vector of floats."""
    bits = 32 if vector.type.element == ir.FloatType() else 64
    signature = ir.FunctionType(vector.type, [vector.type])
    name = f"llvm.{name}.v{WIDTH}f{bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [vector])


def row_address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    """Emit a pointer to row ``row`` of a contiguous array whose rows are vectors."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), WIDTH)
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


def _checked_address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    """Obeys ``NUMBA_BOUNDSCHECK``."""
    if context.enable_boundscheck:
        size = context.make_array(kind)(context, builder, array).nitems
        cgutils.do_boundscheck(context, builder, row, builder.udiv(size, size.type(WIDTH)))
    return row_address(context, builder, kind, array, row)


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    if isinstance(kind, _Vector):
        return value
    scalar = context.cast(builder, value, kind, vector.element)
    first = builder.insert_element(context.get_value_type(vector)(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, WIDTH)(None))


def _common(*kinds: Any) -> _Vector | None:
    vectors = {kind for kind in kinds if isinstance(kind, _Vector)}
    return vectors.pop() if len(vectors) == 1 else None


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Row ``row`` of a contiguous ``(rows, WIDTH)`` array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_checked_address(context, builder, array, *values), align=4)

    return _Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _checked_address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _Vector(array.dtype)), emit


@intrinsic
def full_like(_: Any, like: Any, value: Any) -> Any:
    """``value`` in every lane, with the element type of a vector or an array."""
    vector = like if isinstance(like, _Vector) else _Vector(like.dtype)
    return vector(like, value), lambda c, b, s, values: _broadcast(c, b, values[1], value, vector)


@intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    vector = _common(if_true, if_false)
    assert vector is not None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        yes = _broadcast(context, builder, values[1], if_true, vector)
        no = _broadcast(context, builder, values[2], if_false, vector)
        return builder.select(values[0], yes, no)

    return vector(_MASK, if_true, if_false), emit


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.IntType(WIDTH)
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], bits), bits(0))

    return types.boolean(_MASK), emit


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return x(x), lambda context, builder, signature, values: call_llvm(builder, "sqrt", values[0])


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    return x(x), lambda context, builder, signature, values: call_llvm(builder, "fabs", values[0])


def _define(function: Any, emit: Callable[..., Any], result: _Vector | None = None) -> None:
    """Teach Numba a binary function on two vectors, or on a vector and a scalar."""

    @type_callable(function)
    def _type(_: Any) -> Any:
        return lambda x, y: _common(x, y) and (result or _common(x, y))

    @lower_builtin(function, _Vector, _Vector)
    @lower_builtin(function, _Vector, types.Number)
    @lower_builtin(function, types.Number, _Vector)
    def _lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, vector) for pair in pairs))


def _is_integer(vector: Any) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        if _is_integer(x):
            return getattr(builder, name)(x, y)
        return getattr(builder, f"f{name}")(x, y, flags=_FUSED)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        return (builder.icmp_signed if _is_integer(x) else builder.fcmp_ordered)(symbol, x, y)

    return emit


_define(operator.add, _arithmetic("add"))
_define(operator.sub, _arithmetic("sub"))
_define(operator.mul, _arithmetic("mul"))
_define(operator.truediv, _arithmetic("div"))
_define(operator.and_, lambda builder, x, y: builder.and_(x, y))
_define(operator.or_, lambda builder, x, y: builder.or_(x, y))
_define(operator.lt, _comparison("<"), _MASK)
_define(operator.le, _comparison("<="), _MASK)
_define(operator.eq, _comparison("=="), _MASK)
# Both return their second argument where the first is NaN.
_define(min, lambda builder, x, y: builder.select(_comparison("<")(builder, x, y), x, y))
_define(max, lambda builder, x, y: builder.select(_comparison(">")(builder, x, y), x, y))
