"""Evaluates comprehensions: item by item at compile time, or as loops that fill a stored list."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from compiler.frontend.interpreter.frame import Frame
from compiler.frontend.interpreter.loop_body import LoopBody
from compiler.frontend.interpreter.loop_fixpoint import interpret_loop
from compiler.frontend.library.containers.container_calls import build_dict
from compiler.frontend.library.containers.hash_tables import allow_any_order, create_set
from compiler.frontend.library.containers.list_storage import create_static_error
from compiler.frontend.library.containers.lists import (
    StoredList,
    create_list,
    enumerate_positions,
    get_stored_length,
    prefers_storage,
)
from compiler.frontend.library.iteration import to_iterable, unpack_iterable
from compiler.frontend.syntax.generators import has_no_side_effects
from compiler.frontend.syntax.liveness import Comprehension, get_assigned_names, get_walrus_names
from compiler.frontend.tensors.casts import as_flag, from_truth_value
from compiler.frontend.tensors.container_sites import ItemTypeRestart, Usage
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.values import (
    IterationGrid,
    IterationRange,
    NotStaticError,
    TruthValue,
    Value,
)
from compiler.ir.affine import Affine

# No comprehension sets this flag, which a loop needs.
_STOP_FLAG = "#stop"


class Evaluator(Protocol):
    frame: Frame

    def evaluate(self, node: ast.expr) -> Value: ...

    def evaluate_test(self, node: ast.expr) -> TruthValue: ...

    def assign_target(self, target: ast.expr, value: Value) -> None: ...


def evaluate_comprehension(evaluator: Evaluator, node: Comprehension) -> Value:
    """Return the container that `node` creates. A generator expression gives a list."""
    if isinstance(node, ast.ListComp | ast.GeneratorExp):
        return _ListComprehension(evaluator, node, node.elt).evaluate()
    element = (
        node.elt
        if isinstance(node, ast.SetComp)
        else ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node)
    )
    with get_builder().containers.enter_path("items"):
        items = _ListComprehension(evaluator, node, element).evaluate()
    return create_set(items) if isinstance(node, ast.SetComp) else build_dict(items)


class _ListComprehension:
    """The list of the values of `element` in the loops of `node`."""

    def __init__(self, evaluator: Evaluator, node: Comprehension, element: ast.expr) -> None:
        self._evaluator, self._loops, self._element = evaluator, node.generators, element
        self._ignores_order = isinstance(node, ast.SetComp) and has_no_side_effects(node)
        self._walrus_names = get_walrus_names(node)
        self._target_names = get_assigned_names(loop.target for loop in self._loops)

    def evaluate(self) -> Value:
        containers = get_builder().containers
        containers.table.is_relevant = True
        source = self._evaluate_source(self._loops[0])
        if not containers.table.is_enabled or containers.get_site().static_reason:
            return self._build_static_list(source)
        source = materialize_value(source)
        restore = self._evaluator.frame.create_checkpoint()
        try:
            return self._build_static_list(source)
        except NotStaticError:
            restore()
        while True:
            try:
                return self._build_stored_list(source)
            except ItemTypeRestart as restart:
                # Unless it is pooled, nothing before this comprehension depends on its item type.
                site = containers.get_site()
                if restart.args[0] is not site or Usage.POOLED in site.usage:
                    raise
                restore()

    def _evaluate_source(self, loop: ast.comprehension) -> Value:
        source = self._evaluator.evaluate(loop.iter)
        return allow_any_order(source) if self._ignores_order else source

    @contextmanager
    def _enter_scope(self) -> Iterator[None]:
        """Use a frame for the targets. It passes what `:=` assigns on to the enclosing one."""
        outer_frame = self._evaluator.frame
        self._evaluator.frame = frame = Frame(self._target_names, outer_frame)
        try:
            with frame.activate():
                for name in self._walrus_names:
                    frame.bind_variable(name, outer_frame.read_variable(name))
                yield
        finally:
            self._evaluator.frame = outer_frame
        for name in self._walrus_names:
            outer_frame.bind_variable(name, frame[name])

    def _build_static_list(self, first_source: Value) -> Value:
        evaluator, items = self._evaluator, []

        def visit_loops(loops: list[ast.comprehension], source: Value) -> None:
            if not isinstance(source, tuple):
                iterable = source = to_iterable(source)
                if not source.prefers_unrolling and prefers_storage(iterable.stop - iterable.start):
                    raise NotStaticError("the length of this list is not a small constant")
            for item in unpack_iterable(source):
                evaluator.assign_target(loops[0].target, item)
                if not all(map(self._decide_condition, loops[0].ifs)):
                    continue
                with get_builder().containers.enter_iteration(item):
                    if loops[1:]:
                        visit_loops(loops[1:], self._evaluate_source(loops[1]))
                    else:
                        items.append(materialize_value(evaluator.evaluate(self._element)))

        if isinstance(first_source, IterationGrid):
            raise NotStaticError("a comprehension over a product of iterables needs loops")
        with self._enter_scope():
            visit_loops(self._loops, first_source)
        return create_list(items)

    def _decide_condition(self, node: ast.expr) -> bool:
        if not get_builder().containers.table.is_enabled:
            return as_flag(self._evaluator.evaluate(node), "this condition")
        if not isinstance(test := self._evaluator.evaluate_test(node), bool | Affine):
            raise create_static_error(get_builder().containers.get_site())
        return as_flag(from_truth_value(test), "this condition")

    def _build_stored_list(self, source: Value) -> StoredList:
        evaluator, (first, *others) = self._evaluator, self._loops
        site = get_builder().containers.get_site()
        if others or first.ifs or isinstance(source, IterationGrid):
            site.usage |= Usage.RESIZED
            result = StoredList.allocate(site)
            with self._enter_scope():
                self._emit_loops(self._loops, source, result)
            return result
        items = to_iterable(source)
        result = StoredList.allocate(site, get_stored_length(items))

        def store_item(pair: Value) -> None:
            evaluator.assign_target(first.target, pair[1])
            result.store_item(pair[0], evaluator.evaluate(self._element))

        with self._enter_scope():
            self._emit_loop(enumerate_positions(items), self._loops, store_item)
        return result

    def _emit_loop(
        self, items: IterationRange, loops: list[ast.comprehension], visit: Callable[[Value], None]
    ) -> None:
        targets = get_assigned_names(loop.target for loop in loops)
        frame, live_names = self._evaluator.frame, self._walrus_names
        frame.bind_variable(_STOP_FLAG, False)
        body = LoopBody(
            next(iter(targets), "i").strip("_") or "t",
            visit,
            [*targets, *live_names],
            frozenset(live_names),
            _STOP_FLAG,
        )
        with get_builder().containers.track_iteration():
            interpret_loop(frame, items, body)

    def _emit_loops(
        self, loops: list[ast.comprehension], source: Value, result: StoredList
    ) -> None:
        evaluator, (loop, *inner_loops) = self._evaluator, loops
        grid = source if isinstance(source, IterationGrid) else None
        axes = grid.axes if grid else (to_iterable(materialize_value(source)),)

        def visit_axes(outer_items: tuple[Value, ...]) -> None:
            if len(outer_items) < len(axes):
                return self._emit_loop(
                    axes[len(outer_items)],
                    loops,
                    lambda item: visit_axes((*outer_items, materialize_value(item))),
                )
            evaluator.assign_target(loop.target, grid.item(outer_items) if grid else outer_items[0])
            visit_conditions(loop.ifs)

        def visit_conditions(tests: list[ast.expr]) -> None:
            if tests:
                evaluator.frame.interpret_branches(
                    evaluator.evaluate_test(tests[0]),
                    partial(visit_conditions, tests[1:]),
                    lambda: None,
                    self._walrus_names,
                )
            elif inner_loops:
                self._emit_loops(inner_loops, self._evaluate_source(inner_loops[0]), result)
            else:
                result.append_item(evaluator.evaluate(self._element))

        visit_axes(())
