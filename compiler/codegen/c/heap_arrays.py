"""The C code that allocates, frees and returns the arrays whose sizes come from data."""

from collections.abc import Sequence

from compiler.codegen.context import CodegenContext
from compiler.codegen.lines import Line
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.nodes import Buffer, Program
from compiler.ir.signature import MAX_RANK
from compiler.ir.traversal import get_abi_arrays

DESCRIPTOR_TYPE = "tw_heap_array"
# The functions are inline so that a descriptor does not escape, and can stay in registers.
DEFINITIONS = f"""\
typedef struct {{ void *data; long capacity, shape[{MAX_RANK}]; }} {DESCRIPTOR_TYPE};
void *realloc(void *, unsigned long);
void free(void *);
int madvise(void *, unsigned long, int);
/* Makes the capacity at least `bytes`, and keeps the contents. Returns 0 without memory. */
static inline int tw_reserve({DESCRIPTOR_TYPE} *array, long bytes) {{
  if (__builtin_expect(bytes < array->capacity, 1)) return 1;
  unsigned long capacity = bytes < 2 * array->capacity ? 2 * array->capacity : bytes + 64UL;
  void *data = realloc(array->data, capacity);
  if (!data) return 0;
  unsigned long page_offset = (unsigned long)data & 4095;
  if (capacity >= 4 << 20)
    madvise((char *)data - page_offset, capacity + page_offset, 14 /* MADV_HUGEPAGE */);
  array->data = data, array->capacity = capacity;
  return 1;
}}
static inline void tw_free({DESCRIPTOR_TYPE} *array) {{ free(array->data); array->data = 0; }}
/* Moves `array` to the caller: `result` gets its address, then its shape. */
static inline void tw_return({DESCRIPTOR_TYPE} *array, long *result, int rank, long item_size) {{
  unsigned long bytes = item_size;
  for (int axis = 0; axis < rank; axis++) bytes *= result[axis + 1] = array->shape[axis];
  void *shrunk = array->capacity > 2 * bytes + 64 ? realloc(array->data, bytes + 1) : 0;
  result[0] = (long)(shrunk ? shrunk : array->data);
  array->data = 0;
}}"""


def print_resize(descriptor: str, buffer: Buffer, shape: Sequence[str], on_failure: str) -> str:
    """Return the statement that gives `buffer` the `shape` of C expressions."""
    declarations = ", ".join(f"length{axis} = {size}" for axis, size in enumerate(shape))
    axes = range(len(shape))
    # From the last axis, so that each stride is checked even if the array is empty.
    overflows = (f"__builtin_mul_overflow(bytes, length{axis}, &bytes)" for axis in axes[::-1])
    assignments = " ".join(f"{descriptor}->shape[{axis}] = length{axis};" for axis in axes)
    return (
        f"{{ long {declarations}, bytes = {ITEM_SIZES[buffer.dtype]}; "
        f"if ({' || '.join(overflows)} || !tw_reserve({descriptor}, bytes)) {on_failure} "
        f"{assignments} }}"
    )


class HeapDescriptors:
    """The descriptors of a kernel's heap buffers, which `tw_run` owns."""

    def __init__(self, context: CodegenContext) -> None:
        self._context = context
        self._addresses: dict[Buffer, str] = {}

    def get_address(self, buffer: Buffer) -> str:
        self._context.support.require_symbol(DESCRIPTOR_TYPE)
        return self._addresses.setdefault(buffer, f"heap + {len(self._addresses)}")

    def print_wrapper(self, call: str, program: Program) -> list[Line]:
        """Return the body of `tw_run` around `call`, or nothing if there is no heap buffer."""
        returns = [
            f"if (!status) tw_return({self.get_address(buffer)}, arrays[{index}], "
            f"{len(buffer.shape)}, {ITEM_SIZES[buffer.dtype]});"
            for index, buffer in enumerate(get_abi_arrays(program))
            if buffer.role == "heap"
        ]
        if not (count := len(self._addresses)):
            return []
        return [
            f"{DESCRIPTOR_TYPE} heap[{count}] = {{0}};",
            f"int status = {call};",
            *returns,
            f"for (int index = 0; index < {count}; index++) tw_free(heap + index);",
            "return status;",
        ]
