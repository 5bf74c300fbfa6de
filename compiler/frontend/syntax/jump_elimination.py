"""Rewrites `return`, `break`, `continue` and a loop's `else` as flags and branches.

The statements after a jump move into the other branch where possible, so that a condition on loop
variables stays affine. Each loop gets a flag that its body sets to end it. `while test:` becomes an
unbounded loop whose body evaluates the test.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from compiler.frontend.syntax.liveness import (
    get_assigned_names,
    get_used_names,
    get_walrus_names,
    is_errstate_block,
)

RESULT_VARIABLE, _RETURNED_FLAG = "#temporary", "#returned"


class _PropagatedReturn(ast.Return):
    """A `return` whose value is already set."""


class CountingWhile(ast.While):
    """A loop whose test first compares `counter` with `end`, and whose body adds `step` once."""

    counter: str
    comparison: ast.cmpop
    end: ast.expr
    step: ast.expr


@dataclass(frozen=True)
class _JumpFlags:
    """Flag variable names. Every jump sets `skip`, and those that end the loop set `stop`."""

    skip: str
    stop: str


def get_stop_flag(loop: ast.For | ast.While) -> str:
    return f"#stop {loop.lineno} {loop.col_offset}"


def _get_normal_exit_flag(loop: ast.For | ast.While) -> str:
    """Return the name of the flag that is set if a `while` loop ends by its test, not a `break`."""
    return f"{get_stop_flag(loop)} by test"


def eliminate_jumps(body: list[ast.stmt], owner: ast.AST) -> list[ast.stmt]:
    """Return a function's `body` without jumps. It leaves its result in `RESULT_VARIABLE`."""
    implicit_return = [] if _always_jumps(body) else [_with_location(owner, ast.Return())]
    return [
        _build_assignment(owner, _RETURNED_FLAG, False),
        *_rewrite_block(body + implicit_return, _JumpFlags(_RETURNED_FLAG, _RETURNED_FLAG)),
    ]


def find_retained_names(loop: ast.For | ast.While) -> set[str]:
    """Return the names that may keep a value from one iteration to the end of a later one.

    `loop` has no jumps. The evaluation of a `while` test that ends it is not an iteration.
    """
    match loop:
        case ast.While(body=[_, ast.If(body=body)]):
            return find_continuing_names(body, get_stop_flag(loop)) - _find_definite_names(body)
    return find_continuing_names(loop.body, get_stop_flag(loop))


def find_continuing_names(body: list[ast.stmt], stop_flag: str) -> set[str]:
    """Return the names that `body` assigns on the paths that do not set `stop_flag`."""
    if stop_flag in _find_definite_names(body):
        return set()
    names: set[str] = set()
    for node in body:
        names.update(get_assigned_names([node.test if isinstance(node, ast.If) else node]))
        for side in (node.body, node.orelse) if isinstance(node, ast.If) else ():
            names |= find_continuing_names(side, stop_flag)
    return names - {RESULT_VARIABLE}


def _find_definite_names(body: list[ast.stmt]) -> set[str]:
    """Return the names that `body` assigns on all paths."""
    names: set[str] = set()
    for node in body:
        if isinstance(node, ast.If):
            names |= _find_definite_names(node.body) & _find_definite_names(node.orelse)
        elif isinstance(node, ast.Assign):
            names.update(get_assigned_names(node.targets))
    return names


def _rewrite_block(body: list[ast.stmt], flags: _JumpFlags) -> list[ast.stmt]:
    rewritten: list[ast.stmt] = []
    for index, node in enumerate(body):
        remaining = body[index + 1 :]
        match node:
            case ast.Return() | ast.Break() | ast.Continue():
                return rewritten + _rewrite_jump(node, flags)
            case ast.For() | ast.While():
                rewritten += (
                    [_build_assignment(node, _get_normal_exit_flag(node), False)]
                    if node.orelse
                    else []
                )
                rewritten += [
                    _build_assignment(node, get_stop_flag(node), False),
                    _rewrite_loop(node),
                ]
                if epilogue := _build_loop_epilogue(node):
                    return rewritten + _rewrite_block(epilogue + remaining, flags)
            case ast.If() if any(_find_jumps([node])) and any(
                map(_always_jumps, (node.body, node.orelse))
            ):
                sides = (
                    side if _always_jumps(side) else side + remaining
                    for side in (node.body, node.orelse)
                )
                return [
                    *rewritten,
                    _with_location(
                        node, ast.If(node.test, *(_rewrite_block(side, flags) for side in sides))
                    ),
                ]
            case ast.If() | ast.With() if isinstance(node, ast.If) or is_errstate_block(node):
                if isinstance(node, ast.If):
                    rewritten.append(
                        _with_location(
                            node,
                            ast.If(
                                node.test,
                                _rewrite_block(node.body, flags),
                                _rewrite_block(node.orelse, flags),
                            ),
                        )
                    )
                else:
                    rewritten.append(
                        _with_location(node, ast.With(node.items, _rewrite_block(node.body, flags)))
                    )
                if remaining and any(_find_jumps([node])):
                    return [
                        *rewritten,
                        _with_location(
                            node,
                            ast.If(
                                _build_load(node, flags.skip), [], _rewrite_block(remaining, flags)
                            ),
                        ),
                    ]
            case _:
                rewritten.append(node)
    return rewritten


def _rewrite_jump(node: ast.stmt, flags: _JumpFlags) -> list[ast.stmt]:
    names = [flags.skip] if isinstance(node, ast.Continue) else [flags.skip, flags.stop]
    if not isinstance(node, ast.Return) or isinstance(node, _PropagatedReturn):
        return [_build_assignment(node, name, True) for name in names]
    return [
        _build_assignment(node, RESULT_VARIABLE, node.value),
        *(_build_assignment(node, name, True) for name in (_RETURNED_FLAG, *names)),
    ]


