"""Parses a submitted function, and builds its normalised program for given arguments."""

import ast
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from functools import cache
from inspect import Parameter as PythonParameter

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.argument_layouts import ArgumentLayout, apply_layouts
from compiler.frontend.captures import CAPTURES_MODULE, Captures, pass_captured_arrays
from compiler.frontend.interpreter.declared_sizes import bind_declared_sizes
from compiler.frontend.interpreter.frame import Frame
from compiler.frontend.interpreter.functions import Interpreter, InterpreterContext
from compiler.frontend.library.containers.item_types import has_array_items
from compiler.frontend.library.python_builtins import convert_scalar
from compiler.frontend.parameters import create_parameter, finalize_program
from compiler.frontend.structured_arguments import ArgumentBuilder, ArgumentTree
from compiler.frontend.syntax.liveness import get_used_names, walk_scope
from compiler.frontend.syntax.source_module import Source, SourceModule
from compiler.frontend.tensors.container_sites import ContainerRestart, ItemTypeRestart, SiteTable
from compiler.frontend.tensors.heap import get_heap
from compiler.frontend.tensors.ir_builder import Builder, get_builder
from compiler.frontend.tensors.size_constraints import SizeConstraints
from compiler.frontend.tensors.values import (
    NUMBER_TYPES,
    DataSizesRequired,
    FloatTagsRequired,
    IntegerTagsRequired,
    NotStaticError,
    SpecializationRequired,
    Unreachable,
    View,
    is_integer,
    is_scalar,
)
from compiler.ir.nodes import Parameter, Program, SizeSource
from compiler.ir.signature import (
    Argument,
    ArrayType,
    Structure,
    SymbolicType,
    is_literal,
    resolve_types,
)
from compiler.ir.symbolic_sizes import is_symbolic
from compiler.normalize import normalize_program


