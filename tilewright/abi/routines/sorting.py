"""The routines that sort and partition, which are NumPy's own.

Each updates its last operand in place. A dtype's sorts are plain C functions. Its partitions are
reachable only through array objects, so those calls take the interpreter lock, which NumPy releases
while it works.
"""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np

from .bindings import Address, CFunction, Dtypes, Routine, find_numpy_api_function, read_pointer

_GET_ARR_FUNCS_INDEX = 365
# Positions in the public `PyArray_ArrFuncs`, in pointers. Each is an array indexed by the kind.
_SORT_SLOT, _ARGSORT_SLOT = 33, 36
_DEFAULT_KIND, _STABLE_KIND = 0, 2
_ERROR = ("MemoryError", "there is not enough memory to sort")

# The entries of `tw_python`, in order: NumPy's by their index in its C API, then Python's.
_NUMPY_API_INDICES = (2, 93, 50, 296, 297)
_PYTHON_FUNCTIONS = ("PyGILState_Ensure", "PyGILState_Release", "Py_DecRef", "PyErr_Clear")
_PARTITION_SOURCE = """\
typedef struct {
  void *array_type;
  void *(*create_array)(void *, int, const long *, int, const long *, const void *, int, int,
                        void *);
  int (*copy_into)(void *, void *);
  int (*partition)(void *, void *, int, int);
  void *(*argpartition)(void *, void *, int, int);
  int (*acquire_lock)(void);
  void (*release_lock)(int);
  void (*release_object)(void *);
  void (*clear_error)(void);
} __attribute__((may_alias)) tw_python;

/* Partitions the rows of `data` at `ranks`, or else writes the indices that do so to `order`.
   A stride is the distance between rows, in elements. Returns nonzero if it fails. */
static int tw_partition(const tw_python *api, int type, long item_size, const void *data,
                        long row_count, long length, long stride, const long *ranks,
                        long rank_count, long *order, long order_stride) {
  if (row_count < 1 || length < 1) return 0;
  enum { INT64 = 7, WRITEABLE = 0x400 };
  const long shape[] = {row_count, length};
  int state = api->acquire_lock(), failed = 1;
  void *kth = api->create_array(api->array_type, 1, &rank_count, INT64, 0, ranks, 0, 0, 0);
  void *rows = kth ? api->create_array(api->array_type, 2, shape, type,
        (long[]){stride * item_size, item_size}, data, 0, WRITEABLE, 0) : 0;
  if (rows && !order) failed = api->partition(rows, kth, 1, 0);
  if (rows && order) {
    void *indices = api->argpartition(rows, kth, 1, 0);
    void *target = indices ? api->create_array(api->array_type, 2, shape, INT64,
        (long[]){order_stride * 8, 8}, order, 0, WRITEABLE, 0) : 0;
    failed = !target || api->copy_into(target, indices);
    api->release_object(target);
    api->release_object(indices);
  }
  api->release_object(rows);
  api->release_object(kth);
  if (failed) api->clear_error();
  api->release_lock(state);
  return failed;
}"""
# NumPy vectorises a partition at a single rank. A short range is sorted, which takes no lock.
_SELECT_SOURCE = """\
/* Moves each element between `start` and `stop` whose rank is in `ranks` to that index.
   `table` holds the sort function and a `tw_python`. Returns nonzero if it fails. */
static int tw_select(void **table, int type, long item_size, char *row, long start, long stop,
                     const long *ranks, long rank_count) {
  long middle = (start + stop) / 2, pivot = -1;
  for (long n = 0; n < rank_count; n++) {
    long rank = ranks[n] < 0 ? 0 : ranks[n];
    int is_nearer = pivot < 0 || __builtin_labs(rank - middle) < __builtin_labs(pivot - middle);
    if (start <= rank && rank < stop && is_nearer) pivot = rank;
  }
  if (pivot < 0) return 0;
  char *data = row + start * item_size;
  if (stop - start < 2048 || item_size <= 2)
    return ((int (*)(void *, long, void *))table[0])(data, stop - start, 0);
  return tw_partition((tw_python *)(table + 1), type, item_size, data, 1, stop - start, 0,
                      (long[]){pivot - start}, 1, 0, 0)
      || tw_select(table, type, item_size, row, start, pivot, ranks, rank_count)
      || tw_select(table, type, item_size, row, pivot + 1, stop, ranks, rank_count);
}"""


