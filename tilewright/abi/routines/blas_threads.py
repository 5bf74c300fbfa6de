"""Makes NumPy's OpenBLAS single-threaded while the threads of a parallel loop call it.

Its thread pool would compete with OpenMP's. The thread count is global to the process, so the first
caller lowers it and the last one restores it.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from .bindings import Address, Dtypes, Gufunc, Operand

# OpenBLAS uses no threads for a smaller matrix.
_MIN_ELEMENTS = 1024
# The names in NumPy's wheels and in other builds. Another BLAS has none, and needs no limit.
_SYMBOL_TEMPLATES = ("scipy_openblas_{}_num_threads64_", "openblas_{}_num_threads")
_DEFINITIONS = """\
int omp_get_level(void);
__attribute__((weak, visibility("hidden"))) struct { char lock; int users, threads; } tw_blas;
/* `change` is 1 before a call and -1 after it. `table` gets and sets the thread count. */
static void tw_count_blas_users(void **table, int change) {
#ifdef _OPENMP
  if (!table[0] || !omp_get_level()) return;
  while (__atomic_test_and_set(&tw_blas.lock, __ATOMIC_ACQUIRE)) {}
  int is_first = !tw_blas.users;
  if (is_first) tw_blas.threads = ((int (*)(void))table[0])();
  tw_blas.users += change;
  if (tw_blas.threads > 1 && (is_first || !tw_blas.users))
    ((void (*)(int))table[1])(is_first ? 1 : tw_blas.threads);
  __atomic_clear(&tw_blas.lock, __ATOMIC_RELEASE);
#endif
}"""


@dataclass(frozen=True)
class BlasGufunc(Gufunc):
    """A generalised ufunc that calls NumPy's BLAS, and whose first operand is a matrix."""

    def list_addresses(self, dtypes: Dtypes) -> Sequence[Address]:
        controls = (partial(self._find_control, verb) for verb in ("get", "set"))
        return [*super().list_addresses(dtypes), *controls]

    def format_definitions(self, dtypes: Dtypes) -> Mapping[str, str]:
        return {**super().format_definitions(dtypes), "tw_blas": _DEFINITIONS}

    def format_call(self, operands: Sequence[Operand], table: str) -> str:
        is_large = f"{' * '.join(operands[0].shape)} >= {_MIN_ELEMENTS}"
        before, after = (
            f"if ({is_large}) tw_count_blas_users({table} + 2, {change});" for change in (1, -1)
        )
        return f"{before} {super().format_call(operands, table)} {after}"

    def _find_control(self, verb: str) -> int:
        library = ctypes.CDLL(import_module(self.module_name).__file__)
        for template in _SYMBOL_TEMPLATES:
            if function := getattr(library, template.format(verb), None):
                return ctypes.cast(function, ctypes.c_void_p).value or 0
        return 0
