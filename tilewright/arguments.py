"""Describes a call's arguments for requests, and serializes example arrays."""

import ast
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib.format import write_array

from tilewright.abi.manifest import PYTHON_SCALARS, get_scalar_type
from tilewright.errors import KernelError
from tilewright.json_types import Json

LITERAL = "literal"
# Other subclasses of ndarray, such as matrices and masked arrays, compute differently.
ARRAY_TYPES = (np.ndarray, np.memmap)
# By `dtype.kind`: what the elements are, and what to pass instead.
_NON_NUMERIC_KINDS = {
    "O": ("Python objects", "convert it with `.astype(float)`"),
    "V": ("raw bytes", "pass a `.view` of a numeric dtype"),
    **dict.fromkeys("Mm", ("dates or durations", "pass its `.view(np.int64)`")),
    **dict.fromkeys("SUT", ("strings", "pass the codes of `np.unique(a, return_inverse=True)`")),
}


def is_numpy_number(value: Any) -> bool:
    """Return whether `value` is a numeric NumPy scalar. A bfloat16 is no `np.number`."""
    return isinstance(value, np.bool_ | np.number) or (
        isinstance(value, np.generic) and value.dtype.name == "bfloat16"
    )


def get_type_name(name: str, value: Any) -> str:
    """Return the manifest type string of `value`. Raise `KernelError` if it is unsupported."""
    if type(value) in ARRAY_TYPES:
        if value.dtype.kind in _NON_NUMERIC_KINDS and value.dtype.name != "bfloat16":
            elements, remedy = _NON_NUMERIC_KINDS[value.dtype.kind]
            raise KernelError(
                f"argument `{name}` is an array of {elements}, which a kernel cannot use: {remedy}"
            )
        return f"{value.dtype.name}[{', '.join(map(str, value.shape)) or '()'}]"
    if type(value) in PYTHON_SCALARS.values():
        return type(value).__name__
    if is_numpy_number(value):
        return "bool_" if isinstance(value, np.bool_) else value.dtype.name
    if _is_literal(value):
        return LITERAL
    raise KernelError(f"argument `{name}` is a {type(value).__name__}, which a kernel cannot use")


def is_structured_array(value: Any) -> bool:
    return type(value) in (*ARRAY_TYPES, np.recarray) and value.dtype.names is not None


def is_leaf(value: Any) -> bool:
    """Return whether the argument `value` is one parameter of the compiled code."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.names is None and (type(value) in ARRAY_TYPES or np.isscalar(value))
    return type(value) in PYTHON_SCALARS.values() or _is_literal(value)


def to_python_scalar(value: Any) -> Any:
    """Convert a NumPy scalar to a Python scalar. Return any other value unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def describe_argument(name: str, value: Any) -> str | Json:
    """Return the entry for `value` in a request's `arguments`."""
    type_name = get_type_name(name, value)
    if type(value) in ARRAY_TYPES:
        return type_name
    if type_name == LITERAL:
        return {"type": type_name, "value": ast.unparse(_parse_literal(repr(value)))}
    number = to_python_scalar(value)
    is_json = isinstance(number, int) or (isinstance(number, float) and math.isfinite(number))
    return {"type": type_name, "value": number if is_json else str(number)}


def parse_argument(type_name: str, value: Any) -> Any:
    """Return the argument of type `type_name` that `value`, or its `repr`, represents."""
    if isinstance(value, str) and (type_name == LITERAL or value in ("True", "False")):
        value = ast.literal_eval(_parse_literal(value))
    return value if type_name == LITERAL else get_scalar_type(type_name)(value)


def convert_model_input(input_spec: Json, value: Any) -> Any:
    """Convert `value` to an array of the input's dtype, or to a tuple if the input is static.

    A DLPack array for a non-static input is returned unchanged.
    """
    if hasattr(value, "__dlpack_device__") and not input_spec["is_static"]:
        return value
    try:
        original = np.asarray(value)
        array: np.ndarray = original.astype(
            get_scalar_type(input_spec["dtype"]), casting="same_kind" if original.size else "unsafe"
        )
        if array.dtype.kind in "iu" and not np.array_equal(array, original):
            raise ValueError("a value is out of range")
    except (TypeError, ValueError) as error:
        raise KernelError(
            f"`{input_spec['name']}` must be {input_spec['dtype']}: {error}"
        ) from error
    return tuple(array.ravel().tolist()) if input_spec["is_static"] else array


def write_examples(arguments: Mapping[str, Any], path: Path) -> None:
    """Write the arrays of `arguments` to the `.npz` file `path`.

    Unlike `numpy.savez`, this accepts any array name, and equal data produces an identical file.
    """
    with ZipFile(path, "w") as archive:
        for name, value in arguments.items():
            if type(value) in ARRAY_TYPES:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    write_array(member, value, allow_pickle=False)


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(type(item) in PYTHON_SCALARS.values() or _is_literal(item) for item in value)
    return value is None or type(value) is str


def _parse_literal(text: str) -> ast.expr:
    """Parse a `repr`. The name `inf`, which `ast.literal_eval` rejects, becomes a constant."""

    class InfinityTransformer(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.Constant(math.inf) if node.id == "inf" else node

    tree: ast.expr = InfinityTransformer().visit(ast.parse(text, mode="eval").body)
    return tree
