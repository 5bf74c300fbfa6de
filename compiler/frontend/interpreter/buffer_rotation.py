"""Analyses arrays that rotate among variables between iterations, as in `u, v = v, u`."""

from collections.abc import Iterator, Mapping

from compiler.frontend.tensors.ir_builder import negate_test
from compiler.frontend.tensors.values import UNBOUND, SelectView, Value, View
from compiler.ir.affine import Affine
from compiler.ir.nodes import Expr

RotationState = tuple[Value, ...]


def enumerate_outcomes(
    state: RotationState, outer_views: set[View]
) -> Iterator[tuple[tuple[Affine | Expr, ...], RotationState]]:
    """Yield each way to resolve the run-time selections in `state`, with its conditions."""
    selection = next(
        (value for value in state if isinstance(value, SelectView) and value not in outer_views),
        None,
    )
    if not selection:
        yield (), state
        return
    for side, test in enumerate((selection.condition, negate_test(selection.condition))):
        resolved = tuple(
            value.options[side]
            if isinstance(value, SelectView)
            and value not in outer_views
            and value.condition == selection.condition
            else value
            for value in state
        )
        yield from (
            ((test, *tests), resolved_state)
            for tests, resolved_state in enumerate_outcomes(resolved, outer_views)
        )


def find_swapped_names(
    before: Mapping[str, Value], after: Mapping[str, Value], outer_views: set[View]
) -> list[str]:
    """Return the variables that an iteration rebinds to another of the `outer_views`."""
    changed = [name for name in before if after[name] is not before[name]]
    possible_views = {
        name: [view for _, (view,) in enumerate_outcomes((after[name],), outer_views)]
        for name in changed
    }
    names = [
        name
        for name in changed
        if (before[name] is UNBOUND or isinstance(before[name], View))
        and all(isinstance(view, View) and view in outer_views for view in possible_views[name])
    ]
    while True:
        # The initial array of any other changed variable is replaced by the next iteration.
        replaced_views = [before[name] for name in changed if name not in names]
        remaining_names = [
            name
            for name in names
            if not any(view is other for view in possible_views[name] for other in replaced_views)
        ]
        if remaining_names == names:
            return names
        names = remaining_names


def find_rotation_period(before: RotationState, after: RotationState) -> int | None:
    """Return the order of the permutation from `before` to `after`, or None if it is not one."""
    indices = {id(view): index for index, view in enumerate(before)}
    if len(indices) < len(before) or sorted(indices) != sorted(map(id, after)):
        return None
    state, count = after, 1
    while any(view is not initial_view for view, initial_view in zip(state, before, strict=True)):
        state, count = tuple(state[indices[id(view)]] for view in after), count + 1
    return count
