"""Collects the loops and stores of the kernel that is being interpreted."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn, cast

from compiler.errors import KernelError, SourcePosition
from compiler.frontend.tensors.alias_tracking import AliasTracker
from compiler.frontend.tensors.container_sites import ContainerState
from compiler.frontend.tensors.data_domain import DataSizeDomain
from compiler.frontend.tensors.semantics import PYTHON_SEMANTICS, Semantics
from compiler.frontend.tensors.size_constraints import SizeConstraints
from compiler.frontend.tensors.values import (
    DataSizesRequired,
    Shape,
    Subscript,
    Tensor,
    TruthValue,
    Unreachable,
    View,
    get_numpy_type,
)
from compiler.ir.affine import (
    Affine,
    Size,
    as_size,
    build_max_size,
    build_range_conditions,
    estimate_size,
    multiply_sizes,
)
from compiler.ir.expressions import build_cast, build_not, get_embedded_expressions, get_loads
from compiler.ir.heap_arrays import FIRST_EXTENT_INDEX, create_heap_buffer
from compiler.ir.integer_sets import Domain, get_enclosing_interval
from compiler.ir.nodes import (
    Buffer,
    Call,
    CheckError,
    Const,
    Expr,
    IndexValue,
    Load,
    Loop,
    LoopAnnotations,
    Node,
    ReturnValue,
    Store,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import NameGenerator, get_written_buffers

if TYPE_CHECKING:
    from compiler.frontend.tensors.heap import Heap

MAX_LOOP_DEPTH = 24
# Bounds the work on a kernel whose helpers and unrolled loops multiply its length.
MAX_STEPS = 300_000
# Costs relative to an expression's single step, so that any kernel reaches the limit in seconds.
CALL_STEPS, STATEMENT_STEPS, _STORE_STEPS = 25, 30, 80
# The base name of a buffer that no variable of the kernel names.
DEFAULT_NAME_HINT = "temporary"

_active_builder: ContextVar[Builder] = ContextVar("builder")


def get_builder() -> Builder:
    """Return the builder that is active in this context."""
    return _active_builder.get()


@dataclass(frozen=True)
class _BuilderScope:
    """The loops and conditions around the insertion point.

    `loop_intervals` are the loop variables' starts and lengths. `may_end_early` is set if one of
    the loops may exit early, as by a `break`.
    """

    domain: Domain = Domain()
    loop_intervals: tuple[tuple[Affine, Size], ...] = ()
    guards: tuple[Affine, ...] = ()
    predicates: tuple[Expr, ...] = ()
    may_end_early: bool = False
    is_prologue: bool = False


class Builder:
    """Appends IR nodes to `block`, and tracks the iteration domain at the insertion point.

    With `allows_data_sizes`, arrays of sizes from data can be allocated, reshaped, broadcast,
    carried and returned. That changes the IR, so it is set only for a kernel that needs it.
    """

    def __init__(
        self,
        reserved_names: Iterable[str] = (),
        tags_integers: bool = False,
        tags_floats: bool = False,
        sizes: SizeConstraints | None = None,
    ) -> None:
        self.sizes = sizes or SizeConstraints()
        self.tags_integers, self.tags_floats = tags_integers, tags_floats
        self.semantics = PYTHON_SEMANTICS
        self.allows_data_sizes = False
        # The scalars that are assigned only once in each iteration.
        self.immutable_scalars: set[Expr] = set()
        # Set by `np.errstate`, so it also holds in the functions that are called there.
        self.ignores_overflow = False
        # Whether a uint64 result reaches the caller as an `int`, as a Numba dispatcher's does.
        self.returns_python_integers = False
        self.prologue: list[Node] = []
        self.block: list[Node] = []
        self.name_hint = DEFAULT_NAME_HINT
        # Overrides `name_hint` where the variables' names would mean nothing to the user.
        self.name_override = ""
        self.aliases = AliasTracker()
        self.containers = ContainerState()
        self.heap: Heap | None = None
        # How often two paths have given a scalar different dtypes.
        self.mixed_join_count = 0
        self.data_sized_results: dict[Tensor, ReturnValue] = {}
        self._scope = _BuilderScope()
        self._name_generator = NameGenerator(reserved_names)
        self._loop_numbers = count()
        self._allocation_depths: dict[Buffer, int] = {}
        self._step_count = 0
        self._extent_indices = count(FIRST_EXTENT_INDEX)
        self._reusable_values: dict[Hashable, tuple[Any, int, Node]] = {}

    @contextmanager
    def activate(self) -> Iterator[Builder]:
        token = _active_builder.set(self)
        try:
            yield self
        finally:
            _active_builder.reset(token)

    @contextmanager
    def use_semantics(self, semantics: Semantics) -> Iterator[None]:
        previous, self.semantics = self.semantics, semantics
        try:
            yield
        finally:
            self.semantics = previous

    @contextmanager
    def set_overflow_mode(self, ignores_overflow: bool) -> Iterator[None]:
        previous, self.ignores_overflow = self.ignores_overflow, ignores_overflow
        try:
            yield
        finally:
            self.ignores_overflow = previous

    @property
    def domain(self) -> Domain:
        """The iterations that reach the insertion point, under the conditions on the sizes."""
        domain, conditions = self._scope.domain, self.sizes.conditions
        if self.allows_data_sizes:
            return DataSizeDomain(domain.variables, conditions + domain.conditions)
        return Domain(domain.variables, conditions + domain.conditions) if conditions else domain

    @property
    def position(self) -> SourcePosition | None:
        return self.sizes.position

    @position.setter
    def position(self, position: SourcePosition | None) -> None:
        self.sizes.position = position

    @property
    def example_domain(self) -> Domain:
        """The `domain` at the example's sizes."""
        domain = self._scope.domain
        return Domain(domain.variables, tuple(map(self.sizes.bind_examples, domain.conditions)))

    @property
    def is_unconditional(self) -> bool:
        """Whether every point of the domain is guaranteed to be executed."""
        scope = self._scope
        return not (
            scope.predicates
            or scope.may_end_early
            or any(condition.opaques for condition in scope.domain.conditions)
        )

    @property
    def control_context(self) -> tuple[tuple[Hashable, ...], ...]:
        """The loop variables, the guards and the predicates around the insertion point."""
        return self._scope.domain.variables, self._scope.guards, self._scope.predicates

    def get_loop_length(self, variable: str) -> Size:
        """Return an upper bound of the trip count of the enclosing loop over `variable`."""
        return self._scope.loop_intervals[self._scope.domain.variables.index(variable)][1]

    @property
    def control_depth(self) -> int:
        """The number of loops and conditions around the insertion point."""
        scope = self._scope
        return len(scope.loop_intervals) + len(scope.guards) + len(scope.predicates)

    @property
    def is_in_prologue(self) -> bool:
        return self._scope.is_prologue

    def count_steps(self, steps: int = 1) -> None:
        """Add `steps` to the work counter, and raise `KernelError` if it exceeds `MAX_STEPS`."""
        self._step_count += steps
        if self._step_count > MAX_STEPS:
            raise KernelError(
                "the kernel is too long: with helpers inlined and loops unrolled, "
                f"it takes more than {MAX_STEPS} steps to interpret"
            )

    def create_checkpoint(self) -> Callable[[], None]:
        """Return a function that discards everything that is built after this call."""
        block, length, aliases = self.block, len(self.block), self.aliases.copy()
        name_generator, prologue_length = self._name_generator.copy(), len(self.prologue)
        immutable_scalars = set(self.immutable_scalars)
        restore_containers = self.containers.create_checkpoint()

        def restore() -> None:
            del block[length:]
            restore_containers()
            self.aliases, self.immutable_scalars = aliases.copy(), set(immutable_scalars)
            if len(self.prologue) == prologue_length:
                self._name_generator = name_generator.copy()

        return restore

    def generate_name(self) -> str:
        return self._name_generator.generate_name(self.name_override or self.name_hint.lstrip("#"))

    def generate_result_name(self, buffer: Buffer) -> str:
        """Return the name of `buffer` as an output: `result` replaces a default name.

        A variable whose name starts with `DEFAULT_NAME_HINT` is renamed too. Stored keys depend on
        that, so the test is on the name and not on how `generate_name` obtained it.
        """
        self.name_hint = "result"
        return self.generate_name() if buffer.name.startswith(DEFAULT_NAME_HINT) else buffer.name

    def allocate_temporary(self, dtype: str, shape: Shape = ()) -> View:
        """Return storage that is private to each iteration, and so carries no dependence.

        Lowering contracts it to the elements that are live at the same time.
        """
        intervals = self._scope.loop_intervals
        loops = zip(self.domain.variables, intervals, strict=True)
        prefix = tuple(Affine.from_value(loop) - start for loop, (start, _) in loops)
        sizes = (*(length for _, length in intervals), *map(self.get_max_size, shape))
        buffer = Buffer(self.generate_name(), dtype, sizes)
        self._allocation_depths[buffer] = len(prefix)
        return replace(create_view(buffer, prefix), shape=shape)

    def require_data_sizes(self) -> None:
        if not self.allows_data_sizes:
            raise DataSizesRequired

    def allocate_heap_buffer(self, dtype: str, bounds: Sequence[Size | None]) -> Buffer:
        """Return a heap buffer, which all iterations share. None stands for a size from data."""
        self.require_data_sizes()
        buffer = create_heap_buffer(self.generate_name(), dtype, bounds, self._extent_indices)
        self._allocation_depths[buffer] = len(self.domain.variables)
        return buffer

    def reuse_value[T](self, key: Hashable, inputs: Sequence[Expr], compute: Callable[[], T]) -> T:
        """Return `compute()`, or its result for `key` earlier in this scope if `inputs` are intact.

        Sizes that are computed twice from the same data are then known to be equal.
        """
        if not self.allows_data_sizes:
            return compute()
        if entry := self._reusable_values.get(key := (key, self._scope)):
            value, length, last_node = entry
            if (
                length <= len(self.block)
                and self.block[length - 1] is last_node
                and get_written_buffers(self.block[length:]).isdisjoint(
                    load.buffer for load in get_loads(*inputs)
                )
            ):
                return cast(T, value)
        length, result = len(self.block), compute()
        if len(self.block) > length:
            self._reusable_values[key] = result, len(self.block), self.block[-1]
        return result

    def outlives_iteration(self, buffer: Buffer) -> bool:
        """Return whether `buffer` persists across the iterations of the innermost loop."""
        return self._allocation_depths.get(buffer, 0) < len(self.domain.variables)

    def allocate_scalar(self, dtype: str) -> Load:
        load = self.allocate_temporary(dtype).element(())
        assert isinstance(load, Load)
        return load

    def materialize_expr(self, expr: Expr) -> Expr:
        """Return a load of a new scalar that holds the value of `expr`. Constants stay inline."""
        if isinstance(expr, Const):
            return expr
        self.emit_store(target := self.allocate_scalar(expr.dtype), expr)
        if self.allows_data_sizes:
            self.immutable_scalars.add(target)
        return target

    def get_max_size(self, size: Size) -> Size:
        """Return an invariant, non-negative upper bound of `size` in the current domain."""
        if isinstance(size, int):
            return size
        bound = size if size.is_invariant else self.domain.get_value_bounds(size)[1] - 1
        return as_size(bound) if self.sizes.implies(bound) else build_max_size(bound, 0)

    def get_max_index(self, size: Size) -> Size:
        """Return an invariant, non-negative upper bound of `size - 1`."""
        return self.get_max_size(Affine.from_value(self.get_max_size(size)) - 1)

    def may_exceed(self, shape: Iterable[Size], limit: int) -> bool:
        """Return whether `shape` may have more than `limit` elements. If not, that is assumed."""
        count = multiply_sizes(map(self.get_max_size, shape))
        return estimate_size(count) > limit or not self.sizes.assume_condition(
            Affine(limit) - count
        )

    def assume_condition(self, condition: Affine) -> bool:
        """Return whether `condition` holds in the current domain, constraining sizes if needed."""
        return self.sizes.assume_on_domain(self.domain, condition)

    def emit_store(self, target: Load, value: Expr) -> None:
        self.count_steps(_STORE_STEPS)
        if self.aliases.stale:
            self.aliases.check_read(
                load.buffer for load in get_loads(value, *get_embedded_expressions(*target.index))
            )
        if not self.domain.is_empty():
            scope, value = self._scope, build_cast(value, target.dtype)
            self.block.append(
                Store(target, value, None, scope.guards, scope.predicates, self.position)
            )

    def create_check_error(self, error: str, message: str) -> CheckError:
        return CheckError(error, message, self.position)

    def simplify_condition(self, test: TruthValue) -> TruthValue:
        """Return `test` as a bool if the enclosing loops and branches decide it, else unchanged."""
        if isinstance(test, Affine):
            if self.domain.implies(test):
                return True
            if self.domain.implies(test.negate_condition()):
                return False
            if test.is_invariant:
                self.sizes.record_guard(test)
            return test
        if isinstance(test, Const):
            return bool(test.value)
        return test in self._scope.predicates or test

    def emit_check(self, test: TruthValue, error: str, message: str) -> None:
        """Emit a check that raises the Python exception named `error` unless `test` holds.

        A test of sizes that the example passes is assumed instead.
        """
        test = self.simplify_condition(test)
        if isinstance(test, Affine) and test.is_invariant:
            if self.sizes.assume_condition(test):
                return
            if self.is_unconditional:
                with self.enter_guard(test.negate_condition()), suppress(Unreachable):
                    self.emit_raise(error, message)
                return
        if test is False:
            self.emit_raise(error, message)
        if not isinstance(test, bool):
            self.materialize_expr(
                Call(
                    Operation.ASSERT_TRUE,
                    (as_expr(test),),
                    "bool",
                    self.create_check_error(error, message),
                )
            )

    def emit_raise(self, error: str, message: str) -> NoReturn:
        """Emit a check that always fails on this path, and raise `Unreachable`.

        Raise `KernelError` instead if the path is unconditional.
        """
        if self.is_unconditional:
            if self._assume_unreachable():
                raise Unreachable
            raise KernelError(message, exception_name=error)
        self.materialize_expr(
            Call(
                Operation.ASSERT_TRUE,
                (as_expr(False),),
                "bool",
                self.create_check_error(error, message),
            )
        )
        raise Unreachable

    def _assume_unreachable(self) -> bool:
        """Assume that no call reaches the insertion point, if the example does not."""
        conditions = self._scope.domain.conditions
        return any(condition.size_symbols for condition in conditions) and (
            any(
                condition.is_invariant and self.sizes.assume_condition(condition.negate_condition())
                for condition in conditions
            )
            or self.assume_condition(Affine(-1))
        )

    @contextmanager
    def enter_loop(
        self, name: str, start: Affine, stop: Affine, declared_parallel: bool = False
    ) -> Iterator[Affine]:
        """Build the body of a loop, and yield its variable.

        A data-dependent bound becomes a guard, in a loop over every value that the bound could
        have.
        """
        if len(self.domain.variables) == MAX_LOOP_DEPTH:
            raise KernelError(f"loops are nested more than {MAX_LOOP_DEPTH} deep")
        # Normalisation turns these into the names that recipes use.
        variable = f"{name}#{next(self._loop_numbers)}"
        counter = Affine.from_value(variable)
        guards = [
            inequality
            for inequality in build_range_conditions(counter, start, stop)
            if inequality.opaques
        ]
        if start.opaques:
            start = self.domain.get_value_bounds(start)[0]
        if stop.opaques:
            guards += [
                inequality
                for inequality in (stop - counter - 1).split_conjuncts()
                if not inequality.opaques
            ]
            stop = self.domain.get_value_bounds(stop)[1] - 1
        domain = self._scope.domain.add_loop(variable, start, stop).add_conditions(*guards)
        outer_block, self.block = self.block, []
        try:
            with self._update_scope(
                domain=domain,
                loop_intervals=(
                    *self._scope.loop_intervals,
                    get_enclosing_interval([(domain, counter)]),
                ),
                guards=(*self._scope.guards, *guards),
            ):
                yield counter
            if self.block:
                annotations = LoopAnnotations(declared_parallel=declared_parallel)
                outer_block.append(Loop(variable, start, stop, tuple(self.block), annotations))
        finally:
            self.block = outer_block

    @contextmanager
    def enter_loop_nest(self, shape: Shape, names: Sequence[str] = ()) -> Iterator[Subscript]:
        """Build the body of a loop nest over all elements of `shape`, and yield the index."""
        names = names or ("ijk" + "l" * len(shape))[: len(shape)]
        with ExitStack() as stack:
            yield tuple(
                stack.enter_context(self.enter_loop(name, Affine(), Affine.from_value(size)))
                for name, size in zip(names, shape, strict=True)
            )

    @contextmanager
    def enter_guard(self, test: Affine | Expr) -> Iterator[None]:
        """Build statements that run only where `test` holds."""
        scope = self._scope
        changes: dict[str, Any] = (
            {
                "domain": scope.domain.add_conditions(*test.split_conjuncts()),
                "guards": scope.guards + test.split_conjuncts(),
            }
            if isinstance(test, Affine)
            else {"predicates": (*scope.predicates, test)}
        )
        with self._update_scope(**changes):
            yield

    @contextmanager
    def enter_masked_nest(
        self, shape: Shape, test: Callable[[Subscript], Expr] | None
    ) -> Iterator[Subscript]:
        """Like `enter_loop_nest`, but skip the indices for which `test` is false."""
        with (
            self.enter_loop_nest(shape) as index,
            self.enter_guard(self.materialize_expr(test(index)) if test else Affine()),
        ):
            yield index

    @contextmanager
    def allow_early_exit(self, may_end_early: bool = True) -> Iterator[None]:
        with self._update_scope(may_end_early=self._scope.may_end_early or may_end_early):
            yield

    @contextmanager
    def insert_at(self, index: int) -> Iterator[None]:
        """Build statements at `index` of the current block instead of at its end."""
        suffix, self.block[index:] = self.block[index:], []
        yield
        self.block += suffix

    @contextmanager
    def enter_prologue(self) -> Iterator[None]:
        """Build statements that run once, before the kernel's own statements."""
        previous = self.block, self._scope, self.name_hint, self.position
        self.block, self._scope = [], _BuilderScope(is_prologue=True)
        try:
            yield
            self.prologue += self.block
        finally:
            self.block, self._scope, self.name_hint, self.position = previous

    @contextmanager
    def _update_scope(self, **changes: Any) -> Iterator[None]:
        previous, self._scope = self._scope, replace(self._scope, **changes)
        try:
            yield
        finally:
            self._scope = previous


def create_view(buffer: Buffer, prefix: Subscript = ()) -> View:
    """Return the view of `buffer` whose leading indices are fixed to `prefix`."""
    return View(
        buffer.shape[len(prefix) :],
        get_numpy_type(buffer.dtype),
        lambda index: Load(buffer, prefix + index),
        write=lambda index, value: get_builder().emit_store(Load(buffer, prefix + index), value),
        buffers=frozenset([buffer]),
        is_whole=True,
    )


def as_expr(test: TruthValue) -> Expr:
    if isinstance(test, bool):
        return Const(test, "bool")
    return IndexValue(test, "bool") if isinstance(test, Affine) else test


def negate_test(test: Affine | Expr) -> Affine | Expr:
    """Return the negation of a branch's `test`. An affine test stays affine."""
    return test.negate_condition() if isinstance(test, Affine) else build_not(test)
