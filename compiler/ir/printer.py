"""Prints programs, schedule trees and lowered blocks as deterministic, Python-like text.

Loops and arrays have the names that recipes use. `docs/recipes.md` describes the notation.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

from compiler.ir.affine import Affine, AffineSyntax, Size
from compiler.ir.dtypes import load_dtype
from compiler.ir.expressions import get_opaque_value
from compiler.ir.nodes import (
    UNBOUNDED,
    Allocate,
    Barrier,
    Buffer,
    Call,
    Const,
    Expr,
    If,
    IndexValue,
    Launch,
    Load,
    Loop,
    LoopAnnotations,
    Network,
    Node,
    Parameter,
    PerThread,
    Program,
    Result,
    Store,
    VectorBlock,
)
from compiler.ir.operations import Operation
from compiler.ir.routine_calls import RoutineTag
from compiler.ir.schedule_tree import AllocateNode, LoopNode, Schedule, ScheduleNode, Statement

# Python's operator precedences, in ascending order.
_OR, _AND, _NOT, _COMPARISON, _BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT, _SUM, _PRODUCT, _ATOM = range(11)
_INFIX_OPERATORS = {
    Operation.EQUAL: ("==", _COMPARISON),
    Operation.NOT_EQUAL: ("!=", _COMPARISON),
    Operation.LESS: ("<", _COMPARISON),
    Operation.LESS_EQUAL: ("<=", _COMPARISON),
    Operation.GREATER: (">", _COMPARISON),
    Operation.GREATER_EQUAL: (">=", _COMPARISON),
    Operation.BITWISE_OR: ("|", _BIT_OR),
    Operation.BITWISE_XOR: ("^", _BIT_XOR),
    Operation.BITWISE_AND: ("&", _BIT_AND),
    Operation.LEFT_SHIFT: ("<<", _SHIFT),
    Operation.RIGHT_SHIFT: (">>", _SHIFT),
    Operation.ADD: ("+", _SUM),
    Operation.SUBTRACT: ("-", _SUM),
    Operation.MULTIPLY: ("*", _PRODUCT),
    Operation.DIVIDE: ("/", _PRODUCT),
    Operation.FLOOR_DIVIDE: ("//", _PRODUCT),
    Operation.REMAINDER: ("%", _PRODUCT),
}
# Constants of these dtypes are printed as Python literals.
_LITERAL_DTYPES = ("bool", "int64", "float64", "complex128")
# `AffineSyntax` parenthesises every numerator, even a single variable.
_VARIABLE_NUMERATOR = re.compile(r"\(\(([\w$]+)\) //")


@dataclass(frozen=True)
class Setup:
    """Code that runs once, before the first call."""

    body: Sequence[Printable]


type Printable = Node | ScheduleNode | Schedule | Setup


def format_program(
    program: Program, name: str = "kernel", bodies: Sequence[Sequence[Printable]] | None = None
) -> str:
    """Return `program` as a function called `name`. A model also has one for each layer.

    `bodies` replace those of `program.subprograms`, with their schedules or lowered blocks.
    """
    if bodies is None:
        bodies = [subprogram.body for subprogram in program.subprograms]
    if not (network := program.network):
        return _Printer().format_function(name, program, bodies[0])
    layer_texts = [
        _Printer().format_function(layer.name, layer.program, body)
        for layer, body in zip(network.layers, bodies, strict=True)
    ]
    return "\n".join([*layer_texts, _Printer().format_function(name, program, network)])


def format_nodes(nodes: Iterable[Printable]) -> str:
    """Return a block, a schedule tree or a list of schedules, without declarations."""
    return "".join(f"{line}\n" for line in _Printer().format_nodes(nodes))


class _Printer:
    """Prints one function, and records its buffers in order to declare them."""

    def __init__(self) -> None:
        self._used_buffers: dict[Buffer, None] = {}
        self._allocated_buffers: set[Buffer] = set()
        self._affine_syntax = AffineSyntax(
            format_variable=_format_name,
            format_opaque=lambda opaque: self._format_expr(get_opaque_value(opaque), _ATOM),
        )

    def format_function(
        self, name: str, program: Program, body: Sequence[Printable] | Network
    ) -> str:
        lines = [
            *(self._format_calls(body) if isinstance(body, Network) else self.format_nodes(body))
        ]
        if program.result is not None:
            lines.append(f"return {self._format_result(program.result)}")
        declared = {*self._allocated_buffers, *(item.buffer for item in program.parameters)}
        declarations = [
            f"{_format_name(buffer.name)}: {_format_buffer_type(buffer)}"
            for buffer in self._used_buffers
            if buffer not in declared
        ]
        header = f"def {name}({', '.join(map(_format_parameter, program.parameters))}):"
        return "".join(
            f"{line}\n"
            for line in _indent_under(
                header, [*self._format_size_declarations(program), *declarations, *lines]
            )
        )

    def _format_size_declarations(self, program: Program) -> Iterator[str]:
        """Yield the source and the bounds of each run-time size, and the conditions on them."""
        sizes = program.sizes
        for symbol, source in zip(sizes.symbols, sizes.sources, strict=True):
            value = source.name if source.axis is None else f"{source.name}.shape[{source.axis}]"
            bounds = f"{symbol.lower_bound} to {symbol.upper_bound}"
            yield f"{symbol} = {value}{_format_comment([bounds])}"
        if sizes.conditions:
            yield f"assert {self._format_conjunction(sizes.conditions)}"

    def format_nodes(self, nodes: Iterable[Printable]) -> Iterator[str]:
        for node in nodes:
            yield from self._format_node(node)

    def _format_node(self, node: Printable) -> Iterable[str]:
        match node:
            case Store():
                return self._format_store(node)
            case Statement():
                return self._format_store(node.store)
            case Loop():
                return self._format_loop(node)
            case LoopNode():
                comment = self._format_annotations(node.annotations)
                header = f"for {_format_name(node.name)} in ...:{comment}"
            case If():
                return self._format_if(node)
            case Allocate() | AllocateNode():
                self._allocated_buffers.update(node.buffers)
                types = (
                    f"{self._use_buffer(buffer)}={_format_buffer_type(buffer)}"
                    for buffer in node.buffers
                )
                header = f"with allocate({', '.join(types)}):"
            case VectorBlock():
                header = f"for {_format_name(node.name)} in lanes({node.count}):"
            case Launch():
                header = _format_launch(node)
            case PerThread():
                header = "with per_thread():"
            case Barrier():
                return ["barrier()"]
            case Setup():
                header = "with setup():"
            case Schedule():
                setup = [Setup(node.setup)] if node.setup else []
                buffers = node.epilogue_buffers if node.tree else ()
                notes = [f"# epilogue requested for {buffer.name}" for buffer in buffers]
                return [*self.format_nodes(setup), *notes, *self.format_nodes(node.tree)]
        return _indent_under(header, self.format_nodes(node.body))

    def _format_store(self, store: Store) -> list[str]:
        condition = self._format_conjunction(store.guards, store.predicates)
        target, value = self._format_expr(store.target), self._format_expr(store.value)
        line = f"{target} = {value}"
        if reduction := store.reduction:
            flags = {
                "shared": reduction.is_shared,
                "atomic": reduction.is_atomic,
                "warns on overflow": reduction.warning,
            }
            notes = [note for note, is_set in flags.items() if is_set]
            if infix := _INFIX_OPERATORS.get(operator := reduction.operator):
                line = f"{target} {infix[0]}= {value}{_format_comment(notes)}"
            else:
                comment = _format_comment(["reduction", *notes])
                line = f"{target} = {operator}({target}, {value}){comment}"
        return [line] if condition == "True" else _indent_under(f"if {condition}:", [line])

    def _format_loop(self, loop: Loop) -> list[str]:
        bounds = [loop.stop] if loop.start == Affine() else [loop.start, loop.stop]
        arguments = ", ".join(map(self._format_affine, bounds))
        header = f"for {_format_name(loop.name)} in range({arguments}):"
        exit_tests = [
            f"if not {self._format_expr(condition, _ATOM)}: break"
            for condition in loop.continue_conditions
        ]
        return _indent_under(
            header + self._format_annotations(loop.annotations),
            [*exit_tests, *self.format_nodes(loop.body)],
        )

    def _format_annotations(self, annotations: LoopAnnotations) -> str:
        """Return a comment with the fields of `annotations` that differ from their defaults."""
        notes = []
        for field in fields(annotations):
            if (value := getattr(annotations, field.name)) == field.default:
                continue
            if field.name == "deferred_reductions":
                value = f"({', '.join(self._format_expr(target) for target, _ in value)})"
            notes.append(field.name if value is True else f"{field.name}={value}")
        return _format_comment(notes)

    def _format_if(self, node: If) -> list[str]:
        condition = self._format_conjunction(node.conditions, node.predicates)
        lines = _indent_under(f"if {condition}:", self.format_nodes(node.body))
        if node.orelse:
            lines += _indent_under("else:", self.format_nodes(node.orelse))
        return lines

    def _format_calls(self, network: Network) -> Iterator[str]:
        for call in network.calls:
            layer = network.layers[call.layer_index]
            names = list(map(self._use_buffer, call.arrays))
            count = len(layer.program.parameters)
            yield f"{', '.join(names[count:])} = {layer.name}({', '.join(names[:count])})"

    def _format_result(self, result: Result) -> str:
        if result is None:
            return "None"
        if isinstance(result, tuple):
            return f"({', '.join(map(self._format_result, result))}{',' * (len(result) == 1)})"
        name = self._use_buffer(result.buffer)
        if view := result.view:
            shape, strides = _format_sizes(view.shape), _format_sizes(view.strides)
            return f"view({name}, shape={shape}, offset={view.offset}, strides={strides})"
        return f"{result.scalar_type}({name})" if result.scalar_type else name

    def _use_buffer(self, buffer: Buffer) -> str:
        """Record that the function uses `buffer`, and return its name."""
        self._used_buffers[buffer] = None
        return _format_name(buffer.name)

    def _format_expr(self, expr: Expr, min_precedence: int = _OR) -> str:
        """Return `expr`, in parentheses if its precedence is below `min_precedence`."""
        text, precedence = self._format_with_precedence(expr)
        return f"({text})" if precedence < min_precedence else text

    def _format_with_precedence(self, expr: Expr) -> tuple[str, int]:
        match expr:
            case Load():
                indices = ", ".join(map(self._format_affine, expr.index))
                return self._use_buffer(expr.buffer) + (f"[{indices}]" if indices else ""), _ATOM
            case RoutineTag():
                return repr(expr.name), _ATOM
            case Const() if expr.dtype in _LITERAL_DTYPES:
                return str(load_dtype(expr.dtype).type(expr.value)), _ATOM
            case Const():
                return f"{expr.dtype}({load_dtype(expr.dtype).type(expr.value)!s})", _ATOM
            case IndexValue(dtype="bool"):
                return self._format_conjunction([expr.value]), _AND
            case IndexValue(dtype="int64"):
                text = self._format_affine(expr.value)
                return text, _ATOM if text.isidentifier() else _SUM
            case IndexValue():
                return f"{expr.dtype}({self._format_affine(expr.value)})", _ATOM
        text, precedence = self._format_call(expr)
        if failure := expr.failure:
            error = "RuntimeWarning" if failure.is_warning else failure.error
            return f"checked({text}, {error})", _ATOM
        return text, precedence

    def _format_call(self, call: Call) -> tuple[str, int]:
        function, operands = call.function, call.operands
        if function in _INFIX_OPERATORS:
            symbol, precedence = _INFIX_OPERATORS[function]
            # Comparisons do not associate, and the other operators associate to the left.
            left = self._format_expr(operands[0], precedence + (precedence == _COMPARISON))
            return f"{left} {symbol} {self._format_expr(operands[1], precedence + 1)}", precedence
        if function == Operation.LOGICAL_NOT:
            return f"not {self._format_expr(operands[0], _ATOM)}", _NOT
        if function == Operation.NEGATIVE:
            return f"-{self._format_expr(operands[0], _ATOM)}", _ATOM
        name = call.dtype if function == Operation.CAST else function
        return f"{name}({', '.join(map(self._format_expr, operands))})", _ATOM

    def _format_affine(self, value: Affine) -> str:
        text = _VARIABLE_NUMERATOR.sub(r"(\1 //", value.format_with(self._affine_syntax))
        return text.replace(str(UNBOUNDED), "UNBOUNDED")

    def _format_conjunction(
        self, conditions: Iterable[Affine], predicates: Iterable[Expr] = ()
    ) -> str:
        """Return the tests joined by `and`. Two bounds of one expression become one range test."""
        pending = list(
            dict.fromkeys(part for condition in conditions for part in condition.split_conjuncts())
        )
        tests = []
        while pending:
            condition = pending.pop(0)
            opposite = next((other for other in pending if (other + condition).is_constant), None)
            if opposite is None:
                tests.append(self._format_condition(condition))
            else:
                pending.remove(opposite)
                tests.append(self._format_range_test(condition, opposite))
        tests += [self._format_expr(predicate, _AND) for predicate in predicates]
        return " and ".join(tests) or "True"

    def _format_range_test(self, lower: Affine, upper: Affine) -> str:
        """Return `lower >= 0 and upper >= 0`, where the two have opposite terms."""
        if all(factor < 0 for _, factor in lower.terms):
            lower, upper = upper, lower
        value = self._format_affine(lower - lower.constant)
        if -lower.constant == upper.constant:
            return f"{value} == {upper.constant}"
        return f"{-lower.constant} <= {value} < {self._format_affine(Affine(upper.constant + 1))}"

    def _format_condition(self, condition: Affine) -> str:
        """Return `condition >= 0` as a comparison without negative terms, or as a disjunction."""
        if condition.is_constant:
            return str(condition.constant >= 0)
        if len(negated_parts := condition.negate_condition().split_conjuncts()) > 1:
            alternatives = (
                self._format_conjunction([part.negate_condition()]) for part in negated_parts
            )
            return f"({' or '.join(alternatives)})"
        positive = Affine(0, tuple(term for term in condition.terms if term[1] > 0))
        negative = positive + condition.constant - condition
        if negative.terms and positive.terms and condition.constant >= 0:
            limit = positive + condition.constant
            return f"{self._format_affine(negative)} <= {self._format_affine(limit)}"
        if negative.terms:
            stop = positive + condition.constant + 1
            return f"{self._format_affine(negative)} < {self._format_affine(stop)}"
        return f"{self._format_affine(positive)} >= {-condition.constant}"


def _format_name(name: str) -> str:
    """Return `name` with `$` for the `#` of generated names, which would start a comment."""
    return name.replace("#", "$")


def _indent_under(header: str, lines: Iterable[str]) -> list[str]:
    return [header, *(f"    {line}" for line in list(lines) or ["pass"])]


def _format_comment(notes: Sequence[str]) -> str:
    return f"  # {', '.join(notes)}" if notes else ""


def _format_sizes(sizes: Sequence[Size]) -> str:
    return f"({', '.join(map(str, sizes))}{',' * (len(sizes) == 1)})"


def _format_buffer_type(buffer: Buffer) -> str:
    """Return the dtype and the shape of `buffer`, inside its role unless that is evident."""
    text = buffer.dtype + (f"[{', '.join(map(str, buffer.shape))}]" if buffer.shape else "")
    role = "weight" if buffer.is_weight and buffer.role == "argument" else buffer.role
    return text if role in ("argument", "scalar", "result", "temporary") else f"{role}({text})"


def _format_parameter(parameter: Parameter) -> str:
    if parameter.buffer:
        return f"{parameter.buffer.name}: {_format_buffer_type(parameter.buffer)}"
    return f"{parameter.name}={parameter.value}"


def _format_launch(launch: Launch) -> str:
    arguments = [
        f"range({values.start}, {values.stop})" if values.start else f"range({values.stop})"
        for _, values in launch.loop_ranges
    ]
    arguments.append(f"threads={launch.threads}")
    if launch.groups_per_block > 1:
        arguments.append(f"groups_per_block={launch.groups_per_block}")
    call = f"launch({', '.join(arguments)})"
    names = ", ".join(_format_name(name) for name, _ in launch.loop_ranges)
    return f"for {names} in {call}:" if names else f"with {call}:"
