"""Argument types: parses symbolic shapes and resolves them to concrete ones."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from compiler.errors import KernelError
from compiler.ir.affine import Size
from compiler.ir.dtypes import DTYPES, is_inexact, load_dtype
from compiler.ir.symbolic_sizes import bind_symbols, convert_to_sympy, get_symbol_names, parse_text
from tilewright.abi.manifest import PYTHON_SCALARS, get_scalar_type

if TYPE_CHECKING:
    import sympy

MAX_RANK = 16
MAX_ELEMENTS = 1 << 48

SCALAR_TYPE_NAMES = (*PYTHON_SCALARS, "bool_", *DTYPES[1:])

LITERAL = "literal"

type Number = bool | int | float | complex | np.bool_ | np.number[Any]
type Literal = str | tuple[Number | Literal, ...] | None


@dataclass(frozen=True)
class ArrayType:
    """The dtype and the concrete shape of an array argument."""

    dtype: str
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise KernelError(
                f"arrays of {self.dtype} are not supported", hint=f"Use one of {', '.join(DTYPES)}."
            )
        load_dtype(self.dtype)
        if any(size < 0 for size in self.shape):
            raise KernelError(f"the shape {self.shape} has a negative size")
        if len(self.shape) > MAX_RANK or prod(max(1, size) for size in self.shape) > MAX_ELEMENTS:
            raise KernelError(f"an array has at most {MAX_RANK} dimensions and 2**48 elements")

    def __str__(self) -> str:
        return format_array_type(self.dtype, self.shape)


def format_array_type(dtype: str, shape: Iterable[object]) -> str:
    return f"{dtype}[{', '.join(map(str, shape)) or '()'}]"


@dataclass(frozen=True)
class SymbolicType:
    """An array type such as `float32[N, N + 2]`."""

    dtype: str
    shape: tuple[int | sympy.Basic, ...]

    @staticmethod
    def parse(text: str) -> SymbolicType:
        match parse_text(text, KernelError):
            case ast.Subscript(value=ast.Name(id=dtype) | ast.Attribute(attr=dtype), slice=sizes):
                size_nodes = sizes.elts if isinstance(sizes, ast.Tuple) else [sizes]
                return SymbolicType(dtype, tuple(map(_convert_size, size_nodes)))
        raise KernelError(
            f"`{text}` is not an array type",
            hint='Write one as "float64[M, N]", a scalar as a number.',
        )

    @staticmethod
    def is_type_text(text: str) -> bool:
        """Return whether `text` starts like an array type: a dtype and an opening bracket."""
        dtype, bracket, _ = text.partition("[")
        return bool(bracket) and dtype.strip().rpartition(".")[2] in DTYPES

    def bind_sizes(self, sizes: Mapping[str, int]) -> ArrayType:
        return ArrayType(self.dtype, tuple(evaluate_size(size, sizes) for size in self.shape))

    def infer_sizes(self, shape: Sequence[int], sizes: Mapping[str, int]) -> dict[str, int]:
        """Return the additional sizes that an array's `shape` determines."""
        inferred: dict[str, int] = {}
        for size, actual in zip(self.shape, shape, strict=False):
            inferred |= solve_size(size, {**sizes, **inferred}, actual)
        return inferred


def _convert_size(node: ast.expr) -> int | sympy.Basic:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    return convert_to_sympy(node, KernelError)


