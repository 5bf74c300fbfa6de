"""The registry of the library routines that a kernel may call, and the binding of their addresses.

Exports contain a copy of this package. It must import only the standard library, NumPy and its own
modules, and it keeps to the syntax of Python 3.10.
"""

import ctypes
from collections.abc import Iterable, Sequence

from . import distributions, fft, linalg, packing, sorting
from .bindings import Address, Dtypes, OpenBlasSymbol, Routine

# The names are part of stored keys.
ROUTINES: dict[str, Routine] = {
    **packing.ROUTINES,
    **distributions.ROUTINES,
    **linalg.ROUTINES,
    **fft.ROUTINES,
    **sorting.ROUTINES,
}


def format_instance(name: str, dtypes: Dtypes) -> str:
    """Return the manifest's entry for the routine `name` on operands of `dtypes`."""
    return " ".join([name, *dtypes])


def get_table_symbol(instance: str) -> str:
    """Return the C name of the address table of a manifest's entry."""
    return "tw_routine_" + instance.replace(" ", "_").replace(".", "_")


def list_addresses(instance: str) -> Sequence[Address]:
    """Return the contents of the address table of a manifest's entry."""
    name, *dtypes = instance.split()
    return ROUTINES[name].list_addresses(tuple(dtypes))


def bind_routines(library: ctypes.CDLL, instances: Iterable[str]) -> None:
    """Fill the address tables of `library`, which must precede `tw_prepare`."""
    for instance in instances:
        addresses = list_addresses(instance)
        table = (ctypes.c_void_p * len(addresses)).in_dll(library, get_table_symbol(instance))
        for index, address in enumerate(addresses):
            if not isinstance(address, OpenBlasSymbol):
                table[index] = address()
