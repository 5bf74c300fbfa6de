"""Finds the variables that statements assign and read, and where each is live."""

import ast
from collections.abc import Iterable, Iterator

Names = frozenset[str]
type Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.Lambda, *_COMPREHENSIONS)


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield all nodes in source order, without entering nested scopes."""
    stack = list(nodes)[::-1]
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, (*_SCOPES, ast.With)) or is_errstate_block(node):
            stack += list(ast.iter_child_nodes(node))[::-1]


def is_errstate_block(node: ast.AST) -> bool:
    """Return whether `node` is an `np.errstate` block. Unlike a tasklet, it opens no scope."""
    return isinstance(node, ast.With) and "errstate" in ast.dump(node.items[0])


def get_assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    """Return the names that `nodes` bind or delete in their own scope, in source order."""
    names = []
    for node in walk_scope(nodes):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.FunctionDef(name=name):
                names.append(name)
            case ast.Attribute(ast.Name(id=name), "shape", ast.Store()):
                names.append(name)
            case ast.alias():
                names.append(node.asname or node.name.partition(".")[0])
            case _ if isinstance(node, _COMPREHENSIONS):
                names += get_walrus_names(node)
    return list(dict.fromkeys(names))


def get_walrus_names(node: ast.AST) -> list[str]:
    """Return the names that `:=` binds in the expression `node`, also from its comprehensions."""
    names, stack = [], [node]
    while stack:
        if isinstance(current := stack.pop(), ast.NamedExpr):
            names.append(current.target.id)
        if not isinstance(current, ast.Lambda):
            stack += ast.iter_child_nodes(current)
    return list(dict.fromkeys(names))


def get_used_names(*nodes: ast.AST) -> Names:
    """Return the names that `nodes` read, including in nested scopes."""
    descendants = [descendant for node in nodes for descendant in ast.walk(node)]
    update_targets = [node.target for node in descendants if isinstance(node, ast.AugAssign)]
    return frozenset(
        node.id
        for node in descendants
        if isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Load) or node in update_targets)
    )


class Liveness:
    """Live-variable analysis of a body without jumps.

    `live_out` maps each loop and branch to the names that may be read after it.
    """

    def __init__(self, body: list[ast.stmt], live_at_exit: Iterable[str]) -> None:
        self.live_out: dict[ast.stmt, Names] = {}
        self._summaries: dict[ast.stmt, tuple[Names, Names]] = {}
        # A closure reads the variables around it whenever it is called.
        closures = [
            node for node in walk_scope(body) if isinstance(node, ast.FunctionDef | ast.Lambda)
        ]
        self._captured_names = frozenset().union(*map(_get_free_variables, closures))
        self._visit_block(body, frozenset(live_at_exit))

    def get_live_at_header(self, loop: ast.For | ast.While) -> Names:
        """Return the names that are live from one iteration of `loop` to the next, or after it."""
        counters = get_assigned_names([loop.target]) if isinstance(loop, ast.For) else []
        return self.live_out[loop] | self._summarize_block(loop.body)[0].difference(counters)

    def _visit_block(self, body: list[ast.stmt], live: Names) -> None:
        for node in reversed(body):
            if isinstance(node, ast.For | ast.While):
                self.live_out[node] = live | self._captured_names
                self._visit_block(node.body, self.get_live_at_header(node))
            elif isinstance(node, ast.If):
                self.live_out[node] = live | self._captured_names
                self._visit_block(node.body, live)
                self._visit_block(node.orelse, live)
            elif isinstance(node, ast.With) and is_errstate_block(node):
                self._visit_block(node.body, live)
            reads, writes = self._summarize_statement(node)
            live = reads | (live - writes)

    def _summarize_block(self, body: list[ast.stmt]) -> tuple[Names, Names]:
        reads: set[str] = set()
        writes: set[str] = set()
        for node in body:
            node_reads, node_writes = self._summarize_statement(node)
            reads |= node_reads - writes
            writes |= node_writes
        return frozenset(reads), frozenset(writes)

    def _summarize_statement(self, node: ast.stmt) -> tuple[Names, Names]:
        """Return the names that `node` may read before assigning, and those it always assigns."""
        if node not in self._summaries:
            match node:
                case ast.For():
                    reads = self._summarize_block(node.body)[0].difference(
                        get_assigned_names([node.target])
                    )
                    summary = reads | get_used_names(node.iter, node.target), frozenset[str]()
                case ast.While():
                    summary = self._summarize_block(node.body)[0], frozenset()
                case ast.If():
                    (reads, writes), (else_reads, else_writes) = map(
                        self._summarize_block, (node.body, node.orelse)
                    )
                    test_writes = _get_definite_names(node.test)
                    summary = (
                        get_used_names(node.test) | ((reads | else_reads) - test_writes),
                        test_writes | (writes & else_writes),
                    )
                case ast.With() if is_errstate_block(node):
                    summary = self._summarize_block(node.body)
                case _:
                    summary = get_used_names(node), _get_definite_names(node)
            self._summaries[node] = summary
        return self._summaries[node]


def _get_definite_names(node: ast.AST) -> Names:
    """Return the names that `node` always assigns, which excludes a `:=` that may be skipped."""
    names = get_assigned_names([node])
    optional_parts: list[ast.AST] = []
    for part in walk_scope([node]) if names else ():
        match part:
            case ast.BoolOp(_, [_, *others]) | ast.Compare(_, _, [_, *others]):
                optional_parts += others
            case ast.IfExp():
                optional_parts += part.body, part.orelse
            case ast.Assert(_, ast.expr() as message):
                optional_parts.append(message)
            case _ if isinstance(part, _COMPREHENSIONS):
                optional_parts.append(part)
    return frozenset(names).difference(*map(get_walrus_names, optional_parts))


def _get_free_variables(closure: ast.FunctionDef | ast.Lambda) -> Names:
    body = closure.body if isinstance(closure.body, list) else [closure.body]
    parameter_names = [node.arg for node in ast.walk(closure.args) if isinstance(node, ast.arg)]
    return get_used_names(*body).difference(parameter_names, get_assigned_names(body))
