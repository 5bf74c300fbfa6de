"""The analysis task that prints a kernel's IR."""

from compiler.ir.nodes import Program
from compiler.scheduling.recipe import parse_recipe
from compiler.stages import format_stage
from compiler.target import Target
from storage.uploads import UploadStore
from tuner.analysis.analyzed_kernel import AnalyzedKernel, load_model, parse_kernel
from tuner.requests import KernelSource


def format_ir(
    analyzed_kernel: AnalyzedKernel,
    source: KernelSource,
    uploads: UploadStore,
    steps: object,
    target: Target,
    stage: str,
) -> str:
    """Return the kernel's IR after `stage`, under the recipe `steps`."""

    def build_program(pass_count: int | None) -> Program:
        program = analyzed_kernel.program
        if pass_count is None:
            return program
        # Only the normalised program is kept, so the front end runs again.
        arguments, sizes = analyzed_kernel.arguments, analyzed_kernel.sizes
        size_hints = analyzed_kernel.source_hints
        if uploaded := load_model(source, uploads):
            return uploaded.model.build_program(arguments, sizes, pass_count, size_hints=size_hints)
        parameter_names = {parameter.name for parameter in program.parameters}
        constant_captures = analyzed_kernel.captures.keys() - parameter_names
        return parse_kernel(source).build_program(
            arguments, sizes, constant_captures, pass_count, size_hints=size_hints
        )

    return format_stage(stage, build_program, parse_recipe(steps), target, analyzed_kernel.function)
