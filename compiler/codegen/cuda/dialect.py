"""The spelling of types and built-in functions in CUDA, which has none of GCC's extensions."""

from dataclasses import dataclass

from compiler.codegen.context import CodegenContext, SupportCode
from compiler.codegen.cuda.device_library import COMPLEX_FUNCTIONS, DEFINITIONS, DEPENDENCIES
from compiler.codegen.dialect import C_TYPES, Dialect
from compiler.codegen.half_conversions import get_conversion_definitions
from compiler.ir.dtypes import COMPONENT_DTYPES

_COMPLEX_FIELDS = {"real": "re", "imag": "im"}


@dataclass(frozen=True)
class CudaDialect(Dialect):
    """Spells device code, and requires from `support` the definitions of complex numbers."""

    support: SupportCode
    inline_specifiers = "static __device__ inline"
    builtin_prefix = ""

    def format_type(self, dtype: str) -> str:
        if part_dtype := COMPONENT_DTYPES.get(dtype):
            return f"{self.support.require_symbol('tw_complex')}<{C_TYPES[part_dtype]}>"
        return "bool" if dtype == "bool" else C_TYPES[dtype]

    def format_builtin(self, name: str, float_dtype: str) -> str:
        if name == "complex":
            self.support.require_symbol("tw_complex")
            return "tw_make_complex"
        if (symbol := f"tw_{name}") in COMPLEX_FUNCTIONS:
            return self.support.require_symbol(symbol)
        return super().format_builtin(name, float_dtype)

    def format_complex_part(self, part: str, variable: str) -> str:
        return f"{variable}.{_COMPLEX_FIELDS[part]}"

    def format_nan(self, dtype: str) -> str:
        return _format_float32_bits(0x7FC00000, dtype)

    def format_infinity(self, dtype: str) -> str:
        return _format_float32_bits(0x7F800000, dtype)


def _format_float32_bits(bits: int, dtype: str) -> str:
    value = f"__int_as_float({bits:#x})"
    return value if dtype == "float32" else f"((double){value})"


def create_device_context() -> CodegenContext:
    """Return an empty context for code that NVRTC or nvcc builds."""
    conversions = get_conversion_definitions(CudaDialect.inline_specifiers)
    support = SupportCode(DEFINITIONS | conversions, DEPENDENCIES)
    return CodegenContext(support, CudaDialect(support))
