"""Interprets statements, emitting loops and stores."""

import ast
import builtins
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from compiler.errors import KernelError
from compiler.frontend.interpreter.expressions import (
    ExpressionEvaluator,
    apply_binary_operator,
    apply_inplace_method,
    create_unsupported_error,
)
from compiler.frontend.interpreter.frame import Frame
from compiler.frontend.interpreter.loop_body import LoopBody
from compiler.frontend.interpreter.loop_fixpoint import interpret_list_loop, interpret_loop
from compiler.frontend.library.containers.lists import (
    assign_static_item,
    create_list,
    delete_static_item,
    read_static_item,
)
from compiler.frontend.library.elementwise import store_result
from compiler.frontend.library.iteration import build_range, to_iterable, unpack_iterable
from compiler.frontend.library.shape_assignment import assign_shape
from compiler.frontend.numba.declarations import convert_to_declared
from compiler.frontend.syntax.jump_elimination import (
    CountingWhile,
    find_continuing_names,
    find_retained_names,
    get_stop_flag,
)
from compiler.frontend.syntax.liveness import Liveness, get_assigned_names, is_errstate_block
from compiler.frontend.syntax.source_module import SourceModule, get_imported_name
from compiler.frontend.tensors import indexing
from compiler.frontend.tensors.casts import as_affine, coerce_value
from compiler.frontend.tensors.container_identity import Container, refresh_lists
from compiler.frontend.tensors.heap import get_heap
from compiler.frontend.tensors.ir_builder import DEFAULT_NAME_HINT, get_builder
from compiler.frontend.tensors.materialization import (
    as_result,
    as_view,
    assign_array,
    evaluate_in_order,
    materialize_value,
)
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.semantics import Semantics
from compiler.frontend.tensors.values import (
    UNBOUND,
    FlatView,
    IterationGrid,
    IterationRange,
    List,
    NamedTuple,
    Object,
    QualifiedName,
    Unreachable,
    Value,
    View,
    describe_value,
    from_affine,
    get_scalar_type,
    is_array,
    is_scalar,
)
from compiler.ir.affine import Affine
from compiler.ir.nodes import UNBOUNDED

_PRANGE = QualifiedName("numba.prange")


@dataclass(frozen=True)
class _ObjectTarget:
    """An attribute or an item of an object, as the target of an assignment.

    In a container, an array that is updated in place need not be written back.
    """

    read: Callable[[], Value]
    write: Callable[[Value], None]
    is_in_container: bool = False


