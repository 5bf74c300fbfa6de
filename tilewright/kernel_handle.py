"""The client-side handle of a kernel: its source, its parameters and its requests to a service."""

import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from inspect import Parameter
from keyword import iskeyword
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.abi.example_names import format_example_prefix
from tilewright.abi.manifest import parse_manifest
from tilewright.arguments import convert_model_input, describe_argument, is_leaf, parse_argument
from tilewright.errors import KernelError
from tilewright.json_types import Json
from tilewright.local.response_cache import get_cached_response
from tilewright.remote.connection import connect_to_service
from tilewright.remote.host_cpu import describe_caller
from tilewright.remote.verified_builds import request_verified_build
from tilewright.runtime.device_arrays import copy_to_host
from tilewright.sources.captures import Captures
from tilewright.sources.definitions import get_parameters
from tilewright.sources.files import read_file_source
from tilewright.sources.functions import SourceBundle
from tilewright.sources.guards import is_device_array
from tilewright.sources.models import is_model, read_model_source, upload_model
from tilewright.sources.revisions import Revision
from tilewright.sources.structured_arguments import ArgumentStructure
from tilewright.sources.wrappers import get_kernel_function, split_callable

if TYPE_CHECKING:
    from tilewright.remote.client import Client

type KernelLike = Callable[..., Any] | Path

