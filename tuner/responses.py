"""The results of the tuner's requests. They are also the HTTP response bodies."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from compiler.scheduling.recipe import RecipeJson
from compiler.target import Target
from tilewright.abi.manifest import Manifest
from tuner.requests import TypedScalar


class ResponseModel(BaseModel):
    model_config = ConfigDict(
        defer_build=True,
        from_attributes=True,
        use_attribute_docstrings=True,
        ser_json_inf_nan="strings",
    )


class Best(ResponseModel):
    match: Literal["exact", "nearest", "model"]
    recipe: RecipeJson
    ms: float | None
    """Null unless measured."""
    job: str | None
    """The job that found the recipe, unless that was for another model's file."""


class Code(Best):
    kernel: str
    """The hash of the normalised program."""
    source: str
    manifest: Manifest
    weights: str | None
    """For a model, the hash of its weights, which /v1/uploads serves."""


class Ir(ResponseModel):
    stage: str
    stages: list[str]
    """All stages for this target, in order."""
    text: str


class TunedSignature(ResponseModel):
    sizes: dict[str, int | list[int]]
    """The shape of each array and the value of each integer in a job's first example."""
    runtime_sizes: dict[str, int | list[int | None]]
    """Those of the job's request."""


class FixedSize(ResponseModel):
    name: str
    axis: int | None
    """Null for an integer argument."""
    location: str | None
    """The file, the line number and the text of the line that needs a constant."""


class Build(Code):
    library: str
    """The shared library, in base 64."""
    target_threads: int
    """The cores of the target for which the recipe was chosen."""
    verified: bool
    """Whether this code was checked against the reference."""
    needs_examples: bool
    """Whether generated data did not suit the kernel, so that only `data` can verify it."""
    rejection: str | None
    """How the requested or best recipe failed verification, if this is another."""
    runtime_sizes: dict[str, int | list[int | None]]
    """Those of the request."""
    fixed_sizes: list[FixedSize]
    """Those of `runtime_sizes` that are constants in this code."""
    tuned_signatures: list[TunedSignature]
    """The sizes for which a function of this name and these dtypes has stored recipes."""


class Knob(ResponseModel):
    name: str
    kind: str
    values: list[int | str]


class Space(ResponseModel):
    knobs: list[Knob]
    constraints: list[str]
    size: int
    """The number of combinations, before the constraints."""


class Parameter(ResponseModel):
    name: str
    keyword_only: bool = False
    default: TypedScalar | None = None
    dtype: str | None = None
    """That of a model's input."""
    shape: list[str] | None = None
    """Its sizes, as numbers or names."""
    is_static: bool = False
    """Whether its values shape the model. Give them as a literal tuple, or in the example data."""


class Function(ResponseModel):
    name: str
    parameters: list[Parameter]


class Worker(ResponseModel):
    id: str
    address: str
    target: str | None
    hardware: Target | None
    load: int
    """How many jobs it is running."""
    refusal: str | None
    """Why the node is rejected. It then has no target."""
