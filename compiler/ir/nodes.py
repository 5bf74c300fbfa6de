"""The intermediate representation that every front end produces and every printer reads.

Front ends use only `Loop` and `Store`. Lowering introduces the other nodes.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Literal

from compiler.errors import SourcePosition
from compiler.ir.affine import (
    Affine,
    Size,
    SizeSymbol,
    estimate_size,
    flatten_index,
    multiply_sizes,
)
from compiler.ir.dtypes import ITEM_SIZES, Scalar
from compiler.ir.operations import ASSERTIONS, Operation
from compiler.key_text import register_labels

# The stop of a loop that has no static bound. No execution reaches this iteration count.
UNBOUNDED = 1 << 61
# The upper bound of a size from data that has no other, and the estimate of such a size.
MAX_DATA_SIZE, _ESTIMATED_DATA_SIZE = 1 << 56, 1 << 10
# The `error` of the only check that does not stop the kernel. No exception has this name.
OVERFLOW_WARNING = "overflow warning"

# A GPU thread group stages copies in `shared` memory. A `paired` buffer is double-buffered there.
type Role = Literal[
    "argument",
    "scalar",
    "constant",
    "packed",
    "result",
    "temporary",
    "heap",
    "register",
    "shared",
    "paired",
]
# A `copy` loop fills a local buffer or writes it back. Staging creates these loops.
type LoopRole = Literal["compute", "copy"]
type Binding = Literal["blocks", "warps", "threads"]


@dataclass(frozen=True)
class Buffer:
    """A dense row-major array. A scalar has shape (). A constant buffer has `content`.

    A size in `shape` is a constant or an invariant expression of run-time sizes.
    An argument with `is_weight` is identical in every call, so it can be `packed` in advance.
    An argument with gaps between its elements has `strides`, in elements.
    `compiler.ir.heap_arrays` describes the role `heap`.
    """

    name: str
    dtype: str
    shape: tuple[Size, ...]
    role: Role = "temporary"
    content: bytes = b""
    is_weight: bool = False
    strides: tuple[Size, ...] = ()

    @property
    def bytes(self) -> Size:
        return multiply_sizes(self.shape) * ITEM_SIZES[self.dtype]

    @property
    def estimated_bytes(self) -> int:
        """The size at the hints, for heuristics only."""
        shape = self.shape
        if self.role == "heap":
            shape = tuple(_ESTIMATED_DATA_SIZE if size == MAX_DATA_SIZE else size for size in shape)
        return prod(map(estimate_size, shape)) * ITEM_SIZES[self.dtype]

    @property
    def has_static_shape(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape of a buffer that is known to have no run-time size, such as a register."""
        shape = tuple(size for size in self.shape if isinstance(size, int))
        assert len(shape) == len(self.shape), f"`{self.name}` has a run-time size"
        return shape

    @property
    def is_shared(self) -> bool:
        return self.role in ("shared", "paired")


@dataclass(frozen=True)
class Load:
    """An access to the element of `buffer` at `index`. Also used as the target of a `Store`."""

    buffer: Buffer
    index: tuple[Affine, ...] = ()

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @cached_property
    def offset(self) -> Affine:
        """The flat offset from the start of the buffer, in elements."""
        if strides := self.buffer.strides:
            return sum(map(Affine.__mul__, self.index, strides, strict=True), Affine())
        return flatten_index(self.index, self.buffer.shape)

    def __str__(self) -> str:
        return self.buffer.name + (f"[{', '.join(map(str, self.index))}]" if self.index else "")


@dataclass(frozen=True)
class Const:
    """A scalar constant."""

    value: Scalar
    dtype: str


@dataclass(frozen=True)
class IndexValue:
    """An affine expression used as a number or, with dtype bool, as a condition."""

    value: Affine
    dtype: str


@dataclass(frozen=True)
class CheckError:
    """The Python exception that a failed run-time check raises, or the warning that it emits.

    `message` is part of the program's stored key, so rewording it requires a key migration.
    """

    error: str
    message: str
    position: SourcePosition | None = field(default=None, compare=False, repr=False)

    @property
    def is_warning(self) -> bool:
        return self.error == OVERFLOW_WARNING


@dataclass(frozen=True)
class Call:
    """The application of an operation to `operands`.

    With a `failure`, the call has a run-time check. Integer arithmetic and casts stop the kernel on
    overflow, and assertions when their operand is invalid. `compiler.ir.checks` defines the checks
    of floating-point functions that raise as Python's do, and the warnings.
    """

    function: Operation
    operands: tuple[Expr, ...]
    dtype: str
    failure: CheckError | None = None

    @property
    def unchecked(self) -> Expr:
        """The expression without its run-time check. An index is assumed non-negative."""
        if self.function in ASSERTIONS:
            return self.operands[0]
        return replace(self, failure=None)


type Expr = Load | Const | IndexValue | Call


