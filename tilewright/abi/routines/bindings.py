"""The kinds of rows in the routine registry: how each is called in C, and where its code is."""

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

_OPERATIONS_PER_ELEMENT = 20


@dataclass(frozen=True)
class Operand:
    """An operand as C expressions. It formats as `text`: a scalar's value or an array's address.

    `strides` count elements. The last is 1 unless the routine `is_strided`.
    """

    text: str
    dtype: str
    c_type: str
    is_scalar: bool = False
    shape: tuple[str, ...] = ()
    strides: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class OpenBlasSymbol:
    """A symbol of the single-threaded `scipy-openblas32` library, which `tw_prepare` loads."""

    name: str


@dataclass(frozen=True)
class NumpyRandomSymbol:
    """A function of NumPy's C API for random numbers, which an export links statically."""

    name: str

    def __call__(self) -> int:
        return find_module_symbol("numpy.random._generator", self.name)


# A function returns an address in this process, so a program without Python cannot use it.
Address = OpenBlasSymbol | Callable[[], int]
Dtypes = tuple[str, ...]


def _estimate_default_work(*shapes: tuple[int, ...]) -> int:
    return _OPERATIONS_PER_ELEMENT * max(map(prod, shapes))


@dataclass(frozen=True)
class Routine:
    """A row of the registry. Its operands are its inputs followed by its outputs.

    Attributes:
        error: The name and the message of the exception that it raises if it fails.
        work: Returns its approximate operation count from the shapes of its operands.
        is_strided: Whether its arrays may have any strides.
        uses_openmp: Whether its code calls OpenMP or the thread runtime.
    """

    _: KW_ONLY
    error: tuple[str, str] | None = None
    work: Callable[..., float] = _estimate_default_work
    is_strided: bool = False
    uses_openmp: bool = False

    def list_addresses(self, dtypes: Dtypes) -> Sequence[Address]:
        """Return the entries of its address table, for operands of `dtypes`."""
        raise NotImplementedError

    def format_definitions(self, dtypes: Dtypes) -> Mapping[str, str]:
        """Return the file-scope C code that its call needs, by name, with callees first."""
        raise NotImplementedError

    def format_call(self, operands: Sequence[Operand], table: str) -> str:
        """Return C statements. `table` is a `void *[]`. With an `error`, they assign `failed`."""
        raise NotImplementedError

    def format_setup(self, table: str) -> str:
        """Return the C statements that `tw_prepare` runs once `table` is filled."""
        return ""


@dataclass(frozen=True)
class CFunction(Routine):
    """C code, given as a `str.format` template over the operands and `{table}`.

    `addresses` and `definitions` take the dtypes of the operands.
    """

    call: str
    addresses: Callable[[Dtypes], Sequence[Address]] = lambda dtypes: ()
    definitions: Callable[[Dtypes], Mapping[str, str]] = lambda dtypes: {}

    def list_addresses(self, dtypes: Dtypes) -> Sequence[Address]:
        return self.addresses(dtypes)

    def format_definitions(self, dtypes: Dtypes) -> Mapping[str, str]:
        return self.definitions(dtypes)

    def format_call(self, operands: Sequence[Operand], table: str) -> str:
        return self.call.format(*operands, table=table)


def find_module_symbol(module_name: str, symbol: str) -> int:
    """Return the address of a C symbol that the extension module `module_name` exports."""
    library = ctypes.CDLL(import_module(module_name).__file__)
    return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0


def find_numpy_api_function(index: int) -> int:
    """Return the address at `index` in the table of NumPy's C API."""
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return read_pointer(table, index)


def read_pointer(array_address: int, index: int) -> int:
    """Return the element at `index` of the C array of pointers at `array_address`."""
    return ctypes.cast(array_address, ctypes.POINTER(ctypes.c_void_p))[index] or 0


class _UfuncFields(ctypes.Structure):
    """The fields of the public `PyUFuncObject` that follow its object header."""

    _fields_ = (
        ("counts_and_identity", ctypes.c_int * 4),
        ("functions", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
    )


@dataclass(frozen=True)
class Gufunc(Routine):
    """The inner loop of one of NumPy's generalised ufuncs, which needs no interpreter lock.

    It fails if it sets the floating-point flag "invalid", which NumPy's wrappers test too.
    """

    module_name: str
    name: str
    _: KW_ONLY
    is_strided: bool = True

    def list_addresses(self, dtypes: Dtypes) -> Sequence[Address]:
        return [partial(self._find_loop_entry, dtypes, field) for field in ("functions", "data")]

    def format_definitions(self, dtypes: Dtypes) -> Mapping[str, str]:
        return {"fetestexcept": "int feclearexcept(int), fetestexcept(int);"} if self.error else {}

    def format_call(self, operands: Sequence[Operand], table: str) -> str:
        groups = re.findall(r"\(([^)]*)\)", self._get_ufunc().signature)
        batch_length, dimensions = "1", dict[str, str]()
        addresses, batch_steps, core_steps = [], [], []
        for operand, group in zip(operands, groups, strict=True):
            names = re.findall(r"\w+", group)
            steps = [f"({stride}) * (long)sizeof({operand.c_type})" for stride in operand.strides]
            batch_rank = len(operand.shape) - len(names)
            batch_length = operand.shape[0] if batch_rank else batch_length
            dimensions.update(zip(names, operand.shape[batch_rank:], strict=True))
            address = f"&({operand.c_type}){{{operand}}}" if operand.is_scalar else operand.text
            addresses.append(f"(char *){address}")
            batch_steps.append(steps[0] if batch_rank else "0")
            core_steps += steps[batch_rank:]
        call = (
            f"((void (*)(char **, long *, long *, void *)){table}[0])("
            f"(char *[]){{{', '.join(addresses)}}}, "
            f"(long[]){{{', '.join([batch_length, *dimensions.values()])}}}, "
            f"(long[]){{{', '.join(batch_steps + core_steps)}}}, {table}[1]);"
        )
        if not self.error:
            return call
        return f"feclearexcept(1 /* FE_INVALID */); {call} failed = fetestexcept(1);"

    def _get_ufunc(self) -> Any:
        return getattr(import_module(self.module_name), self.name)

    def _find_loop_entry(self, dtypes: Dtypes, field: str) -> int:
        ufunc = self._get_ufunc()
        loops = [
            tuple(np.dtype(code).name for code in types.replace("->", "")) for types in ufunc.types
        ]
        fields = _UfuncFields.from_address(id(ufunc) + object.__basicsize__)
        array_address = getattr(fields, field)
        return read_pointer(array_address, loops.index(dtypes)) if array_address else 0
