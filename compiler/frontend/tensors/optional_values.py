"""Values that are None on some paths."""

from compiler.frontend.tensors.casts import as_truth_value
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import MaybeNone, Value

_MESSAGE = "this value is None, where a number, an array or a container is needed"


def require_value(value: Value, error: str = "TypeError") -> Value:
    """Return `value` for an operation that raises the Python exception `error` on None."""
    builder = get_builder()
    if isinstance(value, MaybeNone):
        builder.emit_check(as_truth_value(value.is_set), error, _MESSAGE)
        return value.value
    if value is None and builder.domain.variables:
        # A later pass over the loop may find that this variable has a value by now.
        builder.containers.table.is_relevant = True
        if builder.containers.table.is_enabled:
            builder.emit_raise(error, _MESSAGE)
    return value
