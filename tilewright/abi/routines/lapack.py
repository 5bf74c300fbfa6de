"""The row of the routine registry that calls OpenBLAS's LAPACK, through a C wrapper.

A wrapper copies its matrices to and from column-major buffers, as NumPy does. Unlike NumPy's
OpenBLAS, this one is single-threaded except in a large call. So a batch can run on OpenMP's
threads, and a trial measures what the client runs.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from itertools import count
from math import prod
from zlib import crc32

from .bindings import Address, Dtypes, OpenBlasSymbol, Operand, Routine

# By dtype: LAPACK's prefix, and the C types of a scalar and of its real part.
_TYPES = {
    "float32": ("s", "float", "float"),
    "float64": ("d", "double", "double"),
    "complex64": ("c", "_Complex float", "float"),
    "complex128": ("z", "_Complex double", "double"),
}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd", "syevr": "heevr"}
_CONTROL_SYMBOLS = ("scipy_openblas_set_num_threads", "scipy_LAPACKE_set_nancheck")
_CALL_PATTERN = re.compile(r"(?P<interface>LAPACKE_|)\?(?P<name>\w+)\((?P<arguments>[^;]*)\);")
_COLUMN_MAJOR = "102"
_CALL_WORK = 500
# Below this, two thread pools that wait for work disturb each other more than the threads gain.
_MIN_THREADED_WORK = 5e8

_COMMON_DEFINITIONS = """\
typedef struct { void *data; long rows, columns, row_stride, column_stride; } tw_matrix;
int omp_in_parallel(void);
static inline long tw_larger_size(long a, long b) { return a > b ? a : b; }
static inline tw_matrix tw_column_major(void *data, tw_matrix shape, long column_stride) {
  return (tw_matrix){data, shape.rows, shape.columns, 1, column_stride};
}"""
_COPY_DEFINITION = """\
/* Blocks of rows keep the cache lines of a transposition in use. */
static void {name}(tw_matrix target, tw_matrix source) {{
  for (long first = 0; first < target.rows; first += 16)
    for (long j = 0; j < target.columns; j++)
      for (long i = first; i < first + 16 && i < target.rows; i++)
        (({scalar} *)target.data)[i * target.row_stride + j * target.column_stride] =
            (({scalar} *)source.data)[i * source.row_stride + j * source.column_stride];
}}"""
_WRAPPER_DEFINITION = """\
static int {name}(void **table, tw_matrix a, {parameters}) {{
  typedef {scalar} scalar;
  typedef {real} real;
  int m = a.rows, n = a.columns, k = m < n ? m : n, ld = tw_larger_size(m, 1), info = -1;
  int is_threaded = {factor} * k * {largest_size} > {min_work} && !omp_in_parallel();
  {allocations}
  if ({are_allocated}) {{
    tw_loop loop;
    ((void (*)(int))table[1])(0);
    if (is_threaded) ((void (*)(int))table[0])(tw_begin_loop(&loop, 64));
    {body}
    if (is_threaded) ((void (*)(int))table[0])(1);
  }}
  {releases}
  return info;
}}"""


@dataclass(frozen=True)
class Lapack(Routine):
    """C statements that call OpenBLAS and assign `info`, which is non-zero after a failure.

    The first operand is the matrix `a`, whose dtype gives the types `scalar` and `real`. It has `m`
    rows, `n` columns and `k` diagonal elements. `ld` is its copy's leading dimension.

    Attributes:
        parameters: The other C parameters. An array is a `tw_matrix`, and a vector has one column.
        body: The statements. A `?` in the name of a function stands for the dtype's prefix.
            `LOAD(buffer, operand, ld)` and `STORE(operand, buffer, ld)` copy an operand.
        factor: The operation count, relative to `k` times the size of the largest operand.
        buffers: The C type and the element count of each buffer that `body` uses.
    """

    parameters: str
    body: str
    _: KW_ONLY
    factor: float
    buffers: Mapping[str, tuple[str, str]]
    is_strided: bool = True
    uses_openmp: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "work", self._estimate_work)

    def list_addresses(self, dtypes: Dtypes) -> Sequence[Address]:
        prefix, symbols = _TYPES[dtypes[0]][0], list(_CONTROL_SYMBOLS)
        for call in _CALL_PATTERN.finditer(self.body):
            name = (
                _COMPLEX_NAMES.get(call["name"], call["name"]) if prefix in "cz" else call["name"]
            )
            symbols.append(f"scipy_{call['interface']}{prefix}{name}")
        return list(map(OpenBlasSymbol, symbols))

    def format_definitions(self, dtypes: Dtypes) -> Mapping[str, str]:
        (_, scalar, real), copy = _TYPES[dtypes[0]], f"tw_copy_matrix_{dtypes[0]}"
        sizes = (
            f"{name}.rows * {name}.columns"
            for name in re.findall(r"tw_matrix (\w+)", self.parameters)
        )
        wrapper = _WRAPPER_DEFINITION.format(
            name=self._get_wrapper_name(dtypes[0]),
            parameters=self.parameters,
            scalar=scalar,
            real=real,
            factor=float(self.factor),
            largest_size=reduce("tw_larger_size({}, {})".format, sizes, "a.rows * a.columns"),
            min_work=_MIN_THREADED_WORK,
            allocations=" ".join(
                f"{c_type} *{name} = __builtin_malloc(1 + sizeof({c_type}) * {size});"
                for name, (c_type, size) in self.buffers.items()
            ),
            are_allocated=" && ".join(self.buffers) or "1",
            body=self._expand_body(copy),
            releases=" ".join(f"__builtin_free({name});" for name in self.buffers),
        )
        return {
            "tw_matrix": _COMMON_DEFINITIONS,
            copy: _COPY_DEFINITION.format(name=copy, scalar=scalar),
            self._get_wrapper_name(dtypes[0]): wrapper,
        }

    def format_call(self, operands: Sequence[Operand], table: str) -> str:
        arguments = ", ".join(map(_format_argument, operands))
        call = f"{self._get_wrapper_name(operands[0].dtype)}({table}, {arguments});"
        return f"failed = {call}" if self.error else call

    def _get_wrapper_name(self, dtype: str) -> str:
        # Two rows may call one function differently.
        name = _CALL_PATTERN.findall(self.body)[0][1].rstrip("_")
        return f"tw_{name}_{crc32(self.parameters.encode()):08x}_{dtype}"

    def _expand_body(self, copy: str) -> str:
        indices = count(len(_CONTROL_SYMBOLS))

        def format_function_call(call: re.Match[str]) -> str:
            arguments = re.split(r",\s+", call["arguments"])
            arguments[:0] = [_COLUMN_MAJOR] if call["interface"] else []
            types = ", ".join(f"__typeof__({argument})" for argument in arguments)
            return f"((int (*)({types}))table[{next(indices)}])({', '.join(arguments)});"

        body = _CALL_PATTERN.sub(format_function_call, self.body)
        body = re.sub(
            r"LOAD\((\w+), (\w+), (\w+)\)", rf"{copy}(tw_column_major(\1, \2, \3), \2)", body
        )
        return re.sub(
            r"STORE\((\w+), (\w+), (\w+)\)", rf"{copy}(\1, tw_column_major(\2, \1, \3))", body
        )

    def _estimate_work(self, *shapes: tuple[int, ...]) -> float:
        return _CALL_WORK + self.factor * min(shapes[0]) * max(map(prod, shapes))


def _format_argument(operand: Operand) -> str:
    if operand.is_scalar:
        return operand.text
    sizes, strides = ((*values, "1", "1")[:2] for values in (operand.shape, operand.strides))
    return f"(tw_matrix){{{', '.join([operand.text, *sizes, *strides])}}}"
