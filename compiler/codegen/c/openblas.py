"""Prints calls to OpenBLAS from the `scipy-openblas32` wheel, which `tw_prepare` loads by name."""

from compiler.analysis.gemm_pattern import LibraryCall
from compiler.codegen.artifact import Requirement
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.ir.nodes import Loop

LIBRARY_FILENAME = "libscipy_openblas.so"
_ROW_MAJOR, _NOT_TRANSPOSED, _TRANSPOSED = 101, 111, 112

DECLARATIONS = "\n".join(
    f'__attribute__((weak, visibility("hidden"))) void (*tw_{c_type[0].replace("f", "s")}gemm)'
    f"({'int, ' * 6}{c_type}, {'const void *, int, ' * 2}{c_type}, void *, int);"
    for c_type in ("float", "double")
)
LOADER = f"""\
void *dlopen(const char *, int), *dlsym(void *, const char *);
/* OpenBLAS runs single-threaded, so that it does not compete with OpenMP for cores. */
static int load_openblas(void) {{
  void *library = dlopen("{LIBRARY_FILENAME}", 2 /* RTLD_NOW */);
  if (!library) return 0;
  void (*set_threads)(int) = dlsym(library, "scipy_openblas_set_num_threads");
  tw_sgemm = dlsym(library, "scipy_cblas_sgemm");
  tw_dgemm = dlsym(library, "scipy_cblas_dgemm");
  if (set_threads) set_threads(1);
  return set_threads && tw_sgemm && tw_dgemm;
}}
"""


def print_gemm_call(nest: Loop, scalar_printer: ScalarPrinter) -> str:
    """Return the `cblas_?gemm` call that replaces the loop nest `nest`."""
    scalar_printer.context.requirements.add(Requirement.OPENBLAS)
    call = LibraryCall(nest)
    product = call.gemm
    left, right, result = (
        f"&{scalar_printer.print_element(call.get_first_element(matrix))}, "
        f"{scalar_printer.print_index(matrix.leading_dimension)}"
        for matrix in product.matrices
    )
    transpose_flags = (
        _TRANSPOSED if is_transposed else _NOT_TRANSPOSED
        for is_transposed in product.are_transposed
    )
    arguments = [
        _ROW_MAJOR,
        *transpose_flags,
        *call.format_sizes(scalar_printer.print_index),
        product.sign,
        left,
        right,
        1,
        result,
    ]
    return f"tw_{call.precision_prefix}gemm({', '.join(map(str, arguments))});"
