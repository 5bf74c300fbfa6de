"""The scalar C implementation of each IR function, per dtype.

In a formula `$T` is the operand type, `$U` an unsigned type that wraps, `$P` the type of a complex
number's parts, and `$f` the suffix of float functions. The dialect spells `$builtin_name`, `$nan`
and the parts of an operand, such as `$real_a`. `$tw_name` is a support definition, and any other
`$name` is a constant or another formula. No header is included: parsing one would take longer than
compiling most kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from string import Template

from compiler.codegen.c import noise_functions
from compiler.codegen.context import CodegenContext
from compiler.codegen.dialect import get_float_suffix
from compiler.ir.dtypes import COMPLEX, COMPONENT_DTYPES, FLOATS, HALVES, INTEGERS, ITEM_SIZES
from compiler.ir.operations import Operation

COMPARISONS = {
    Operation.LESS: "<",
    Operation.LESS_EQUAL: "<=",
    Operation.GREATER: ">",
    Operation.GREATER_EQUAL: ">=",
    Operation.EQUAL: "==",
    Operation.NOT_EQUAL: "!=",
}
BITWISE = {Operation.BITWISE_AND: "&", Operation.BITWISE_OR: "|", Operation.BITWISE_XOR: "^"}
WRAPPING = {Operation.ADD: "+", Operation.SUBTRACT: "-", Operation.MULTIPLY: "*"}
# `Operation.ROUND_TO_ODD` on the bits of a float64. The sum carries unless the low bits are zero.
ROUND_BITS_TO_ODD = "({0} | (({0} & 0xffffffffffUL) + 0xffffffffffUL)) & 0xffffff0000000000UL"


def _get_libm_names(names: str) -> dict[Operation, str]:
    """Return libm's name for each operation in the space-separated `names`: `arcsin` is `asin`."""
    return {Operation(name): name.replace("arc", "a") for name in names.split()}


_ELEMENTARY = _get_libm_names(
    "sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
)
_REAL_ONLY = _get_libm_names(
    "exp2 expm1 log2 log10 log1p cbrt erf erfc floor ceil trunc rint lgamma"
) | {Operation.ABSOLUTE: "fabs", Operation.GAMMA: "tgamma"}
_BINARY_LIBM = _get_libm_names("hypot copysign fmod fmax fmin nextafter arctan2") | {
    Operation.POWER: "pow"
}