def evaluate_size(size: int | sympy.Basic, sizes: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return int(size)
    import sympy

    value = _bind_size(size, sizes)
    _reject_missing_sizes(get_symbol_names(value))
    if not isinstance(value, sympy.Integer):
        raise KernelError(f"the size {size} is not a whole number")
    return int(value)


def _bind_size(size: sympy.Basic, sizes: Mapping[str, int]) -> sympy.Basic:
    try:
        return bind_symbols(size, sizes)
    except (TypeError, ZeroDivisionError) as error:
        raise KernelError(f"the size {size} has no value: {error}") from error


def _reject_missing_sizes(names: Iterable[str]) -> None:
    if missing := sorted(set(names)):
        raise KernelError(f"missing sizes: {', '.join(missing)}")


@dataclass(frozen=True)
class Structure:
    """A node of a structured argument, as `tilewright.abi.argument_structures` describes it."""

    kind: str
    value: str

    def __str__(self) -> str:
        return f"{self.kind}({self.value})"


type Argument = ArrayType | Number | Literal | Structure


def get_type_name(scalar_type: type) -> str:
    """Return the name that `scalar_type` has in `SCALAR_TYPE_NAMES`."""
    return "bool_" if scalar_type is np.bool_ else scalar_type.__name__


def is_scalar_type(value: object) -> bool:
    """Return whether `value` is one of the classes in `SCALAR_TYPE_NAMES`."""
    if not (isinstance(value, type) and (name := get_type_name(value)) in SCALAR_TYPE_NAMES):
        return False
    return get_scalar_type(name) is value


def parse_scalar(type_name: str, value: float | str) -> Number:
    """Return `value` as a scalar of `type_name`.

    A string encodes a value that JSON cannot, such as `inf`, `1+2j` or a long integer.
    """
    if type_name not in SCALAR_TYPE_NAMES:
        names = ", ".join(SCALAR_TYPE_NAMES)
        raise KernelError(f"`{type_name}` is not one of the scalar types {names}")
    try:
        with np.errstate(over="ignore"):
            number: Number = get_scalar_type(type_name)(value)
    except (OverflowError, TypeError, ValueError) as error:
        raise KernelError(f"{value} is not a valid {type_name}") from error
    if not is_inexact(np.asarray(number).dtype.name) and value not in (number, str(number)):
        raise KernelError(f"{value} is not a valid {type_name}")
    return number


def is_literal(value: object) -> TypeGuard[Literal]:
    if type(value) is tuple:
        return all(type(item) in (bool, int, float, complex) or is_literal(item) for item in value)
    return value is None or isinstance(value, str)


def parse_literal(text: str) -> Literal:
    """Parse None, a string or a tuple from its `repr`."""
    try:
        value = ast.literal_eval(parse_text(text, KernelError))
    except TypeError, ValueError:
        value = ...
    if not is_literal(value):
        raise KernelError(f"`{text}` is not None, a string, or a tuple of these and numbers")
    return value


def resolve_types(
    declared: Mapping[str, list[SymbolicType]],
    observed: Mapping[str, ArrayType],
    explicit_sizes: Mapping[str, int],
    required_sizes: Iterable[str] = (),
) -> tuple[dict[str, ArrayType], dict[str, int]]:
    """Return each array's type and each size, from the `declared` and the `observed` types."""
    sizes = dict(explicit_sizes)
    observed = dict(observed)
    declarations = [
        (name, symbolic_type) for name, types in declared.items() for symbolic_type in types
    ]
    has_changed = True
    while has_changed:
        resolved_count = len(sizes) + len(observed)
        for name, symbolic_type in declarations:
            if name in observed:
                sizes |= symbolic_type.infer_sizes(observed[name].shape, sizes)
            elif not _get_unbound_symbols(symbolic_type, sizes):
                observed[name] = symbolic_type.bind_sizes(sizes)
        has_changed = len(sizes) + len(observed) > resolved_count
    for name, symbolic_type in declarations:
        if name in observed and len(symbolic_type.shape) != len(observed[name].shape):
            raise KernelError(
                f"`{name}` is {observed[name]} but is declared with shape {symbolic_type.shape}"
            )
    _reject_missing_sizes(
        set(required_sizes).union(
            *(_get_unbound_symbols(symbolic_type, sizes) for _, symbolic_type in declarations)
        )
        - set(sizes)
    )
    for name, symbolic_type in declarations:
        if symbolic_type.bind_sizes(sizes) != observed[name]:
            bindings = ", ".join(
                f"{size} = {sizes[size]}"
                for size in sorted(_get_unbound_symbols(symbolic_type, {}))
            )
            raise KernelError(
                f"`{name}` is {observed[name]} but is declared {symbolic_type.bind_sizes(sizes)}"
                + f", with {bindings}" * bool(bindings)
            )
    return observed, sizes


def _get_unbound_symbols(declared: SymbolicType, sizes: Mapping[str, int]) -> set[str]:
    return {name for size in declared.shape for name in get_symbol_names(size)} - set(sizes)


def solve_size[S: (int, Size)](
    size: int | sympy.Basic, sizes: Mapping[str, int], actual: S
) -> dict[str, S]:
    """Solve `size == actual` if `size` is linear in the one symbol that `sizes` leaves unknown."""
    if isinstance(size, int):
        return {}
    import sympy

    size = _bind_size(size, sizes)
    if len(size.free_symbols) != 1 or not isinstance(size, sympy.Expr):
        return {}
    (unknown,) = size.free_symbols
    constant, term = size.as_coeff_Add()
    factor, base = term.as_coeff_Mul()
    if base != unknown:
        return {}
    return {unknown.name: (actual * constant.q - constant.p) * factor.q // (factor.p * constant.q)}
