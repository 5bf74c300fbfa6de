"""Interprets a loop body repeatedly until the types of its carried variables reach a fixed point.

If the loop cannot stay rolled, its first iterations are peeled off or it is unrolled.
"""

from dataclasses import replace
from functools import partial

from compiler.frontend.interpreter.buffer_rotation import find_rotation_period, find_swapped_names
from compiler.frontend.interpreter.carried_types import (
    CarriedArrayType,
    MaybeUnboundType,
    get_carried_type,
    is_unknown_type,
)
from compiler.frontend.interpreter.frame import Binding, Frame
from compiler.frontend.interpreter.loop_body import MAX_ROTATION_STATES, LoopBody, LoopBodyPass
from compiler.frontend.interpreter.varying_arrays import VaryingArrayType
from compiler.frontend.library.iteration import get_iterable_length
from compiler.frontend.tensors.alias_tracking import AliasingError
from compiler.frontend.tensors.casts import as_truth_value
from compiler.frontend.tensors.data_sizes import has_data_sizes
from compiler.frontend.tensors.heap import LoopRestart, RolledLoop, get_heap, take_snapshots
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import (
    UNBOUND,
    IterationRange,
    NotStaticError,
    Value,
    View,
)
from compiler.ir.affine import Affine
from compiler.ir.nodes import UNBOUNDED

MAX_UNROLL_COUNT = 64
_MAX_TUPLE_UNROLL_COUNT = 16
_MAX_PEEL_COUNT = 2


def interpret_loop(frame: Frame, items: IterationRange, body: LoopBody) -> None:
    """Interpret `body` for each of `items`, as a rolled loop where possible."""
    length = items.stop - items.start
    if (
        items.prefers_unrolling
        and length.is_constant
        and length.constant <= _MAX_TUPLE_UNROLL_COUNT
    ):
        return _unroll_loop(frame, items, body, length.constant)
    restore = frame.create_checkpoint()
    try:
        _interpret_rolled_loop(frame, items, body, _MAX_PEEL_COUNT)
    except NotStaticError:
        sizes = get_builder().sizes
        # A tuple's items already exist, so only the limit on a kernel's length applies to it.
        limit = length.constant if items.prefers_unrolling else MAX_UNROLL_COUNT
        if not length.is_invariant or (
            sizes.get_example(length) > limit and body.stop_flag not in body.assigned_names
        ):
            raise
        if not length.is_constant:
            sizes.prefer_constant(length)
            raise
        restore()
        _unroll_loop(frame, items, body, min(length.constant, limit))
        if length.constant > limit and frame[body.stop_flag] is not True:
            raise


def interpret_list_loop(frame: Frame, items: IterationRange, body: LoopBody) -> None:
    """Interpret `body` for as long as `items.has_item` holds, which the body may change."""
    has_item, end_flag = items.has_item, f"{body.stop_flag} by length"
    assert has_item

    def interpret_item(index: Affine) -> None:
        frame.bind_variable(body.stop_flag, False)
        body.interpret(items.item(index))
        frame.bind_variable(end_flag, frame[body.stop_flag])

    def interpret_index(index: Affine) -> None:
        frame.interpret_branches(
            has_item(index),
            partial(interpret_item, index),
            partial(frame.bind_variable, end_flag, True),
            outer_body.carried_names,
        )

    outer_body = replace(
        body,
        interpret=interpret_index,
        assigned_names=list(dict.fromkeys([*body.assigned_names, body.stop_flag, end_flag])),
        live_names=body.live_names | {body.stop_flag},
        stop_flag=end_flag,
    )
    frame.bind_variable(end_flag, False)
    interpret_loop(
        frame, IterationRange(Affine(), Affine(UNBOUNDED), Affine.from_value), outer_body
    )
    del frame.bindings[end_flag]


def _do_nothing() -> None:
    pass


def _interpret_iteration(
    frame: Frame, items: IterationRange, body: LoopBody, index: Affine
) -> None:
    frame.interpret_branches(
        as_truth_value(frame[body.stop_flag]),
        _do_nothing,
        lambda: body.interpret(items.item(index)),
        body.carried_names,
    )


def _unroll_loop(frame: Frame, items: IterationRange, body: LoopBody, count: int) -> None:
    is_complete = (items.stop - items.start).constant == count
    for offset in range(count):
        if is_complete or frame[body.stop_flag] is False:
            _interpret_iteration(frame, items, body, items.start + offset)


def _peel_loop(frame: Frame, items: IterationRange, body: LoopBody, peel_limit: int) -> None:
    def interpret_first_and_rest() -> None:
        _interpret_iteration(frame, items, body, items.start)
        interpret_rest = partial(
            _interpret_rolled_loop,
            frame,
            replace(items, start=items.start + 1),
            body,
            peel_limit - 1,
        )
        frame.interpret_branches(
            as_truth_value(frame[body.stop_flag]), _do_nothing, interpret_rest, body.carried_names
        )

    frame.interpret_branches(
        get_builder().simplify_condition(items.stop - items.start - 1),
        interpret_first_and_rest,
        _do_nothing,
        body.carried_names,
    )


