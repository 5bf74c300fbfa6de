"""Reads the types of example arguments from an `.npz` file, without loading its arrays."""

from collections.abc import Iterator
from lzma import LZMAError
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
from numpy.lib import format as npy

from compiler.errors import KernelError
from compiler.ir.host_arrays import restore_npy_array, restore_npy_dtype
from compiler.ir.signature import Argument, ArrayType, is_scalar_type

MAX_UNPACKED_BYTES = 16 << 30
_PYTHON_SCALARS = (np.float64, np.int64, np.bool_, np.complex128)


def read_example_arguments(path: Path) -> dict[str, Argument]:
    """Return the type of each array and the value of each scalar in the file."""
    try:
        return dict(_read_archive(path))
    except (
        BadZipFile,
        ValueError,
        OSError,
        LZMAError,
        EOFError,
        RuntimeError,
        TokenError,
        ZlibError,
    ) as error:
        raise KernelError(
            f"the example data is not a readable .npz file: {error}",
            hint="Write it with `numpy.savez(path, A=A, B=B)`.",
        ) from error


def read_example_values(path: Path, name: str) -> Argument:
    """Return the elements of the small array `name`, which `read_example_arguments` has checked."""
    with np.load(path) as archive:
        return tuple(restore_npy_array(archive[name]).ravel().tolist())


def _read_archive(path: Path) -> Iterator[tuple[str, Argument]]:
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise KernelError(
                f"the example data unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB"
            )
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                try:
                    yield name, _read_argument(file, member.file_size)
                except KernelError as error:
                    raise KernelError(f"`{name}` in the example data: {error}") from error


def _read_argument(file: IO[bytes], file_size: int) -> Argument:
    is_first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (
        npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    )(file)
    dtype = restore_npy_dtype(dtype)
    if not shape and is_scalar_type(dtype.type):
        number: np.generic = np.frombuffer(file.read(dtype.itemsize), dtype, count=1)[0]
        return number.item() if dtype.type in _PYTHON_SCALARS else number  # type: ignore[return-value]
    if file_size - file.tell() < prod(shape) * dtype.itemsize and not dtype.hasobject:
        raise KernelError(f"the data of {dtype.name}{list(shape)} is truncated")
    return ArrayType(dtype.name, shape)
