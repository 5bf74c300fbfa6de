"""The local variables of one function call."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from compiler.frontend.interpreter.carried_types import (
    CarriedType,
    get_component_stores,
    narrow_to_value_type,
    store_component,
    widen_type,
)
from compiler.frontend.syntax.jump_elimination import RESULT_VARIABLE
from compiler.frontend.tensors.branch_merge import materialize_condition, merge_values
from compiler.frontend.tensors.heap import align_objects, get_heap
from compiler.frontend.tensors.ir_builder import get_builder, negate_test
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.values import (
    UNBOUND,
    MaybeUnbound,
    Tensor,
    TruthValue,
    Unknown,
    Unreachable,
    Value,
    get_dtype,
    is_same_value,
)

_CONDITIONAL_VARIABLE = "#selected"


@dataclass(frozen=True)
class CarriedVariable:
    """The storage of a loop-carried variable. `value` reads it."""

    carried_type: CarriedType
    value: Value


@dataclass(frozen=True)
class Binding:
    """The value of a variable. `is_stored` is set if its loop-carried storage holds it too."""

    value: Value
    is_stored: bool = False


class Frame:
    """Maps variable names to values, with the enclosing scope as `parent`.

    A loop-carried scalar is stored as soon as it is assigned, so that a sum stays one statement.
    """

    def __init__(self, names: Iterable[str] = (), parent: Frame | None = None) -> None:
        self.parent = parent
        self.bindings = dict.fromkeys(names, Binding(UNBOUND))
        self.carried_variables: dict[str, CarriedVariable] = {}
        # The first argument of the call, which `super()` needs.
        self.receiver: Value = parent.receiver if parent else None

    def __getitem__(self, name: str) -> Value:
        return self.bindings[name].value

    @property
    def visible_names(self) -> set[str]:
        """The names of the variables of this scope and of the enclosing ones."""
        names = {name for name in self.bindings if isinstance(name, str) and name.isidentifier()}
        return names | self.parent.visible_names if self.parent else names

    def read_variable(self, name: str) -> Value:
        return _read_binding(self.bindings, name)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Take all objects' fields from the calling frame, and return them after the block."""
        heap = get_heap()
        caller, heap.frame = heap.frame, self
        try:
            if isinstance(caller, Frame):
                _move_fields(caller, self)
                self.carried_variables = _select_fields(caller.carried_variables)
            yield
        finally:
            heap.frame = caller
            if isinstance(caller, Frame):
                _move_fields(self, caller)

    @property
    def is_in_function(self) -> bool:
        return RESULT_VARIABLE in self.bindings or bool(self.parent and self.parent.is_in_function)

    def find_defining_frame(self, name: str) -> Frame | None:
        return (
            self if name in self.bindings else self.parent and self.parent.find_defining_frame(name)
        )

    def get_values(self) -> list[Value]:
        return [binding.value for binding in self.bindings.values()]

    def get_visible_values(self) -> list[Value]:
        return self.get_values() + (self.parent.get_visible_values() if self.parent else [])

    def create_checkpoint(self) -> Callable[[], None]:
        """Return a function that rolls the bindings and the builder back to their current state."""
        bindings, restore_builder = dict(self.bindings), get_builder().create_checkpoint()

        def restore() -> None:
            restore_builder()
            self.bindings = dict(bindings)

        return restore

    def bind_variable(self, name: str, value: Value) -> None:
        get_builder().name_hint = name.partition(" ")[0]
        variable = self.carried_variables.get(name)
        if not variable or widen_type(variable.carried_type, value) != variable.carried_type:
            self.bindings[name] = Binding(materialize_value(value))
            return
        # If so, loading the carried variable yields the value, and no other copy is needed.
        is_exact = (
            isinstance(value, Tensor)
            and not (value.is_python or value.integer_parameters)
            and all(
                get_dtype(target.scalar_type) == get_dtype(value.scalar_type)
                for target, _ in get_component_stores(variable.value, value)[:1]
            )
        )
        value = value if is_exact else materialize_value(value)
        for target, component in get_component_stores(variable.value, value):
            store_component(target, component)
        self.bindings[name] = Binding(
            narrow_to_value_type(variable.value, value) if is_exact else value, True
        )

    def interpret_branches(
        self,
        test: TruthValue,
        interpret_then: Callable[[], None],
        interpret_else: Callable[[], None],
        names: Iterable[str],
    ) -> None:
        """Interpret both branches under `test`, and merge the values they assign to `names`."""
        if isinstance(test, bool):
            return interpret_then() if test else interpret_else()
        test, entry_bindings, exit_bindings = materialize_condition(test), self.bindings, []
        heap = get_heap()
        untracked_depth, first_index = heap.untracked_depth, len(heap.objects)
        for condition, interpret_branch in (
            (test, interpret_then),
            (negate_test(test), interpret_else),
        ):
            self.bindings = dict(entry_bindings)
            try:
                with (
                    get_builder().enter_guard(condition),
                    heap.track_control_flow(untracked_depth)
                    if heap.frame is self
                    else nullcontext(),
                ):
                    interpret_branch()
                exit_bindings.append(self.bindings)
            except Unreachable:
                continue
        if not exit_bindings:
            raise Unreachable
        first, second = exit_bindings[0], exit_bindings[-1]
        names = [*names, *_complete_fields(first, second, first_index)]
        readers = partial(_read_binding, first), partial(_read_binding, second)
        self.bindings = {
            name: binding if binding is second[name] else Binding(UNBOUND)
            for name, binding in first.items()
        }
        for name in (name for name in names if first[name] is not second[name]):
            then_binding, else_binding = first[name], second[name]
            get_builder().name_hint = name.partition(" ")[0]
            is_stored = then_binding.is_stored and else_binding.is_stored
            if is_stored and not is_same_value(then_binding.value, else_binding.value):
                value = self.carried_variables[name].value
                is_bound = not (
                    isinstance(then_binding.value, MaybeUnbound)
                    or isinstance(else_binding.value, MaybeUnbound)
                )
                value = value.value if is_bound and isinstance(value, MaybeUnbound) else value
            else:
                values = align_objects((then_binding.value, else_binding.value), readers)
                value = materialize_value(merge_values(test, *values))
            self.bindings[name] = Binding(value, is_stored)

    def evaluate_conditional(
        self,
        test: TruthValue,
        evaluate_then: Callable[[], Value],
        evaluate_else: Callable[[], Value],
        assigned_names: Iterable[str] = (),
    ) -> Value:
        """Like `branch_merge.evaluate_conditional`, but a side may assign variables and fields."""
        if isinstance(test, bool):
            return evaluate_then() if test else evaluate_else()

        def bind_result(evaluate: Callable[[], Value]) -> None:
            self.bind_variable(_CONDITIONAL_VARIABLE, evaluate())

        self.interpret_branches(
            test,
            partial(bind_result, evaluate_then),
            partial(bind_result, evaluate_else),
            [_CONDITIONAL_VARIABLE, *assigned_names],
        )
        if isinstance(value := self.bindings.pop(_CONDITIONAL_VARIABLE).value, Unknown):
            raise value.create_error("this value")
        return value


def _read_binding(bindings: Mapping[str, Binding], name: str) -> Value:
    return bindings[name].value if name in bindings else UNBOUND


def _select_fields[T](variables: Mapping[str, T]) -> dict[str, T]:
    """Return those of `variables` that are fields of objects."""
    owners = get_heap().owners
    return {name: value for name, value in variables.items() if name in owners} if owners else {}


def _move_fields(source: Frame, target: Frame) -> None:
    if fields := _select_fields(source.bindings):
        target.bindings = target.bindings | fields
        source.bindings = {
            name: binding for name, binding in source.bindings.items() if name not in fields
        }


def _complete_fields(
    first: dict[str, Binding], second: dict[str, Binding], first_index: int
) -> list[str]:
    """Give the bindings of two branches the same fields, and return the names of all fields.

    An object from `first_index` on exists only in the branch that has created it.
    """
    fields = _select_fields(first | second)
    for name, binding in fields.items():
        default = binding if get_heap().owners[name] >= first_index else Binding(UNBOUND)
        first.setdefault(name, default)
        second.setdefault(name, default)
    return list(fields)
