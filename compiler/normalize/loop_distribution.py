"""Loop distribution: splits loops so that as many nests as possible are perfect."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from math import prod

from compiler.analysis.dependences import get_dependences_between
from compiler.ir.affine import estimate_size
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import get_loads
from compiler.ir.heap_arrays import is_resize
from compiler.ir.nodes import Block, Buffer, Loop, Node, Store
from compiler.ir.schedule_tree import Schedule
from compiler.ir.traversal import (
    get_buffers,
    get_control_expressions,
    get_stores,
    get_written_buffers,
)
from compiler.normalize.loop_names import make_loop_names_unique


def distribute_loops(region: Block, max_temporary_bytes: int) -> Block:
    """Distribute the loops of `region` wherever no dependence points backwards.

    No temporary may grow past `max_temporary_bytes`.
    """
    schedule = Schedule.from_region(region)

    def find_cuts(body: Block, first_statement: int, depth: int) -> Iterator[int]:
        if _appends_in_data_loop(body):
            return
        starts = list(
            accumulate((len(get_stores([node])) for node in body), initial=first_statement)
        )
        forbidden_cuts = _find_forbidden_cuts(body, depth, max_temporary_bytes)
        # No cut is legal at or before this statement: the source of a backward dependence.
        last_source = first_statement
        for cut in range(1, len(body)):
            is_next_to_loop = any(isinstance(side, Loop) for side in body[cut - 1 : cut + 1])
            if not is_next_to_loop or cut in forbidden_cuts or starts[cut] <= last_source:
                continue
            dependences = get_dependences_between(
                schedule, range(starts[cut], starts[-1]), range(first_statement, starts[cut])
            )
            if backward := next(
                (relation for relation in dependences if relation.distances.has_zero_prefix(depth)),
                None,
            ):
                last_source = backward.dependence.source.statement_index
            else:
                yield cut

    def visit(block: Block, first_statement: int, depth: int) -> Block:
        result: list[Node] = []
        for node in block:
            if isinstance(node, Loop):
                body = visit(node.body, first_statement, depth + 1)
                cuts = list(find_cuts(body, first_statement, depth))
                segments = zip([0, *cuts], [*cuts, len(body)], strict=True)
                result += [replace(node, body=body[start:stop]) for start, stop in segments]
            else:
                result.append(node)
            first_statement += len(get_stores([node]))
        return tuple(result)

    return make_loop_names_unique(visit(region, 0, 0))


def _appends_in_data_loop(body: Block) -> bool:
    """Return whether `body` grows a list, under a bound or a guard from data.

    The loop is then serial and typically short, so parts of it would gain nothing on their own.
    """
    stores = (node for node in body if isinstance(node, Store) and is_resize(node))
    return any(guard.opaques for store in stores for guard in store.guards)


def _find_forbidden_cuts(body: Block, depth: int, max_temporary_bytes: int) -> set[int]:
    """Return the cuts across which a temporary is live that is large or controls statements."""
    control_buffers = {
        load.buffer
        for store in get_stores(body)
        for load in get_loads(*get_control_expressions(store))
    }
    user_indices: dict[Buffer, list[int]] = {
        buffer: [] for buffer in get_written_buffers(body) if buffer.role == "temporary"
    }
    for index, node in enumerate(body):
        for buffer in get_buffers([node]):
            user_indices.get(buffer, []).append(index)
    return {
        cut
        for buffer, indices in user_indices.items()
        if buffer in control_buffers
        or prod(map(estimate_size, buffer.shape[depth:])) * ITEM_SIZES[buffer.dtype]
        > max_temporary_bytes
        for cut in range(indices[0] + 1, indices[-1] + 1)
    }
