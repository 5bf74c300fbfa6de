"""Prints vector stores, masked to the lanes in which their conditions hold."""

from compiler.codegen.c.simd.masks import has_masks
from compiler.codegen.c.simd.primitives import HORIZONTAL_REDUCTIONS
from compiler.codegen.c.simd.vector_printer import VectorPrinter
from compiler.codegen.dialect import format_literal
from compiler.ir.affine import Affine
from compiler.ir.dtypes import COMPLEX, ITEM_SIZES, is_vectorizable
from compiler.ir.expressions import get_variables, substitute_load
from compiler.ir.nodes import Call, Expr, IndexValue, Load, Store
from compiler.ir.operations import Operation


def print_vector_store(printer: VectorPrinter, store: Store) -> str | None:
    """Return `store` as a vector statement, or None if scalar stores per lane are better."""
    tests = [*(IndexValue(guard, "bool") for guard in store.guards), *store.predicates]
    return _print_guarded_store(printer, tests, store)


def _print_guarded_store(printer: VectorPrinter, tests: list[Expr], store: Store) -> str | None:
    """Print `store` guarded by `tests`, each evaluated only in lanes that passed earlier ones."""
    if not tests:
        return _print_unguarded_store(printer, store)
    test, *remaining_tests = tests
    if printer.lane_variable not in get_variables(test):
        text = _print_guarded_store(printer, remaining_tests, store)
        return text and f"if ({printer.scalar_printer.print_scalar(test)}) {{ {text} }}"
    if not has_masks(printer.architecture):
        return None
    masked_printer = printer.create_masked_printer()
    text = _print_guarded_store(masked_printer, remaining_tests, store)
    mask_variable = masked_printer.mask_variable
    return (
        text
        and f"{{ unsigned long {mask_variable} = {printer.print_bitmask(test)}; "
        f"if ({mask_variable}) {{ {text} }} }}"
    )


def _print_unguarded_store(printer: VectorPrinter, store: Store) -> str | None:
    target, value = store.target, store.value
    stride = target.offset.get_stride(printer.lane_variable)
    if stride != 1:
        if not is_vectorizable(target.dtype):
            return None
        reduction = store.reduction
        if (
            stride == 0
            and reduction
            and reduction.operator in HORIZONTAL_REDUCTIONS
            and not reduction.warning
        ):
            return _print_horizontal_reduction(printer, store)
        return _print_scatter(printer, store) if isinstance(value, Call) else None
    if store.reduction:
        operator = store.reduction.operator
        # These test their first operand for NaN, which the running result need not wait for.
        is_extremum = operator in (Operation.MAXIMUM, Operation.MINIMUM)
        operands = (value, target) if is_extremum else (target, value)
        value = store.reduction.combine_values(*operands)
    if target.dtype in COMPLEX:
        return (
            printer.create_complex_printer(target.dtype).print_store(target, value)
            if printer.is_full
            else None
        )
    return _print_contiguous_store(printer, target, value)


def _print_contiguous_store(printer: VectorPrinter, target: Load, value: Expr) -> str:
    is_nontemporal = isinstance(value, Call) and value.function == Operation.NONTEMPORAL
    if isinstance(value, Call) and is_nontemporal:
        (value,) = value.operands
    text, functions = printer.print_value(value), printer.get_functions(target.dtype)
    if target.buffer.role == "register":
        name = printer.print_contiguous_access(target)
        blended = (
            functions.print_call("blend", printer.mask_variable, text, name)
            if printer.mask_variable
            else text
        )
        return f"{name} = {blended};"
    address = f"(void *){printer.print_address(target)}"
    if printer.is_full and is_nontemporal:
        printer.scalar_printer.effects.nontemporal_store_count += 1
        return f"{functions.print_call('store_nontemporal', address, text)};"
    if printer.is_full:
        return f"{printer.print_contiguous_access(target)} = {text};"
    # Masked stores are slow on some CPUs that have AVX2 alone.
    if printer.mask_variable or "avx512f" in printer.architecture.features:
        return f"{functions.print_call('store', printer.active_bits, address, text)};"
    size = printer.lane_count * ITEM_SIZES[target.dtype]
    return f"{{ __auto_type lanes = {text}; __builtin_memcpy({address}, &lanes, {size}); }}"


def _print_horizontal_reduction(printer: VectorPrinter, store: Store) -> str:
    """Print a reduction of all active lanes into one element."""
    assert store.reduction
    target, operator = store.target, store.reduction.operator
    functions, terms = printer.get_functions(target.dtype), printer.print_value(store.value)
    if not printer.is_full:
        identity = functions.print_call(
            "splat", format_literal(store.reduction.identity, target.dtype)
        )
        terms = functions.print_call("blend", printer.active_bits, terms, identity)
    return _print_lane_store(printer, store, 0, functions.print_call(f"reduce_{operator}", terms))


def _print_scatter(printer: VectorPrinter, store: Store) -> str:
    updates = (
        (f"if ({printer.mask_variable} >> {lane} & 1) " if printer.mask_variable else "")
        + _print_lane_store(printer, store, lane, f"values[{lane}]")
        for lane in range(printer.lane_count)
    )
    return f"{{ __auto_type values = {printer.print_value(store.value)}; {' '.join(updates)} }}"


def _print_lane_store(printer: VectorPrinter, store: Store, lane: int, term: str) -> str:
    target = substitute_load(store.target, {printer.lane_variable: Affine(lane)})
    return printer.scalar_printer.print_assignment(target, store.reduction, term)
