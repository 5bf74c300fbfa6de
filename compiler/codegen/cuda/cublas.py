"""Prints host calls to cuBLAS, which `tw_prepare` loads by name."""

from collections.abc import Callable

from compiler.analysis.gemm_pattern import LibraryCall
from compiler.codegen.dialect import C_TYPES
from compiler.ir.affine import Size
from compiler.ir.nodes import Buffer, Loop

SUPPORT_CODE = """\
typedef int Gemm(void *, int, int, int, int, int, const void *, const void *, int, long long,
                 const void *, int, long long, const void *, void *, int, long long, int);
static struct {
  int (*create)(void **), (*set_stream)(void *, void *);
  Gemm *sgemm, *dgemm;
} cublas;
#define TRY_CUBLAS(call) do { int error = call; if (error) return -10000 - error; } while (0)

static int load_cublas(void) {
  void *library = dlopen("libcublas.so.13", 2 /* RTLD_NOW */);
  return library && (cublas.create = dlsym(library, "cublasCreate_v2"))
      && (cublas.set_stream = dlsym(library, "cublasSetStream_v2"))
      && (cublas.sgemm = dlsym(library, "cublasSgemmStridedBatched"))
      && (cublas.dgemm = dlsym(library, "cublasDgemmStridedBatched"));
}

/* A handle is bound to one context and one stream, so it is thread-local. */
static __thread void *handle, *handle_context;
static int enter_cublas(void *stream) {
  void *context;
  TRY(cuCtxGetCurrent(&context));
  if (context != handle_context) TRY_CUBLAS(cublas.create(&handle));
  handle_context = context;
  TRY_CUBLAS(cublas.set_stream(handle, stream));
  return 0;
}
"""


def print_gemm_call(
    nest: Loop, print_index: Callable[[Size], str], get_address: Callable[[Buffer], str]
) -> str:
    """Return the strided batched GEMM call that replaces the loop nest `nest`.

    cuBLAS is column-major, so the call computes the transposed product, with the operands swapped.
    """
    call = LibraryCall(nest)
    product, c_type = call.gemm, C_TYPES[call.gemm.result.access.dtype]
    left, right, result = (
        f"*({c_type} **){get_address(matrix.access.buffer)} + "
        f"({print_index(call.get_first_element(matrix).offset)}), "
        f"{print_index(matrix.leading_dimension)}, "
        f"{print_index(matrix.access.offset.get_size_stride(product.batch or '') or 0)}"
        for matrix in product.matrices
    )
    rows, columns, depth = call.format_sizes(print_index)
    transpose_flags = map(int, reversed(product.are_transposed))
    arguments = [
        *("handle", *transpose_flags, columns, rows, depth, f"&({c_type}){{{product.sign}}}"),
        *(
            right,
            left,
            f"&({c_type}){{1}}",
            result,
            print_index(call.get_trip_count(product.batch)),
        ),
    ]
    return f"TRY_CUBLAS(cublas.{call.precision_prefix}gemm({', '.join(map(str, arguments))}));"
