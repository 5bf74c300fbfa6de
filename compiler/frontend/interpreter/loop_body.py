"""One interpretation pass over the body of a loop."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace

from compiler.frontend.interpreter.buffer_rotation import RotationState, enumerate_outcomes
from compiler.frontend.interpreter.carried_types import (
    CarriedType,
    MaybeUnboundType,
    is_scalar_carried_type,
    narrow_to_value_type,
    widen_type,
)
from compiler.frontend.interpreter.carried_variables import CarriedState
from compiler.frontend.interpreter.frame import Binding, Frame
from compiler.frontend.tensors.branch_merge import materialize_condition, merge_values
from compiler.frontend.tensors.casts import as_truth_value
from compiler.frontend.tensors.heap import (
    HeapObject,
    LoopRestart,
    RolledLoop,
    get_heap,
    list_objects,
    take_snapshots,
)
from compiler.frontend.tensors.ir_builder import as_expr, get_builder
from compiler.frontend.tensors.numba_promotion import get_numba_type
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import (
    NUMBER_TYPES,
    UNBOUND,
    Index,
    IterationRange,
    NotStaticError,
    Unreachable,
    Value,
    View,
    from_affine,
    get_dtype,
    get_scalar_type,
    is_same_value,
    is_scalar,
)
from compiler.ir.affine import Affine
from compiler.ir.expressions import build_const
from compiler.ir.nodes import UNBOUNDED, Expr
from compiler.ir.traversal import map_stores

MAX_ROTATION_STATES = 8


@dataclass(frozen=True)
class LoopBody:
    """A loop body. `interpret` takes one item, and sets the variable `stop_flag` to exit.

    `written_fields` are the fields of objects that it has been found to assign. These and
    `retained_names` may keep a value from one iteration to the end of a later one.
    """

    name: str
    interpret: Callable[[Value], None]
    assigned_names: list[str]
    live_names: frozenset[str]
    stop_flag: str
    written_fields: dict[str, None] = field(default_factory=dict)
    retained_names: set[str] = field(default_factory=set)

    @property
    def carried_names(self) -> list[str]:
        return [
            name
            for name in self.assigned_names
            if name in self.live_names or name == self.stop_flag
        ]


class LoopBodyPass:
    """One pass over a loop body, which widens `carried_types` to hold the values it assigns.

    The body is interpreted once for each rotation state of `swapped_names`, and a state index
    selects one of them at run time.
    """

    def __init__(
        self,
        frame: Frame,
        items: IterationRange,
        body: LoopBody,
        carried_types: dict[str, CarriedType],
        swapped_names: list[str],
        outer_views: set[View],
        loop: RolledLoop,
    ) -> None:
        self._loop, self._untracked_depth = loop, get_heap().untracked_depth
        self._frame, self._items, self._body = frame, items, body
        self._swapped_names, self._outer_views = swapped_names, outer_views
        self.carried_types, self.may_stop = dict(carried_types), False
        self.exit_values: list[dict[str, Value]] = []
        self._final_values: dict[str, Value] = {}
        self._states: list[RotationState] = [tuple(frame[name] for name in swapped_names)]
        self._carried_state = CarriedState(frame, carried_types)
        self._entry_bindings = frame.bindings | dict.fromkeys(body.assigned_names, Binding(UNBOUND))
        ir_builder, outer_variables = get_builder(), frame.carried_variables
        ir_builder.name_hint = "stop"
        self._stop_flag = ir_builder.allocate_scalar("bool")
        self._state_index = ir_builder.allocate_scalar("int64")
        ir_builder.emit_store(self._stop_flag, as_expr(False))
        ir_builder.emit_store(self._state_index, build_const(0, "int64"))
        scalar_variables = {
            name: variable
            for name, variable in self._carried_state.variables.items()
            if is_scalar_carried_type(variable.carried_type)
        }
        frame.carried_variables = {
            name: variable
            for name, variable in outer_variables.items()
            if name not in body.assigned_names
        } | scalar_variables
        may_end_early = (
            body.stop_flag in body.assigned_names
            or MaybeUnboundType(None) in carried_types.values()
            # An error may be due to a list or a None that this loop is not yet known to change.
            or ir_builder.containers.table.is_enabled
        )
        try:
            with (
                ir_builder.enter_loop(
                    body.name, items.start, items.stop, items.declared_parallel
                ) as index,
                ir_builder.allow_early_exit(may_end_early),
            ):
                self._interpret_states(index, carried_types)
        finally:
            frame.carried_variables = outer_variables

    def _interpret_states(self, index: Affine, carried_types: dict[str, CarriedType]) -> None:
        ir_builder = get_builder()
        state = ir_builder.materialize_expr(self._state_index)
        self._carried_state.load_shapes()
        for state_index, rotation_state in enumerate(self._states):
            with (
                ir_builder.enter_guard(materialize_condition(_build_state_test(state, state_index)))
                if self._swapped_names
                else nullcontext()
            ):
                try:
                    self._interpret_iteration(index, rotation_state, carried_types)
                except Unreachable:
                    continue
        if self.may_stop or self._items.stop.constant == UNBOUNDED:
            is_running = build_ufunc_expr("logical_not", self._stop_flag)
            ir_builder.block[:] = map_stores(
                tuple(ir_builder.block),
                lambda store: replace(store, predicates=(is_running, *store.predicates)),
            )

    def _interpret_iteration(
        self, index: Affine, rotation_state: RotationState, carried_types: dict[str, CarriedType]
    ) -> None:
        frame, body, variables = self._frame, self._body, self._carried_state.variables
        frame.bindings = (
            self._entry_bindings
            | {
                name: Binding(variable.value, name in frame.carried_variables)
                for name, variable in variables.items()
            }
            | dict(zip(self._swapped_names, map(Binding, rotation_state), strict=True))
            | {body.stop_flag: Binding(False, body.stop_flag in variables)}
        )
        header_objects = {name: list_objects(frame[name]) for name in body.carried_names}
        with get_heap().enter_loop(self._loop):
            with get_heap().track_control_flow(self._untracked_depth):
                body.interpret(self._items.item(index))
            self._take_snapshots(header_objects)
        self.exit_values.append({name: frame[name] for name in body.carried_names})
        self.carried_types = {
            name: widen_type(carried_type, frame[name])
            for name, carried_type in self.carried_types.items()
        }
        stop_condition = as_truth_value(frame[body.stop_flag])
        self.may_stop |= stop_condition is not False
        if self.carried_types != carried_types:
            return
        self._final_values = {
            name: self._get_final_value(variable.value, frame[name], index)
            for name, variable in variables.items()
        }
        self._carried_state.store_next_values(
            frame.bindings, {*body.retained_names, *body.written_fields}
        )
        if self._swapped_names:
            self._emit_state_transition(tuple(frame[name] for name in self._swapped_names))
        if stop_condition is not False:
            get_builder().emit_store(self._stop_flag, as_expr(stop_condition))

    def _take_snapshots(self, header_objects: dict[str, list[HeapObject]]) -> None:
        """Make each variable whose objects the iteration has replaced hold their snapshots."""
        for name, objects in header_objects.items():
            if list_objects(value := self._frame[name]) != objects:
                if objects:
                    raise LoopRestart(self._loop, name)
                self._frame.bindings[name] = Binding(take_snapshots(value))

    def _get_final_value(self, storage: Value, value: Value, index: Affine) -> Value:
        """Return the value of a variable after the loop, given that the loop ran at least once."""
        is_typed_by_storage = (
            get_builder().semantics.numba and is_scalar(storage) and is_scalar(value)
        )
        if is_typed_by_storage and get_numba_type(storage) is not get_numba_type(value):
            return storage
        if isinstance(value, NUMBER_TYPES):
            return value
        if isinstance(value, Index) and not (self.may_stop or value.value.opaques):
            return from_affine(
                value.value.substitute(dict.fromkeys(index.variables, self._items.stop - 1)),
                value.scalar_type,
            )
        return narrow_to_value_type(storage, value)

    def _emit_state_transition(self, exit_state: RotationState) -> None:
        for tests, state in enumerate_outcomes(exit_state, self._outer_views):
            if not any(is_same_value(state, other) for other in self._states):
                self._states.append(state)
            has_only_outer_views = all(
                value is UNBOUND or (isinstance(value, View) and value in self._outer_views)
                for value in state
            )
            if not has_only_outer_views or len(self._states) > MAX_ROTATION_STATES:
                raise NotStaticError(
                    "this loop rebinds array variables to new arrays, "
                    f"or in more than {MAX_ROTATION_STATES} combinations",
                    hint="Copy them instead, as in `old[...] = new`.",
                )
            with ExitStack() as guards:
                for test in tests:
                    guards.enter_context(get_builder().enter_guard(test))
                state_index = next(
                    index for index, other in enumerate(self._states) if is_same_value(state, other)
                )
                get_builder().emit_store(self._state_index, build_const(state_index, "int64"))

    def _changes_dtype(self, entry_values: dict[str, Value]) -> bool:
        """Return whether a scalar's dtype after the loop depends on whether the loop has run."""
        return any(
            get_dtype(get_scalar_type(value)) != get_dtype(get_scalar_type(exit_values[name]))
            for name, value in entry_values.items()
            for exit_values in self.exit_values
            if is_scalar(value) and is_scalar(exit_values[name])
        )

    def bind_final_values(self, entry_values: dict[str, Value]) -> None:
        """Bind the carried and swapped variables to their values after the loop."""
        frame, items = self._frame, self._items
        is_nonempty = items.stop - items.start - 1
        if is_nonempty.is_invariant and self._changes_dtype(entry_values):
            get_builder().sizes.decide_condition(is_nonempty)
        has_run = (
            get_builder().simplify_condition(is_nonempty) is True and len(self.exit_values) == 1
        )
        if has_run:
            self._carried_state.drop_initial_aliases()
        self._carried_state.load_shapes()
        frame.bindings = dict(self._entry_bindings)
        for name, variable in self._carried_state.variables.items():
            value = self._final_values[name] if has_run else variable.value
            if all(
                is_same_value(entry_values[name], exit_values[name])
                for exit_values in self.exit_values
            ):
                value = entry_values[name]
            frame.bindings[name] = Binding(value, variable is frame.carried_variables.get(name))
        state = self._states[0]
        for state_index, other in enumerate(self._states[1:], 1):
            state = merge_values(
                materialize_condition(_build_state_test(self._state_index, state_index)),
                other,
                state,
            )
        for index, name in enumerate(self._swapped_names):
            frame.bindings[name] = Binding(state[index] if isinstance(state, tuple) else state)


def _build_state_test(state: Expr, state_index: int) -> Expr:
    return build_ufunc_expr("equal", state, build_const(state_index, "int64"))