class StatementInterpreter(ExpressionEvaluator):
    """Interprets statements from which `eliminate_jumps` has removed the jumps."""

    def __init__(self, module: SourceModule, frame: Frame, liveness: Liveness) -> None:
        super().__init__(module, frame)
        self._liveness = liveness
        # The conditions whose evaluation has written to an array.
        self._writing_tests: set[ast.expr] = set()

    @abstractmethod
    def interpret_definition(self, node: ast.FunctionDef) -> None: ...

    @abstractmethod
    def interpret_tasklet(self, body: list[ast.stmt], owner: ast.AST) -> None: ...

    @abstractmethod
    def resolve_import(self, name: str) -> Value: ...

    def interpret_block(self, body: list[ast.stmt]) -> None:
        for statement in body:
            get_builder().position = self.module.get_position(statement)
            get_builder().name_hint = _get_name_hint(statement)
            with self.locate_errors(statement):
                self._interpret_statement(statement)

    def _interpret_statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                self.evaluate(node.value)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                is_unpacking = isinstance(target, ast.Tuple | ast.List)
                self.assign_target(
                    target, self.evaluate_iterable(value) if is_unpacking else self.evaluate(value)
                )
            case ast.Assign():
                materialized = materialize_value(self.evaluate(node.value))
                for chained_target in node.targets:
                    self.assign_target(chained_target, materialized)
            case ast.AugAssign():
                with get_builder().containers.enter_path(self.get_site_key(node)):
                    self._interpret_augmented_assignment(node)
            case ast.For():
                self._interpret_for(node)
            case ast.While():
                self._interpret_while(node)
            case ast.If():
                write_count = len(get_builder().aliases.written)
                with self.locate_errors(node.test):
                    test = self.evaluate_test(node.test)
                if len(get_builder().aliases.written) > write_count:
                    self._writing_tests.add(node.test)
                names = [
                    name
                    for name in get_assigned_names([node])
                    if name in self._liveness.live_out[node] or name[0] == "#"
                ]
                self.frame.interpret_branches(
                    test,
                    partial(self.interpret_block, node.body),
                    partial(self.interpret_block, node.orelse),
                    names,
                )
            case ast.Assert():
                get_builder().emit_check(
                    self.evaluate_test(node.test),
                    "AssertionError",
                    _get_message(node.msg, "this assertion fails"),
                )
            case ast.Raise(ast.expr() as error):
                name = ast.unparse(error.func if isinstance(error, ast.Call) else error).split(".")[
                    -1
                ]
                get_builder().emit_raise(
                    _get_builtin_error_name(name), _get_message(error, f"the kernel raises {name}")
                )
            case ast.Delete() if all(isinstance(deleted, ast.Name) for deleted in node.targets):
                for name in get_assigned_names(node.targets):
                    self.frame.bind_variable(name, UNBOUND)
            case ast.Delete([ast.Subscript(owner, key)]):
                container, key_value = self.evaluate_all([owner, key])
                if isinstance(container := require_value(container), List):
                    return delete_static_item(container, key_value)
                if not isinstance(container, Object):
                    raise create_unsupported_error(node)
                with get_builder().containers.enter_path(self.get_site_key(node)):
                    container.delete_item(key_value)
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    self.frame.bind_variable(
                        get_assigned_names([alias])[0],
                        self.resolve_import(get_imported_name(node, alias)),
                    )
            case ast.FunctionDef():
                self.interpret_definition(node)
            case ast.With([ast.withitem(ast.Call(callee, [], keywords), None)]) if (
                is_errstate_block(node)
            ):
                actions = {keyword.arg: self.evaluate(keyword.value) for keyword in keywords}
                are_supported = all(action in ("ignore", "warn") for action in actions.values())
                if self.evaluate(callee) != QualifiedName("numpy.errstate") or not are_supported:
                    raise KernelError(
                        "floating-point errors can only be ignored",
                        hint="Test the result with `np.isfinite`.",
                    )
                action = actions.get("over", actions.get("all"))
                is_ignored = action == "ignore" if action else get_builder().ignores_overflow
                with get_builder().set_overflow_mode(is_ignored):
                    self.interpret_block(node.body)
            case ast.With([ast.withitem(scope)]) if self.evaluate_callee(scope) == QualifiedName(
                "dace.tasklet"
            ):
                self.interpret_tasklet(node.body, node)
            case _:
                raise create_unsupported_error(node)

    def evaluate_callee(self, node: ast.expr) -> Value:
        """Evaluate the `f` of `f` or of `f(...)`."""
        return self.evaluate(node.func if isinstance(node, ast.Call) else node)

    def assign_target(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name():
                if isinstance(value, IterationGrid | FlatView) or (
                    isinstance(value, IterationRange) and value.is_iterator
                ):
                    raise KernelError(
                        "an iterator cannot be kept in a variable",
                        hint="Write it where it is used, as in the `for` line.",
                    )
                if options := get_builder().semantics.numba:
                    value = convert_to_declared(value, options.locals.get(target.id))
                self.frame.bind_variable(target.id, value)
            case ast.Attribute(ast.Name(name) as owner, "shape") if isinstance(
                array := self.evaluate(owner), View
            ):
                self.frame.bind_variable(name, assign_shape(array, value))
            case ast.Subscript() | ast.Attribute():
                value, subtarget = evaluate_in_order(
                    [lambda: value, partial(self._evaluate_target, target)]
                )
                if isinstance(subtarget, _ObjectTarget):
                    with get_builder().containers.enter_path(self.get_site_key(target)):
                        subtarget.write(refresh_lists(value))
                else:
                    assign_array(subtarget, value)
            case ast.Tuple() | ast.List():
                items = list(materialize_value(unpack_iterable(value)))
                for index, subtarget in enumerate(target.elts):
                    if (
                        isinstance(subtarget, ast.Starred)
                        and (count := len(items) - len(target.elts) + 1) >= 0
                    ):
                        with get_builder().containers.enter_path(self.get_site_key(subtarget)):
                            starred_items = create_list(items[index : index + count])
                        items[index : index + count] = [starred_items]
                if len(items) != len(target.elts):
                    raise KernelError(
                        f"cannot unpack {len(items)} values into {len(target.elts)} names",
                        exception_name="ValueError",
                    )
                for subtarget, item in zip(target.elts, items, strict=True):
                    self.assign_target(
                        subtarget.value if isinstance(subtarget, ast.Starred) else subtarget, item
                    )
            case _:
                raise create_unsupported_error(target)

    def _evaluate_target(self, target: ast.Subscript | ast.Attribute) -> View | _ObjectTarget:
        with self.locate_errors(target):
            if isinstance(target, ast.Attribute):
                if isinstance(
                    owner := require_value(self.evaluate(target.value), "AttributeError"), Object
                ):
                    return _ObjectTarget(
                        partial(owner.get_attribute, target.attr),
                        partial(owner.set_attribute, target.attr),
                    )
                if isinstance(owner, NamedTuple):
                    message = f"`{target.attr}` of {owner.description} is read-only"
                    get_builder().emit_raise("AttributeError", message)
                if target.attr not in ("real", "imag", "flat") or not isinstance(
                    view := self._evaluate_attribute(owner, target.attr), View
                ):
                    raise create_unsupported_error(target)
                return view
            array, key = self.evaluate_all([target.value, target.slice])
            if isinstance(array := require_value(array), List):
                key = materialize_value(key)
                return _ObjectTarget(
                    partial(read_static_item, array, key),
                    lambda value: assign_static_item(refresh_lists(array), key, value),
                    is_in_container=True,
                )
            if isinstance(array, Object):
                key = materialize_value(key)
                return _ObjectTarget(
                    partial(array.get_item, key),
                    partial(array.set_item, key),
                    isinstance(array, Container),
                )
            if not is_array(array):
                raise KernelError(
                    f"cannot assign to an item of {describe_value(array)}",
                    hint="Use a NumPy array.",
                )
            return indexing.get_assignment_target(as_view(array), key)

    def _interpret_augmented_assignment(self, node: ast.AugAssign) -> None:
        target = node.target
        view = None if isinstance(target, ast.Name) else self._evaluate_target(target)
        if isinstance(view, _ObjectTarget):
            current = view.read()
        else:
            current = self.evaluate(target) if view is None else as_result(view)
        operands = self.evaluate_right_operand(current := require_value(current), node.value)
        if (value := apply_inplace_method(node.op, *operands)) is NotImplemented:
            value = apply_binary_operator(node.op, *operands)
        if is_array(current):
            store_result(
                current,
                coerce_value(value, current.scalar_type)
                if get_builder().semantics.numba
                else value,
            )
            value = current
        if isinstance(view, _ObjectTarget):
            if not (view.is_in_container and is_array(current)):
                view.write(value)
        elif is_array(current):
            return
        elif view is None:
            self.assign_target(target, value)
        else:
            assign_array(view, value)

    def _interpret_for(self, node: ast.For) -> None:
        with self.locate_errors(node.iter):
            source = self.evaluate(node.iter)
            axes = (
                source.axes
                if isinstance(source, IterationGrid)
                else (to_iterable(materialize_value(source)),)
            )
        names = [name.strip("#_") or "t" for name in get_assigned_names([node.target])] or ["i"]
        assigned_names = get_assigned_names([node.target, *node.body])
        live_names = self._liveness.get_live_at_header(node)

        def interpret_nest(outer_items: tuple[Value, ...]) -> None:
            if len(outer_items) == len(axes):
                self.assign_target(
                    node.target,
                    source.item(outer_items)
                    if isinstance(source, IterationGrid)
                    else outer_items[0],
                )
                with get_builder().containers.enter_iteration(next(iter(outer_items), None)):
                    self.interpret_block(node.body)
                return
            name = names[len(outer_items) % len(names)]
            body = LoopBody(
                name,
                lambda item: interpret_nest((*outer_items, materialize_value(item))),
                assigned_names,
                live_names,
                get_stop_flag(node),
                get_heap().written_names.setdefault(node, {}),
                find_retained_names(node),
            )
            items = axes[len(outer_items)]
            follows_length = bool(items.has_item) and not isinstance(source, IterationGrid)
            with get_builder().containers.track_iteration(follows_length):
                (interpret_list_loop if follows_length else interpret_loop)(self.frame, items, body)

        with get_builder().use_semantics(self._get_loop_semantics(node)):
            interpret_nest(())

    def _get_loop_semantics(self, node: ast.For) -> Semantics:
        """Numba compiles a parallel loop with NumPy's error model."""
        options = get_builder().semantics.numba
        is_call = isinstance(node.iter, ast.Call) and isinstance(
            node.iter.func, ast.Name | ast.Attribute
        )
        if (
            options
            and options.is_parallel
            and is_call
            and self.evaluate_callee(node.iter) == _PRANGE
        ):
            return Semantics(numba=replace(options, checks_division=False))
        return get_builder().semantics

    def _interpret_while(self, node: ast.While) -> None:
        frame, read_names = self.frame, get_heap().read_names
        restore, read_count = frame.create_checkpoint(), len(read_names)
        counter_range = self._get_counter_range(node) if isinstance(node, CountingWhile) else None
        fields = {name: frame.bindings.get(name) for name in read_names[read_count:]}
        self._interpret_while_over(node, counter_range)
        # The range is valid only if the loop assigns no field that its end or its step reads.
        if counter_range and any(frame.bindings.get(name) is not fields[name] for name in fields):
            restore()
            self._interpret_while_over(node, None)

    def _interpret_while_over(self, node: ast.While, counter_range: IterationRange | None) -> None:
        items, counter = IterationRange(Affine(), Affine(UNBOUNDED), lambda _: None), None
        live_names = self._liveness.get_live_at_header(node)
        if isinstance(node, CountingWhile) and counter_range:
            items, counter = counter_range, node.counter
            live_names = (live_names - {counter}) | self._liveness.live_out[node]

        retained_names = find_retained_names(node)

        def interpret_iteration(item: Value) -> None:
            if counter:
                self.frame.bind_variable(counter, item)
            self.interpret_block(node.body)
            if node.test in self._writing_tests:
                retained_names.update(find_continuing_names(node.body, get_stop_flag(node)))

        interpret_loop(
            self.frame,
            items,
            LoopBody(
                counter or "while",
                interpret_iteration,
                get_assigned_names(node.body),
                live_names,
                get_stop_flag(node),
                get_heap().written_names.setdefault(node, {}),
                retained_names,
            ),
        )

    def _get_counter_range(self, node: CountingWhile) -> IterationRange | None:
        """Return the values of the counter, or None unless they are known before the loop."""
        restore, start = self.frame.create_checkpoint(), self.frame[node.counter]
        list_read_count = get_builder().containers.list_read_count
        try:
            end, step = self.evaluate_all([node.end, node.step])
        except KernelError, Unreachable:
            # The loop's own test and body report this, if they are ever reached.
            end = step = None
        restore()
        if get_builder().containers.list_read_count > list_read_count or not all(
            is_scalar(value) and get_scalar_type(value) is int for value in (start, end, step)
        ):
            return None
        first, last, stride = map(as_affine, (start, end, step))
        if (
            first is None
            or last is None
            or stride is None
            or not (stride.is_constant and stride.constant)
        ):
            return None
        sign = 1 if stride.constant > 0 else -1
        if isinstance(node.comparison, ast.Lt | ast.LtE) != (sign > 0):
            return None
        is_inclusive = isinstance(node.comparison, ast.LtE | ast.GtE)
        return build_range(start, from_affine(last + sign * is_inclusive), stride.constant)


def _get_builtin_error_name(name: str) -> str:
    """Return the name of NumPy's or Python's exception that replaces the exception `name`."""
    if name == "LinAlgError":
        return name
    error_class = getattr(builtins, name, None)
    is_supported = (
        isinstance(error_class, type)
        and issubclass(error_class, Exception)
        and not issubclass(error_class, UnicodeError | ExceptionGroup)
    )
    return name if is_supported else "RuntimeError"


def _get_message(node: ast.expr | None, default: str) -> str:
    match node:
        case ast.Constant(str(text)) | ast.Call(args=[ast.Constant(str(text))]):
            return text
    return default


def _get_name_hint(statement: ast.stmt) -> str:
    """Return the base name for the arrays that `statement` creates."""
    is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)
    return next(
        iter(get_assigned_names([statement]) if is_assignment else []), DEFAULT_NAME_HINT
    ).partition(" ")[0]
