"""Defines the SVE functions that a kernel uses, translated from the fixed-width formulas.

Each function takes the governing predicate `p` as its first parameter.
"""

from dataclasses import dataclass, replace

from compiler.codegen.c.scalar_functions import ScalarFunctions, has_function
from compiler.codegen.c.simd.function_library import (
    ALWAYS_INLINE,
    NOINLINE_COLD,
    Formula,
    get_constants,
    get_formulas,
    parse_formulas,
)
from compiler.codegen.c.sve.formula_parser import parse_formula_body
from compiler.codegen.c.sve.formula_translation import (
    PAIR,
    SCALAR,
    FormulaTranslator,
    Value,
    coerce_to_kind,
    get_c_type,
    get_kind,
)
from compiler.codegen.c.sve.types import (
    get_type_suffix,
    get_unsigned_dtype,
    print_lanewise,
    splat_scalar,
    widen_to_float64,
)
from compiler.codegen.context import CodegenContext
from compiler.codegen.dialect import C_TYPES
from compiler.ir.dtypes import FLOATS, ITEM_SIZES
from compiler.ir.operations import Operation
from compiler.target import ARCHITECTURES

_ROUNDING_MODES: dict[str, str] = {
    Operation.RINT: "n",
    Operation.FLOOR: "m",
    Operation.CEIL: "p",
    Operation.TRUNC: "z",
}
_NARROW_TO_FLOAT32 = "svcvt_f32_x(svptrue_b64(), svget2(pair, {}))"
# Division by zero gives zero here, as in NumPy. There is no instruction for narrow integers.
_DIVIDE = (
    "$V q = a / b, r = a - q * b; $M needs_floor = (b != 0) & (r != 0) & ((r < 0) ^ (b < 0)); "
)
_DIVISIONS = parse_formulas(
    {
        "floor_divide(a, b)": _DIVIDE + "return $where(needs_floor, q - 1, q);",
        "remainder(a, b)": _DIVIDE + "return $where(b == 0, b, $where(needs_floor, r + b, r));",
    }
)


def _get_intrinsics(dtype: str) -> dict[str, str]:
    """Return intrinsics that override formulas, as format strings of `p` and the operands."""
    intrinsics = {
        "splat": splat_scalar("{0}", dtype),
        Operation.WHERE: "svsel({0}, {1}, {2})",
        "any": "svptest_any({p}, {0})",
        "any_unlikely": "__builtin_expect(svptest_any({p}, {0}), 0)",
        Operation.SQUARE: "({{ __auto_type factor = {0}; svmul_x({p}, factor, factor); }})",
    }
    if dtype[0] != "u":
        intrinsics[Operation.ABSOLUTE] = "svabs_x({p}, {0})"
    if dtype in FLOATS:
        exponent = f"svcvt_s{8 * ITEM_SIZES[dtype]}_x({{p}}, {{1}})"
        return intrinsics | {
            Operation.NEGATIVE: "svneg_x({p}, {0})",
            Operation.SQRT: "svsqrt_x({p}, {0})",
            "scale": f"svscale_x({{p}}, {{0}}, {exponent})",
            **{name: f"svrint{mode}_x({{p}}, {{0}})" for name, mode in _ROUNDING_MODES.items()},
        }
    # These do not mask the shift count, so an oversized count shifts out all bits, as in NumPy.
    operands = f"{{p}}, {{0}}, svreinterpret_{get_type_suffix(get_unsigned_dtype(dtype))}({{1}})"
    return intrinsics | {
        Operation.NEGATIVE: "svsubr_x({p}, {0}, 0)",
        Operation.LEFT_SHIFT: f"svlsl_x({operands})",
        Operation.RIGHT_SHIFT: f"sv{'lsr' if dtype[0] == 'u' else 'asr'}_x({operands})",
    }


