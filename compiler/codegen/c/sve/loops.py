"""Prints a loop that advances by whole SVE vectors, with predicates that mask the remainder.

for (long i = start; i < stop; i += svcntw()) {
  svbool_t p0 = svwhilelt_b32(i, stop);
  svst1(p0, c + i, svadd_x(p0, svld1(p0, a + i), svld1(p0, b + i)));
}

With several vectors per iteration, each statement is printed for all of them before the next.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import count, takewhile

from compiler.codegen.artifact import Requirement
from compiler.codegen.c.scalar_printer import ScalarPrinter, bind_c_expressions
from compiler.codegen.c.sve.expressions import LaneWidth, ScalablePrinter
from compiler.codegen.c.sve.memory import print_lane_count
from compiler.codegen.c.sve.types import get_vector_type, print_lane_loop, splat_scalar
from compiler.codegen.dialect import C_TYPES, format_literal
from compiler.ir.affine import Affine
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.nodes import (
    Allocate,
    Block,
    Buffer,
    Call,
    Const,
    Expr,
    If,
    IndexValue,
    Load,
    Loop,
    Node,
    Reduction,
    Store,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import get_evaluated_expressions

# One printer for each vector of an iteration.
type VectorPrinters = list[ScalablePrinter]

_HORIZONTAL_REDUCTIONS = {
    Operation.ADD: "svaddv",
    **dict.fromkeys((Operation.MAXIMUM, Operation.PYTHON_MAX), "svmaxv"),
    **dict.fromkeys((Operation.MINIMUM, Operation.PYTHON_MIN), "svminv"),
    Operation.BITWISE_AND: "svandv",
    Operation.BITWISE_OR: "svorv",
    Operation.BITWISE_XOR: "sveorv",
}


def print_scalable_loop(loop: Loop, scalar_printer: ScalarPrinter) -> list[str]:
    """Return the lines of `loop`, with lanes as narrow as its values allow.

    A first pass with 8-byte lanes determines the required width.
    """
    scalar_printer.context.requirements.add(Requirement.SVE)
    lane_width = LaneWidth(8)
    lines = _LoopPrinter(loop, lane_width).print_loop(scalar_printer)
    if lane_width.required_bytes < lane_width.bytes:
        return _LoopPrinter(loop, LaneWidth(lane_width.required_bytes)).print_loop(scalar_printer)
    return lines


def _print_braced(header: str, lines: Iterable[str]) -> list[str]:
    return [f"{header} {{".lstrip(), *(f"  {line}" for line in lines), "}"]


class _LoopPrinter:
    """Prints one scalable loop at a fixed lane width."""

    def __init__(self, loop: Loop, lane_width: LaneWidth) -> None:
        self._loop, self._lane_width, self._name_counter = loop, lane_width, count()
        self._accumulators = {
            (target, reduction): Buffer(f"#sum{n}", target.dtype, (1,), "register")
            for n, (target, reduction) in enumerate(loop.annotations.deferred_reductions)
        }
        self._loop_predicates: list[str] = []

    def print_loop(self, scalar_printer: ScalarPrinter) -> list[str]:
        loop, counter = self._loop, f"i{len(scalar_printer.loop_names)}"
        start, stop = scalar_printer.print_index(loop.start), scalar_printer.print_index(loop.stop)
        lanes_per_vector = print_lane_count(self._lane_width.bytes)
        vector_count = loop.annotations.scalable_vectors
        printers, predicates = [], []
        for n in range(vector_count):
            first = f"({counter} + {n} * {lanes_per_vector})" if n else counter
            vector_scalar_printer = replace(
                scalar_printer,
                loop_names=scalar_printer.loop_names | {loop.name: first},
                buffer_names={**scalar_printer.buffer_names},
            )
            predicate, printer = ScalablePrinter(
                vector_scalar_printer, loop.name, "", self._lane_width, self._name_counter
            ).create_masked_printer(
                f"svwhilelt_b{8 * self._lane_width.bytes}({first}, (long)({stop}))"
            )
            printers.append(printer)
            predicates.append(predicate)
        self._loop_predicates = [printer.predicate for printer in printers]
        declarations = [
            self._declare_vector(accumulator, printer, reduction)
            for (_, reduction), accumulator in self._accumulators.items()
            for printer in printers
        ]
        step = f"{vector_count} * {lanes_per_vector}" if vector_count > 1 else lanes_per_vector
        header = f"for (long {counter} = {start}; {counter} < {stop}; {counter} += {step})"
        body = _print_braced(header, [*predicates, *self._print_block(loop.body, printers)])
        if self._accumulators:
            body = _print_braced(
                f"if ({start} < {stop})",
                [*declarations, *body, *self._print_final_reductions(printers)],
            )
        return body

    def _declare_vector(
        self, buffer: Buffer, printer: ScalablePrinter, reduction: Reduction | None = None
    ) -> str:
        name = printer.scalar_printer.buffer_names[buffer] = f"v{next(self._name_counter)}"
        initializer = (
            f" = {splat_scalar(format_literal(reduction.identity, buffer.dtype), buffer.dtype)}"
            if reduction
            else ""
        )
        return f"{get_vector_type(buffer.dtype)} {name}{initializer};"

    def _print_final_reductions(self, printers: VectorPrinters) -> Iterator[str]:
        for (target, reduction), accumulator in self._accumulators.items():
            unmasked_printers = [
                replace(printer, predicate=self._print_all_true(target.dtype))
                for printer in printers
            ]
            if reduction.warning:
                for printer in unmasked_printers:
                    yield self._print_horizontal_reduction(
                        target,
                        reduction,
                        printer.scalar_printer.buffer_names[accumulator],
                        printer.scalar_printer,
                    )
                continue
            total = unmasked_printers[0].scalar_printer.buffer_names[accumulator]
            for other in unmasked_printers[1:]:
                total = other.print_binary(
                    reduction.operator, total, self._build_lane_load(accumulator)
                )
            yield self._print_horizontal_reduction(
                target, reduction, total, unmasked_printers[0].scalar_printer
            )

    def _print_all_true(self, dtype: str) -> str:
        return f"svptrue_b{8 * max(self._lane_width.bytes, ITEM_SIZES[dtype])}()"

    def _build_lane_load(self, register: Buffer) -> Load:
        return Load(register, (Affine.from_value(self._loop.name),))

    def _print_horizontal_reduction(
        self, target: Load, reduction: Reduction, vector: str, scalar_printer: ScalarPrinter
    ) -> str:
        """Return a statement that reduces all lanes of `vector` into the element `target`."""

        def print_update(terms: list[str]) -> str:
            printer, placeholders = bind_c_expressions(scalar_printer, terms, [target.dtype])
            value = reduction.combine_values(target, *placeholders)
            return f"{scalar_printer.print_element(target)} = {printer.print_scalar(value)};"

        predicate = self._print_all_true(target.dtype)
        if not reduction.warning and (intrinsic := _HORIZONTAL_REDUCTIONS.get(reduction.operator)):
            return print_update([f"({C_TYPES[target.dtype]}){intrinsic}({predicate}, {vector})"])
        return f"{{ {print_lane_loop(predicate, [(vector, target.dtype)], print_update)} }}"

    def _print_block(self, block: Block, printers: VectorPrinters) -> list[str]:
        return [line for node in block for line in self._print_node(node, printers)]

    def _print_node(self, node: Node, printers: VectorPrinters) -> list[str]:
        match node:
            case Store() if node.guards or node.predicates:
                unguarded = replace(node, guards=(), predicates=())
                return self._print_branch(
                    If(node.guards, (unguarded,), (), node.predicates), printers
                )
            case Store():
                return [self._print_store(node, printer) for printer in printers]
            case If():
                return self._print_branch(node, printers)
            case Allocate():
                declarations = [
                    self._declare_vector(buffer, printer)
                    for buffer in node.buffers
                    for printer in printers
                ]
                return _print_braced("", [*declarations, *self._print_block(node.body, printers)])
        assert isinstance(node, Loop), "lowering leaves nothing else in a scalable loop"
        return self._print_inner_loop(node, printers)

    def _print_inner_loop(self, loop: Loop, printers: VectorPrinters) -> list[str]:
        """Print a loop that continues while any lane does.

        Its stores already have the continue conditions as predicates.
        """
        scalar_printer = printers[0].scalar_printer
        counter = f"i{len(scalar_printer.loop_names)}"
        inner_printers = [
            replace(
                printer,
                scalar_printer=replace(
                    printer.scalar_printer,
                    loop_names=printer.scalar_printer.loop_names | {loop.name: counter},
                ),
            )
            for printer in printers
        ]
        condition = f"{counter} < {scalar_printer.print_index(loop.stop)}"
        if loop.continue_conditions:
            test = reduce(_build_lazy_and, loop.continue_conditions)
            any_lane_tests = (
                f"svptest_any({printer.predicate}, {printer.print_mask(test)})"
                for printer in inner_printers
            )
            condition += f" && ({' || '.join(any_lane_tests)})"
        header = (
            f"for (long {counter} = {scalar_printer.print_index(loop.start)}; "
            f"{condition}; {counter}++)"
        )
        return _print_braced(header, self._print_block(loop.body, inner_printers))

    def _print_branch(self, branch: If, printers: VectorPrinters) -> list[str]:
        first = printers[0]
        tests = [
            *(IndexValue(condition, "bool") for condition in branch.conditions),
            *branch.predicates,
        ]
        uniform_tests = list(takewhile(lambda test: not first.is_varying(test), tests))
        header = f"if ({' && '.join(map(first.scalar_printer.print_scalar, uniform_tests)) or 1})"
        if uniform_tests == tests:
            else_lines = (
                _print_braced("else", self._print_block(branch.orelse, printers))
                if branch.orelse
                else []
            )
            return _print_braced(header, self._print_block(branch.body, printers)) + else_lines
        if branch.orelse or not uniform_tests:
            header, uniform_tests = "", []
        test = reduce(_build_lazy_and, tests[len(uniform_tests) :])
        then_printers = [
            printer.create_masked_printer(printer.print_mask(test)) for printer in printers
        ]
        lines = self._print_masked_block(branch.body, then_printers)
        if branch.orelse:
            else_printers = [
                printer.create_masked_printer(f"svnot_z({printer.predicate}, {other.predicate})")
                for printer, (_, other) in zip(printers, then_printers, strict=True)
            ]
            lines += self._print_masked_block(branch.orelse, else_printers)
        return _print_braced(header, lines)

    def _print_masked_block(
        self, block: Block, masked_printers: list[tuple[str, ScalablePrinter]]
    ) -> list[str]:
        printers = [printer for _, printer in masked_printers]
        lines = self._print_block(block, printers)
        if not all(
            isinstance(node, Store) and self._is_safe_without_lanes(node, printers[0])
            for node in block
        ):
            lines = _print_braced(
                f"if ({' || '.join(printer.any_active_test for printer in printers)})", lines
            )
        return [*(declaration for declaration, _ in masked_printers), *lines]

    def _is_safe_without_lanes(self, store: Store, printer: ScalablePrinter) -> bool:
        """Return whether `store` may run with no lane active, which saves a branch on data."""
        is_per_lane = (
            printer.is_varying(store.target)
            or (store.target, store.reduction) in self._accumulators
        )
        return is_per_lane and not printer.needs_active_lane(*get_evaluated_expressions(store))

    def _print_store(self, store: Store, printer: ScalablePrinter) -> str:
        target, value, reduction = store.target, store.value, store.reduction
        # A variable must keep its value in lanes that are in range but masked off for this store.
        merge = printer.predicate not in self._loop_predicates
        if reduction and (accumulator := self._accumulators.get((target, reduction))):
            target, merge = self._build_lane_load(accumulator), True
            if reduction.operator == Operation.ADD and (floats := _match_widening_cast(value)):
                name = printer.scalar_printer.buffer_names[accumulator]
                return f"{name} = {printer.print_widening_add(name, floats)};"
        if reduction and not printer.is_varying(target):
            identity = printer.print_vector(Const(reduction.identity, target.dtype))
            terms = printer.print_binary(reduction.operator, identity, value, merge=True)
            return self._print_horizontal_reduction(
                target, reduction, terms, printer.scalar_printer
            )
        if reduction and reduction.warning:
            value, reduction = reduction.combine_values(target, value), None
        is_variable = target.buffer.role == "register"
        if reduction:
            previous = printer.print_vector(target)
            text = printer.print_binary(reduction.operator, previous, value, merge and is_variable)
        else:
            text = printer.print_vector(value)
        if not is_variable:
            return printer.build_access(target, is_store=True).print_store(printer.predicate, text)
        name = printer.scalar_printer.buffer_names[target.buffer]
        if merge and not reduction:
            text = f"svsel({printer.predicate}, {text}, {name})"
        return f"{name} = {text};"


def _match_widening_cast(value: Expr) -> Expr | None:
    """Return the operand of a cast from float32 to float64, or None for any other `value`."""
    match value:
        case Call(Operation.CAST, (operand,), "float64") if operand.dtype == "float32":
            return operand
    return None


def _build_lazy_and(first: Expr, second: Expr) -> Expr:
    return Call(Operation.LAZY_SELECT, (first, second, Const(False, "bool")), "bool")