_NO_KEYWORDS: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Kernel:
    """A Python function, a function in a file, or an ONNX model, with its build options.

    `omitted` maps each name in the source whose value was not sent to the reason. `inputs` maps a
    model's parameter names to the service's descriptions of its inputs. For a function, `source` is
    a template that `captures` renders, and `original` is the callable that the user passed.
    Captured scalars are compile-time constants, except for `runtime_scalars`. So are sizes, except
    for `runtime_sizes`, which has the form of that request field. `dynamic` is the option of `jit`.
    `layouts` is that field of a build request.
    `examples` are the arguments of the examples that follow those of a request.

    `bound_args` and `bound_keywords` are those of a bound method or a `partial`. A kernel that is
    specialised for structured arguments has their `structure`, and takes their leaves as its
    arguments. `generic` is then the kernel that it was made from. `classes` are those of results.
    """

    source: Json
    signature: inspect.Signature
    target: str
    sizes: Mapping[str, int]
    omitted: Mapping[str, str]
    inputs: Mapping[str, Json] = field(default_factory=dict)
    libraries: Sequence[str] | None = None
    captures: Captures = field(default_factory=Captures)
    original: Callable[..., Any] | None = None
    runtime_scalars: frozenset[str] = frozenset()
    runtime_sizes: Json = field(default_factory=dict)
    dynamic: bool | None = None
    layouts: Json = field(default_factory=dict)
    examples: Sequence[Mapping[str, Any]] = ()
    bound_args: tuple[Any, ...] = ()
    bound_keywords: Mapping[str, Any] = field(default_factory=dict)
    classes: Mapping[str, type] = field(default_factory=dict)
    structure: ArgumentStructure | None = None
    generic: Kernel | None = None
    revisions: frozenset[tuple[str, Revision]] = frozenset()
    is_frozen: bool = False
    _valid_call_forms: set[tuple[object, ...]] = field(default_factory=set)

    @staticmethod
    def from_source(
        kernel: KernelLike,
        function: str | None,
        target: str,
        sizes: Mapping[str, int] | None,
        libraries: Sequence[str] | None = None,
        dynamic: bool | None = None,
    ) -> Kernel:
        """Return the handle of a callable, a Python file or an ONNX file."""
        inputs, captures, original, classes = {}, Captures(), None, {}
        _, bound_args, bound_keywords = split_callable(kernel)
        if isinstance(kernel, str | os.PathLike):
            source, omitted = read_kernel_file(Path(kernel), function), dict[str, str]()
            description = get_cached_response(source, partial(_fetch_description, source))
            if "model" in source:
                inputs = _index_by_identifier(description["parameters"])
                parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
            else:
                source["function"] = description["name"]
                parameters = list(map(_create_parameter, description["parameters"]))
        elif function is not None:
            raise KernelError(
                f"`function={function!r}` selects a function from a file: omit it for a callable"
            )
        else:
            bundle = SourceBundle(python_function := get_kernel_function(kernel))
            source, omitted = bundle.template, bundle.omitted
            captures, original, classes = bundle.captures, kernel, bundle.classes
            declared_parameters = get_parameters(python_function).values()
            parameters = [
                parameter.replace(annotation=parameter.empty) for parameter in declared_parameters
            ]
        signature = inspect.Signature(parameters)
        return Kernel(
            source,
            signature,
            target,
            dict(sizes or {}),
            omitted,
            inputs,
            libraries,
            captures,
            original,
            dynamic=dynamic,
            bound_args=bound_args,
            bound_keywords=bound_keywords,
            classes=classes,
        )

    def specialize(self, values: tuple[Any, ...]) -> Kernel:
        """Return the kernel for a call with `values`, which is this one if none is structured."""
        if self.inputs or not has_structures(values):
            return self
        if self.is_frozen:
            raise KernelError(
                f"`{self.name}` was pickled for arguments that are not structured: "
                "tune it with these arguments, or pickle a `jit` function"
            )
        function = self.original and get_kernel_function(self.original)
        bundle = SourceBundle(function, self.name_arguments(values))
        modules = self.source["modules"] | bundle.template["modules"]
        return replace(
            self,
            source=bundle.template if function else self.source | {"modules": modules},
            omitted=bundle.omitted,
            captures=bundle.captures,
            classes=bundle.classes,
            structure=bundle.structure,
            generic=self.drop_values(),
            revisions=frozenset(bundle.revisions),
        )

    def refresh(self) -> Kernel:
        """Return a new handle with the current values of everything that the function captures."""
        if self.original is None:
            return self.generic or self
        return Kernel.from_source(
            self.original, None, self.target, self.sizes, self.libraries, self.dynamic
        )

    def freeze(self) -> Kernel:
        """Return a kernel that keeps these captured values, and can be pickled."""
        return replace(self, captures=self.captures.freeze(), original=None, is_frozen=True)

    def drop_values(self) -> Kernel:
        """Return a copy that references no array, for refreshing and binding calls."""
        if self.original is None and not self.structure:
            return self
        structure = self.structure and self.structure.drop_values()
        return replace(self, captures=replace(self.captures, values={}), structure=structure)

    @property
    def template_key(self) -> str:
        """A key that is equal for snapshots that differ only in captured scalars and arrays."""
        structure = [self.structure.nodes, list(self.structure.leaves)] if self.structure else []
        return json.dumps([self.source, *self.captures.variables, *structure])

    @property
    def name(self) -> str:
        return str(self.source.get("function") or Path(self.source["filename"]).stem)

    @cached_property
    def positional_count(self) -> int:
        """The argument count of a call that needs no binding, or -1 if each call needs it."""
        kinds = [parameter.kind for parameter in self.signature.parameters.values()]
        has_keywords = Parameter.KEYWORD_ONLY in kinds or Parameter.VAR_KEYWORD in kinds
        return -1 if has_keywords or self.bound_args or self.bound_keywords else len(kinds)

    @cached_property
    def _defaults(self) -> list[tuple[str, Any]]:
        """Each parameter with its default. That of `**kwargs` is the kind of the parameter."""
        # The service rejects `*args`, and reports its line number.
        return [
            (name, parameter.kind if parameter.kind is Parameter.VAR_KEYWORD else parameter.default)
            for name, parameter in self.signature.parameters.items()
            if parameter.kind is not Parameter.VAR_POSITIONAL
        ]

    def bind_arguments(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any] = _NO_KEYWORDS
    ) -> tuple[Any, ...]:
        """Return the value of each parameter for a call, with defaults applied."""
        # `Signature.bind` is slower than a small kernel, so each call form is validated only once.
        if self.inputs:
            parameter_names = {input_spec["name"]: name for name, input_spec in self.inputs.items()}
            kwargs = {parameter_names.get(name, name): value for name, value in kwargs.items()}
        if self.bound_args or self.bound_keywords:
            args, kwargs = self.bound_args + args, {**self.bound_keywords, **kwargs}
        if (call_form := (len(args), *kwargs)) not in self._valid_call_forms:
            self.signature.bind(*args, **kwargs)
            self._valid_call_forms.add(call_form)
        remaining_defaults = self._defaults[len(args) :]
        values = [kwargs.get(name, default) for name, default in remaining_defaults]
        if remaining_defaults and remaining_defaults[-1][1] is Parameter.VAR_KEYWORD:
            names = dict(remaining_defaults[:-1])
            values[-1] = {name: value for name, value in kwargs.items() if name not in names}
        return (*args, *values)

    def name_arguments(self, values: tuple[Any, ...]) -> dict[str, Any]:
        """Return `values` by parameter name. A model's are converted and keyed by input name."""
        if self.structure:
            return dict(zip(self.structure.leaves, values, strict=True))
        if self.inputs:
            pairs = zip(self.inputs.values(), values, strict=True)
            return {
                input_spec["name"]: convert_model_input(input_spec, value)
                for input_spec, value in pairs
            }
        return {name: value for (name, _), value in zip(self._defaults, values, strict=False)}

    def bind_examples(self, args: tuple[Any, ...]) -> dict[str, Any]:
        """Return the example arguments and the captured arrays, by name.

        The kernel must be that of `specialize_example(args)`.
        """
        if self.structure:
            arguments = {name: copy_to_host(leaf) for name, leaf in self.structure.leaves.items()}
        else:
            arguments = self.name_arguments(tuple(map(copy_to_host, self._bind_example(args))))
        return arguments | {
            name: copy_to_host(array) for name, array in self.captures.arrays.items()
        }

    def specialize_example(self, args: tuple[Any, ...]) -> Kernel:
        return self.specialize(self._bind_example(args))

    def _bind_example(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Examples are positional, so those after the positional parameters bind to keywords."""
        parameters = self.signature.parameters
        keywords = {
            name: value
            for (name, _), value in zip(self._defaults[len(self.bound_args) :], args, strict=False)
            if parameters[name].kind is Parameter.KEYWORD_ONLY
        }
        try:
            return self.bind_arguments(args[: len(args) - len(keywords)], keywords)
        except TypeError as error:
            raise KernelError(
                f"the example arguments do not match `{self.name}`: {error}"
            ) from error

    def create_request(self, arguments: Mapping[str, Any]) -> Json:
        """Return the request body that describes this kernel called with `arguments`.

        `arguments` may include captured values, and must include a host array for each captured
        device array.
        """
        nodes = self.structure.nodes if self.structure else {}
        optional_fields = {
            "runtime_sizes": self.runtime_sizes,
            "examples": list(map(self._describe_arguments, self.examples)),
        }
        return {
            "kernel": self.captures.render(self.source, arguments, self.runtime_scalars),
            "arguments": nodes | self._describe_arguments(arguments),
            "sizes": self.sizes,
            "target": self.target,
            "libraries": self.libraries,
            "caller": describe_caller(self.target),
        } | {name: value for name, value in optional_fields.items() if value}

    def collect_example_data(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return `arguments` and those of `examples`, by their names in an `.npz` file."""
        return {
            format_example_prefix(index) + name: value
            for index, example in enumerate([arguments, *self.examples])
            for name, value in example.items()
        }

    def _describe_arguments(self, arguments: Mapping[str, Any]) -> Json:
        return {
            name: describe_argument(name, value)
            for name, value in arguments.items()
            if name not in self.captures.variables
        }

    def request_build(self, arguments: Mapping[str, Any], recipe: Any = None) -> Json:
        """Return the build response for `arguments`, from the response cache if possible."""
        body = self.create_request(arguments) | {"recipe": recipe}
        body |= {"layouts": self.layouts} if self.layouts else {}

        def send_request() -> Json:
            with self.open_client(body) as client:
                return request_verified_build(client, body, self.collect_example_data(arguments))

        # CUDA builds are not cached, because the request does not identify the GPU model.
        if self.target.startswith("cuda"):
            return send_request()
        fetch_build = partial(get_cached_response, body, send_request)
        if not self.runtime_sizes:
            return fetch_build()
        # A build that another process requested with other example sizes usually accepts these.
        build = get_cached_response(_erase_example_sizes(body), fetch_build)
        return build if _accepts_sizes(build, arguments) else fetch_build()

    @contextmanager
    def open_client(self, build_body: Json | None = None) -> Iterator[Client]:
        """Yield a client, and add the reason to a `KernelError` about a name in `omitted`."""
        try:
            with open_client_for_source(self.source, build_body) as client:
                yield client
        except KernelError as error:
            for name in re.findall(r"(\w+)`", str(error).partition("\n")[0]):
                if name in self.omitted:
                    message = f"{error}\n`{name}` {self.omitted[name]}."
                    raise KernelError(message, error.line) from None
            raise


def has_structures(values: Iterable[Any]) -> bool:
    return not all(is_leaf(value) or is_device_array(value) for value in values)


def read_kernel_file(path: Path, function: str | None) -> Json:
    """Return the `kernel` field of a request for a Python or ONNX file."""
    return (read_model_source if is_model(path) else read_file_source)(path, function)


@contextmanager
def open_client_for_source(source: Json, build_body: Json | None = None) -> Iterator[Client]:
    """Yield a client, after uploading the model of `source` if the service lacks it."""
    # A model cannot be built before its upload.
    with connect_to_service(None if "model" in source else build_body) as client:
        if "model" in source and not client.has_upload(source["model"]):
            upload_model(client, source)
        yield client


def _erase_example_sizes(body: Json) -> Json:
    """Return the build request `body` without the example's value of each run-time size."""
    arguments = dict(body["arguments"])
    for name, hints in body["runtime_sizes"].items():
        if isinstance(hints, list):
            dtype, *shape = re.findall(r"\w+", arguments[name])
            arguments[name] = [
                dtype,
                *(hint or size for hint, size in zip(hints, shape, strict=True)),
            ]
        else:
            arguments[name] = arguments[name] | {"value": None}
    return body | {"arguments": arguments}


def _accepts_sizes(build: Json, arguments: Mapping[str, Any]) -> bool:
    """Return whether `build` accepts the shapes and the integers in `arguments`."""
    manifest = parse_manifest(build["manifest"])
    values = [arguments.get(parameter.name) for parameter in manifest.parameters]
    return manifest.read_sizes(values) is not None and all(
        parameter.value in (None, str(value))
        for parameter, value in zip(manifest.parameters, values, strict=True)
        if parameter.name in (build["runtime_sizes"] or ())
    )


def _fetch_description(source: Json) -> Json:
    with open_client_for_source(source) as client:
        return client.function(source)


def _index_by_identifier(inputs: list[Json]) -> dict[str, Json]:
    """Key `inputs` by unique Python identifiers, since an ONNX input name may be any string."""
    inputs_by_identifier: dict[str, Json] = {}
    for input_spec in inputs:
        name = (
            input_spec["name"]
            if input_spec["name"].isidentifier()
            else f"input_{len(inputs_by_identifier)}"
        )
        while iskeyword(name) or name in inputs_by_identifier:
            name += "_"
        inputs_by_identifier[name] = input_spec
    return inputs_by_identifier


def _create_parameter(description: Json) -> Parameter:
    kind = (
        Parameter.KEYWORD_ONLY if description["keyword_only"] else Parameter.POSITIONAL_OR_KEYWORD
    )
    parameter = Parameter(description["name"], kind)
    if default := description["default"]:
        return parameter.replace(default=parse_argument(default["type"], default["value"]))
    return parameter
