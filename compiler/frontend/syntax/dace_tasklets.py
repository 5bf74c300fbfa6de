"""Translates DaCe's tasklets and decorated maps to ordinary statements."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compiler.errors import KernelError
from compiler.frontend.library.dace import build_conflict_resolution_view
from compiler.frontend.tensors import indexing
from compiler.frontend.tensors.materialization import as_result, as_view
from compiler.frontend.tensors.shapes import drop_axes
from compiler.frontend.tensors.values import QualifiedName, Value, describe_value, is_array


@dataclass(frozen=True)
class Memlet:
    """`name << source` or `name >> source`, with a `source` such as `A(1, combine)[i]`."""

    name: str
    is_output: bool
    source: ast.expr

    @staticmethod
    def from_statement(statement: ast.stmt) -> Memlet | None:
        match statement:
            case ast.Expr(ast.BinOp(ast.Name(id=name), ast.LShift() | ast.RShift() as op, source)):
                return Memlet(name, isinstance(op, ast.RShift), source)
        return None

    def evaluate_subset(self, evaluate: Callable[[ast.expr], Value], is_indexed: bool) -> Value:
        """Return the data that the memlet accesses. One element is a scalar unless `is_indexed`."""
        node, key, combine = self.source, None, None
        if isinstance(node, ast.Subscript):
            key, node = evaluate(node.slice), node.value
        if isinstance(node, ast.Call):
            combine, node = evaluate(node.args[1]) if node.args[1:] else None, node.func
        array = evaluate(node)
        if not is_array(array):
            if self.is_output:
                raise KernelError(f"a tasklet writes to an array, not to {describe_value(array)}")
            return array
        view = indexing.get_assignment_target(as_view(array), () if key is None else key)
        if not is_indexed and all(size == 1 for size in view.shape):
            view = as_view(drop_axes(view, range(len(view.shape))))
        if not self.is_output:
            return as_result(view)
        return view if combine is None else build_conflict_resolution_view(view, combine)


def get_indexed_names(body: list[ast.stmt]) -> set[str]:
    subscripts = (
        node
        for statement in body
        for node in ast.walk(statement)
        if isinstance(node, ast.Subscript)
    )
    return {subscript.value.id for subscript in subscripts if isinstance(subscript.value, ast.Name)}


def convert_map_to_loop(node: ast.FunctionDef, is_tasklet: bool) -> list[ast.stmt]:
    """Return the loop equivalent to `@dace.map(_[0:N])`, or to `@dace.map` with `i: _[0:N]`."""
    decorator, parameters = node.decorator_list[0], node.args.args
    range_nodes = (
        decorator.args
        if isinstance(decorator, ast.Call)
        else [parameter.annotation for parameter in parameters]
    )
    keys = [range_node.slice for range_node in range_nodes if isinstance(range_node, ast.Subscript)]
    ranges = [
        axis_range
        for key in keys
        for axis_range in (key.elts if isinstance(key, ast.Tuple) else [key])
    ]
    if not ranges or len(ranges) != len(parameters):
        raise KernelError("a map needs a range such as `_[0:N]` for each parameter")
    names: list[ast.expr] = [ast.Name(parameter.arg, ast.Store()) for parameter in parameters]
    source = ast.Subscript(
        _build_name_constant("dace.map"), ast.Tuple(ranges, ast.Load()), ast.Load()
    )
    tasklet: list[ast.stmt] = [
        ast.With([ast.withitem(_build_name_constant("dace.tasklet"))], node.body)
    ]
    target = names[0] if len(names) == 1 else ast.Tuple(names, ast.Store())
    loop = ast.For(target, source, tasklet if is_tasklet else node.body, [])
    return [ast.fix_missing_locations(ast.copy_location(loop, node))]


def _build_name_constant(name: str) -> ast.expr:
    value: Any = QualifiedName(name)
    return ast.Constant(value)