# A formula is an expression in {0}, {1} and {2}, or the body of a function of a, b and c.
_MOVES = {
    Operation.LAZY_SELECT: "({0} ? {1} : {2})",
    Operation.NONTEMPORAL: "{0}",
    Operation.DISCARD: "{0}",
    Operation.WHERE: "return a ? b : c;",
}
_GENERIC = {
    **_MOVES,
    **{name: f"({{0}} {operator} {{1}})" for name, operator in COMPARISONS.items()},
    Operation.PYTHON_MAX: "return b > a ? b : a;",
    Operation.PYTHON_MIN: "return b < a ? b : a;",
    Operation.MAXIMUM: "return a > b || a != a ? a : b;",
    Operation.MINIMUM: "return a < b || a != a ? a : b;",
}
_BOOLEAN = {
    **{name: f"({{0}} {operator} {{1}})" for name, operator in BITWISE.items()},
    Operation.LOGICAL_NOT: "(!{0})",
}
_INTEGER = {
    **{name: f"(($T)({{0}} {operator} {{1}}))" for name, operator in BITWISE.items()},
    **{name: f"(($T)(($U){{0}} {operator} ($U){{1}}))" for name, operator in WRAPPING.items()},
    Operation.NEGATIVE: "(($T)-($U){0})",
    Operation.INVERT: "(($T)~{0})",
    Operation.SQUARE: "return ($U)a * ($U)a;",
    Operation.ABSOLUTE: "return a < 0 ? -($U)a : a;",
    Operation.SIGN: "return (a > 0) - (a < 0);",
    Operation.FLOOR_DIVIDE: "if (!b) return 0; if (b < 0 && b == -1) return -($U)a; "
    "return a / b - (a % b && (a < 0) != (b < 0));",
    Operation.FMOD: "return !b || (b < 0 && b == -1) ? 0 : a % b;",
    Operation.REMAINDER: "$T m = $fmod(a, b); return m && (m < 0) != (b < 0) ? m + b : m;",
    Operation.LEFT_SHIFT: "return ($U)b < $bits ? ($U)a << b : 0;",
    Operation.RIGHT_SHIFT: "return ($U)b < $bits ? a >> b : -(a < 0);",
    Operation.POWER: "$U r = 1, x = a; "
    "for ($U n = b; n; n >>= 1, x *= x) if (n & 1) r *= x; return r;",
    Operation.GCD: "$U x = a < 0 ? -($U)a : a, y = b < 0 ? -($U)b : b; "
    "while (y) { $U modulus = x % y; x = y; y = modulus; } return x;",
}
_INEXACT = {
    Operation.ADD: "({0} + {1})",
    Operation.SUBTRACT: "({0} - {1})",
    Operation.NEGATIVE: "(-{0})",
}
_FLOAT = {
    **noise_functions.FLOAT_FORMULAS,
    **{name: f"$builtin_{c_name}({{0}})" for name, c_name in (_ELEMENTARY | _REAL_ONLY).items()},
    **{name: f"$builtin_{c_name}({{0}}, {{1}})" for name, c_name in _BINARY_LIBM.items()},
    **{
        name: f"(!!$builtin_{name}({{0}}))"
        for name in (Operation.ISNAN, Operation.ISINF, Operation.ISFINITE, Operation.SIGNBIT)
    },
    Operation.MULTIPLY: "({0} * {1})",
    Operation.DIVIDE: "({0} / {1})",
    Operation.SQUARE: "return a * a;",
    Operation.NO_CONTRACT: "({0} + $tw_zero$f)",
    Operation.ROUND_TO_ODD: "union { $T number; $U bits; } r = {a}; "
    f"r.bits = {ROUND_BITS_TO_ODD.format('r.bits')}; return r.number;",
    Operation.MAKE_COMPLEX: "$builtin_complex({0}, {1})",
    Operation.SIGN: "return a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a;",
    Operation.REMAINDER: "$T m = $builtin_fmod(a, b); "
    "return !m ? $builtin_copysign(($T)0, b) : (m < 0) != (b < 0) ? m + b : m;",
    Operation.FLOOR_DIVIDE: "if (!b) return a / b; $T m = $builtin_fmod(a, b), q = (a - m) / b; "
    "if (m && (m < 0) != (b < 0)) q -= 1; "
    "if (!q) return $builtin_copysign(($T)0, a / b); "
    "$T floored = $builtin_floor(q); return q - floored > 0.5 ? floored + 1 : floored;",
}
_UNPACK_PARTS = "$P p = $real_a, q = $imag_a, r = $real_b, s = $imag_b; "
_COMPLEX = {
    **noise_functions.COMPLEX_FORMULAS,
    **{name: f"$builtin_c{c_name}({{0}})" for name, c_name in _ELEMENTARY.items()},
    Operation.REAL: "(__real__ {0})",
    Operation.IMAG: "(__imag__ {0})",
    Operation.CONJUGATE: "(~{0})",
    Operation.ABSOLUTE: "$builtin_cabs({0})",
    Operation.SQUARE: "return $multiply(a, a);",
    # Unfused, so that a number times its conjugate is real.
    Operation.MULTIPLY: _UNPACK_PARTS + "$P z = $tw_zero$f; "
    "return $builtin_complex((p * r + z) - (q * s + z), (p * s + z) + (q * r + z));",
    Operation.DIVIDE: _UNPACK_PARTS
    + "$P z = $tw_zero$f, abs_r = $builtin_fabs(r), abs_s = $builtin_fabs(s); "
    "if (!abs_r && !abs_s) return $builtin_complex(p / abs_r, q / abs_s); "
    "if (abs_r >= abs_s) { $P t = s / r, k = 1 / (r + s * t); "
    "return $builtin_complex((p + (q * t + z)) * k + z, (q - (p * t + z)) * k + z); } "
    "$P t = r / s, k = 1 / (s + r * t); "
    "return $builtin_complex(((p * t + z) + q) * k + z, ((q * t + z) - p) * k + z);",
    Operation.POWER: "$P n = $real_b, nan = $nan; if (b == 0) return 1; "
    "if (b == 1) return a; "
    "if (a == 0) return n > 0 ? 0 : $builtin_complex(nan, nan); "
    "if ($imag_b || !($builtin_fabs(n) < 100) || n != (int)n) return $builtin_cpow(a, b); "
    "$T r = 1; for (int m = n < 0 ? -n : n; m; m >>= 1, a = $multiply(a, a)) "
    "if (m & 1) r = $multiply(r, a); return n < 0 ? $divide(1, r) : r;",
}
_FORMULAS = (
    {"bool": _GENERIC | _BOOLEAN}
    | dict.fromkeys(INTEGERS, _GENERIC | _INTEGER)
    | dict.fromkeys(HALVES, _MOVES)
    | dict.fromkeys(FLOATS, _GENERIC | _INEXACT | _FLOAT)
    | dict.fromkeys(COMPLEX, _GENERIC | _INEXACT | _COMPLEX)
)

