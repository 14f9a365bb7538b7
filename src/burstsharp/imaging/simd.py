"""A short vector type for numba kernels, for the loops that its auto-vectorizer cannot handle.

LLVM maps a vector onto as many registers as the processor needs, so the kernels are portable. `+`, `-` and
`*` act on each lane, and broadcast a scalar operand. An index counts elements from the start of a
C-contiguous array, whatever its shape, and is not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any
"""A value of `_VectorType`, which exists only inside a kernel."""


class _VectorType(types.Type):  # type: ignore[misc]
    """The numba type of `lane_count` floats of `dtype`."""

    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Represents a `_VectorType` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of element `arguments[1]` of the array `arguments[0]`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _pack_lanes(context: Any, builder: Any, vector_type: _VectorType, lanes: Any, lane_types: Any) -> Any:
    """Emit the vector that holds the scalars `lanes`."""
    vector = ir.Constant(context.get_value_type(vector_type), None)
    for index, (lane, lane_type) in enumerate(zip(lanes, lane_types, strict=True)):
        element = context.cast(builder, lane, lane_type, vector_type.dtype)
        vector = builder.insert_element(vector, element, ir.IntType(32)(index))
    return vector


def _define_load(lane_count: int) -> Any:
    """Define the intrinsic (array, index) that reads `lane_count` consecutive elements."""

    def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer_type = context.get_value_type(signature.return_type).as_pointer()
            pointer = builder.bitcast(_get_pointer(context, builder, signature, arguments), pointer_type)
            return builder.load(pointer, align=1)

        return (
            (_VectorType(array.dtype, lane_count)(array, index), emit_code) if array.layout == "C" else None
        )

    return intrinsic(load_vector)


load_2, load_4, load_16 = map(_define_load, (2, 4, 16))


@intrinsic  # type: ignore[untyped-decorator]
def store_vector(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes of `vector` to consecutive elements of `array`, from `index`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), align=1)

    is_valid = array.layout == "C" and array.dtype == vector.dtype
    return (types.none(array, index, vector), emit_code) if is_valid else None


@intrinsic  # type: ignore[untyped-decorator]
def pack_vector(typing_context: Any, lanes: Any) -> Any:
    """Build a vector from a tuple of scalars, in the precision of the first."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalars = [builder.extract_value(arguments[0], index) for index in range(len(lanes))]
        return _pack_lanes(context, builder, signature.return_type, scalars, lanes)

    return _VectorType(lanes[0], len(lanes))(lanes), emit_code


@intrinsic  # type: ignore[untyped-decorator]
def get_lane(typing_context: Any, vector: Any, index: Any) -> Any:
    """Return one element of `vector`."""
    return vector.dtype(vector, index), lambda _, builder, __, arguments: builder.extract_element(*arguments)


@intrinsic  # type: ignore[untyped-decorator]
def compute_inverse_root(typing_context: Any, vector: Any) -> Any:
    """Compute 1 / sqrt of each lane."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value_type, name = arguments[0].type, f"llvm.sqrt.v{vector.lane_count}f{vector.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(value_type, [value_type]), name
        )
        return builder.fdiv(value_type([1.0] * vector.lane_count), builder.call(function, arguments))

    return vector(vector), emit_code


def _define_operator(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Implement `function` of two vectors, or of a vector and a scalar, by `emit(builder, left, right)`."""

    @type_callable(function)  # type: ignore[untyped-decorator]
    def infer_type(context: Any) -> Any:
        return lambda left, right: next(
            (each for each in (left, right) if isinstance(each, _VectorType)), None
        )

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = signature.return_type
        count = vector_type.lane_count
        operands = (
            value
            if value_type == vector_type
            else _pack_lanes(context, builder, vector_type, [value] * count, [value_type] * count)
            for value, value_type in zip(arguments, signature.args, strict=True)
        )
        return emit(builder, *operands)

    for operand_types in ((_VectorType,) * 2, (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *operand_types)(emit_code)


def take_maximum(left: Vector, right: Vector) -> Vector:
    """Return the larger operand in each lane. Only kernels can call this."""


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(take_maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
