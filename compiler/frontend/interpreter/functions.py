"""Interprets function calls by inlining them, and resolves the names that they do not define."""

import ast
import builtins
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cache, partial, reduce
from inspect import Parameter, Signature

from compiler.errors import KernelError, SourcePosition
from compiler.frontend.interpreter.class_definitions import ClassInterpreter
from compiler.frontend.interpreter.declared_sizes import (
    SymbolValues,
    evaluate_symbols,
    infer_symbols,
)
from compiler.frontend.interpreter.decorators import (
    COMPILER_DECORATORS,
    get_declared_semantics,
    get_semantics,
)
from compiler.frontend.interpreter.frame import Frame
from compiler.frontend.interpreter.statements import StatementInterpreter
from compiler.frontend.library import intrinsics, refusals, registry, sources
from compiler.frontend.library.dace import IMPLICIT_IMPORTS
from compiler.frontend.library.dicts import Dict
from compiler.frontend.numba.declarations import call_dispatcher
from compiler.frontend.numba.ufuncs import call_ufunc
from compiler.frontend.syntax.dace_tasklets import Memlet, convert_map_to_loop, get_indexed_names
from compiler.frontend.syntax.jump_elimination import RESULT_VARIABLE, eliminate_jumps
from compiler.frontend.syntax.liveness import Liveness, get_assigned_names
from compiler.frontend.syntax.source_module import Source, SourceModule, resolve_import_name
from compiler.frontend.syntax.star_imports import check_not_rebound, exports_name
from compiler.frontend.tensors.casts import as_truth_value
from compiler.frontend.tensors.container_identity import Container, refresh_lists
from compiler.frontend.tensors.heap import get_heap, list_objects, restore_object
from compiler.frontend.tensors.ir_builder import CALL_STEPS, STATEMENT_STEPS, get_builder
from compiler.frontend.tensors.materialization import assign_array, materialize_value
from compiler.frontend.tensors.semantics import NATIVE_SEMANTICS, PYTHON_SEMANTICS, Semantics
from compiler.frontend.tensors.values import (
    Function,
    List,
    MaybeUnbound,
    QualifiedName,
    Unknown,
    Value,
    View,
    get_buffers,
    is_array,
)
from compiler.ir.signature import SymbolicType
from compiler.ir.symbolic_sizes import build_symbol, is_symbolic

MAX_CALL_DEPTH = 24

_IMPLICIT_IMPORTS = {"np": "numpy", "numpy": "numpy", "math": "math", "dace": "dace"}
_NO_LIVENESS = Liveness([], [])


class LibraryModule(SourceModule):
    """Built-in functions written in the kernel language. Their errors point at the call site."""

    def get_position(self, node: ast.AST) -> SourcePosition:
        return get_builder().position or super().get_position(node)


@cache
def _parse_source_module(module_name: str) -> LibraryModule:
    return LibraryModule(Source(sources.read_source_module(module_name)))


def _load_library_function(module_name: str, name: str) -> Function:
    context = InterpreterContext(lambda _: None, {})
    function: Function = Interpreter(context, _parse_source_module(module_name)).resolve_global(
        name
    )
    return function


sources.register_function_loader(_load_library_function)


class InterpreterContext:
    """The state that all functions share during one interpretation of a kernel."""

    def __init__(
        self, find_module: Callable[[str], SourceModule | None], sizes: SymbolValues | None
    ) -> None:
        self.find_module = find_module
        # None outside any function, where size symbols stay symbolic.
        self.sizes = sizes
        self.globals: dict[tuple[SourceModule, str], Value] = {}
        self.bodies: dict[ast.AST, tuple[list[ast.stmt], Liveness]] = {}

    @contextmanager
    def use_sizes(self, sizes: SymbolValues | None) -> Iterator[None]:
        previous, self.sizes = self.sizes, sizes
        try:
            yield
        finally:
            self.sizes = previous


