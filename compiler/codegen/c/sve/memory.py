"""Predicated loads and stores, which never access the memory of an inactive lane."""

from dataclasses import dataclass

from compiler.codegen.c.sve.types import (
    MAX_VECTOR_BYTES,
    SIZE_LETTERS,
    get_storage_dtype,
    get_type_suffix,
    reinterpret_vector,
)
from compiler.codegen.dialect import C_TYPES
from compiler.ir.dtypes import ITEM_SIZES


def get_min_lane_bytes(stride: int, is_store: bool) -> int:
    """Return the minimum bytes per lane for `stride`.

    Each lane of a gather or scatter must be able to hold its offset.
    """
    if stride in (1, -1) or (stride == 2 and not is_store):
        return 1
    return 4 if abs(stride) * MAX_VECTOR_BYTES < 1 << 31 else 8


def print_lane_count(lane_bytes: int) -> str:
    return f"(long)svcnt{SIZE_LETTERS[lane_bytes]}()"


@dataclass(frozen=True)
class VectorAccess:
    """An access to elements relative to `address`, by a constant stride or an offset vector."""

    address: str
    dtype: str
    stride_or_offsets: int | str
    lane_bytes: int

    def print_load(self, predicate: str) -> str:
        bits, count = 8 * self.lane_bytes, print_lane_count(self.lane_bytes)
        if self.stride_or_offsets == 1:
            text = self._print_load_intrinsic(predicate)
        elif self.stride_or_offsets == -1:
            elements = self._print_load_intrinsic(f"svrev_b{bits}({predicate})", f" + 1 - {count}")
            text = f"svrev({elements})"
        elif self.stride_or_offsets == 2:
            low, high = (f"svzip{n}_b{bits}({predicate}, svpfalse())" for n in (1, 2))
            text = (
                f"svuzp1({self._print_load_intrinsic(low)}, "
                f"{self._print_load_intrinsic(high, f' + {count}')})"
            )
        else:
            text = self._print_load_intrinsic(
                predicate, f", {self._offsets}", f"_gather_{self._addressing_mode}"
            )
        return reinterpret_vector(text, self._lane_dtype, self.dtype)

    def print_store(self, predicate: str, vector: str) -> str:
        name = f"svst1{self._size_letter if self._is_narrow else ''}"
        pointer, vector = self._pointer, reinterpret_vector(vector, self.dtype, self._lane_dtype)
        if self.stride_or_offsets == -1:
            predicate, vector = f"svrev_b{8 * self.lane_bytes}({predicate})", f"svrev({vector})"
            pointer += f" + 1 - {print_lane_count(self.lane_bytes)}"
        elif self.stride_or_offsets != 1:
            name, pointer = f"{name}_scatter_{self._addressing_mode}", f"{pointer}, {self._offsets}"
        return f"{name}({predicate}, {pointer}, {vector});"

    def _print_load_intrinsic(
        self, predicate: str, extra_arguments: str = "", variant: str = ""
    ) -> str:
        name = (
            f"u{self._size_letter}{variant}_{get_type_suffix(self._lane_dtype)}"
            if self._is_narrow
            else variant
        )
        return f"svld1{name}({predicate}, {self._pointer}{extra_arguments})"

    @property
    def _is_narrow(self) -> bool:
        return ITEM_SIZES[self.dtype] < self.lane_bytes

    @property
    def _size_letter(self) -> str:
        return SIZE_LETTERS[ITEM_SIZES[self.dtype]]

    @property
    def _addressing_mode(self) -> str:
        return "offset" if ITEM_SIZES[self.dtype] == 1 else "index"

    @property
    def _lane_dtype(self) -> str:
        """The dtype that fills a lane, to which narrower elements are extended."""
        return f"uint{8 * self.lane_bytes}" if self._is_narrow else get_storage_dtype(self.dtype)

    @property
    def _pointer(self) -> str:
        memory_dtype = (
            f"uint{8 * ITEM_SIZES[self.dtype]}"
            if self._is_narrow
            else get_storage_dtype(self.dtype)
        )
        return (
            self.address
            if memory_dtype == self.dtype
            else f"({C_TYPES[memory_dtype]} *)({self.address})"
        )

    @property
    def _offsets(self) -> str:
        if isinstance(self.stride_or_offsets, str):
            return self.stride_or_offsets
        return f"svindex_s{8 * self.lane_bytes}(0, {self.stride_or_offsets})"
