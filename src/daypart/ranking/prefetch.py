"""A cache hint for kernels that read scattered rows of a large table."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_READ, _ALL_LEVELS, _DATA = (ir.IntType(32)(value) for value in (0, 3, 1))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_item(_: Any, array: Any, index: Any) -> Any:
    """Start to load item `index` of the flattened `array`. An index out of range is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[_READ.type] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _READ, _ALL_LEVELS, _DATA])

    return types.none(array, types.int64), generate_code