@dataclass(frozen=True)
class Reduction:
    """An associative update operator and its identity.

    On a GPU, `is_shared` means that several threads update the same element, either as a thread
    group or atomically. Each update that overflows emits `warning`, if it is set.
    """

    operator: Operation
    identity: Scalar
    is_shared: bool = False
    is_atomic: bool = False
    warning: CheckError | None = field(default=None, repr=False)

    def combine_values(self, first: Expr, second: Expr) -> Call:
        return Call(self.operator, (first, second), first.dtype, self.warning)


@dataclass(frozen=True)
class Store:
    """`target = value` or, with a `reduction`, one of a set of reorderable updates.

    It executes where all `guards` (conditions on loop variables) and all `predicates` (conditions
    on data) hold.
    """

    target: Load
    value: Expr
    reduction: Reduction | None = None
    guards: tuple[Affine, ...] = ()
    predicates: tuple[Expr, ...] = ()
    position: SourcePosition | None = field(default=None, compare=False, repr=False)

    @property
    def is_sum(self) -> bool:
        """Whether this is an update of a reduction by addition."""
        return self.reduction is not None and self.reduction.operator == Operation.ADD


@dataclass(frozen=True)
class LoopAnnotations:
    """How a loop is executed.

    `declared_parallel` means that the source asserts that the iterations are independent.
    A loop with a GPU `binding` requests `group_size` threads per group; 0 requests no size.
    Lowering sets `scalable_vectors`, the number of scalable vectors per iteration, and such a
    loop's `deferred_reductions`, which accumulate in vectors and are stored after the loop.
    It also sets a parallel loop's `work` if that depends on run-time sizes: a sum of terms, each
    a weight times a product of invariant extents.
    With a `library`, the whole nest is replaced by one call of that library.
    """

    threads: int = 1
    dynamic: bool = False
    lanes: int = 1
    unroll: int = 1
    unroll_fully: bool = False
    nontemporal: bool = False
    is_collapsed: bool = False
    declared_parallel: bool = False
    scalable_vectors: int = 0
    binding: Binding | None = None
    group_size: int = 0
    library: str = ""
    role: LoopRole = field(default="compute", repr=False)
    deferred_reductions: tuple[tuple[Load, Reduction], ...] = field(default=(), repr=False)
    work: tuple[tuple[float, tuple[Affine, ...]], ...] = field(default=(), repr=False)

    @property
    def threading(self) -> LoopAnnotations:
        """The annotations that distribute the loop over threads, without the others."""
        return LoopAnnotations(threads=self.threads, dynamic=self.dynamic, work=self.work)


@dataclass(frozen=True)
class Loop:
    """`for name in range(start, stop)`, for as long as all `continue_conditions` hold.

    Before lowering the bounds are affine, and data-dependent bounds are guards of the stores.
    """

    name: str
    start: Affine
    stop: Affine
    body: tuple[Node, ...]
    annotations: LoopAnnotations = LoopAnnotations()
    continue_conditions: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class If:
    """Runs `body` if all `conditions` (affine) and `predicates` (on data) hold, else `orelse`."""

    conditions: tuple[Affine, ...]
    body: tuple[Node, ...]
    orelse: tuple[Node, ...] = ()
    predicates: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Allocate:
    """Allocates uninitialised `buffers` for one execution of `body`."""

    buffers: tuple[Buffer, ...]
    body: tuple[Node, ...]


@dataclass(frozen=True)
class VectorBlock:
    """Runs `body` for each `name` in `range(count)` in SIMD lanes. Printers pick the vectors."""

    name: str
    count: int
    body: tuple[Node, ...]


@dataclass(frozen=True)
class GridAxis:
    """The iterations of a loop that is bound to blocks or warps. `length` is non-negative."""

    start: Size
    length: Size

    @property
    def stop(self) -> Size:
        return self.start + self.length


@dataclass(frozen=True)
class Launch:
    """A GPU launch: one group of `threads` runs `body` for each point of `loop_ranges`."""

    body: tuple[Node, ...]
    loop_ranges: tuple[tuple[str, GridAxis], ...]
    threads: int
    groups_per_block: int

    @property
    def group_count(self) -> Size:
        return multiply_sizes(axis.length for _, axis in self.loop_ranges)


@dataclass(frozen=True)
class PerThread:
    """Code that each thread of a group runs independently.

    Within it, no thread accesses an element that another thread writes.
    """

    body: tuple[Node, ...]


@dataclass(frozen=True)
class Barrier:
    """Synchronises the threads of a group."""

    body: tuple[Node, ...] = ()


type Node = Store | Loop | If | Allocate | VectorBlock | Launch | PerThread | Barrier
type Block = tuple[Node, ...]


@dataclass(frozen=True)
class Parameter:
    """A kernel parameter: an array, a run-time scalar, or a compile-time `value` as text.

    An integer that determines a shape or a loop bound must equal `size`, if that is set.
    With `axes`, the buffer is the array's `transpose(axes)`.
    """

    name: str
    type: str
    buffer: Buffer | None = None
    value: str | None = None
    size: Size | None = None
    axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class SizeSource:
    """The integer parameter `name` or, with an `axis`, that axis of the array parameter `name`."""

    name: str
    axis: int | None = None

    def __str__(self) -> str:
        return self.name if self.axis is None else f"{self.name}.shape[{self.axis}]"


