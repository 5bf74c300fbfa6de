"""A kernel file at one size."""

from dataclasses import dataclass
from hashlib import sha256
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from compiler.frontend.parsed_kernel import ParsedKernel
from compiler.frontend.syntax.source_module import Source
from compiler.ir.nodes import Program
from compiler.ir.signature import ArrayType

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Case:
    """A benchmark input. The file defines `kernel`, `inputs(size, rng)`, `FAMILY` and `STYLE`."""

    path: Path
    size: str

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def digest(self) -> str:
        return sha256(self.path.read_bytes()).hexdigest()[:12]

    @property
    def has_scalar_loops(self) -> bool:
        return bool(self.load_module().STYLE == "loops")

    def load_module(self) -> ModuleType:
        """Load a new copy of the module on each call, since peers rebind its globals."""
        spec = spec_from_file_location(self.name, self.path)
        assert spec and spec.loader
        spec.loader.exec_module(module := module_from_spec(spec))
        return module

    def build_program(self) -> Program:
        kernel = ParsedKernel(Source(self.path.read_text(), "kernel"))
        argument_types = {
            name: ArrayType(arg.dtype.name, arg.shape) if isinstance(arg, np.ndarray) else arg
            for name, arg in zip(kernel.parameters, self.create_inputs(), strict=False)
        }
        return kernel.build_program(*kernel.bind_arguments(argument_types, {}, {}))

    def create_inputs(self) -> Arguments:
        """Return seeded arguments, which are equal in every process."""
        return tuple(self.load_module().inputs(self.size, np.random.default_rng(0)))


def get_array_indices(args: Arguments) -> list[int]:
    return [index for index, arg in enumerate(args) if isinstance(arg, np.ndarray)]
