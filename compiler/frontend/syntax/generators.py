"""Rewrites `sum`, `min`, `max`, `any` and `all` of a sequence as the equivalent loop."""

import ast

_MIN_MAX_TEMPLATE = """
found = False
for _ in _:
    item = ITEM
    best = FUNCTION(best, item) if found else item
    found = True
if not found:
    raise ValueError("an empty sequence has no extreme")
return best
"""
_PURE_FUNCTIONS = ("abs", "len", "min", "max", "int", "float", "bool", "range")
_TEMPLATES = {
    "builtins.sum": "for _ in _:\n total = total + ITEM\nreturn total",
    "builtins.any": "holds = False\nfor _ in _:\n if ITEM: holds = True; EXIT\nreturn holds",
    "builtins.all": "holds = True\nfor _ in _:\n if not ITEM: holds = False; EXIT\nreturn holds",
    "builtins.min": _MIN_MAX_TEMPLATE,
    "builtins.max": _MIN_MAX_TEMPLATE,
}


def get_loop_arguments(function: str, call: ast.Call) -> dict[str, ast.expr] | None:
    """Return the expressions to evaluate before the loop, or None if `call` is not a loop."""
    max_arguments = 2 if function == "builtins.sum" else 1
    if function not in _TEMPLATES or call.keywords or not 1 <= len(call.args) <= max_arguments:
        return None
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    source, start = [*call.args, ast.copy_location(ast.Constant(0), call)][:2]
    if isinstance(source, ast.GeneratorExp | ast.ListComp):
        source = source.generators[0].iter
    return {"#source": source, "#total": start}


def has_no_side_effects(node: ast.expr) -> bool:
    """Return whether the elements and conditions of the comprehension `node` only read values."""
    first_source = node.generators[0].iter if hasattr(node, "generators") else node
    parts = set(ast.walk(node)).difference(ast.walk(first_source))
    return not any(
        isinstance(part, ast.NamedExpr)
        or (isinstance(part, ast.Call) and ast.unparse(part.func) not in _PURE_FUNCTIONS)
        for part in parts
    )


def expand_to_loop(function: str, call: ast.Call) -> list[ast.stmt]:
    """Return the body of a function that is equivalent to `call`."""
    source, template = call.args[0], _TEMPLATES[function]
    loop_target, item, iterable = (
        ast.copy_location(ast.Name(name, context), source)
        for name, context in (
            ("#each", ast.Store()),
            ("#each", ast.Load()),
            ("#source", ast.Load()),
        )
    )
    loops = [ast.comprehension(loop_target, iterable, [], 0)]
    element: ast.expr = item
    if isinstance(source, ast.GeneratorExp | ast.ListComp):
        first, *others = source.generators
        loops = [ast.comprehension(first.target, iterable, first.ifs, 0), *others]
        element = source.elt
    # A list comprehension is evaluated completely, so `any` and `all` cannot exit early.
    template = template.replace(
        "EXIT", "pass" if isinstance(source, ast.ListComp) else "return holds"
    )
    expander = _TemplateExpander(call, {"ITEM": element, "FUNCTION": call.func}, loops)
    return [expander.visit(statement) for statement in ast.parse(template).body]


class _TemplateExpander(ast.NodeTransformer):
    """Replaces a template's placeholders and loop, and prefixes its variables with `#`."""

    def __init__(
        self, location: ast.AST, substitutions: dict[str, ast.expr], loops: list[ast.comprehension]
    ) -> None:
        self._location, self._substitutions, self._loops = location, substitutions, loops

    def generic_visit(self, node: ast.AST) -> ast.AST:
        return super().generic_visit(ast.copy_location(node, self._location))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name = node.id if node.id == "ValueError" else f"#{node.id}"
        return self._substitutions.get(node.id) or ast.copy_location(
            ast.Name(name, node.ctx), self._location
        )

    def visit_For(self, node: ast.For) -> ast.stmt:
        body = [self.visit(statement) for statement in node.body]
        for loop in reversed(self._loops):
            for test in reversed(loop.ifs):
                body = [ast.copy_location(ast.If(test, body, []), test)]
            body = [ast.copy_location(ast.For(loop.target, loop.iter, body, []), loop.target)]
        outermost: ast.stmt = body[0]
        return outermost
