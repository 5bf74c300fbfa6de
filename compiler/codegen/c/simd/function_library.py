"""Defines the inline vector functions that a kernel uses, at any width.

A formula maps a C signature to a body. An untyped result or parameter has the vector type `$V`.
`$T` is its element type, `$M` its mask type, and `$U` the unsigned vector of its bits. `$W` and
`$H` are the float64 and uint16 vectors with as many lanes. Any other `$name` is a constant or
another formula: `$libm_name` calls the scalar function in each lane, and `$wide_name` takes `$W`.
The prefixes `$halved_` and `$doubled_` select any of these at another width. `$tw_name` is a
support definition.

Scalable vectors reuse the width-independent formulas, which must stay within the C subset that
`sve.formula_parser` parses.
"""

from dataclasses import dataclass, replace
from functools import cache

from compiler.codegen.c.scalar_functions import ScalarFunctions, expand_template, has_function
from compiler.codegen.c.simd import elementary, halves, masks, primitives
from compiler.codegen.c.simd.types import VectorTypes
from compiler.codegen.context import CodegenContext
from compiler.codegen.dialect import C_TYPES, format_literal
from compiler.ir.dtypes import FLOATS, ITEM_SIZES
from compiler.ir.operations import Operation
from compiler.target import Architecture

_MIN_VECTOR_BYTES = 16
ALWAYS_INLINE = "inline __attribute__((always_inline))"
NOINLINE_COLD = "__attribute__((noinline, cold))"


@dataclass(frozen=True)
class Formula:
    """A function template. `parameters` maps each parameter's name to its type."""

    return_type: str
    parameters: dict[str, str]
    body: str


@cache
def get_formulas(architecture: Architecture, dtype: str, width: int) -> dict[str, Formula]:
    """Return all formulas for `width` lanes of `dtype`, keyed by function name."""
    bodies = primitives.get_formulas(architecture, dtype, width)
    bodies |= masks.get_formulas(architecture, dtype, width)
    if dtype in FLOATS:
        bodies |= elementary.get_formulas(dtype)
    if dtype == "float32":
        bodies |= halves.get_formulas(architecture, width)
    return parse_formulas(bodies)


def parse_formulas(bodies: dict[str, str]) -> dict[str, Formula]:
    """Parse a mapping of signatures to bodies into formulas keyed by function name."""
    formulas_by_name = {}
    for signature, body in bodies.items():
        prefix, _, parameter_list = signature.removesuffix(")").partition("(")
        return_type, _, name = prefix.rpartition(" ")
        declarations = (declaration.rpartition(" ") for declaration in parameter_list.split(", "))
        formulas_by_name[name] = Formula(
            return_type or "$V",
            {parameter: c_type or "$V" for c_type, _, parameter in declarations},
            body,
        )
    return formulas_by_name


@cache
def get_constants(dtype: str) -> dict[str, str]:
    """Return the values of the `$name` constants in formulas of `dtype`."""
    bits = 8 * ITEM_SIZES[dtype]
    return {
        "T": C_TYPES[dtype],
        "bits": str(bits),
        "sign_bit": format_literal(1 << bits - 1, f"uint{bits}"),
        **(elementary.get_constants(dtype) if dtype in FLOATS else {}),
    }