class ParsedKernel:
    """A parsed function. `captures` are the members of the module `_tw_captures`.

    The array arguments and captures that are not in `layouts` are C-contiguous.
    """

    def __init__(
        self,
        source: Source,
        captures: Mapping[str, Argument] | None = None,
        layouts: Mapping[str, ArgumentLayout] | None = None,
    ) -> None:
        self._module = SourceModule(source)
        self._captures = Captures(captures or {})
        self.captures = self._captures.values
        self.layouts = layouts or {}

        @cache
        def find_module(name: str) -> SourceModule | None:
            if name == CAPTURES_MODULE:
                return self._captures.module
            return SourceModule(source.modules[name], name) if name in source.modules else None

        self._find_module = find_module
        self._function = self._module.get_kernel_function()
        self._class_name, dot, _ = (source.function or "").rpartition(".")
        self.name = self._class_name + dot + self._function.name
        with self._enter_module_scope() as interpreter:
            interpreter.check_decorators(self._function)
            if vararg := self._function.args.vararg:
                raise KernelError(
                    "a kernel cannot take `*args`",
                    self._module.get_position(vararg),
                    "Name each parameter.",
                )
            self._parameters = interpreter.build_signature(
                self._function, lambda default: default
            ).parameters
        self.parameters = list(self._parameters)
        self.keywords_parameter = kwarg.arg if (kwarg := self._function.args.kwarg) else None
        self.keyword_only = [arg.arg for arg in self._function.args.kwonlyargs]
        if duplicates := [name for name in self.parameters if name in self.captures]:
            raise KernelError(f"`{duplicates[0]}` is both a parameter and one of the `captures`")

    @contextmanager
    def _enter_module_scope(self) -> Iterator[Interpreter]:
        with self._catch_recursion_error(), Builder().activate():
            yield self._create_interpreter(None, self._captures.scalar_names)[0]

    def _create_interpreter(
        self, sizes: Mapping[str, int] | None, compiled_in: Set[str]
    ) -> tuple[Interpreter, list[Parameter]]:
        """Return an interpreter, and the parameters of the captures that are not `compiled_in`."""
        context, get_heap().frame = InterpreterContext(self._find_module, sizes), Frame()
        parameters = self._captures.define_members(context, compiled_in)
        return Interpreter(context, self._module), parameters

    @contextmanager
    def _catch_recursion_error(self) -> Iterator[None]:
        try:
            yield
        except RecursionError as error:
            raise KernelError(
                "the kernel is nested too deeply", self._module.get_position(self._function)
            ) from error

    def get_defaults(self, arguments: Mapping[str, object]) -> dict[str, Argument]:
        """Return the default values of the parameters that are missing from `arguments`."""
        values: dict[str, Argument] = {}
        with self._enter_module_scope() as interpreter:
            for name, parameter in self._parameters.items():
                if name in arguments or parameter.default is PythonParameter.empty:
                    continue
                values[name] = interpreter.evaluate(parameter.default)
                if not (isinstance(values[name], NUMBER_TYPES) or is_literal(values[name])):
                    raise KernelError(
                        "a kernel's default must be a number, None, a string or a tuple of these",
                        self._module.get_position(parameter.default),
                    )
        return values

    def bind_arguments(
        self,
        arguments: Mapping[str, Argument],
        declared_types: Mapping[str, SymbolicType],
        sizes: Mapping[str, int],
    ) -> tuple[dict[str, Argument], dict[str, int]]:
        """Return all arguments and sizes, completed from `declared_types`, annotations and
        defaults.
        """
        if unknown_names := [
            name
            for name in (*arguments, *declared_types)
            if name.partition(".")[0] not in self.parameters
        ]:
            raise KernelError(
                f"`{self.name}` has no parameter {', '.join(unknown_names)}; "
                f"its parameters are: {', '.join(self.parameters)}"
            )
        declarations = {name: [declared_type] for name, declared_type in declared_types.items()}
        with self._enter_module_scope() as interpreter:
            for name, parameter in self._parameters.items():
                if isinstance(
                    annotation := interpreter.evaluate_annotation(parameter.annotation),
                    SymbolicType,
                ):
                    declarations.setdefault(name, []).append(annotation)
            symbols = self._find_size_symbols(interpreter)
        array_types = {
            name: argument
            for name, argument in arguments.items()
            if isinstance(argument, ArrayType)
        }
        non_arrays = {
            name: argument for name, argument in arguments.items() if name not in array_types
        }
        if mismatched_names := [name for name in non_arrays if name in declarations]:
            raise KernelError(
                f"`{mismatched_names[0]}` is declared as an array but is not given one"
            )
        types, sizes = resolve_types(declarations, array_types, sizes, symbols)
        named_sizes = {name: sizes[name] for name in self.parameters if name in sizes}
        resolved: dict[str, Argument] = {**named_sizes, **non_arrays, **types}
        bound = self.get_defaults(resolved) | resolved
        if self.keywords_parameter:
            bound.setdefault(self.keywords_parameter, Structure("dict", "()"))
        if missing := [name for name in self.parameters if name not in bound]:
            raise KernelError(
                f"missing arguments: {', '.join(missing)}",
                hint='Give each a type such as "float64[M, N]", or a number.',
            )
        with self._catch_recursion_error():
            names = dict.fromkeys(ArgumentTree(bound).list_names(self.parameters))
        if orphans := [name for name in bound if name not in names]:
            raise KernelError(f"`{orphans[0]}` is not a part of any structured argument")
        return {name: bound[name] for name in names}, sizes

    def _find_size_symbols(self, interpreter: Interpreter) -> set[str]:
        """Return the names of the DaCe size symbols that the function's body uses."""
        if not self._module.imports_dace:
            return set()
        body, symbols = self._function.body, set[str]()
        local_names = {node.arg for node in ast.walk(self._function) if isinstance(node, ast.arg)}
        local_names.update(
            node.id
            for statement in body
            for node in ast.walk(statement)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        for name in get_used_names(*body) - local_names:
            with suppress(KernelError):
                if is_symbolic(value := interpreter.resolve_global(name)):
                    symbols.update(symbol.name for symbol in value.free_symbols)
        return symbols

    def build_program(
        self,
        arguments: Mapping[str, Argument],
        sizes: Mapping[str, int],
        constant_captures: Set[str] = frozenset(),
        pass_count: int | None = None,
        size_hints: Mapping[SizeSource, int] | None = None,
    ) -> Program:
        """Return the normalised program for `arguments` and `sizes`.

        The captured scalars in `constant_captures` are compiled in, as are those that determine a
        loop bound or a shape. The other captures that the program reads follow the function's own
        parameters. With `pass_count`, normalisation stops after that many passes.

        The sources in `size_hints` become run-time sizes with those hints, where the code allows.
        An integer among them is a size only if it determines a loop bound or a shape.
        """
        compiled_in = {
            name for name, argument in arguments.items() if isinstance(argument, bool | np.bool_)
        }
        compiled_in |= constant_captures
        integer_names = {name for name, argument in arguments.items() if is_integer(type(argument))}
        tags_integers = tags_floats = allows_data_sizes = False
        always_compiled_in = frozenset(compiled_in)
        names = [*arguments, *self.captures]

        sites, plain_error = SiteTable(), None

        def interpret_function(constraints: SizeConstraints) -> Program:
            # The shapes in an item type depend on the solution of `constraints`.
            sites.forget_item_types(has_array_items)
            while True:
                builder = Builder(names, tags_integers, tags_floats, constraints)
                builder.allows_data_sizes = allows_data_sizes or sites.is_enabled
                builder.containers.table = sites
                with builder.activate(), suppress(ItemTypeRestart):
                    return self._interpret_function(arguments, sizes, compiled_in)
                sites.count_restart()

        def run_front_end(constraints: SizeConstraints) -> Program:
            with self._catch_recursion_error():
                try:
                    program = interpret_function(constraints)
                except NotStaticError:
                    if constraints.has_new_assumptions or integer_names <= compiled_in:
                        raise
                    # Dependences on integer parameters are not tracked through branches.
                    raise SpecializationRequired(frozenset(integer_names)) from None
                if constraints.has_new_assumptions:
                    return program
                program = apply_layouts(program, self.layouts)
                return pass_captured_arrays(normalize_program(program, pass_count))

        while True:
            try:
                constraints = _create_constraints(arguments, size_hints or {}, compiled_in)
                program = constraints.run_to_fixed_point(run_front_end)
                break
            except SpecializationRequired as request:
                compiled_in |= request.names
            except ContainerRestart:
                sites.count_restart()
            except (DataSizesRequired, KernelError) as error:
                if sites.is_enabled:
                    raise error if sites.is_used else plain_error or error from None
                if isinstance(error, DataSizesRequired | NotStaticError) and not allows_data_sizes:
                    allows_data_sizes = True
                elif sites.is_relevant:
                    sites.is_enabled, plain_error = True, error
                else:
                    raise
                compiled_in = set(always_compiled_in)
            except IntegerTagsRequired:
                tags_integers = True
                sites.forget_item_types()
            except FloatTagsRequired:
                tags_floats = True
                sites.forget_item_types()
        # With containers enabled, an error in a loop is left to run time.
        if plain_error and not sites.is_used:
            raise plain_error
        return program

    def _interpret_function(
        self, arguments: Mapping[str, Argument], sizes: Mapping[str, int], compiled_in: set[str]
    ) -> Program:
        interpreter, captured_parameters = self._create_interpreter(sizes, compiled_in)
        parameters, values, arrays = [], {}, []
        for name, argument in arguments.items():
            if isinstance(argument, Structure):
                continue
            parameter, value = create_parameter(name, argument, name in compiled_in)
            parameters.append(parameter)
            declaration = self._parameters.get(name)
            annotation = interpreter.evaluate_annotation(
                declaration.annotation if declaration else None
            )
            values[name] = (
                convert_scalar(annotation, value)
                if isinstance(annotation, type) and is_scalar(value)
                else value
            )
            if isinstance(value, View):
                declared_type = annotation if isinstance(annotation, SymbolicType) else None
                arrays.append((declared_type, value.shape))
        get_builder().position = self._module.get_position(self._function)
        interpreter.context.sizes = bind_declared_sizes(arrays, sizes)
        last_return = max(
            (node for node in walk_scope(self._function.body) if isinstance(node, ast.Return)),
            key=lambda node: node.lineno,
            default=self._function,
        )
        argument_builder = ArgumentBuilder(arguments, values, interpreter.resolve_dotted_name)
        with interpreter.locate_errors(self._function):
            if self._class_name:
                owner = interpreter.resolve_global(self._class_name)
                interpreter.context.globals[self._module, "__class__"] = owner
            values = {name: argument_builder.build_value(name) for name in self.parameters}
        with interpreter.locate_errors(last_return):
            try:
                value = interpreter.interpret_call(self._function, values)
            except Unreachable:
                raise KernelError("the kernel fails on every path") from None
            get_builder().position = self._module.get_position(last_return)
            return finalize_program(
                parameters + captured_parameters, value, argument_builder.objects
            )


def _create_constraints(
    arguments: Mapping[str, Argument], hints: Mapping[SizeSource, int], compiled_in: Set[str]
) -> SizeConstraints:
    examples = {}
    for source in hints:
        argument = arguments[source.name]
        if isinstance(argument, ArrayType) and source.axis is not None:
            examples[source] = argument.shape[source.axis]
        elif isinstance(argument, int | np.integer) and source.name in compiled_in:
            examples[source] = int(argument)
    return SizeConstraints.from_hints(hints, examples)
