"""Binds the size symbols of array annotations, such as DaCe's, to the sizes of the arguments."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING

from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.values import Index, Shape, Value, from_affine
from compiler.ir.affine import Affine, Size, as_size
from compiler.ir.signature import SymbolicType, evaluate_size, solve_size
from compiler.ir.symbolic_sizes import get_symbol_names

if TYPE_CHECKING:
    import sympy


@dataclass(frozen=True)
class UnboundSize:
    """The `value` of a symbol that no annotation has. It may have come from one of `axis_sizes`."""

    value: int
    axis_sizes: Shape


type SymbolValues = Mapping[str, Size | UnboundSize]


def infer_symbols(declared: SymbolicType, shape: Shape) -> dict[str, Size]:
    """Return the symbols that the invariant sizes in `shape` determine."""
    symbols: dict[str, Size] = {}
    for expr, size in zip(declared.shape, shape, strict=False):
        if Affine.from_value(size).is_invariant:
            constants = {name: value for name, value in symbols.items() if isinstance(value, int)}
            inferred = solve_size(expr, constants, size)
            symbols = {name: as_size(value) for name, value in inferred.items()} | symbols
    return symbols


def bind_declared_sizes(
    arrays: Iterable[tuple[SymbolicType | None, Shape]], examples: Mapping[str, int]
) -> SymbolValues:
    """Return the value of each symbol in `examples`, and assume that `arrays` fit their types."""
    sizes, declarations, undeclared_sizes = get_builder().sizes, [], list[Size]()
    for declared, shape in arrays:
        declarations += [(declared, shape)] if declared else []
        undeclared_sizes += () if declared else shape
    symbols: dict[str, Size] = {}
    for declared, _ in declarations:
        for expr in declared.shape:
            symbols |= {name: examples[name] for name in get_symbol_names(expr)}
    for declared, shape in reversed(declarations):
        symbols |= {
            name: size
            for name, size in infer_symbols(declared, shape).items()
            if sizes.get_example(size) == examples[name]
        }
    for declared, shape in declarations:
        for expr, size in zip(declared.shape, shape, strict=True):
            value = evaluate_symbols(expr, symbols)
            sizes.assume_equality(value.value if isinstance(value, Index) else value, size)
    unbound = {name: UnboundSize(examples[name], tuple(undeclared_sizes)) for name in examples}
    return {**unbound, **symbols}


def evaluate_symbols(expr: int | sympy.Basic, symbols: SymbolValues) -> Value:
    """Return `expr` as an integer or an `Index`. A form that no `Index` has fixes its sizes."""
    if isinstance(expr, int):
        return expr
    import sympy

    values = {symbol.name: symbols.get(symbol.name) for symbol in expr.free_symbols}
    evaluate = partial(evaluate_symbols, symbols=symbols)
    if any(isinstance(value, Affine) for value in values.values()):
        if isinstance(expr, sympy.Symbol) and isinstance(size := values[expr.name], Affine):
            return from_affine(size)
        if isinstance(expr, sympy.Add | sympy.Mul) and all(arg.is_integer for arg in expr.args):
            name = "add" if isinstance(expr, sympy.Add) else "multiply"
            return reduce(partial(apply_operator, name), map(evaluate, expr.args))
        if isinstance(expr, sympy.floor):
            numerator, denominator = expr.args[0].as_numer_denom()
            if numerator.is_integer and denominator.is_Integer:
                return apply_operator("floor_divide", evaluate(numerator), int(denominator))
    return evaluate_size(
        expr, {name: _fix_symbol(value) for name, value in values.items() if value is not None}
    )


def _fix_symbol(value: Size | UnboundSize) -> int:
    sizes = get_builder().sizes
    if not isinstance(value, UnboundSize):
        return sizes.fix_symbols(value)
    for size in value.axis_sizes:
        sizes.fix_symbols(size)
    return value.value
