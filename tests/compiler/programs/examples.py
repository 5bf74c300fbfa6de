"""Every example kernel, with its arguments and a reference function for the expected result."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from compiler.frontend.syntax.source_module import Source
from tests.compiler.programs import (  # noqa: F401  Importing the kernels registers them.
    array_kernels,
    basic_kernels,
    cases,
    dialect_expected,
    dialect_more_expected,
    loop_kernels,
    pitfalls,
    science_kernels,
)
from tests.helpers.compilation import ROOT, build_program, run_in_python


@dataclass
class Example:
    """A kernel, its Python reference, its argument factory and its symbolic sizes."""

    name: str
    kernel: object
    reference: Callable
    create_arguments: Callable
    sizes: dict = field(default_factory=dict)

    def prepare_case(self):
        """Return the program, the arguments and the expected result."""
        bound = inspect.signature(self.reference).bind(
            *self.create_arguments(np.random.default_rng(0))
        )
        bound.apply_defaults()
        args = tuple(bound.arguments.values())
        expected = run_in_python(
            lambda *values: _call_with_keywords(self.reference, bound, values), args
        )
        return build_program(self.kernel, args, self.sizes), args, expected


def _call_with_keywords(function, bound, values):
    return function(**dict(zip(bound.arguments, values, strict=True)))


def _collect_examples():
    for kernel, args in basic_kernels.CASES.items():
        yield Example(f"basic.{kernel.__name__}", kernel, kernel, lambda _, args=args: args)
    for kernel, factory in (cases.CASES | pitfalls.EXACT).items():
        yield Example(
            f"{kernel.__module__.split('.')[-1]}.{kernel.__name__}", kernel, kernel, factory
        )
    for path in sorted((ROOT / "benchmarks/kernels").glob("*.py")):
        module = importlib.import_module(f"benchmarks.kernels.{path.stem}")
        yield Example(
            f"benchmark.{path.stem}",
            module.kernel,
            module.kernel,
            lambda rng, module=module: module.inputs("tiny", rng),
        )
    for stem, module in (("dialect", dialect_expected), ("dialect_more", dialect_more_expected)):
        text = (ROOT / f"tests/compiler/programs/{stem}.py").read_text()
        for name, (reference, factory, sizes) in module.CASES.items():
            yield Example(
                f"{stem}.{name}", Source(text, name, f"{stem}.py"), reference, factory, sizes
            )


EXAMPLES = list(_collect_examples())
