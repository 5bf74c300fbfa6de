"""The tuner's request models. They are also the HTTP request bodies, and are stored with jobs."""

from math import inf
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    Tag,
    model_validator,
)
from pydantic_core import PydanticSerializationError

from compiler.scheduling.steps.loop.library import LIBRARIES, LibraryName

DEFAULT_SECONDS = 30.0
MAX_SECONDS = 7 * 24 * 3600
MAX_MODULES = 256
MAX_CAPTURES = 8192
MAX_EXAMPLES = 16
_TYPICAL_TRIAL_SECONDS = 0.5

_EXAMPLE: Any = {
    "kernel": {"source": "def mm(A, B):\n    return A @ B\n"},
    "arguments": {"A": "float64[M, K]", "B": "float64[K, N]"},
    "sizes": {"M": 100, "K": 110, "N": 120},
}

Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
SizeHint = Annotated[StrictInt, Field(ge=1, le=1 << 40)]
SizeValue = Annotated[int, Field(ge=0, le=1 << 48)]
Sizes = Annotated[
    Annotated[SizeValue, Tag("value")]
    | Annotated[list[SizeValue], Field(min_length=1, max_length=MAX_EXAMPLES), Tag("list")],
    Discriminator(lambda sizes: "list" if isinstance(sizes, list) else "value"),
]
SamplerName = Literal["tilewright", "tpe", "random"]


def _to_lowercase(name: object) -> object:
    return name.lower() if isinstance(name, str) else name


class Request(BaseModel):
    model_config = ConfigDict(
        # A process uses few of the models, and building all would delay a kernel's first call.
        defer_build=True,
        extra="forbid",
        use_attribute_docstrings=True,
        ser_json_inf_nan="strings",
    )

    @model_validator(mode="after")
    def _check_serializable(self) -> Self:
        try:
            self.model_dump_json()
        except PydanticSerializationError:
            raise ValueError("the body has invalid Unicode or is nested too deeply") from None
        return self


class ModuleSource(Request):
    source: str
    """Python text. It is parsed, never executed."""
    filename: str = Field(default="<kernel>", max_length=4096)
    """For error messages."""
    first_line: int = Field(default=1, ge=0)
    """The number of the source's first line in that file."""


class Capture(Request):
    """A read-only array or a scalar from outside the function, which is read at each call."""

    type: str
    """An array type such as `float32[3, 3]`, or a scalar type such as `float`."""
    value: StrictBool | StrictInt | StrictFloat | StrictStr | None = None
    """A scalar's present value. It is compiled in if it shapes the program."""
    content: str | None = None
    """An array's present bytes, in C order and base 64. An export embeds them."""


class KernelSource(ModuleSource):
    source: str = ""
    """Python text. It is parsed, never executed."""
    model: Hash | None = None
    """In place of the source, the hash of an uploaded `.onnx` file."""
    function: str | None = None
    """May be left out when the source has one function."""
    modules: dict[Annotated[str, Field(max_length=256)], ModuleSource] = Field(
        default={}, max_length=MAX_MODULES
    )
    """The texts that the source, and they, may import, by their dotted names."""
    captures: dict[Annotated[str, Field(max_length=256)], Capture] = Field(
        default={}, max_length=MAX_CAPTURES
    )
    """The members of the module `_tw_captures`, which those texts may import."""

    @model_validator(mode="after")
    def _check_source_or_model(self) -> Self:
        if self.model and (self.source or self.function or self.modules or self.captures):
            raise ValueError("a `model` has no `source`, `function`, `modules` or `captures`")
        if not (self.model or "source" in self.model_fields_set):
            raise ValueError("give a `source` or a `model`")
        return self


class TypedScalar(Request):
    type: str
    """A NumPy scalar type such as `float32`, or a Python one such as `float`, or `literal`."""
    value: StrictBool | StrictInt | StrictFloat | StrictStr
    """A number, or text: "inf", "1+2j", or for a literal "None", "'same'" or "(3, 4)"."""


ArgumentSpec = (
    StrictBool
    | StrictInt
    | Annotated[StrictFloat, Field(allow_inf_nan=False)]
    | StrictStr
    | TypedScalar
)


class Caller(Request):
    machine: str
    """As `uname -m` gives it."""
    model: str = ""
    """The CPU's model name."""
    features: list[str] = []
    """Its flags in /proc/cpuinfo."""
    gpu: str = Field(default="", max_length=100)
    """The first entry of its `CUDA_VISIBLE_DEVICES`. It selects among the service's own GPUs."""


class KernelRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    kernel: KernelSource
    arguments: dict[str, ArgumentSpec] = {}
    """For each parameter a type such as `float32[N, N + 2]`, a number, or a typed scalar."""
    examples: list[dict[str, ArgumentSpec]] = Field(
        default=[], max_length=MAX_EXAMPLES - 1, exclude_if=not_
    )
    """Further examples: for each, the `arguments` that differ. A size that differs is read at
    each call. In `data`, the names of the first of these start with `1/`, and so on.
    """
    sizes: dict[str, Sizes] = {}
    """The values of the symbols in shapes. A list has a value for each example."""
    runtime_sizes: dict[str, SizeHint | list[SizeHint | None]] = Field(default={}, exclude_if=not_)
    """The sizes that are read at each call, and for each the typical value to optimise for.

    By parameter: a value or null for each axis of an array, or one value for an integer.
    """
    data: Hash | None = None
    """The hash of an uploaded `.npz` file that holds example arguments by name."""
    target: str = "cpu"
    """`cpu`, `cuda` or a worker's exact target. For source alone, also `cpu:neon`, `cuda:sm_90`."""
    caller: Caller | None = None
    """The CPU that is to run the code. With it, `cpu` means the workers that are most like it."""

    @model_validator(mode="after")
    def _check_example_count(self) -> Self:
        counts = {
            f"`{name}`": len(sizes) for name, sizes in self.sizes.items() if isinstance(sizes, list)
        }
        if self.examples:
            counts["`arguments` with `examples`"] = 1 + len(self.examples)
        if len(set(counts.values())) > 1:
            listing = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise ValueError(f"each list of sizes needs one value for each example, but {listing}")
        return self

    def list_examples(self) -> list[tuple[dict[str, ArgumentSpec], dict[str, int]]]:
        """Return the arguments and the sizes of each example."""
        lengths = (len(sizes) for sizes in self.sizes.values() if isinstance(sizes, list))
        overrides = [{}, *self.examples] if self.examples else [{}] * next(lengths, 1)
        return [
            (
                self.arguments | override,
                {
                    name: sizes[index] if isinstance(sizes, list) else sizes
                    for name, sizes in self.sizes.items()
                },
            )
            for index, override in enumerate(overrides)
        ]


class SpaceRequest(KernelRequest):
    """A job's body without its budget."""

    space: dict[str, list[StrictInt | StrictStr]] = {}
    """The values to which some knobs are narrowed."""
    constraints: list[str] = Field(default=[], max_length=100)
    """Comparisons over numeric knobs and sizes, such as `tile_i * tile_j <= 4096`."""
    seed: int | None = Field(default=None, ge=0, lt=1 << 63)
    """Fixes a job's generated data and its sampler's choices."""
    libraries: list[Annotated[LibraryName, BeforeValidator(_to_lowercase)]] | None = None
    """The vendor libraries that may be used. By default, all."""

    @property
    def is_narrowed(self) -> bool:
        return bool(self.space or self.constraints)

    def remove_narrowing(self) -> Self:
        return self.model_copy(update={"space": {}, "constraints": []})

    @property
    def allowed_libraries(self) -> set[str]:
        return set(LIBRARIES.values() if self.libraries is None else self.libraries)


class RecipeRequest(SpaceRequest):
    recipe: list[Any] | dict[str, Any] | None = None
    """A list of steps, or `{"version": 1, "steps": [...]}`. By default the best one known."""


class IrRequest(RecipeRequest):
    stage: str | None = Field(default=None, max_length=200)
    """By default `normalized`, or `schedule` if `recipe` is given."""


class Layout(Request):
    axes: tuple[StrictInt, ...]
    """The array's axes, from the largest stride to the smallest."""
    gaps: Literal["none", "rows", "elements"] = "none"
    """Whether rows, or also the elements of a row, may be any distance apart."""


class BuildRequest(RecipeRequest):
    discard_data: bool = False
    """Whether to delete the upload `data` after the build, unless a job uses it."""
    layouts: dict[str, Layout] = Field(default={}, exclude_if=not_)
    """The arrays that are not C-contiguous. The manifest says which the code takes as they are."""


class Budget(Request):
    """A job ends when either is spent. With neither, it has 30 seconds.

    Without a number of trials, it also ends when it has converged.
    """

    seconds: float | None = Field(default=None, gt=0, le=MAX_SECONDS)
    trials: int | None = Field(default=None, ge=1, le=1_000_000)

    @model_validator(mode="after")
    def _apply_default_seconds(self) -> Self:
        if self.seconds is None and self.trials is None:
            self.seconds = DEFAULT_SECONDS
        return self

    def estimate_remaining_seconds(
        self, spent_seconds: float = 0, trial_count: int = 0, seconds_per_trial: float | None = None
    ) -> float:
        """Return the job's estimated remaining run time, which is at least one second."""
        seconds_for_trials = ((self.trials or inf) - trial_count) * (
            seconds_per_trial or _TYPICAL_TRIAL_SECONDS
        )
        return max(1, min((self.seconds or inf) - spent_seconds, seconds_for_trials))


class JobRequest(SpaceRequest):
    budget: Budget = Budget()
    start: list[Any] | dict[str, Any] | None = None
    """A recipe to try first, and to search around."""
    sampler: SamplerName = "tilewright"
    """What proposes the trials: our own sampler, or Optuna's TPE or random one."""