# Each entry holds the declaration of the result `r` and the failure condition.
_CHECKED = {
    **{name: ("$T r;", f"__builtin_{name[:3]}_overflow({{0}}, {{1}}, &r)") for name in WRAPPING},
    Operation.POWER: ("long r;", "$tw_pow_overflow({0}, {1}, &r)"),
    Operation.ASSERT_TRUE: ("_Bool r = {0};", "!r"),
    Operation.ASSERT_NONZERO: ("$T r = {0};", "!r"),
    Operation.ASSERT_IN_RANGE: ("$T r = {0};", "!(r >= {1} && r <= {2})"),
    Operation.ASSERT_INDEX: (
        "long r = {0}; unsigned long n = {1};",
        "r >= n && (r >= 0 || (r += n) < 0)",
    ),
}


def has_function(function: str, dtype: str) -> bool:
    """Return whether the IR function `function` has a C implementation for `dtype`."""
    return function in _FORMULAS[dtype]


@dataclass(frozen=True)
class ScalarFunctions:
    """Prints scalar calls, and adds the helper functions that they need to `context`."""

    context: CodegenContext

    def print_call(self, function: Operation, dtype: str, operands: list[str]) -> str:
        """Return the C expression of a call. `dtype` is the dtype of the last operand."""
        formula = _FORMULAS[dtype][function]
        if "return" in formula:
            return f"{self._define_function(function, dtype)}({', '.join(operands)})"
        return self._expand_template(formula, dtype).format(*operands)

    def print_checked_call(
        self, function: Operation, dtype: str, operands: list[str], on_failure: str
    ) -> str:
        """Return the C expression of a call that runs `on_failure` if its check fails."""
        setup, failure_condition = (
            self._expand_template(part, dtype) for part in _CHECKED[function]
        )
        test = f"if (__builtin_expect({failure_condition.format(*operands)}, 0)) {on_failure}"
        return f"({{ {setup.format(*operands)} {test} r; }})"

    def _define_function(self, function: Operation, dtype: str) -> str:
        name, dialect = f"tw_{function}_{dtype}", self.context.dialect
        if name not in self.context.helper_functions:
            c_type = dialect.format_type(dtype)
            parameters = ", ".join(f"{c_type} {operand}" for operand in "abc"[: function.arity])
            if function == Operation.WHERE:
                parameters = f"{dialect.format_type('bool')} a, {c_type} b, {c_type} c"
            body = self._expand_template(_FORMULAS[dtype][function], dtype)
            signature = f"{dialect.inline_specifiers} {c_type} {name}({parameters})"
            self.context.helper_functions[name] = f"{signature} {{ {body} }}"
        return name

    def _expand_template(self, formula: str, dtype: str) -> str:
        return expand_template(formula, lambda name: self._resolve_placeholder(name, dtype))

    def _resolve_placeholder(self, placeholder: str, dtype: str) -> str:
        dialect, part_dtype = self.context.dialect, COMPONENT_DTYPES.get(dtype, dtype)
        match placeholder.split("_", 1):
            case ["T"]:
                return dialect.format_type(dtype)
            case ["U"]:
                return "unsigned long" if ITEM_SIZES[dtype] == 8 else "unsigned"
            case ["P"]:
                return dialect.format_type(part_dtype)
            case ["f"]:
                return get_float_suffix(part_dtype)
            case ["bits"]:
                return str(8 * ITEM_SIZES[dtype])
            case ["nan"]:
                return dialect.format_nan(part_dtype)
            case ["builtin", name]:
                return dialect.format_builtin(name, part_dtype)
            case ["real" | "imag" as part, variable]:
                return dialect.format_complex_part(part, variable)
            case ["tw", _]:
                return self.context.support.require_symbol(placeholder)
        return self._define_function(Operation(placeholder), dtype)


def expand_template(text: str, resolve_placeholder: Callable[[str], str]) -> str:
    """Return `text` with each `$name` replaced by `resolve_placeholder(name)`, left to right."""
    if "$" not in text:
        return text
    template = Template(text)
    return template.substitute(
        {name: resolve_placeholder(name) for name in template.get_identifiers()}
    )
