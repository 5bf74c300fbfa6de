"""Bundles a kernel function with the helper functions and constants that it uses.

Each function becomes a separate module: its source, followed by statements that bind its free
variables to their current values. A user module becomes only such statements.
"""

import ast
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from tilewright.abi.result_structures import format_class_key
from tilewright.errors import KernelError
from tilewright.json_types import Json
from tilewright.sources.captures import CaptureCollector, format_marker
from tilewright.sources.classes import (
    ClassWriter,
    describe_descriptor,
    find_class_restriction,
    get_class_name,
    is_enumeration,
    list_user_classes,
)
from tilewright.sources.constants import ConstantSerializer, SerializationError, is_constant
from tilewright.sources.definitions import MAX_MODULES, Definition, Span, get_parameters, get_span
from tilewright.sources.guards import (
    UNBOUND,
    Guard,
    Leaf,
    Namespace,
    Pattern,
    create_class_guards,
    create_function_guards,
    read_variable,
)
from tilewright.sources.libraries import find_public_name, is_instance, is_library
from tilewright.sources.revisions import Revision
from tilewright.sources.structured_arguments import ArgumentDescriber
from tilewright.sources.structures import Flattener, Node
from tilewright.sources.usage import Usage
from tilewright.sources.wrappers import (
    WRAPPER_REASON,
    describe_vectorized,
    get_decorator_lines,
    is_wrapper,
    unwrap_function,
)

# The prefix of generated names, which avoids collisions with user names.
_PREFIX = "_tw_"
# The key of the module that names the functions, classes and constants among the arguments.
_ARGUMENTS_KEY = "arguments"


class _ModuleBuilder:
    """A generated module. `bindings` maps each name to the statement that binds it."""

    def __init__(self, module: str, filename: str) -> None:
        self.module, self.filename = module, filename
        self.function, self.text, self.first_line = "", "", 1
        self.bindings: dict[str, str] = {}

    def import_member(self, module: str, name: str) -> str:
        """Import `module` under a generated alias, and return the expression for its `name`."""
        alias = _PREFIX + module
        self.bindings[alias] = f"import {module} as {alias}"
        return f"{alias}.{name}"

    def to_json(self) -> Json:
        source = "\n".join([self.text, *self.bindings.values(), ""])
        return {"source": source, "filename": self.filename, "first_line": self.first_line}


