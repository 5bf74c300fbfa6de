"""Parses formula bodies, which are written in a small subset of C."""

import re
from dataclasses import dataclass

_TOKEN = re.compile(r"0x\w+|\d[\d.]*(?:e[-+]?\d+)?[fL]?|\$?\w+|[<>=!*]=|<<|>>|\S")
_PRECEDENCE_LEVELS = ("|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* /")
_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(_PRECEDENCE_LEVELS)
    for operator in operators.split()
}
VECTOR_TYPES = ("$V", "$M", "$U")


@dataclass(frozen=True)
class SyntaxNode:
    """A leaf token, or an operator, cast, function or statement `head` with its `children`."""

    head: str
    children: tuple[SyntaxNode, ...] = ()


def parse_formula_body(body: str) -> list[SyntaxNode]:
    """Return the statements of `body`.

    Their heads are `return`, `if`, `=` and `declare`, whose children are a type, a name and an
    optional initialiser.
    """
    parser, statements = _Parser(_TOKEN.findall(body)[::-1]), []
    while parser.token_stack:
        statements += parser.parse_statement()
    return statements


@dataclass
class _Parser:
    """A recursive descent parser. The next token is the last of `token_stack`."""

    token_stack: list[str]

    def parse_statement(self) -> list[SyntaxNode]:
        statements: list[SyntaxNode] = []
        if self._accept_token("{"):
            while not self._accept_token("}"):
                statements += self.parse_statement()
            return statements
        if self._accept_token("if"):
            return [SyntaxNode("if", (self._parse_operand(), *self.parse_statement()))]
        if self._accept_token("return"):
            statements.append(SyntaxNode("return", (self._parse_expression(),)))
        elif self.token_stack[-1] in VECTOR_TYPES:
            declared_type = SyntaxNode(self.token_stack.pop())
            while not statements or self._accept_token(","):
                name = SyntaxNode(self.token_stack.pop())
                initializer = [self._parse_expression()] if self._accept_token("=") else []
                statements.append(SyntaxNode("declare", (declared_type, name, *initializer)))
        else:
            target = self._parse_operand()
            operator = self.token_stack.pop()
            value = self._parse_expression()
            value = value if operator == "=" else SyntaxNode(operator[0], (target, value))
            statements.append(SyntaxNode("=", (target, value)))
        self._expect_token(";")
        return statements

    def _parse_expression(self, min_precedence: int = 0) -> SyntaxNode:
        left = self._parse_operand()
        while (precedence := _PRECEDENCE.get(self.token_stack[-1], -1)) >= min_precedence:
            left = SyntaxNode(
                self.token_stack.pop(), (left, self._parse_expression(precedence + 1))
            )
        return left

    def _parse_operand(self) -> SyntaxNode:
        token = self.token_stack.pop()
        if token in ("-", "~", "&", "*"):
            return SyntaxNode(token, (self._parse_operand(),))
        if token in ("(", "{"):
            inner = self._parse_expression()
            self._expect_token(")" if token == "(" else "}")
            return SyntaxNode(inner.head, (self._parse_operand(),)) if _is_type(inner) else inner
        arguments: list[SyntaxNode] = []
        if self._accept_token("("):
            while not arguments or self._accept_token(","):
                arguments.append(self._parse_expression())
            self._expect_token(")")
        return SyntaxNode(token, tuple(arguments))

    def _accept_token(self, token: str) -> bool:
        return self.token_stack[-1] == token and bool(self.token_stack.pop())

    def _expect_token(self, token: str) -> None:
        if not self._accept_token(token):
            raise SyntaxError(f"expected `{token}` in a formula, found `{self.token_stack[-1]}`")


def _is_type(node: SyntaxNode) -> bool:
    return node.head in VECTOR_TYPES and not node.children
