"""Analyses a kernel request into its normalised program."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compiler.codegen.manifest import get_abi_scalars
from compiler.errors import KernelError
from compiler.frontend.argument_layouts import ArgumentLayout
from compiler.frontend.onnx.model import MAX_STATIC_VALUES, Model
from compiler.frontend.parsed_kernel import ParsedKernel
from compiler.frontend.syntax.source_module import Source
from compiler.ir.dtypes import load_dtype
from compiler.ir.nodes import Program, SizeSource
from compiler.ir.signature import (
    LITERAL,
    Argument,
    ArrayType,
    Structure,
    SymbolicType,
    get_type_name,
    parse_literal,
    parse_scalar,
)
from compiler.key_text import hash_key_text
from compiler.target import Target
from storage.errors import NotFound
from storage.uploads import UploadStore
from tilewright.abi.argument_structures import STRUCTURE_KINDS
from tuner.analysis.captures import (
    check_captured_examples,
    embed_captures,
    generalize_program,
    parse_captures,
)
from tuner.analysis.example_data import read_example_arguments, read_example_values
from tuner.analysis.examples import (
    Example,
    choose_main_example,
    find_varying_sizes,
    prefix_errors_with_example,
    split_example_data,
)
from tuner.analysis.onnx_uploads import UploadedModel, load_uploaded_model
from tuner.analysis.size_hints import (
    encode_size_hints,
    parse_size_hints,
    read_size,
)
from tuner.analysis.structural_key import StructuralKey
from tuner.requests import (
    ArgumentSpec,
    BuildRequest,
    Caller,
    KernelRequest,
    KernelSource,
    SpaceRequest,
    TypedScalar,
)
from workers.runner import ExampleCall, JobSpec

if TYPE_CHECKING:
    from search_spaces.space import SearchSpace


@dataclass(frozen=True)
class AnalyzedKernel:
    """A normalised program and its arguments. Sources that normalise alike share a `fingerprint`.

    `arguments` and `sizes` are those of the one of `all_examples` for which `program` was built.
    `examples` is the file of their data. `source_hints` has the requested run-time sizes, and
    those that differ among the examples.

    `specialized_fingerprints` are those of the program with captured values compiled in. A recipe
    that is stored under one of them is also served for this program, if it applies.
    """

    function: str
    program: Program
    fingerprint: str
    structural_key: StructuralKey
    arguments: dict[str, Argument]
    sizes: dict[str, int]
    all_examples: list[Example]
    examples: Path | None
    weights: Path | None = None
    captures: Mapping[str, Argument] = field(default_factory=dict)
    specialized_fingerprints: tuple[str, ...] = ()
    source_hints: Mapping[SizeSource, int] = field(default_factory=dict)

    @property
    def runtime_sizes(self) -> dict[str, int | list[int | None]]:
        """`source_hints` in request format."""
        return encode_size_hints(self.source_hints, self.arguments)

    @property
    def signature(self) -> dict[str, str]:
        return {
            parameter.name: parameter.type
            if parameter.value is None
            else f"{parameter.type} = {parameter.value}"
            for parameter in self.program.parameters
            if parameter.name not in self.captures
        }

    @property
    def weights_hash(self) -> str | None:
        return self.weights.name if self.weights else None

    @property
    def argument_specs(self) -> dict[str, str | TypedScalar]:
        return encode_arguments(self.arguments)

    @property
    def size_values(self) -> list[int]:
        """The example's value of each run-time size of `program`."""
        return [read_size(self.arguments, source) for source in self.program.sizes.sources]

    @property
    def size_hints(self) -> tuple[int, ...]:
        """The hint of each run-time size. `fingerprint` does not depend on them."""
        return tuple(symbol.hint for symbol in self.program.sizes.symbols)

    @property
    def calls(self) -> list[ExampleCall]:
        return [
            ExampleCall(self._read_scalars(example), example.read_sizes(self.program))
            for example in self.all_examples
        ]

    def _read_scalars(self, example: Example) -> list[np.generic]:
        parameters, values = get_abi_scalars(self.program), {**example.arguments, **self.captures}
        return [
            load_dtype(parameter.dtype).type(values[parameter.name]) for parameter in parameters
        ]

    def create_space(self, request: SpaceRequest, target: Target) -> SearchSpace:
        # The service's own process needs the sketches only for a job.
        from search_spaces.space import SearchSpace

        return SearchSpace(
            self.program,
            target,
            request.space,
            request.constraints,
            self.sizes,
            request.allowed_libraries,
        )

    def create_job_spec(
        self, target: Target, seed: int, directory: Path, caller: Caller | None = None
    ) -> JobSpec:
        gpu = caller.gpu if caller else ""
        return JobSpec(
            self.program, target, self.calls, self.examples, seed, directory, self.weights, gpu
        )


def parse_kernel(
    kernel: KernelSource, layouts: Mapping[str, ArgumentLayout] | None = None
) -> ParsedKernel:
    modules = {
        name: Source(module.source, None, module.filename, module.first_line)
        for name, module in kernel.modules.items()
    }
    source = Source(kernel.source, kernel.function, kernel.filename, kernel.first_line, modules)
    return ParsedKernel(source, parse_captures(kernel), layouts)


@contextmanager
def _convert_not_found() -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        raise KernelError(str(error)) from error


def load_model(kernel: KernelSource, uploads: UploadStore) -> UploadedModel | None:
    """Return the uploaded model that `kernel` names, or None for Python source."""
    filename = "model.onnx" if kernel.filename == "<kernel>" else kernel.filename
    with _convert_not_found():
        return load_uploaded_model(uploads, kernel.model, filename) if kernel.model else None


