"""Translates a formula's operators into intrinsics, because GCC 12 has no operators on SVE types.

Every operation is governed by the predicate `p`, so an inactive lane never triggers a slow path.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from compiler.codegen.c.scalar_functions import BITWISE, COMPARISONS, WRAPPING
from compiler.codegen.c.sve.formula_parser import VECTOR_TYPES, SyntaxNode
from compiler.codegen.c.sve.types import (
    get_signed_dtype,
    get_type_suffix,
    get_unsigned_dtype,
    get_vector_type,
    reinterpret_vector,
    splat_scalar,
)
from compiler.ir.operations import Operation

# The intrinsics that also have a merging (`_m`) form, which preserves inactive lanes.
ARITHMETIC_INTRINSICS = {
    Operation.ADD: "svadd",
    Operation.SUBTRACT: "svsub",
    Operation.MULTIPLY: "svmul",
    Operation.DIVIDE: "svdiv",
    Operation.MAXIMUM: "svmax",
    Operation.MINIMUM: "svmin",
    Operation.BITWISE_AND: "svand",
    Operation.BITWISE_OR: "svorr",
    Operation.BITWISE_XOR: "sveor",
}
FMA_INTRINSICS = {Operation.ADD: "svmla", Operation.SUBTRACT: "svmls"}
COMPARISON_INTRINSICS = dict(
    zip(
        COMPARISONS,
        (f"svcmp{condition}" for condition in ("lt", "le", "gt", "ge", "eq", "ne")),
        strict=True,
    )
)
_FUNCTIONS_BY_OPERATOR = {
    operator: name
    for name, operator in (WRAPPING | BITWISE | COMPARISONS | {Operation.DIVIDE: "/"}).items()
}
MASK, SCALAR, PAIR = "mask", "scalar", "pair"


@dataclass(frozen=True)
class Value:
    """A C expression. `kind` is a vector's dtype, `MASK`, `SCALAR` or `PAIR`.

    A `PAIR` holds the even and the odd lanes as two float64 vectors.
    """

    text: str
    kind: str


def coerce_to_kind(value: Value, kind: str) -> str:
    """Return the C text of `value` as `kind`, splatting a scalar or reinterpreting bits."""
    if kind in (value.kind, SCALAR):
        return value.text
    if value.kind == SCALAR:
        return splat_scalar(value.text, kind)
    if value.kind == MASK:
        unsigned_dtype = get_unsigned_dtype(kind)
        return reinterpret_vector(
            f"svdup_{get_type_suffix(unsigned_dtype)}_z({value.text}, -1)", unsigned_dtype, kind
        )
    return reinterpret_vector(value.text, value.kind, kind)


def get_kind(declared_type: str, dtype: str) -> str:
    """Return the kind of a variable or result of `declared_type`. Masks are predicates."""
    return {"$V": dtype, "$M": MASK, "$U": get_unsigned_dtype(dtype)}.get(declared_type, SCALAR)


def get_c_type(kind: str) -> str:
    return "svbool_t" if kind == MASK else get_vector_type(kind)


@dataclass
class FormulaTranslator:
    """Translates one formula body. `translate_call` translates calls of other formulas."""

    dtype: str
    return_kind: str
    constants: Mapping[str, str]
    translate_call: Callable[[str, list[Value]], Value]
    variable_kinds: dict[str, str] = field(default_factory=dict)

    def translate_statements(self, nodes: Iterable[SyntaxNode]) -> str:
        return " ".join(map(self._translate_statement, nodes))

    def _translate_statement(self, node: SyntaxNode) -> str:
        first, *others = node.children
        if node.head == "return":
            return f"return {coerce_to_kind(self._translate_expression(first), self.return_kind)};"
        if node.head == "if":
            return (
                f"if ({self._translate_expression(first).text}) "
                f"{{ {self.translate_statements(others)} }}"
            )
        if node.head == "=":
            target = self._translate_expression(first)
            return (
                f"{target.text} = "
                f"{coerce_to_kind(self._translate_expression(others[0]), target.kind)};"
            )
        name, *initializers = others
        kind = self.variable_kinds[name.head] = get_kind(first.head, self.dtype)
        initializer = "".join(
            f" = {coerce_to_kind(self._translate_expression(node), kind)}" for node in initializers
        )
        return f"{get_c_type(kind)} {name.head}{initializer};"

    def _translate_expression(self, node: SyntaxNode) -> Value:
        head, children = node.head, node.children
        if not children:
            text = self.constants[head[1:]] if head.startswith("$") else head
            return Value(text, self.variable_kinds.get(head, SCALAR))
        if head in VECTOR_TYPES:
            kind = get_signed_dtype(self.dtype) if head == "$M" else get_kind(head, self.dtype)
            return Value(coerce_to_kind(self._translate_expression(children[0]), kind), kind)
        if head == "__builtin_convertvector":
            return self.translate_call(
                "to_pair" if children[1].head == "$W" else "of_pair",
                self._translate_expressions(children[:1]),
            )
        if head.startswith("$"):
            return self.translate_call(head[1:], self._translate_expressions(children))
        if len(children) == 1:
            return self._translate_unary(head, self._translate_expression(children[0]))
        return self._translate_fma(head, *children) or self._translate_binary(
            head, *self._translate_expressions(children)
        )

    def _translate_expressions(self, nodes: Iterable[SyntaxNode]) -> list[Value]:
        return [self._translate_expression(node) for node in nodes]

    def _translate_unary(self, operator: str, value: Value) -> Value:
        if operator in "&*" or value.kind == SCALAR:
            return Value(f"({operator}{value.text})", value.kind)
        intrinsic = "svneg_x" if operator == "-" else "svnot_z" if value.kind == MASK else "svnot_x"
        return Value(f"{intrinsic}(p, {value.text})", value.kind)

    def _translate_fma(self, operator: str, left: SyntaxNode, right: SyntaxNode) -> Value | None:
        """Return an FMA intrinsic if one matches, because compilers do not fuse intrinsics."""
        if operator == "+" and not _is_product(right):
            left, right = right, left
        if operator not in "+-" or not _is_product(right):
            return None
        addend, *factors = self._translate_expressions([left, *right.children])
        if self.dtype not in (operand.kind for operand in factors):
            return None
        operands = ", ".join(coerce_to_kind(operand, self.dtype) for operand in (addend, *factors))
        return Value(
            f"{FMA_INTRINSICS[_FUNCTIONS_BY_OPERATOR[operator]]}_x(p, {operands})", self.dtype
        )

    def _translate_binary(self, operator: str, left: Value, right: Value) -> Value:
        if left.kind == right.kind == SCALAR:
            return Value(f"({left.text} {operator} {right.text})", SCALAR)
        if left.kind == right.kind == MASK and operator in BITWISE.values():
            return Value(
                f"{ARITHMETIC_INTRINSICS[_FUNCTIONS_BY_OPERATOR[operator]]}_z(p, "
                f"{left.text}, {right.text})",
                MASK,
            )
        vector_kinds = (
            operand.kind for operand in (left, right) if operand.kind not in (MASK, SCALAR)
        )
        kind = next(vector_kinds, get_signed_dtype(self.dtype))
        if operator in ("<<", ">>"):
            shift = "svlsl" if operator == "<<" else "svlsr" if kind[0] == "u" else "svasr"
            shift_count = coerce_to_kind(right, get_unsigned_dtype(kind))
            return Value(f"{shift}_x(p, {coerce_to_kind(left, kind)}, {shift_count})", kind)
        function = _FUNCTIONS_BY_OPERATOR[operator]
        operands = f"{coerce_to_kind(left, kind)}, {coerce_to_kind(right, kind)}"
        if function in COMPARISON_INTRINSICS:
            return Value(f"{COMPARISON_INTRINSICS[function]}(p, {operands})", MASK)
        return Value(f"{ARITHMETIC_INTRINSICS[function]}_x(p, {operands})", kind)


def _is_product(node: SyntaxNode) -> bool:
    return node.head == "*" and len(node.children) == 2