def _find_dtype_function(dtype: str, slot: int) -> int:
    """Return the function at `slot` of the `PyArray_ArrFuncs` of `dtype`."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)
    get_functions = prototype(find_numpy_api_function(_GET_ARR_FUNCS_INDEX))
    return read_pointer(get_functions(np.dtype(dtype)), slot)


def _find_fastest_sort(dtype: str) -> int:
    """Return a sort for `dtype`. The stable one of 8-bit and 16-bit integers is a radix sort."""
    kind = _STABLE_KIND if np.dtype(dtype).itemsize <= 2 else _DEFAULT_KIND
    return _find_dtype_function(dtype, _SORT_SLOT + kind)


def _find_python_function(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def _list_python_addresses(dtypes: Dtypes) -> list[Address]:
    return [
        *(partial(find_numpy_api_function, index) for index in _NUMPY_API_INDICES),
        *(partial(_find_python_function, name) for name in _PYTHON_FUNCTIONS),
    ]


def _define_partition(dtypes: Dtypes) -> dict[str, str]:
    """Return the code that partitions the second operand, with NumPy's number for its dtype."""
    name = f"tw_type_{dtypes[1]}"
    return {
        "tw_partition": _PARTITION_SOURCE,
        name: f"enum {{ {name} = {np.dtype(dtypes[1]).num} }};",
    }


def _create_sort(find_function: Callable[[str], int]) -> Routine:
    return CFunction(
        "failed = {0.shape[0]} > 1 "
        "&& ((int (*)(void *, long, void *)){table}[0])({0}, {0.shape[0]}, 0);",
        lambda dtypes: [partial(find_function, dtypes[0])],
        error=_ERROR,
    )


def _create_argsort(kind: int) -> Routine:
    """Return the routine that permutes its second operand, which starts as `arange`."""
    return CFunction(
        "failed = {0.shape[0]} > 1 "
        "&& ((int (*)(void *, void *, long, void *)){table}[0])({0}, {1}, {0.shape[0]}, 0);",
        lambda dtypes: [partial(_find_dtype_function, dtypes[0], _ARGSORT_SLOT + kind)],
        error=_ERROR,
    )


def _create_partition(order: str) -> Routine:
    """Return the routine on ranks and a block of rows. `order` is the last two arguments."""
    return CFunction(
        "failed = tw_partition((tw_python *){table}, tw_type_{1.dtype}, sizeof({1.c_type}), {1}, "
        "{1.shape[0]}, {1.shape[1]}, {1.strides[0]}, {0}, {0.shape[0]}, " + order + ");",
        _list_python_addresses,
        _define_partition,
        error=_ERROR,
    )


ROUTINES: dict[str, Routine] = {
    "sort": _create_sort(_find_fastest_sort),
    "stable_sort": _create_sort(partial(_find_dtype_function, slot=_SORT_SLOT + _STABLE_KIND)),
    "argsort": _create_argsort(_DEFAULT_KIND),
    "stable_argsort": _create_argsort(_STABLE_KIND),
    "partition": _create_partition("0, 0"),
    "argpartition": _create_partition("{2}, {2.strides[0]}"),
    # Like a partition of one row, but the order of the other elements need not be NumPy's.
    "select": CFunction(
        "failed = tw_select({table}, tw_type_{1.dtype}, sizeof({1.c_type}), (char *){1}, "
        "0, {1.shape[0]}, {0}, {0.shape[0]});",
        lambda dtypes: [partial(_find_fastest_sort, dtypes[1]), *_list_python_addresses(dtypes)],
        lambda dtypes: {**_define_partition(dtypes), "tw_select": _SELECT_SOURCE},
        error=_ERROR,
    ),
}