def analyze_kernel(
    request: KernelRequest, uploads: UploadStore, previous: AnalyzedKernel | None = None
) -> AnalyzedKernel:
    """Parse the request's kernel, bind its arguments, and build its normalised program.

    `previous` is the analysis of the same request without `data`. It is reused if the data gives
    the same arguments.
    """
    uploaded = load_model(request.kernel, uploads)
    layouts = _parse_layouts(request)
    kernel = uploaded.model if uploaded else parse_kernel(request.kernel, layouts)
    with _convert_not_found():
        path = uploads.get_path(request.data) if request.data else None
    examples = read_example_arguments(path) if path else {}
    for name in uploaded.model.graph.static_inputs if uploaded else ():
        example = examples.get(name)
        if path and isinstance(example, ArrayType) and prod(example.shape) <= MAX_STATIC_VALUES:
            examples[name] = read_example_values(path, name)
    captures = kernel.captures if isinstance(kernel, ParsedKernel) else {}
    specs = request.list_examples()
    all_examples = []
    for index, data in enumerate(split_example_data(examples, len(specs))):
        with prefix_errors_with_example(index, len(specs)):
            all_examples.append(_bind_example(kernel, captures, *specs[index], data))
    # Equality would confuse 1 with 1.0 and True.
    if previous and not uploaded and repr(previous.all_examples) == repr(all_examples):
        return replace(previous, examples=path)
    hints = find_varying_sizes(all_examples) | parse_size_hints(request, all_examples[0].arguments)
    # The order of the hints numbers the sizes, and so is part of the fingerprint.
    size_hints = {
        source: hints[source] for source in all_examples[0].size_values if source in hints
    }

    def build_program(example: Example) -> Program:
        if isinstance(kernel, Model):
            return kernel.build_program(example.arguments, example.sizes, size_hints=size_hints)
        return kernel.build_program(
            example.arguments, example.sizes, captures.keys(), size_hints=size_hints
        )

    main_example, specialized_program = choose_main_example(all_examples, build_program)
    arguments, sizes, program = main_example.arguments, main_example.sizes, specialized_program
    if isinstance(kernel, ParsedKernel):
        program = generalize_program(kernel, arguments, sizes, size_hints, specialized_program)
        # The examples were checked against the sizes of `specialized_program`.
        if len(all_examples) > 1 and program.sizes != specialized_program.sizes:
            program = specialized_program
    programs = [program, *([specialized_program] if program is not specialized_program else [])]
    if embedded_source := embed_captures(request.kernel):
        with suppress(KernelError):
            programs.append(
                parse_kernel(embedded_source, layouts).build_program(
                    arguments, sizes, captures.keys(), size_hints=size_hints
                )
            )
    fingerprint, *specialized_fingerprints = dict.fromkeys(map(hash_key_text, programs))
    return AnalyzedKernel(
        kernel.name,
        program,
        fingerprint,
        # The structural key must not depend on which scalars are passed at run time.
        StructuralKey.from_program(specialized_program),
        arguments,
        sizes,
        all_examples,
        path,
        uploaded.weights if uploaded else None,
        captures,
        tuple(specialized_fingerprints),
        size_hints,
    )


def _parse_layouts(request: KernelRequest) -> dict[str, ArgumentLayout]:
    layouts = request.layouts if isinstance(request, BuildRequest) else {}
    if layouts and (request.kernel.model or request.target.startswith("cuda")):
        raise KernelError("`layouts` applies only to Python source on a CPU")
    return {name: ArgumentLayout(layout.axes, layout.gaps) for name, layout in layouts.items()}


def _bind_example(
    kernel: ParsedKernel | Model,
    captures: Mapping[str, Argument],
    specs: Mapping[str, ArgumentSpec],
    sizes: Mapping[str, int],
    data: Mapping[str, Argument],
) -> Example:
    """Return the example that a request's `specs` and `sizes` describe, with its example `data`."""
    check_captured_examples(captures, data)
    declared_types = {}
    concrete_arguments = {name: example for name, example in data.items() if name not in captures}
    for name, spec in specs.items():
        try:
            if isinstance(spec, str):
                declared_types[name] = SymbolicType.parse(spec)
                if not isinstance(example := concrete_arguments.get(name), ArrayType | None):
                    concrete_arguments[name] = ArrayType(np.asarray(example).dtype.name, ())
            else:
                concrete_arguments[name] = (
                    _decode_scalar(spec) if isinstance(spec, TypedScalar) else spec
                )
        except KernelError as error:
            raise KernelError(f"argument `{name}`: {error.reason}", hint=error.hint) from error
    return Example(*kernel.bind_arguments(concrete_arguments, declared_types, sizes))


def encode_arguments(arguments: Mapping[str, Argument]) -> dict[str, str | TypedScalar]:
    """Return `arguments` in request format, which need no example data."""
    return {
        name: str(argument) if isinstance(argument, ArrayType) else encode_scalar(argument)
        for name, argument in arguments.items()
    }


def encode_scalar(value: object) -> TypedScalar:
    """Return a scalar, a literal or the node of a structure in request format."""
    if isinstance(value, Structure):
        return TypedScalar(type=value.kind, value=value.value)
    if isinstance(value, str | tuple | None):
        return TypedScalar(type=LITERAL, value=ast.unparse(ast.Constant(value)))  # type: ignore[arg-type]
    number = value.item() if isinstance(value, np.generic) else value
    return TypedScalar(
        type=get_type_name(type(value)),
        value=number if isinstance(number, int | float) else str(number),
    )


def _decode_scalar(spec: TypedScalar) -> Argument:
    if spec.type in STRUCTURE_KINDS:
        return Structure(spec.type, str(spec.value))
    return (
        parse_literal(str(spec.value))
        if spec.type == LITERAL
        else parse_scalar(spec.type, spec.value)
    )