def _unroll_by_period(frame: Frame, items: IterationRange, body: LoopBody, length: int) -> None:
    """Unroll by `length`, the period after which swapped arrays return to their variables."""
    trip_count = get_iterable_length(items)
    period_count = trip_count // length

    def interpret_period(period_index: Affine) -> None:
        for offset in range(length):
            body.interpret(items.item(items.start + period_index * length + offset))

    _interpret_rolled_loop(
        frame,
        IterationRange(Affine(), period_count, Affine.from_value),
        replace(body, interpret=interpret_period),
        _MAX_PEEL_COUNT,
    )
    for offset in range(length - 1):
        index = period_count * length + offset
        interpret_remainder = partial(_interpret_iteration, frame, items, body, items.start + index)
        frame.interpret_branches(
            get_builder().simplify_condition(trip_count - index - 1),
            interpret_remainder,
            _do_nothing,
            body.carried_names,
        )


def _is_better_unrolled(
    items: IterationRange, entry_values: dict[str, Value], body_pass: LoopBodyPass
) -> bool:
    """Return whether the loop is short, and unrolling it keeps the shape of an array constant."""
    length = items.stop - items.start
    return (
        length.is_constant
        and length.constant <= _MAX_TUPLE_UNROLL_COUNT
        and any(
            isinstance(carried_type, VaryingArrayType)
            and not has_data_sizes(entry_values[name].shape + body_pass.exit_values[0][name].shape)
            for name, carried_type in body_pass.carried_types.items()
        )
    )


def _interpret_rolled_loop(
    frame: Frame, items: IterationRange, body: LoopBody, peel_limit: int
) -> None:
    """Carry the fields that the loop assigns, restarting each time that it assigns another."""
    if get_builder().simplify_condition(items.stop - items.start - 1) is False:
        return
    while True:
        restore = frame.create_checkpoint()
        fields = [name for name in body.written_fields if get_heap().is_live_field(name)]
        for name in fields:
            frame.bindings.setdefault(name, Binding(UNBOUND))
        loop = RolledLoop(len(get_heap().objects), frozenset(fields), body.written_fields)
        try:
            return _find_fixed_point(frame, items, body, loop, peel_limit)
        except LoopRestart as restart:
            if restart.loop is not loop:
                raise
            restore()
            if replaced := restart.snapshot_name:
                with get_heap().enter_loop(loop):
                    frame.bindings[replaced] = Binding(take_snapshots(frame[replaced]))


def _find_fixed_point(
    frame: Frame, items: IterationRange, plain_body: LoopBody, loop: RolledLoop, peel_limit: int
) -> None:
    fields = [name for name in plain_body.written_fields if name in loop.carried_names]
    body = replace(
        plain_body,
        assigned_names=plain_body.assigned_names + fields,
        live_names=plain_body.live_names | loop.carried_names,
    )
    entry_values = {name: frame[name] for name in body.carried_names}
    carried_types = {
        name: frame.carried_variables[name].carried_type
        if frame.bindings[name].is_stored
        else get_carried_type(value)
        for name, value in entry_values.items()
    }
    outer_views = {value for value in frame.get_visible_values() if isinstance(value, View)}
    restore, swapped, is_first = frame.create_checkpoint(), list[str](), True
    while True:
        try:
            body_pass = LoopBodyPass(frame, items, body, carried_types, swapped, outer_views, loop)
        except AliasingError:
            if not (
                peel_limit
                and any(
                    isinstance(carried_type, CarriedArrayType | VaryingArrayType)
                    for carried_type in carried_types.values()
                )
            ):
                raise
            restore()
            return _peel_loop(frame, items, plain_body, peel_limit)
        if body_pass.carried_types == carried_types:
            return body_pass.bind_final_values(entry_values)
        restore()
        if is_first and (
            swapped := find_swapped_names(entry_values, body_pass.exit_values[0], outer_views)
        ):
            length = find_rotation_period(
                *(
                    tuple(values[name] for name in swapped)
                    for values in (entry_values, body_pass.exit_values[0])
                )
            )
            if length and length <= MAX_ROTATION_STATES and not body_pass.may_stop:
                return _unroll_by_period(frame, items, plain_body, length)
        if is_first and _is_better_unrolled(items, entry_values, body_pass):
            raise NotStaticError("the shape of an array changes in this loop")
        is_first = False
        widened_types = {
            name: carried_type
            for name, carried_type in body_pass.carried_types.items()
            if name not in swapped
        }
        if peel_limit and any(
            is_unknown_type(carried_type)
            and not (
                is_unknown_type(carried_types[name])
                or isinstance(carried_types[name], MaybeUnboundType)
            )
            for name, carried_type in widened_types.items()
        ):
            return _peel_loop(frame, items, plain_body, peel_limit)
        carried_types = widened_types
