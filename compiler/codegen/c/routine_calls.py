"""Prints calls of library routines, and the code of `tw_prepare` that completes their tables."""

from collections.abc import Iterator

from compiler.codegen.artifact import Requirement
from compiler.codegen.c.openblas import LIBRARY_FILENAME
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.codegen.context import CodegenContext
from compiler.ir.nodes import Call, Store
from compiler.ir.routine_calls import RoutineOperand, decode_routine_call
from tilewright.abi.routines import ROUTINES, format_instance, get_table_symbol, list_addresses
from tilewright.abi.routines.bindings import OpenBlasSymbol, Operand


def print_routine_call(store: Store, printer: ScalarPrinter) -> str:
    """Return the compound statement that calls a routine, without the guards of `store`."""
    name, operands = decode_routine_call(store)
    routine, context = ROUTINES[name], printer.context
    dtypes = tuple(operand.dtype for operand in operands)
    assert routine.is_strided or all(
        operand.strides[-1] == 1 for operand in operands if operand.shape
    ), f"an operand of `{name}` has lost its unit stride"
    table = get_table_symbol(instance := format_instance(name, dtypes))
    if addresses := routine.list_addresses(dtypes):
        context.routines[instance] = None
        context.helper_functions[table] = f"__attribute__((weak)) void *{table}[{len(addresses)}];"
        if any(isinstance(address, OpenBlasSymbol) for address in addresses):
            context.requirements.add(Requirement.OPENBLAS)
    if routine.uses_openmp:
        context.requirements.add(Requirement.OPENMP)
    context.helper_functions.update(routine.format_definitions(dtypes))
    # A template may repeat a scalar or omit it, so each is evaluated once, before the call.
    declarations = "".join(
        f"{printer.print_type(operand.dtype)} operand{index} = "
        f"{printer.print_scalar(operand.value)}; "
        for index, operand in enumerate(operands)
        if operand.kind == "scalar"
    )
    texts = [_print_operand(operand, index, printer) for index, operand in enumerate(operands)]
    code = declarations + routine.format_call(texts, table)
    assert isinstance(store.value, Call)
    if failure := store.value.failure:
        code = f"int failed = 0; {code} if (failed) {printer.print_failure(failure)}"
    return f"{{ {code} }}"


def _print_operand(operand: RoutineOperand, index: int, printer: ScalarPrinter) -> Operand:
    c_type = printer.print_type(operand.dtype)
    if operand.kind == "scalar":
        return Operand(f"operand{index}", operand.dtype, c_type, is_scalar=True)
    address = f"&{printer.print_element(operand.first_element)}"
    if operand.kind == "packed":
        address = f"((char *){address} + ({printer.print_index(operand.byte_offset)}))"
    return Operand(
        f"(({c_type} *){address})",
        operand.dtype,
        c_type,
        shape=tuple(f"({printer.print_index(size)})" for size in operand.shape),
        strides=tuple(f"({printer.print_index(stride)})" for stride in operand.strides),
    )


def print_table_setup(context: CodegenContext) -> Iterator[str]:
    """Yield statements that load OpenBLAS's symbols, and return 2 if a table is not filled."""
    for instance in context.routines:
        routine, table = ROUTINES[instance.split()[0]], get_table_symbol(instance)
        for index, address in enumerate(list_addresses(instance)):
            if isinstance(address, OpenBlasSymbol):
                library = f'dlopen("{LIBRARY_FILENAME}", 2 /* RTLD_NOW */)'
                yield f'if (!({table}[{index}] = dlsym({library}, "{address.name}"))) return 2;'
            elif index == 0:
                yield f"if (!{table}[0]) return 2;"
        yield routine.format_setup(table)
