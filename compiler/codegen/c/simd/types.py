"""Declares GCC vector types."""

from compiler.codegen.dialect import C_TYPES
from compiler.ir.dtypes import ITEM_SIZES


class VectorTypes:
    """Collects the typedefs of the vector types that generated code uses."""

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}

    def _declare_type(
        self, element_type: str, item_size: int, lane_count: int, in_memory: bool = False
    ) -> str:
        width = 1 << (lane_count - 1).bit_length()
        name = f"{element_type.replace(' ', '_')}{width}{'_memory' if in_memory else ''}"
        memory_attributes = f", aligned({item_size}), may_alias" if in_memory else ""
        attributes = f"__attribute__((vector_size({item_size * width}){memory_attributes}))"
        self.declarations[name] = f"typedef {element_type} {name} {attributes};"
        return name

    def get_type(self, dtype: str, lane_count: int, in_memory: bool = False) -> str:
        """Return the name of the narrowest vector type with `lane_count` lanes, and declare it.

        An `in_memory` type has its element's alignment and may alias any type.
        """
        return self._declare_type(C_TYPES[dtype], ITEM_SIZES[dtype], lane_count, in_memory)
