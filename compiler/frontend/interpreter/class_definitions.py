"""Interprets a `class` statement at the top level of a module."""

import ast
from collections.abc import Callable
from copy import copy
from dataclasses import replace

from compiler.errors import KernelError
from compiler.frontend.interpreter.frame import Frame
from compiler.frontend.interpreter.statements import StatementInterpreter
from compiler.frontend.library import registry
from compiler.frontend.library.classes import Class, Field, create_class
from compiler.frontend.library.enumerations import Enumeration
from compiler.frontend.syntax.liveness import get_assigned_names
from compiler.frontend.tensors.casts import as_flag
from compiler.frontend.tensors.heap import list_objects
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import (
    UNBOUND,
    Function,
    List,
    QualifiedName,
    Unsupported,
    Value,
    get_buffers,
)
from tilewright.abi.argument_structures import REFERENCE_MEMBER, mangle_name

_EMPTY_BASES = ("builtins.object", "abc.ABC", "typing.Protocol", "typing.Generic")
_DESCRIPTOR_DECORATORS = (
    *("builtins.property", "builtins.staticmethod", "builtins.classmethod"),
    "functools.cached_property",
)
_MARKER_DECORATORS = ("abc.abstractmethod", "typing.override", "typing.final")
# These change how objects are created, or how attributes are found.
_UNSUPPORTED_METHODS = (
    *("__new__", "__getattr__", "__getattribute__", "__setattr__", "__init_subclass__"),
    *("__get__", "__set__", "__array_ufunc__", "__array_priority__"),
)
_UNSUPPORTED_TUPLE_METHODS = (
    *("__init__", "__getitem__", "__iter__", "__len__", "__contains__", "__bool__", "__call__"),
)