@dataclass(frozen=True)
class VectorFunctions:
    """The functions of one vector type. Each is added to `context` after its callees."""

    vector_types: VectorTypes
    context: CodegenContext
    architecture: Architecture
    dtype: str
    width: int

    def has_vector_form(self, function: str) -> bool:
        """Return whether the IR function `function` has a vector formula."""
        available = get_formulas(self.architecture, self.dtype, self.width)
        return has_function(function, self.dtype) and function in available

    def print_call(self, function: str, *operands: str) -> str:
        return f"{self._define_function(function)}({', '.join(operands)})"

    def _define_function(self, function: str) -> str:
        name = f"tw_{function}_{self.dtype}x{self.width}"
        if name not in self.context.helper_functions:
            base_name = function.removeprefix("libm_")
            formula = get_formulas(self.architecture, self.dtype, self.width)[base_name]
            vector_bytes = self.width * ITEM_SIZES[self.dtype]
            if base_name != function:
                body = self._build_lanewise_body(base_name, formula)
            elif function in masks.FUNCTION_NAMES or function.startswith("reduce_"):
                body = formula.body
            elif vector_bytes > self.architecture.vector_bytes:
                body = self._build_split_body(function, formula)
            elif vector_bytes < _MIN_VECTOR_BYTES and self.dtype in FLOATS:
                body = self._build_padded_body(function, formula)
            else:
                body = formula.body
            parameters = ", ".join(
                f"{c_type} {parameter}" for parameter, c_type in formula.parameters.items()
            )
            attributes = ALWAYS_INLINE if base_name == function else NOINLINE_COLD
            self.context.helper_functions[name] = self._expand_template(
                f"static {attributes} {formula.return_type} {name}({parameters}) {{ {body} }}"
            )
        return name

    def _build_lanewise_body(self, function: str, formula: Formula) -> str:
        scalar = ScalarFunctions(self.context).print_call(
            Operation(function), self.dtype, [f"{parameter}[n]" for parameter in formula.parameters]
        )
        return f"$V r; for (int n = 0; n < {self.width}; n++) r[n] = {scalar}; return r;"

    def _build_split_body(self, function: str, formula: Formula) -> str:
        """Return a body that processes each half separately.

        GCC would scalarise comparisons of a vector that is wider than a register.
        """
        half = replace(self, width=self.width // 2)

        def declare_union(c_type: str, name: str) -> str:
            return f"union {{ {c_type} vector; {half._expand_template(c_type)} half[2]; }} {name}"

        declarations = "".join(
            f"{declare_union(c_type, f'{parameter}s')} = {{{parameter}}}; "
            for parameter, c_type in formula.parameters.items()
        )
        low, high = (
            half.print_call(
                function, *(f"{parameter}s.half[{n}]" for parameter in formula.parameters)
            )
            for n in range(2)
        )
        if formula.return_type not in ("$V", "$M", "$H"):
            return f"{declarations}return {low} | {high};"
        result = f"{declare_union(formula.return_type, 'r')} = {{.half = {{{low}, {high}}}}}"
        return f"{declarations}{result}; return r.vector;"

    def _build_padded_body(self, function: str, formula: Formula) -> str:
        """Return a body that pads its operands to the minimum vector width by repeating lanes."""
        full = replace(self, width=_MIN_VECTOR_BYTES // ITEM_SIZES[self.dtype])

        def resize_vector(c_type: str, name: str, width: int) -> str:
            return f"({c_type}){{{', '.join(f'{name}[{n % self.width}]' for n in range(width))}}}"

        operands = (
            resize_vector(full._expand_template(c_type), parameter, full.width)
            for parameter, c_type in formula.parameters.items()
        )
        result = resize_vector(formula.return_type, "r", self.width)
        return f"__auto_type r = {full.print_call(function, *operands)}; return {result};"

    def _expand_template(self, text: str) -> str:
        return expand_template(text, self._resolve_placeholder)

    def _resolve_placeholder(self, placeholder: str) -> str:
        bits = 8 * ITEM_SIZES[self.dtype]
        vector_dtypes = {"V": self.dtype, "M": f"int{bits}", "U": f"uint{bits}", "W": "float64"}
        vector_dtypes["H"] = "uint16"
        if placeholder in vector_dtypes:
            return self.vector_types.get_type(vector_dtypes[placeholder], self.width)
        if constant := get_constants(self.dtype).get(placeholder):
            return constant
        if placeholder.startswith("tw_"):
            return self.context.support.require_symbol(placeholder)
        if placeholder == "memory":
            return self.vector_types.get_type(self.dtype, self.width, in_memory=True)
        for prefix, width in (("halved_", self.width // 2), ("doubled_", self.width * 2)):
            if placeholder.startswith(prefix):
                return replace(self, width=width)._resolve_placeholder(
                    placeholder.removeprefix(prefix)
                )
        if placeholder.startswith("wide_"):
            return replace(self, dtype="float64")._define_function(
                placeholder.removeprefix("wide_")
            )
        return self._define_function(placeholder)
