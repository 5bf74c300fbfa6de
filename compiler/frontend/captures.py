"""Captures: arrays and scalars from outside a function, which its caller passes at each call.

The source reads them as members of one module. Until the program is normalised, a captured array is
a constant with unknown content: it is read-only, and the program has the loops that it would have
with a literal array, so the same recipes apply to both.
"""

from collections.abc import Mapping, Set
from dataclasses import replace
from keyword import iskeyword
from unicodedata import is_normalized

from compiler.errors import KernelError
from compiler.frontend.interpreter.functions import InterpreterContext
from compiler.frontend.parameters import create_parameter
from compiler.frontend.syntax.source_module import Source, SourceModule
from compiler.frontend.tensors.ir_builder import create_view
from compiler.ir.nodes import Buffer, Parameter, Program
from compiler.ir.signature import Argument, ArrayType
from compiler.ir.traversal import get_buffers, replace_buffers

CAPTURES_MODULE = "_tw_captures"


class Captures:
    """The captured values of a kernel, and the synthetic module that declares them."""

    def __init__(self, values: Mapping[str, Argument]) -> None:
        for name in values:
            if not (name.isidentifier() and is_normalized("NFKC", name)) or iskeyword(name):
                raise KernelError(f"the name {name!r} in `captures` is not a Python identifier")
        self.values = dict(values)
        self.scalar_names = {
            name for name, value in values.items() if not isinstance(value, ArrayType)
        }
        # The text only declares the names. `define_members` gives their values.
        self.module = SourceModule(Source("".join(f"{name} = ...\n" for name in values)))

    def define_members(self, context: InterpreterContext, compiled_in: Set[str]) -> list[Parameter]:
        """Define each capture in `context`, and return the parameters of those not compiled in."""
        parameters = []
        for name, value in self.values.items():
            if isinstance(value, ArrayType):
                buffer = Buffer(name, value.dtype, value.shape, "constant")
                parameter, member = Parameter(name, str(value), buffer), create_view(buffer)
            else:
                parameter, member = create_parameter(name, value, name in compiled_in)
            context.globals[self.module, name] = member
            if parameter.buffer:
                parameters.append(parameter)
        return parameters


def pass_captured_arrays(program: Program) -> Program:
    """Turn the captured arrays that `program` reads into arguments, and drop the others."""
    arguments = {
        buffer: replace(buffer, role="argument")
        for parameter in program.parameters
        if (buffer := parameter.buffer) and buffer.role == "constant"
    }
    if not arguments:
        return program
    unused = arguments.keys() - get_buffers(program.body)
    parameters = tuple(
        replace(
            parameter, buffer=parameter.buffer and arguments.get(parameter.buffer, parameter.buffer)
        )
        for parameter in program.parameters
        if parameter.buffer not in unused
    )
    regions = tuple(replace_buffers(region, arguments) for region in program.regions)
    return replace(program, parameters=parameters, regions=regions)