@dataclass(frozen=True)
class ScalableFunctions:
    """The SVE functions of one dtype. Each is added to `context` after its callees."""

    context: CodegenContext
    dtype: str

    @property
    def _formulas(self) -> dict[str, Formula]:
        common_formulas = get_formulas(ARCHITECTURES["sve"], self.dtype, 2)
        has_division = self.dtype not in FLOATS and ITEM_SIZES[self.dtype] >= 4
        return common_formulas | _DIVISIONS if has_division else common_formulas

    def has_vector_form(self, function: str) -> bool:
        """Return whether the IR function `function` has a vector form."""
        is_defined = function in self._formulas or function in _get_intrinsics(self.dtype)
        return is_defined and has_function(function, self.dtype)

    def print_call(self, function: str, predicate: str, *operands: str) -> str:
        if instruction := _get_intrinsics(self.dtype).get(function):
            return instruction.format(*operands, p=predicate)
        return f"{self._define_function(function)}({', '.join([predicate, *operands])})"

    def _define_function(self, function: str) -> str:
        name = f"tw_{function}_sv{self.dtype}"
        if name in self.context.helper_functions:
            return name
        base_name = function.removeprefix("libm_")
        formula = self._formulas[base_name]
        if base_name == function:
            variable_kinds = {
                parameter.lstrip("*"): get_kind(declared_type, self.dtype)
                for parameter, declared_type in formula.parameters.items()
            }
            return_kind = get_kind(formula.return_type, self.dtype)
            translator = FormulaTranslator(
                self.dtype,
                return_kind,
                get_constants(self.dtype),
                self._translate_call,
                variable_kinds,
            )
            attributes = ALWAYS_INLINE
            body = translator.translate_statements(parse_formula_body(formula.body))
        else:
            attributes, body = NOINLINE_COLD, f"return {self._print_lanewise(base_name, formula)};"
        parameter_list = "".join(
            f", {self._get_c_type(declared_type)} {parameter}"
            for parameter, declared_type in formula.parameters.items()
        )
        signature = (
            f"static {attributes} {self._get_c_type(formula.return_type)} "
            f"{name}(svbool_t p{parameter_list})"
        )
        self.context.helper_functions[name] = f"{signature} {{ {body} }}"
        return name

    def _get_c_type(self, declared_type: str) -> str:
        kind = get_kind(declared_type, self.dtype)
        return (
            declared_type.replace("$T", C_TYPES[self.dtype]) if kind == SCALAR else get_c_type(kind)
        )

    def _print_lanewise(self, function: str, formula: Formula) -> str:
        vectors = [(parameter, self.dtype) for parameter in formula.parameters]
        return print_lanewise(
            "p",
            vectors,
            self.dtype,
            lambda elements: ScalarFunctions(self.context).print_call(
                Operation(function), self.dtype, elements
            ),
        )

    def _translate_call(self, function: str, operands: list[Value]) -> Value:
        """Translate a call that occurs in a formula body."""
        first = operands[0].text
        if function == "to_pair":
            return Value(f"svcreate2({', '.join(widen_to_float64(first))})", PAIR)
        if function == "of_pair":
            joined = f"svtrn1({_NARROW_TO_FLOAT32.format(0)}, {_NARROW_TO_FLOAT32.format(1)})"
            return Value(f"({{ svfloat64x2_t pair = {first}; {joined}; }})", self.dtype)
        if function.startswith("wide_"):
            float64_functions = replace(self, dtype="float64")
            base_name = function.removeprefix("wide_")
            even, odd = (
                float64_functions.print_call(
                    base_name,
                    "svptrue_b64()",
                    *(f"svget2({operand.text}, {n})" for operand in operands),
                )
                for n in range(2)
            )
            return Value(f"svcreate2({even}, {odd})", PAIR)
        formula = self._formulas[function.removeprefix("libm_")]
        arguments = (
            coerce_to_kind(operand, get_kind(declared_type, self.dtype))
            for operand, declared_type in zip(operands, formula.parameters.values(), strict=True)
        )
        return Value(
            self.print_call(function, "p", *arguments), get_kind(formula.return_type, self.dtype)
        )