class SourceBundle:
    """A function and its dependencies. `template` and `captures` form a request's `kernel`.

    A name whose value cannot be serialized is deleted, so the service rejects any reachable line
    that uses it. `omitted` maps those names to the reasons. `classes` has each bundled class by the
    key under which a result refers to it.
    """

    def __init__(
        self, kernel: FunctionType | None, arguments: Mapping[str, Any] | None = None
    ) -> None:
        """Also bundle the functions and classes of `arguments`, which `structure` describes.

        Without a `kernel`, the template has only modules, for a kernel in a file.
        """
        # Which members and attributes are needed depends on the methods that are bundled.
        self._usage = Usage(is_reflective=kernel is None)
        while True:
            previous_count = self._usage.count_facts()
            self._build_bundle(kernel, arguments)
            if not self._usage.has_objects or self._usage.count_facts() == previous_count:
                break

    def _build_bundle(
        self, kernel: FunctionType | None, arguments: Mapping[str, Any] | None
    ) -> None:
        self.omitted: dict[str, str] = {}
        self.classes: dict[str, type] = {}
        self._builders: dict[object, _ModuleBuilder] = {}
        self._worklist: list[tuple[Definition, _ModuleBuilder]] = []
        self._visited: set[tuple[ModuleType, Sequence[str]]] = set()
        flattener = Flattener(self._usage)
        parameters = get_parameters(kernel) if kernel else arguments or {}
        self._collector = CaptureCollector(parameters, flattener)
        main_builder = self._enqueue_function(kernel, "") if kernel else _ModuleBuilder("", "")
        describer = arguments and ArgumentDescriber(arguments, flattener, self._format_dotted_name)
        # The worklist grows here. Breadth-first order puts direct helpers before MAX_MODULES.
        for definition, builder in self._worklist:
            self._process_function(definition, builder)
        modules = {builder.module: builder.to_json() for builder in self._builders.values()}
        self.template = main_builder.to_json() | {
            "function": main_builder.function,
            "modules": modules,
        }
        self.captures = self._collector.get_captures()
        self.structure = describer.get_structure() if describer else None

    @property
    def source(self) -> Json:
        """The `kernel` of a request in which every captured scalar is a literal."""
        return self.captures.render(self.template, {}, ())

    @property
    def revisions(self) -> set[tuple[str, Revision]]:
        """The name of each function's code object, and the file that holds its text."""
        return {
            (definition.function.__code__.co_name, definition.revision)
            for definition, _ in self._worklist
        }

    def _enqueue_function(self, function: FunctionType, module: str) -> _ModuleBuilder:
        # These come first, so that a concurrent change fails a guard.
        self._collector.add_guards(create_function_guards(function))
        definition = Definition(function)
        builder = _ModuleBuilder(module, definition.revision.filename)
        builder.function = definition.name
        self._usage.add_definition(definition)
        if (namespace := definition.get_namespaces().get(definition.name)) is not None:
            bound_value = read_variable(namespace, definition.name)
            if unwrap_function(bound_value) is function:
                self._collector.add_guards(
                    [Guard(namespace, definition.name, Pattern(bound_value))]
                )
            else:
                builder.function += "_"
        self._worklist.append((definition, builder))
        builder.bindings |= get_decorator_lines(function)
        return builder

    def _process_function(self, definition: Definition, builder: _ModuleBuilder) -> None:
        namespaces, attributes = definition.get_namespaces(), definition.attributes
        replacements = dict(definition.find_private_name_edits())
        for parameter, default, value in definition.find_default_edits():
            name = f"default_of_{parameter.arg}"
            replacements.update([_edit_default(parameter, default, value is not UNBOUND, name)])
            namespaces[name] = {name: value}
        for name, namespace in namespaces.items():
            if name != builder.function:
                self._bind_variable(builder, name, namespace, attributes)
        for annotation, value in definition.get_annotations():
            # An annotation that cannot be serialized has no meaning to the service.
            with suppress(SerializationError):
                if is_instance(value, "dace", "Array"):
                    # Its text may use out-of-scope names, such as an enclosing function's.
                    replacements[get_span(annotation)] = self._create_serializer(
                        builder
                    ).format_array_type(value)
                    continue
                if is_instance(value, "dace", "typeclass"):
                    # It converts the argument, and its text may have been edited since the import.
                    replacements[get_span(annotation)] = self._create_serializer(
                        builder
                    ).format_scalar_type(value)
                    continue
                for name, global_value in definition.resolve_annotation_names(annotation).items():
                    if name not in namespaces and name != builder.function:
                        builder.bindings[name] = self._format_binding(
                            builder, name, global_value, attributes
                        )
        for node in definition.find_relative_imports():
            # An import that fails may be unreachable. If not, the service rejects its uses.
            with suppress(ImportError, SerializationError):
                replacements[get_span(node)] = self._redirect_import(definition, node)
        if "dace" in sys.modules and definition.has_undefined_names():
            # The import enables DaCe's unqualified names, such as `exp`.
            builder.import_member("dace", "program")
        builder.text, builder.first_line = definition.render_source(builder.function, replacements)

    def _redirect_import(self, definition: Definition, node: ast.ImportFrom) -> str:
        """Add the module of the relative import `node`, and return an import of the added one."""
        names = [alias.name for alias in node.names]
        namespace = definition.function.__globals__
        module = __import__(node.module or "", namespace, None, names, node.level)
        name = self._add_module(module, tuple(sorted({*names, *definition.attributes})))
        return ast.unparse(ast.ImportFrom(name, node.names, 0))

    def _bind_variable(
        self, builder: _ModuleBuilder, name: str, namespace: Namespace, attributes: Sequence[str]
    ) -> None:
        try:
            value = self._collector.capture_variable(namespace, name)
            # A name that a module lacks is a built-in, or is rejected where it is used.
            if not (value is UNBOUND and isinstance(namespace, dict)):
                builder.bindings[name] = self._format_binding(builder, name, value, attributes)
        except SerializationError as reason:
            builder.bindings[name], self.omitted[name] = f"del {name}", str(reason)

    def _create_serializer(self, builder: _ModuleBuilder) -> ConstantSerializer:
        def format_non_constant(value: object) -> str:
            if isinstance(value, Leaf):
                return format_marker(value)
            if isinstance(value, Node):
                return self._format_node(builder, value)
            if call := describe_descriptor(value) or describe_vectorized(value):
                module, function, args = call
                if function == "classmethod":
                    self._usage.calls_any_class = True
                texts = map(self._create_serializer(builder).serialize, args)
                return f"{builder.import_member(module, function)}({', '.join(texts)})"
            return self._bind_generated_name(builder, value)

        return ConstantSerializer(builder.import_member, format_non_constant)

    def _bind_generated_name(
        self, builder: _ModuleBuilder, value: object, is_callee: bool = True
    ) -> str:
        name = f"{_PREFIX}{len(builder.bindings)}"
        # This reserves the name, since the binding may need others.
        builder.bindings[name] = ""
        builder.bindings[name] = self._format_binding(builder, name, value, (), is_callee)
        return name

    def _format_dotted_name(self, value: object, is_callee: bool) -> str:
        """Return the name by which the node of an argument refers to `value`."""
        if _ARGUMENTS_KEY not in self._builders:
            module = self._generate_module_name()
            self._builders[_ARGUMENTS_KEY] = _ModuleBuilder(module, "<arguments>")
        builder = self._builders[_ARGUMENTS_KEY]
        return f"{builder.module}.{self._bind_generated_name(builder, value, is_callee)}"

    def _format_part(self, builder: _ModuleBuilder, name: str, read: Callable[[], object]) -> str:
        """Return the expression for the attribute, item or member `name` that `read` returns."""
        try:
            return self._create_serializer(builder).serialize(read())
        except SerializationError as reason:
            return self._format_node(builder, Node("unsupported", f"`{name}` {reason}"))

    def _format_node(self, builder: _ModuleBuilder, node: Node) -> str:
        """Return the expression for a captured structure."""
        parts = {
            key: self._format_part(builder, key, partial(node.children.get, key))
            for key in node.children
        }
        items = f"{{{', '.join(f'{key!r}: {text}' for key, text in parts.items())}}}"
        values = "".join(f"{text}, " for text in parts.values())
        match node.kind:
            case "dict" if all(isinstance(key, str) for key in parts):
                return items
            case "dict":
                function, args = "restore_dict", f"{node.value}, ({values})"
            case "object":
                owner = self._bind_generated_name(builder, node.value, is_callee=False)
                function, args = "restore_instance", f"{owner}, {items}"
            case "structured_array":
                function, args = "restore_structured_array", f"{node.value}, ({values})"
            case "unsupported":
                function, args = "mark_unsupported", repr(node.value)
            case kind:
                template = (
                    "{func}, *{args}, **{keywords}"
                    if kind == "partial"
                    else "{__func__}, {__self__}"
                )
                return (
                    f"{builder.import_member('functools', 'partial')}({template.format_map(parts)})"
                )
        return f"{builder.import_member('tilewright', function)}({args})"

    def _format_binding(
        self,
        builder: _ModuleBuilder,
        name: str,
        value: object,
        attributes: Sequence[str],
        is_callee: bool = True,
    ) -> str:
        """Return the assignment or import statement that binds `name` to `value`."""
        if is_constant(value) or isinstance(value, Leaf | Node) or describe_vectorized(value):
            return f"{name} = {self._create_serializer(builder).serialize(value)}"
        if is_enumeration(type(value)) and isinstance(value, Enum):
            return f"{name} = {self._bind_generated_name(builder, type(value))}.{value.name}"
        if is_enumeration(value):
            return f"from {self._add_enumeration(value)} import members as {name}"
        if isinstance(value, ModuleType):
            module = value.__name__ if is_library(value) else self._add_module(value, attributes)
            return f"import {module} as {name}"
        if (
            isinstance(value, type)
            and list_user_classes(value)
            and not find_class_restriction(value)
        ):
            # `super()` reads `__class__`.
            module, member = self._add_class(value, is_callee and name != "__class__")
        else:
            module, member = find_public_name(value) or self._add_helper(value)
        return f"from {module} import {member} as {name}"

    def _add_enumeration(self, owner: type[Enum]) -> str:
        """Add a module whose variable `members` is `owner`, and return its generated name."""
        if owner not in self._builders:
            builder = _ModuleBuilder(self._generate_module_name(), f"<class {owner.__name__}>")
            values = [(name, member.value) for name, member in owner.__members__.items()]
            arguments = self._create_serializer(builder).serialize((owner.__name__, values))
            builder.text = (
                f"members = {builder.import_member('tilewright', 'restore_enumeration')}{arguments}"
            )
            self._builders[owner] = builder
        return self._builders[owner].module

    def _add_class(self, owner: type, is_callee: bool) -> tuple[str, str]:
        """Add the class `owner`, and return its generated module and class names."""
        usage, name = self._usage, get_class_name(owner)
        usage.has_objects = True
        if is_callee:
            usage.called_classes.update(owner.__mro__)
        if owner not in self._builders:
            builder = _ModuleBuilder(self._generate_module_name(), f"<class {name}>")
            self._builders[owner] = builder
            reference = f"{name}#{len(self.classes)}"
            self.classes[format_class_key(reference)] = owner
            self._collector.add_guards(create_class_guards(owner))

            def format_variable(namespace: Namespace, key: str) -> str:
                capture = partial(self._collector.capture_variable, namespace, key)
                return self._format_part(builder, key, capture)

            bases = [
                self._bind_generated_name(builder, base, is_callee=False)
                for base in owner.__bases__
                if base is SimpleNamespace or base in list_user_classes(owner)
            ]
            builder.text = ClassWriter(owner, builder.import_member, format_variable).write_source(
                reference,
                bases,
                None if usage.is_reflective else usage.attributes,
                usage.calls_any_class or usage.is_reflective or owner in usage.called_classes,
            )
        return self._builders[owner].module, name

    def _add_helper(self, value: object) -> tuple[str, str]:
        """Add the helper function `value`, and return its generated module and function names."""
        if value is UNBOUND:
            raise SerializationError("has no value yet")
        if not (function := unwrap_function(value)):
            owner = value if isinstance(value, type) else type(value)
            restriction = find_class_restriction(owner) or "which a kernel cannot use"
            reason = f"is {'the class' if owner is value else 'a'} {owner.__name__}, {restriction}"
            if owner is dict:
                reason = "is a dict whose keys are not strings or integers: pass arrays instead"
            raise SerializationError(WRAPPER_REASON if is_wrapper(value) else reason)
        if function not in self._builders:
            try:
                self._builders[function] = self._enqueue_function(
                    function, self._generate_module_name()
                )
            except KernelError as error:
                raise SerializationError(f"cannot be read: {error}") from error
        return self._builders[function].module, self._builders[function].function

    def _add_module(self, module: ModuleType, attributes: Sequence[str]) -> str:
        """Add the members of `module` that are in `attributes`, and return its generated name."""
        if module not in self._builders:
            self._builders[module] = _ModuleBuilder(self._generate_module_name(), module.__name__)
        builder, members = self._builders[module], vars(module)
        # Modules may reference each other cyclically.
        if (module, attributes) not in self._visited:
            self._visited.add((module, attributes))
            for name in attributes:
                self._bind_variable(builder, name, members, attributes)
        return builder.module

    def _generate_module_name(self) -> str:
        if len(self._builders) == MAX_MODULES:
            raise SerializationError(f"exceeds the limit of {MAX_MODULES} functions and modules")
        return f"{_PREFIX}module{len(self._builders)}"


def _edit_default(
    parameter: ast.arg, default: ast.expr | None, has_value: bool, name: str
) -> tuple[Span, str]:
    """Return the edit that makes the variable `name` the default, or that removes the default."""
    _, parameter_end = get_span(parameter)
    if not default:
        return (parameter_end, parameter_end), f"={name}"
    return (get_span(default), name) if has_value else ((parameter_end, get_span(default)[1]), "")
