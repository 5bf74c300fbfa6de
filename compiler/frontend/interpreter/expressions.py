"""Evaluates Python expressions to abstract values."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.interpreter.comparisons import evaluate_identity, evaluate_membership
from compiler.frontend.interpreter.comprehensions import evaluate_comprehension
from compiler.frontend.interpreter.frame import Frame
from compiler.frontend.library import refusals, registry
from compiler.frontend.library.classes import get_tuple_attribute
from compiler.frontend.library.containers.container_calls import build_dict, call_library
from compiler.frontend.library.containers.hash_tables import allow_any_order, create_set
from compiler.frontend.library.containers.lists import (
    LIST_METHODS,
    apply_list_operator,
    bind_method,
    create_list,
    read_static_item,
)
from compiler.frontend.library.containers.text import (
    STRING_METHODS,
    apply_string_operator,
    format_value,
    join_text,
    select_text,
)
from compiler.frontend.library.dicts import read_mapping
from compiler.frontend.library.iteration import index_sequence, unpack_iterable
from compiler.frontend.library.linear_algebra import matmul
from compiler.frontend.numba.calls import call_from_numba
from compiler.frontend.syntax.generators import (
    expand_to_loop,
    get_loop_arguments,
    has_no_side_effects,
)
from compiler.frontend.syntax.liveness import get_used_names, get_walrus_names
from compiler.frontend.syntax.source_module import SourceModule
from compiler.frontend.tensors import indexing
from compiler.frontend.tensors.branch_merge import evaluate_conditional
from compiler.frontend.tensors.casts import (
    as_truth_value,
    fold_constants,
    from_truth_value,
)
from compiler.frontend.tensors.container_identity import refresh_lists
from compiler.frontend.tensors.heap import get_heap, restore_object, take_snapshots
from compiler.frontend.tensors.ir_builder import get_builder, negate_test
from compiler.frontend.tensors.materialization import evaluate_in_order, materialize_value
from compiler.frontend.tensors.operators import apply_operator, apply_overloaded_operator
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.semantics import PYTHON_SEMANTICS
from compiler.frontend.tensors.shapes import as_tuple
from compiler.frontend.tensors.values import (
    Function,
    IterationRange,
    List,
    MaybeUnbound,
    Method,
    NamedTuple,
    Object,
    QualifiedName,
    Tensor,
    TruthValue,
    Unknown,
    Unsupported,
    Value,
    describe_value,
    get_buffers,
    get_scalar_type,
    is_array,
    is_scalar,
)
from compiler.ir.affine import Affine
from compiler.ir.signature import SymbolicType
from compiler.ir.symbolic_sizes import is_symbolic

_OPERATOR_NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.UAdd: "positive",
    ast.USub: "negative",
    ast.Invert: "invert",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
# A longer chain of operators is materialised in parts, which keeps expression trees shallow.
_MAX_CHAIN_LENGTH = 48
_ITERABLE_CONSUMERS = (
    *(f"builtins.{name}" for name in ("tuple", "list", "dict", "set", "sorted", "min", "max")),
    *(f"collections.{name}" for name in ("deque", "Counter")),
    *(f"container.{name}" for name in ("extend", "update", "join")),
    "math.prod",
)
_CONSTANT_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    np.finfo: (
        "eps",
        "max",
        "min",
        "tiny",
        "smallest_normal",
        "smallest_subnormal",
        "epsneg",
        "resolution",
        "precision",
        "bits",
    ),
    np.iinfo: ("max", "min", "bits"),
    np.dtype: ("type", "itemsize", "kind", "name", "names"),
    slice: ("start", "stop", "step"),
}
_UNSUPPORTED_HINTS: dict[type[ast.AST], str] = {
    ast.GeneratorExp: "Write a list comprehension, or a loop.",
    ast.Yield: "Fill an array, and return that.",
    ast.Try: "Test for the case with `if`.",
    ast.Match: "Use `if` and `elif`.",
    ast.Global: "Pass it as an argument, and return its new value.",
    ast.Nonlocal: "Pass it as an argument, and return its new value.",
    ast.ClassDef: "Define the class at the top level of the file.",
}


def create_unsupported_error(node: ast.AST) -> KernelError:
    if isinstance(node, ast.Try) and any(
        handler.type and "LinAlgError" in ast.unparse(handler.type) for handler in node.handlers
    ):
        return KernelError(
            "a kernel cannot catch `LinAlgError`",
            hint="Catch it around the call of the kernel, or test the matrix with `if`: "
            "`np.linalg.slogdet(a).sign != 0`, or for `cholesky` `np.linalg.eigvalsh(a)[0] > 0`.",
        )
    text = ast.unparse(node).partition("\n")[0]
    return KernelError(
        f"`{text if len(text) < 60 else text[:57] + '...'}` is not supported",
        hint=_UNSUPPORTED_HINTS.get(type(node), refusals.OUTSIDE_KERNEL_HINT),
    )


def apply_binary_operator(op: ast.operator, left: Value, right: Value) -> Value:
    left, right = require_value(left), require_value(right)
    if isinstance(op, ast.MatMult):
        if (result := apply_overloaded_operator("matmul", left, right)) is not NotImplemented:
            return result
        # A DaCe map's schedule is for the search to choose.
        is_schedule = isinstance(right, QualifiedName) and right.name.startswith("dace.")
        return left if is_schedule else matmul(left, right)
    name, result = _OPERATOR_NAMES[type(op)], NotImplemented
    if isinstance(left, str) or isinstance(right, str):
        result = apply_string_operator(name, (left, right))
    elif isinstance(left, List) or isinstance(right, List):
        result = apply_list_operator(name, (left, right))
    return apply_operator(name, left, right) if result is NotImplemented else result


def apply_inplace_method(op: ast.operator, left: Value, right: Value) -> Value:
    """Return the result of a method such as `__iadd__` of `left`, or NotImplemented."""
    name = "matmul" if isinstance(op, ast.MatMult) else _OPERATOR_NAMES[type(op)]
    if isinstance(left, List):
        return apply_list_operator(f"inplace_{name}", (left, right))
    return apply_overloaded_operator(f"inplace_{name}", left, right)


def apply_not(value: Value) -> Value:
    return from_truth_value(_negate_truth(as_truth_value(value)))


def _negate_truth(test: TruthValue) -> TruthValue:
    return not test if isinstance(test, bool) else negate_test(test)


class ExpressionEvaluator(ABC):
    """Evaluates expressions in one `frame`. Subclasses add statements and functions."""

    def __init__(self, module: SourceModule, frame: Frame) -> None:
        self.module, self.frame = module, frame

    @abstractmethod
    def resolve_global(self, name: str) -> Value:
        """Return the value of a `name` that is not a variable of any enclosing function."""

    @abstractmethod
    def resolve_member(self, owner: QualifiedName, name: str) -> Value: ...

    @abstractmethod
    def create_function(self, node: ast.FunctionDef | ast.Lambda) -> Value: ...

    @abstractmethod
    def interpret_closure(
        self, body: Callable[[], list[ast.stmt]], owner: ast.AST, arguments: Mapping[str, Value]
    ) -> Value:
        """Interpret the statements that `body` returns as the body of a closure."""

    @abstractmethod
    def assign_target(self, target: ast.expr, value: Value) -> None: ...

    @contextmanager
    def locate_errors(self, node: ast.AST) -> Iterator[None]:
        """Set the position of `node` on any `KernelError` that has no position yet."""
        try:
            yield
        except KernelError as error:
            error.position = error.position or self.module.get_position(node)
            raise

    def evaluate(self, node: ast.expr) -> Value:
        builder = get_builder()
        (path := builder.containers.path).append(self.get_site_key(node))
        try:
            builder.count_steps()
            value = self._evaluate_node(node)
            if isinstance(value, Unsupported) and not isinstance(node, ast.Call):
                raise KernelError(value.reason)
            return refresh_lists(restore_object(value))
        except KernelError as error:
            error.position = error.position or self.module.get_position(node)
            raise
        finally:
            path.pop()

    def get_site_key(self, node: ast.expr | ast.stmt) -> Hashable:
        """Return a key for `node` that is equal in each interpretation, also if it is generated."""
        return self.module, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset

    def evaluate_all(
        self, nodes: Sequence[ast.expr | None], allow_generators: bool = False
    ) -> list[Value]:
        """Evaluate `nodes` from left to right, unpacking starred ones.

        With `allow_generators`, generator expressions are evaluated as lists.
        """

        def evaluate_node(node: ast.expr | None) -> Value:
            if isinstance(node, ast.Starred):
                return unpack_iterable(self.evaluate_iterable(node.value))
            return node and (
                self.evaluate_iterable(node) if allow_generators else self.evaluate(node)
            )

        values = evaluate_in_order([partial(evaluate_node, node) for node in nodes])
        return [
            refresh_lists(item)
            for node, value in zip(nodes, values, strict=True)
            for item in (value if isinstance(node, ast.Starred) else [value])
        ]

    def evaluate_test(self, node: ast.expr) -> TruthValue:
        """Return the truth of `node`. The operands of `and` and `or` may be containers here."""
        if not (isinstance(node, ast.BoolOp) and get_builder().containers.table.is_enabled):
            return as_truth_value(self.evaluate(node))
        return as_truth_value(
            self._evaluate_boolean(
                node.values,
                isinstance(node.op, ast.And),
                lambda operand: from_truth_value(self.evaluate_test(operand)),
            )
        )

    def evaluate_iterable(self, node: ast.expr) -> Value:
        """Evaluate an iterable that is consumed at once. Only here may it be a generator."""
        if isinstance(node, ast.GeneratorExp):
            node = ast.copy_location(ast.ListComp(node.elt, node.generators), node)
        return self.evaluate(node)

    def evaluate_right_operand(self, value: Value, node: ast.expr) -> list[Value]:
        """Return the left operand `value` and the value of `node`, safe from its side effects."""
        operands = evaluate_in_order([lambda: value, partial(self.evaluate, node)])
        return list(map(refresh_lists, operands))

    def _evaluate_node(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int() as number):
                return fold_constants(lambda: number)
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._evaluate_name(node.id)
            case ast.Tuple():
                return tuple(self.evaluate_all(node.elts))
            case ast.List():
                return create_list(self.evaluate_all(node.elts))
            case ast.Set():
                return create_set(tuple(self.evaluate_all(node.elts)))
            case ast.Slice():
                return slice(*self.evaluate_all([node.lower, node.upper, node.step]))
            case ast.Attribute():
                return self._evaluate_attribute(self.evaluate(node.value), node.attr)
            case ast.Subscript():
                return _apply_subscript(*self.evaluate_all([node.value, node.slice]))
            case ast.BinOp(op=ast.Pow()) if get_builder().semantics.numba and not get_used_names(
                node
            ):
                # Python folds literals before Numba sees them, so `10**-3` is a float.
                with get_builder().use_semantics(PYTHON_SEMANTICS):
                    return self._evaluate_binary(node)
            case ast.BinOp():
                return self._evaluate_binary(node)
            case ast.UnaryOp(op=ast.Not()):
                return from_truth_value(_negate_truth(self.evaluate_test(node.operand)))
            case ast.UnaryOp():
                return apply_operator(_OPERATOR_NAMES[type(node.op)], self.evaluate(node.operand))
            case ast.Compare():
                return self._evaluate_comparison(
                    self.evaluate(node.left), node.ops, node.comparators
                )
            case ast.BoolOp():
                return self._evaluate_boolean(
                    node.values, isinstance(node.op, ast.And), self.evaluate
                )
            case ast.IfExp():
                sides = (partial(self.evaluate, side) for side in (node.body, node.orelse))
                test = self.evaluate_test(node.test)
                if (
                    not isinstance(test, bool | Affine)
                    and _is_text(node)
                    and get_builder().containers.table.allow_optional_values()
                ):
                    return select_text(test, *sides)
                return self._evaluate_conditional(test, [node.body, node.orelse], *sides)
            case ast.Call():
                return self._evaluate_call(node)
            case ast.Lambda():
                return self.create_function(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return evaluate_comprehension(self, node)
            case ast.Dict():
                return self._evaluate_dict(node)
            case ast.NamedExpr():
                self.assign_target(node.target, self.evaluate(node.value))
                return self._evaluate_name(node.target.id)
            case ast.JoinedStr():
                return join_text(self.evaluate_all(node.values))
            case ast.FormattedValue():
                return self._evaluate_formatted_value(node)
        raise create_unsupported_error(node)

    def _evaluate_name(self, name: str) -> Value:
        if not (defining_frame := self.frame.find_defining_frame(name)):
            return self.resolve_global(name)
        value = defining_frame[name]
        if isinstance(value, MaybeUnbound):
            message = f"`{name}` is used before it has a value"
            get_builder().emit_check(as_truth_value(value.is_bound), "UnboundLocalError", message)
            value = value.value
        if isinstance(value, Unknown):
            raise value.create_error(f"`{name}`")
        get_builder().aliases.check_read(get_buffers(value))
        return value

    def _evaluate_binary(self, node: ast.BinOp) -> Value:
        """Evaluate a chain of operators without recursion, since a long sum is a deep tree."""
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp) and not isinstance(chain[-1].left.op, ast.Pow):
            chain.append(chain[-1].left)
        value = self.evaluate(chain[-1].left)
        for length, operation in enumerate(reversed(chain), 1):
            with self.locate_errors(operation), get_builder().containers.enter_path(length):
                value = apply_binary_operator(
                    operation.op, *self.evaluate_right_operand(value, operation.right)
                )
                value = value if length % _MAX_CHAIN_LENGTH else materialize_value(value)
        return value

    def _evaluate_attribute(self, base: Value, name: str) -> Value:
        base = require_value(base, "AttributeError")
        if isinstance(base, List | str) and (
            method := bind_method(
                STRING_METHODS if isinstance(base, str) else LIST_METHODS, base, name
            )
        ):
            return method
        if isinstance(base, QualifiedName):
            return self.resolve_member(base, name)
        if isinstance(base, Object):
            return base.get_attribute(name)
        if isinstance(base, NamedTuple):
            return get_tuple_attribute(base, name)
        if any(
            isinstance(base, base_type) and name in names
            for base_type, names in _CONSTANT_ATTRIBUTES.items()
        ):
            return getattr(base, name)
        if is_scalar(base) or is_array(base):
            if name in registry.ATTRIBUTES:
                return registry.ATTRIBUTES[name](base)
            if name in registry.METHODS:
                return Method(name, base)
        raise KernelError(
            f"`.{name}` of {describe_value(base)} is not supported",
            hint=refusals.suggest_array_attribute(name)
            if is_scalar(base) or is_array(base)
            else refusals.OUTSIDE_KERNEL_HINT,
        )

    def _evaluate_comparison(
        self, first: Value, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]
    ) -> Value:
        if isinstance(other := others[0], ast.Set) and isinstance(ops[0], ast.In | ast.NotIn):
            other = ast.copy_location(ast.Tuple(other.elts, ast.Load()), other)
        left, right = self.evaluate_right_operand(first, other)
        if len(ops) == 1:
            return _apply_comparison(ops[0], left, right)
        right = materialize_value(right)
        test = as_truth_value(_apply_comparison(ops[0], left, right))
        return self._evaluate_conditional(
            test,
            others[1:],
            lambda: self._evaluate_comparison(right, ops[1:], others[1:]),
            lambda: False,
        )

    def _evaluate_boolean(
        self, operands: Sequence[ast.expr], is_and: bool, evaluate: Callable[[ast.expr], Value]
    ) -> Value:
        first = evaluate(operands[0])
        if len(operands) == 1:
            return first
        is_bool = (
            is_scalar(first)
            and get_scalar_type(first) in (bool, np.bool_)
            and not getattr(first, "numpy_type", None)
        )
        first = first if is_bool else materialize_value(first)
        sides = (
            partial(self._evaluate_boolean, operands[1:], is_and, evaluate),
            lambda: get_scalar_type(first)(not is_and) if is_bool else first,
        )
        with self.locate_errors(operands[0]):
            test = as_truth_value(first)
            return self._evaluate_conditional(test, operands[1:], *sides[:: 1 if is_and else -1])

    def _evaluate_conditional(
        self, test: TruthValue, nodes: Sequence[ast.expr], *sides: Callable[[], Value]
    ) -> Value:
        """Evaluate one of the two `sides`, which consist of `nodes`."""
        if isinstance(test, bool):
            return evaluate_conditional(test, *sides)
        if assigned_names := [name for node in nodes for name in get_walrus_names(node)]:
            return self.frame.evaluate_conditional(test, sides[0], sides[1], assigned_names)
        heap = get_heap()
        if (
            heap.objects
            and isinstance(heap.frame, Frame)
            and any(isinstance(node, ast.Call) for root in nodes for node in ast.walk(root))
        ):
            return heap.frame.evaluate_conditional(test, sides[0], sides[1])
        return evaluate_conditional(
            test, lambda: take_snapshots(sides[0]()), lambda: take_snapshots(sides[1]())
        )

    def _evaluate_dict(self, node: ast.Dict) -> Value:
        values = self.evaluate_all(
            [part for pair in zip(node.keys, node.values, strict=True) for part in pair]
        )
        pairs: list[tuple[Value, Value]] = []
        for key_node, key, value in zip(node.keys, values[::2], values[1::2], strict=True):
            pairs += [(key, value)] if key_node else read_mapping(value).items()
        return build_dict(tuple(pairs))

    def _evaluate_call(self, node: ast.Call) -> Value:
        callee = self.evaluate(node.func)
        if isinstance(callee, QualifiedName) and (
            loop_inputs := get_loop_arguments(callee.name, node)
        ):
            return self._evaluate_reduction_loop(callee.name, node, loop_inputs)
        if isinstance(callee, QualifiedName) and callee.name == "builtins.super" and not node.args:
            return registry.call_value(
                callee, self._evaluate_name("__class__"), self.frame.receiver
            )
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        if isinstance(method := callee, Method):
            owner, values = evaluate_in_order(
                [lambda: method.owner, partial(self.evaluate_all, arguments)]
            )
            callee = Method(method.name, owner)
        else:
            name = callee.name if isinstance(callee, QualifiedName | Function) else ""
            values = self.evaluate_all(arguments, name in _ITERABLE_CONSUMERS)
        positional_count = len(values) - len(node.keywords)
        keywords: dict[str, Value] = {}
        for keyword, value in zip(node.keywords, values[positional_count:], strict=True):
            items = {keyword.arg: value} if keyword.arg else read_mapping(value)
            if duplicates := items.keys() & keywords.keys():
                raise KernelError(f"the call has two values for `{min(duplicates)}`")
            keywords |= items
        call = call_from_numba if get_builder().semantics.numba else registry.call_value
        return call_library(call, callee, *values[:positional_count], **keywords)

    def _evaluate_reduction_loop(
        self, name: str, node: ast.Call, loop_inputs: dict[str, ast.expr]
    ) -> Value:
        """Evaluate a call of `sum`, `min`, `max`, `any` or `all` as a loop."""
        values = dict(zip(loop_inputs, self.evaluate_all(list(loop_inputs.values())), strict=True))
        if has_no_side_effects(node.args[0]):
            values["#source"] = allow_any_order(values["#source"])
        is_comprehension = isinstance(node.args[0], ast.GeneratorExp | ast.ListComp)
        assigned_names = get_walrus_names(node.args[0]) if is_comprehension else []
        values |= {variable: self.frame.read_variable(variable) for variable in assigned_names}
        result = self.interpret_closure(partial(expand_to_loop, name, node), node, values)
        for variable in assigned_names:
            reason = f"`:=` assigns it inside `{name.removeprefix('builtins.')}`"
            self.frame.bind_variable(variable, Unknown(reason))
        return result

    def _evaluate_formatted_value(self, node: ast.FormattedValue) -> Value:
        value, spec = self.evaluate_all([node.value, node.format_spec])
        return format_value(
            value, None if node.conversion < 0 else chr(node.conversion), spec or ""
        )


def _is_text(node: ast.expr) -> bool:
    """Return whether `node` is a string literal, an f-string or a choice between these."""
    if isinstance(node, ast.IfExp):
        return _is_text(node.body) and _is_text(node.orelse) and not get_walrus_names(node)
    return isinstance(node, ast.JoinedStr) or (
        isinstance(node, ast.Constant) and isinstance(node.value, str)
    )


def _apply_subscript(base: Value, key: Value) -> Value:
    if isinstance(base := require_value(base), List):
        return read_static_item(base, key)
    if isinstance(base, tuple | str):
        return index_sequence(base, key)
    if isinstance(base, Object):
        return base.get_item(key)
    if isinstance(base, IterationRange) and not base.is_iterator:
        return index_sequence(unpack_iterable(base), key)
    if isinstance(base, QualifiedName) and base.name in registry.SUBSCRIPT_HANDLERS:
        return registry.SUBSCRIPT_HANDLERS[base.name](key)
    if isinstance(base, type) and all(
        isinstance(size, int) or is_symbolic(size) for size in as_tuple(key)
    ):
        return SymbolicType(np.dtype(base).name, as_tuple(key))
    if not isinstance(base, Tensor) or is_scalar(base):
        raise KernelError(f"{describe_value(base)} cannot be indexed")
    return indexing.read_subscript(base, key)


def _apply_comparison(op: ast.cmpop, left: Value, right: Value) -> Value:
    if type(op) in _OPERATOR_NAMES:
        return apply_operator(_OPERATOR_NAMES[type(op)], left, right)
    result = (
        evaluate_membership(right, left)
        if isinstance(op, ast.In | ast.NotIn)
        else evaluate_identity(left, right)
    )
    return result if isinstance(op, ast.In | ast.Is) else apply_not(result)