class ClassInterpreter:
    """Creates the class of `node`. `interpreter` has an empty frame, for the class's scope.

    `create_method(node, frame)` returns a function whose enclosing scope is `frame`.
    """

    def __init__(
        self,
        interpreter: StatementInterpreter,
        node: ast.ClassDef,
        create_method: Callable[[ast.FunctionDef, Frame], Function],
    ) -> None:
        self._interpreter, self._node, self._create_method = interpreter, node, create_method
        self._method_scope = Frame()

    def create_class(self) -> Class | Enumeration:
        node = self._node
        if (
            len(node.bases) == 1
            and "Enum" in ast.dump(node.bases[0])
            and not node.decorator_list
            and self._interpreter.evaluate(node.bases[0]) == QualifiedName("enum.Enum")
        ):
            return Enumeration(node.name, self._interpret_body())
        for attribute in ast.walk(node):
            if isinstance(attribute, ast.Attribute):
                attribute.attr = mangle_name(node.name, attribute.attr)
        is_tuple, bases = self._evaluate_bases()
        members = self._interpret_body()
        definition = create_class(node.name, bases, str(members.pop(REFERENCE_MEMBER, "")))
        definition.members = members
        self._method_scope.bind_variable("__class__", definition)
        if is_tuple:
            definition.define_tuple_fields(fields := self._extract_fields(members, False))
            definition.members = {name: members[name] for name in members if name not in fields}
        unsupported = _UNSUPPORTED_METHODS + _UNSUPPORTED_TUPLE_METHODS * bool(
            definition.tuple_type
        )
        if name := next((name for name in unsupported if name in members), None):
            raise KernelError(
                f"the class `{node.name}` defines `{name}`, which is not supported",
                hint="Use a class with ordinary attributes, methods and properties.",
            )
        for decorator in node.decorator_list:
            with self._interpreter.locate_errors(decorator):
                self._apply_class_decorator(definition, decorator)
        return definition

    def _evaluate_bases(self) -> tuple[bool, list[Class]]:
        """Return whether `typing.NamedTuple` is a base, and the bases that have members."""
        node, evaluate = self._node, self._interpreter.evaluate
        if any(
            evaluate(keyword.value) != QualifiedName("abc.ABCMeta") for keyword in node.keywords
        ):
            raise KernelError(f"the class `{node.name}` has a metaclass, which is not supported")
        is_tuple, bases = False, []
        for expression in node.bases:
            base = evaluate(
                expression.value if isinstance(expression, ast.Subscript) else expression
            )
            name = base.name if isinstance(base, QualifiedName) else None
            is_tuple |= name == "typing.NamedTuple"
            if isinstance(base, Class):
                bases.append(base)
            elif name not in (*_EMPTY_BASES, "typing.NamedTuple"):
                raise KernelError(
                    f"the base class `{ast.unparse(expression)}` of `{node.name}` is not supported",
                    hint="Keep the arrays and numbers in a plain class, a dataclass or a dict.",
                )
        return is_tuple, bases

    def _interpret_body(self) -> dict[str, Value]:
        """Return the members. One that cannot be evaluated is rejected only where it is used."""
        interpreter, frame = self._interpreter, self._interpreter.frame
        for statement in self._node.body:
            restore = frame.create_checkpoint()
            try:
                with interpreter.locate_errors(statement):
                    self._interpret_member(statement)
            except KernelError as error:
                restore()
                if not (names := get_assigned_names([statement])):
                    raise
                for name in names:
                    frame.bind_variable(name, Unsupported(f"cannot use `{name}`: {error.reason}"))
        return {
            mangle_name(self._node.name, name): self._check_constant(name, frame[name])
            for name in frame.bindings
        }

    def _interpret_member(self, statement: ast.stmt) -> None:
        interpreter = self._interpreter
        match statement:
            case ast.FunctionDef():
                interpreter.frame.bind_variable(statement.name, self._define_method(statement))
            case ast.Assign() | ast.AnnAssign() | ast.Pass() | ast.Expr(ast.Constant()):
                interpreter.interpret_block([statement])
            case _:
                raise KernelError("a class may contain only methods and assignments")

    def _define_method(self, node: ast.FunctionDef) -> Value:
        plain_node, descriptors = copy(node), []
        plain_node.decorator_list = []
        for expression in node.decorator_list:
            decorator = self._interpreter.evaluate_callee(expression)
            name = decorator.name if isinstance(decorator, QualifiedName) else None
            is_accessor = getattr(expression, "attr", None) in ("setter", "deleter")
            if name in _DESCRIPTOR_DECORATORS or is_accessor:
                descriptors.append(decorator)
            elif name not in _MARKER_DECORATORS:
                plain_node.decorator_list.append(expression)
        method: Value = self._create_method(plain_node, self._method_scope)
        for decorator in reversed(descriptors):
            method = registry.call_value(decorator, method)
        return method

    def _check_constant(self, name: str, value: Value) -> Value:
        """Return the member `value`, or `Unsupported` if running the file may change it."""
        module = self._interpreter.module
        get_builder().aliases.read_only.update(get_buffers(value))
        if self._node.name in module.mutable_names and (
            get_buffers(value)
            or list_objects(value)
            or isinstance(value, List)
            or name in module.assigned_class_attributes
        ):
            return Unsupported(f"cannot use `{name}`: the file may change it after assigning it")
        return value

    def _extract_fields(self, members: dict[str, Value], is_keyword_only: bool) -> dict[str, Field]:
        """Return the annotated fields, and replace each `Field` in `members` by its default."""
        fields = {}
        for statement in self._node.body:
            if not (
                isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
            ):
                continue
            annotation = ast.unparse(statement.annotation).strip("'").partition("[")[0]
            marker, name = annotation.rpartition(".")[2], statement.target.id
            is_keyword_only |= marker == "KW_ONLY"
            if marker in ("ClassVar", "KW_ONLY"):
                continue
            value = members.pop(name, UNBOUND)
            field = value if isinstance(value, Field) else Field(value)
            if field.default is not UNBOUND:
                members[name] = field.default
                get_builder().aliases.read_only.update(get_buffers(field.default))
            if field.is_keyword_only is None:
                field = replace(field, is_keyword_only=is_keyword_only)
            fields[name] = replace(field, is_init_only=marker == "InitVar")
        return fields

    def _apply_class_decorator(self, definition: Class, decorator: ast.expr) -> None:
        callee = self._interpreter.evaluate_callee(decorator)
        if callee == QualifiedName("typing.final"):
            return
        if callee != QualifiedName("dataclasses.dataclass"):
            raise KernelError(
                f"`{definition.name}` has a decorator that may change what it does",
                hint="Use a plain class or a dataclass.",
            )
        options = {
            keyword.arg: as_flag(self._interpreter.evaluate(keyword.value), f"`{keyword.arg}`")
            for keyword in (decorator.keywords if isinstance(decorator, ast.Call) else ())
        }
        own_fields = self._extract_fields(definition.members, options.get("kw_only", False))
        definition.fields = fields = (definition.fields or {}) | own_fields
        definition.is_frozen = options.get("frozen", False)
        if options.get("init", True) and "__init__" not in definition.members:
            definition.define_initializer(fields)