@dataclass(frozen=True)
class RuntimeSizes:
    """A program's run-time sizes, in index order, and the source from which each is read.

    The program is valid only for sizes within their bounds that satisfy all `conditions`.
    `fixed_sources` were requested as run-time sizes, but the code at a position needs constants.
    """

    symbols: tuple[SizeSymbol, ...] = ()
    sources: tuple[SizeSource, ...] = ()
    conditions: tuple[Affine, ...] = ()
    fixed_sources: tuple[tuple[SizeSource, SourcePosition | None], ...] = field(
        default=(), compare=False, repr=False
    )


@dataclass(frozen=True)
class SizeLimit:
    """The condition that the product of the invariant `factors` is less than `limit`."""

    factors: tuple[Size, ...]
    limit: int


@dataclass(frozen=True)
class StridedView:
    """A strided view of a buffer, in elements.

    The shape and the offset of a returned view may be opaque loads from an array of the result.
    """

    shape: tuple[Size, ...]
    offset: Size
    strides: tuple[Size, ...]


@dataclass(frozen=True)
class ReturnValue:
    """A returned array, a `view` of it, or the scalar of `scalar_type` that `buffer` holds."""

    buffer: Buffer
    scalar_type: str | None = None
    view: StridedView | None = None


type Result = ReturnValue | tuple[Result, ...] | None


@dataclass(frozen=True)
class Layer:
    """A named subprogram of a model."""

    name: str
    program: Program


@dataclass(frozen=True)
class LayerCall:
    """A call of the layer at `layer_index`. `arrays` are its arguments followed by its results."""

    layer_index: int
    arrays: tuple[Buffer, ...]


@dataclass(frozen=True)
class Network:
    """A model's distinct layers and their calls. Each weight has an offset in `weights_bytes`."""

    layers: tuple[Layer, ...]
    calls: tuple[LayerCall, ...]
    weights: tuple[tuple[Buffer, int], ...]
    weights_bytes: int


@dataclass(frozen=True)
class Program:
    """A kernel: a sequence of regions, each analysed and transformed separately.

    `needs_c_order` means that NumPy's side effects would differ for arguments in another layout. A
    model has a `network` instead of regions.
    """

    parameters: tuple[Parameter, ...]
    regions: tuple[Block, ...]
    result: Result
    needs_c_order: bool = False
    network: Network | None = None
    sizes: RuntimeSizes = RuntimeSizes()
    # The node from which the caller builds its result out of the flat tuple `result`, if any.
    result_structure: object = None
    # Whether the kernel compiles only with the front end's `allows_data_sizes`.
    needs_data_sizes: bool = field(default=False, compare=False, repr=False)

    @property
    def subprograms(self) -> tuple[Program, ...]:
        """The programs that contain the regions: a model's layers, or this program."""
        return tuple(layer.program for layer in self.network.layers) if self.network else (self,)

    @property
    def size_arguments(self) -> tuple[SizeSymbol, ...]:
        """The integers that follow the scalars in a call: the run-time sizes, then the strides."""
        buffers = (parameter.buffer for parameter in self.parameters if parameter.buffer)
        strides = (Affine.from_value(stride) for buffer in buffers for stride in buffer.strides)
        return (
            *self.sizes.symbols,
            *(symbol for stride in strides for symbol in stride.size_symbols),
        )

    @property
    def body(self) -> Block:
        return tuple(node for region in self.regions for node in region)


register_labels(Buffer, "Buffer name dtype shape role content is_weight strides?")
register_labels(Load, "Load buffer index")
register_labels(Const, "Const value dtype")
register_labels(IndexValue, "IndexValue value dtype")
register_labels(CheckError, "Failure error message")
register_labels(Call, "Call function operands dtype failure")
register_labels(Reduction, "Reduction operator identity is_shared is_atomic")
register_labels(Store, "Store target value reduction guards predicates")
register_labels(
    LoopAnnotations,
    "Marks threads dynamic lanes unroll unroll_fully streams joins_parent declared_parallel "
    "scalable_vectors bound team library",
)
register_labels(Loop, "Loop name start stop body marks goes_on")
register_labels(Parameter, "Parameter name type buffer value size? axes?")
register_labels(SizeSource, "SizeSource name axis")
register_labels(RuntimeSizes, "RuntimeSizes symbols sources conditions")
register_labels(StridedView, "Window shape offset strides")
register_labels(ReturnValue, "Returned buffer scalar window")
register_labels(Layer, "Layer name program")
register_labels(LayerCall, "Invocation layer arrays")
register_labels(Network, "Network layers calls weights weights_bytes")
register_labels(
    Program, "Program parameters regions result needs_c_order network sizes? result_structure?"
)