class Interpreter(StatementInterpreter):
    """The abstract interpreter for one scope of a module."""

    def __init__(
        self,
        context: InterpreterContext,
        module: SourceModule,
        frame: Frame | None = None,
        liveness: Liveness = _NO_LIVENESS,
    ) -> None:
        super().__init__(module, frame or Frame(), liveness)
        self.context = context

    def resolve_global(self, name: str) -> Value:
        return self._substitute_sizes(self._load_global(self.module, name))

    def resolve_member(self, owner: QualifiedName, name: str) -> Value:
        if module := self.context.find_module(owner.name):
            if module.find_binding(name):
                return self._substitute_sizes(self._load_global(module, name))
            for imported_module in module.star_imported_modules:
                if exports_name(
                    self.context.find_module, imported_module, name, frozenset([owner.name])
                ):
                    return self.resolve_member(QualifiedName(imported_module), name)
        package, _, module_name = owner.name.rpartition(".")
        if package == sources.PACKAGE and isinstance(self.module, LibraryModule):
            if module_name == "intrinsics":
                return Function(getattr(intrinsics, name))
            return self._load_global(_parse_source_module(module_name), name)
        qualified_name = f"{owner.name}.{name}"
        defining_module = sources.get_source_functions(owner.name).get(name)
        if defining_module and qualified_name not in registry.FUNCTIONS:
            function = self._load_global(_parse_source_module(defining_module), name)
            return replace(function, name=qualified_name)
        return registry.resolve_qualified_name(qualified_name)

    def resolve_dotted_name(self, name: str) -> Value:
        """Return the value of `name`, which starts with a global or the name of a module."""
        root, *attributes = name.split(".")
        is_module = attributes and not self.module.find_binding(root)
        value = QualifiedName(root) if is_module else self.resolve_global(root)
        return reduce(self._evaluate_attribute, attributes, value)

    def resolve_import(self, name: str) -> Value:
        owner, _, member_name = name.rpartition(".")
        return (
            self.resolve_member(QualifiedName(owner), member_name) if owner else QualifiedName(name)
        )

    def _load_global(self, module: SourceModule, name: str) -> Value:
        values, key = self.context.globals, (module, name)
        if key not in values:
            if not (statement := module.find_binding(name)):
                return self._resolve_undeclared(name)
            check_not_rebound(self.context.find_module, module, name, statement)
            values[key] = Unknown("it is defined in terms of itself")
            try:
                with (
                    get_builder().enter_prologue(),
                    get_builder().use_semantics(PYTHON_SEMANTICS),
                    self.context.use_sizes(None),
                    get_heap().create_constants(Frame()),
                    get_builder().containers.define_global(),
                ):
                    values[key] = refresh_lists(
                        Interpreter(self.context, module)._evaluate_definition(name, statement)
                    )
            except BaseException:
                del values[key]
                raise
            get_builder().aliases.read_only.update(get_buffers(values[key]))
        value = values[key]
        if isinstance(value, Unknown):
            raise KernelError(f"cannot use `{name}`: {value.reason}")
        is_mutable = (
            get_buffers(value) or isinstance(value, List | Container) or list_objects(value)
        )
        if is_mutable and name in module.mutable_names:
            raise KernelError(
                f"cannot use `{name}`: the file may change it after assigning it",
                hint="Pass it as an argument, or compute it in one function.",
            )
        return value

    def _evaluate_definition(self, name: str, statement: ast.stmt) -> Value:
        with self.locate_errors(statement):
            match statement:
                case ast.FunctionDef():
                    return self._define_function(statement)
                case ast.ClassDef():
                    return ClassInterpreter(self, statement, self.create_function).create_class()
                case ast.Import() | ast.ImportFrom():
                    return self.resolve_import(resolve_import_name(statement, name))
            interpreter = Interpreter(self.context, self.module)
            interpreter.interpret_block([statement])
            return interpreter.frame[name]

    def _resolve_undeclared(self, name: str) -> Value:
        for owner in self.module.star_imported_modules:
            if exports_name(self.context.find_module, owner, name):
                return self.resolve_member(QualifiedName(owner), name)
        if name in (self.context.sizes or ()):
            return build_symbol(name)
        if name in _IMPLICIT_IMPORTS:
            return QualifiedName(_IMPLICIT_IMPORTS[name])
        if hasattr(builtins, name):
            return registry.resolve_qualified_name(f"builtins.{name}")
        if self.module.imports_dace and name in IMPLICIT_IMPORTS:
            return QualifiedName(IMPLICIT_IMPORTS[name])
        near_name = refusals.find_near_name(name, {*self.frame.visible_names, *self.module.names})
        raise KernelError(
            f"`{name}` is not defined", hint=f"Did you mean `{near_name}`?" if near_name else ""
        )

    def _substitute_sizes(self, value: Value) -> Value:
        sizes = self.context.sizes
        if sizes is None or not (isinstance(value, tuple) or is_symbolic(value)):
            return value
        if isinstance(value, tuple):
            return type(value)(map(self._substitute_sizes, value))
        return evaluate_symbols(value, sizes)

    def evaluate_annotation(self, node: ast.expr | None) -> SymbolicType | type | None:
        """Return the array type or NumPy scalar type that an annotation declares, else None."""
        match node:
            case ast.Constant(str(text)):
                with self.locate_errors(node):
                    return SymbolicType.parse(text) if SymbolicType.is_type_text(text) else None
            case ast.expr() if self.module.imports_dace:
                try:
                    with self.context.use_sizes(None):
                        value = self.evaluate(node)
                except KernelError:
                    if isinstance(node, ast.Subscript) and isinstance(
                        self.evaluate_annotation(node.value), type
                    ):
                        raise
                    return None
                is_numpy = isinstance(value, type) and value.__module__ == "numpy"
                return value if is_numpy or isinstance(value, SymbolicType) else None
        return None

    def build_signature(
        self, node: ast.FunctionDef | ast.Lambda, evaluate: Callable[[ast.expr], object]
    ) -> Signature:
        """Return the signature of `node`, with `evaluate` applied to each default."""
        args = node.args
        positional = args.posonlyargs + args.args
        defaults = dict(zip(positional[::-1], args.defaults[::-1], strict=False)) | dict(
            zip(args.kwonlyargs, args.kw_defaults, strict=True)
        )
        groups = (
            (args.posonlyargs, Parameter.POSITIONAL_ONLY),
            (args.args, Parameter.POSITIONAL_OR_KEYWORD),
            ([args.vararg] if args.vararg else [], Parameter.VAR_POSITIONAL),
            (args.kwonlyargs, Parameter.KEYWORD_ONLY),
            ([args.kwarg] if args.kwarg else [], Parameter.VAR_KEYWORD),
        )
        parameters = [
            Parameter(
                arg.arg,
                kind,
                default=evaluate(default) if (default := defaults.get(arg)) else Parameter.empty,
                annotation=arg.annotation,
            )
            for group, kind in groups
            for arg in group
        ]
        try:
            return Signature(parameters)
        except ValueError as error:
            raise KernelError(
                "two parameters have the same name", self.module.get_position(node)
            ) from error

    def check_decorators(self, node: ast.FunctionDef) -> Semantics | None:
        """Reject unknown decorators, and return the semantics that the others select, if any."""
        semantics = None
        for decorator in node.decorator_list:
            try:
                callee = self.evaluate_callee(decorator)
            except KernelError:
                callee = None
            if not (isinstance(callee, QualifiedName) and callee.name in COMPILER_DECORATORS):
                raise KernelError(
                    f"`{node.name}` has a decorator that may change what it does",
                    self.module.get_position(decorator),
                    "Submit the plain function.",
                )
            with self.locate_errors(decorator):
                semantics = get_semantics(self.module, callee.name, decorator) or semantics
        return semantics

    def _get_explicit_semantics(self, node: ast.FunctionDef | ast.Lambda) -> Semantics | None:
        """Return the semantics of `node`, or None if it inherits those of the enclosing code."""
        if isinstance(node, ast.FunctionDef) and (semantics := self.check_decorators(node)):
            return semantics
        if self.frame.is_in_function:
            return None
        with self.locate_errors(node):
            return (
                NATIVE_SEMANTICS
                if isinstance(self.module, LibraryModule)
                else get_declared_semantics(self.module)
            )

    def create_function(
        self, node: ast.FunctionDef | ast.Lambda, scope: Frame | None = None
    ) -> Function:
        """Return the function `node`. Its enclosing `scope` is by default the current frame."""
        self._get_explicit_semantics(node)
        # Numba compiles a plain top-level helper too, if it is registered for that.
        enclosing = get_builder().semantics if self.frame.is_in_function else None
        signature = self.build_signature(
            node, lambda default: materialize_value(self.evaluate(default))
        )
        if self.context.sizes is None:
            # A write to a default would persist from one call to the next.
            defaults = tuple(parameter.default for parameter in signature.parameters.values())
            get_builder().aliases.read_only.update(get_buffers(defaults))
        interpreter = Interpreter(self.context, self.module, scope or self.frame)

        def call_function(*args: Value, **keywords: Value) -> Value:
            try:
                bound = signature.bind(*args, **keywords)
            except TypeError as error:
                name = getattr(node, "name", "lambda")
                if isinstance(self.module, LibraryModule):
                    raise refusals.create_call_error(name, signature, keywords, error) from error
                raise KernelError(
                    f"the arguments do not match the signature of `{name}`: {error}"
                ) from error
            bound.apply_defaults()
            if kwarg := node.args.kwarg:
                bound.arguments[kwarg.arg] = Dict.from_items(bound.arguments[kwarg.arg])
            with (
                self.context.use_sizes(interpreter._infer_sizes(signature, bound.arguments)),
                get_builder().use_semantics(enclosing or get_builder().semantics),
            ):
                return interpreter.interpret_call(node, bound.arguments)

        return Function(call_function)

    def _infer_sizes(
        self, signature: Signature, arguments: Mapping[str, Value]
    ) -> SymbolValues | None:
        """Return the sizes, with a DaCe program's symbols solved from the shapes of `arguments`."""
        if (sizes := self.context.sizes) is None or not self.module.imports_dace:
            return sizes
        for name, value in arguments.items():
            declared = self.evaluate_annotation(signature.parameters[name].annotation)
            if isinstance(declared, SymbolicType) and is_array(value):
                sizes = {**sizes, **infer_symbols(declared, value.shape)}
        return sizes

    def interpret_call(
        self, node: ast.FunctionDef | ast.Lambda, arguments: Mapping[str, Value]
    ) -> Value:
        def get_body() -> list[ast.stmt]:
            return (
                node.body
                if isinstance(node.body, list)
                else [ast.copy_location(ast.Return(node.body), node.body)]
            )

        semantics = self._get_explicit_semantics(node) or get_builder().semantics
        if (options := semantics.numba) and semantics is get_builder().semantics:
            # A closure has variables of its own.
            semantics = Semantics(numba=replace(options, locals={}))
        elif options:
            return (call_ufunc if options.is_ufunc else call_dispatcher)(
                options, arguments, partial(self.interpret_closure, get_body, node)
            )
        with get_builder().use_semantics(semantics):
            return self.interpret_closure(get_body, node, arguments)

    def interpret_closure(
        self, body: Callable[[], list[ast.stmt]], owner: ast.AST, arguments: Mapping[str, Value]
    ) -> Value:
        return _get_return_value(self._interpret_body(body, owner, arguments, [RESULT_VARIABLE]))

    def _interpret_body(
        self,
        body: Callable[[], list[ast.stmt]],
        owner: ast.AST,
        arguments: Mapping[str, Value],
        outputs: Collection[str],
    ) -> Frame:
        get_builder().count_steps(CALL_STEPS)
        if owner not in self.context.bodies:
            get_builder().count_steps(
                STATEMENT_STEPS * sum(isinstance(node, ast.stmt) for node in ast.walk(owner))
            )
            statements = eliminate_jumps(body(), owner)
            self.context.bodies[owner] = statements, Liveness(statements, outputs)
        statements, liveness = self.context.bodies[owner]
        frame = Frame([*get_assigned_names(statements), *outputs], self.frame)
        ir_builder = get_builder()
        scopes = ir_builder.aliases.scopes
        caller_state = (ir_builder.position, ir_builder.name_hint)
        if len(scopes) == MAX_CALL_DEPTH:
            raise KernelError(
                f"calls are nested more than {MAX_CALL_DEPTH} deep",
                hint="Write recursion as a loop.",
            )
        scopes.append(frame.get_values)
        try:
            with frame.activate():
                for name, value in arguments.items():
                    frame.bind_variable(name, value)
                if isinstance(owner, ast.FunctionDef):
                    frame.receiver = next(map(frame.read_variable, arguments), None)
                Interpreter(self.context, self.module, frame, liveness).interpret_block(statements)
        finally:
            scopes.pop()
        ir_builder.position, ir_builder.name_hint = caller_state
        return frame

    def interpret_definition(self, node: ast.FunctionDef) -> None:
        try:
            decorator = (
                self.evaluate_callee(node.decorator_list[0])
                if len(node.decorator_list) == 1
                else None
            )
        except KernelError:
            decorator = None
        if decorator == QualifiedName("dace.tasklet"):
            self.interpret_tasklet(node.body, node)
        elif decorator in (QualifiedName("dace.map"), QualifiedName("dace.mapscope")):
            self.interpret_closure(
                partial(convert_map_to_loop, node, decorator == QualifiedName("dace.map")), node, {}
            )
        else:
            self.frame.bind_variable(node.name, self._define_function(node))

    def _define_function(self, node: ast.FunctionDef) -> Value:
        """Return the function `node`, under its outermost decorator if that is `np.vectorize`."""
        decorators = node.decorator_list
        if not (decorators and "vectorize" in ast.dump(decorators[0])) or self.evaluate_callee(
            decorators[0]
        ) != QualifiedName("numpy.vectorize"):
            return self.create_function(node)
        plain_node = copy(node)
        plain_node.decorator_list = decorators[1:]
        return registry.call_value(self.evaluate(decorators[0]), self.create_function(plain_node))

    def interpret_tasklet(self, body: list[ast.stmt], owner: ast.AST) -> None:
        memlets = [memlet for statement in body if (memlet := Memlet.from_statement(statement))]
        code = [statement for statement in body if not Memlet.from_statement(statement)]
        indexed = get_indexed_names(code)
        arguments: dict[str, Value] = {}
        # An index may use the inputs above it.
        input_interpreter = Interpreter(self.context, self.module, Frame(parent=self.frame))
        outputs: dict[str, View] = {}
        for memlet in memlets:
            with self.locate_errors(memlet.source):
                value = memlet.evaluate_subset(input_interpreter.evaluate, memlet.name in indexed)
            if not memlet.is_output or memlet.name in indexed:
                arguments[memlet.name] = materialize_value(value)
                input_interpreter.frame.bind_variable(memlet.name, arguments[memlet.name])
            else:
                outputs[memlet.name] = value
        with get_builder().use_semantics(NATIVE_SEMANTICS):
            frame = self._interpret_body(lambda: code, owner, arguments, outputs)
        for name, target in outputs.items():
            output = (
                frame[name]
                if isinstance(frame[name], MaybeUnbound)
                else MaybeUnbound(frame[name], True)
            )
            frame.interpret_branches(
                as_truth_value(output.is_bound),
                partial(assign_array, target, output.value),
                lambda: None,
                [],
            )


def _get_return_value(frame: Frame) -> Value:
    """Return the result. Every path sets it, though the flags that prove so are run-time values."""
    value = frame[RESULT_VARIABLE]
    return restore_object(value.value if isinstance(value, MaybeUnbound) else value)