def _rewrite_loop(node: ast.For | ast.While) -> ast.stmt:
    flags = _JumpFlags(f"#skip {node.lineno} {node.col_offset}", get_stop_flag(node))
    body = node.body
    if isinstance(node, ast.While):
        exit_statements = (
            [_build_assignment(node, _get_normal_exit_flag(node), True)] if node.orelse else []
        )
        body = [
            _with_location(
                node, ast.If(node.test, body, [*exit_statements, _with_location(node, ast.Break())])
            )
        ]
    body = [_build_assignment(node, flags.skip, False), *_rewrite_block(body, flags)]
    if isinstance(node, ast.For):
        return _with_location(node, ast.For(node.target, node.iter, body, []))
    return _with_location(node, _match_counting_while(node, body) or ast.While(node.test, body, []))


def _match_counting_while(loop: ast.While, body: list[ast.stmt]) -> CountingWhile | None:
    is_conjunction = isinstance(loop.test, ast.BoolOp) and isinstance(loop.test.op, ast.And)
    match (
        loop.test.values[0] if isinstance(loop.test, ast.BoolOp) and is_conjunction else loop.test
    ):
        case ast.Compare(
            ast.Name(id=counter), [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() as op], [end]
        ):
            updates = [node for node in loop.body if counter in get_assigned_names([node])]
        case _:
            return None
    match updates:
        case [ast.AugAssign(ast.Name(), ast.Add() | ast.Sub() as sign, step)]:
            pass
        case [
            ast.Assign(
                [ast.Name()], ast.BinOp(ast.Name(id=operand), ast.Add() | ast.Sub() as sign, step)
            )
        ] if operand == counter:
            pass
        case _:
            return None
    has_continue = any(isinstance(jump, ast.Continue) for jump in _find_jumps(loop.body))
    calls = (node for part in (end, step) for node in ast.walk(part) if isinstance(node, ast.Call))
    # A closure may read what the body changes.
    if any(ast.unparse(call.func) not in ("len", "min", "max") for call in calls):
        return None
    if (
        has_continue
        or get_walrus_names(loop.test)
        or loop.orelse
        or not get_used_names(end, step).isdisjoint(get_assigned_names(loop.body))
    ):
        return None
    counting_loop = CountingWhile(loop.test, body, [])
    counting_loop.counter, counting_loop.comparison, counting_loop.end = counter, op, end
    counting_loop.step = (
        step if isinstance(sign, ast.Add) else _with_location(step, ast.UnaryOp(ast.USub(), step))
    )
    return counting_loop


def _build_loop_epilogue(loop: ast.For | ast.While) -> list[ast.stmt]:
    """Return the statements after `loop` that propagate its `return` and run its `else`."""
    epilogue: list[ast.stmt] = []
    if any(isinstance(jump, ast.Return) for jump in _find_jumps(loop.body)):
        propagated_return: list[ast.stmt] = [_with_location(loop, _PropagatedReturn())]
        if _always_jumps([loop]) and not loop.orelse:
            return propagated_return
        epilogue.append(
            _with_location(loop, ast.If(_build_load(loop, _RETURNED_FLAG), propagated_return, []))
        )
    if not any(isinstance(jump, ast.Break) for jump in _find_jumps(loop.body)):
        epilogue += loop.orelse
    elif loop.orelse and isinstance(loop, ast.For):
        epilogue.append(
            _with_location(loop, ast.If(_build_load(loop, get_stop_flag(loop)), [], loop.orelse))
        )
    elif loop.orelse:
        epilogue.append(
            _with_location(
                loop, ast.If(_build_load(loop, _get_normal_exit_flag(loop)), loop.orelse, [])
            )
        )
    return epilogue


def _find_jumps(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the jump statements that leave `body`."""
    for node in body:
        match node:
            case ast.Return() | ast.Break() | ast.Continue():
                yield node
            case ast.If():
                yield from _find_jumps(node.body + node.orelse)
            case ast.With():
                yield from _find_jumps(node.body)
            case ast.For() | ast.While():
                yield from (jump for jump in _find_jumps(node.body) if isinstance(jump, ast.Return))
                yield from _find_jumps(node.orelse)


def _always_jumps(body: list[ast.stmt]) -> bool:
    def always_jumps(node: ast.stmt) -> bool:
        match node:
            case ast.If():
                return _always_jumps(node.body) and _always_jumps(node.orelse)
            case ast.With():
                return _always_jumps(node.body)
            case ast.For() | ast.While() if not any(
                isinstance(jump, ast.Break) for jump in _find_jumps(node.body)
            ):
                is_infinite = (
                    isinstance(node, ast.While)
                    and isinstance(node.test, ast.Constant)
                    and node.test.value
                )
                return bool(is_infinite) or _always_jumps(node.orelse)
        return isinstance(node, ast.Return | ast.Break | ast.Continue | ast.Raise)

    return any(map(always_jumps, body))


def _with_location[N: ast.AST](original: ast.AST, node: N) -> N:
    return ast.copy_location(node, original)


def _build_load(location: ast.AST, name: str) -> ast.expr:
    return _with_location(location, ast.Name(name, ast.Load()))


def _build_assignment(location: ast.AST, name: str, value: ast.expr | bool | None) -> ast.stmt:
    expression = (
        value if isinstance(value, ast.expr) else _with_location(location, ast.Constant(value))
    )
    return _with_location(
        location, ast.Assign([_with_location(location, ast.Name(name, ast.Store()))], expression)
    )
