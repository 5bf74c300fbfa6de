"""The schedule tree: a region's representation while a recipe transforms it.

Loop nodes have no bounds. Each statement carries its iteration domain as guards, so a step only
substitutes variables and moves nodes, and lowering derives the bounds afterwards.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, KeysView, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import prod

from compiler.ir.affine import Affine, Size, build_range_conditions
from compiler.ir.integer_sets import Domain, get_enclosing_bounds, get_enclosing_range
from compiler.ir.nodes import Block, Buffer, Loop, LoopAnnotations, Store
from compiler.ir.traversal import get_buffers, substitute_store
from compiler.target import Gpu

# A loop this long is assumed to have a data-dependent exit, and gets the estimated extent.
_MIN_UNBOUNDED_EXTENT, _ESTIMATED_EXTENT = 1 << 48, 32


@dataclass(frozen=True)
class Statement:
    """A store whose guards include the bounds of its loops.

    `source_index` is its index in the source region, and `source_iteration` gives the source loop
    variables in terms of the current ones. Copy statements that steps add have neither.
    """

    store: Store
    source_index: int | None = None
    source_iteration: tuple[Affine, ...] = ()

    def substitute(self, values: Mapping[str, Affine], *guards: Affine) -> Statement:
        store = substitute_store(self.store, values)
        origin = tuple(value.substitute(values) for value in self.source_iteration)
        return Statement(replace(store, guards=store.guards + guards), self.source_index, origin)


class ParentNode:
    """A node with a body. Steps reuse most nodes unchanged, which preserves their caches."""

    body: ScheduleTree

    @cached_property
    def child_by_loop(self) -> dict[str, LoopNode | AllocateNode]:
        """Maps each inner loop's name to the child of this node that is or contains that loop."""
        return _index_loops(self.body)

    @cached_property
    def node_by_loop(self) -> dict[str, LoopNode | AllocateNode]:
        """Maps the name of each loop in this subtree, including this node, to this node."""
        assert isinstance(self, LoopNode | AllocateNode)
        return dict.fromkeys(
            [self.name, *self.child_by_loop] if isinstance(self, LoopNode) else self.child_by_loop,
            self,
        )


@dataclass(frozen=True)
class LoopNode(ParentNode):
    """A loop in the schedule tree."""

    name: str
    body: ScheduleTree
    annotations: LoopAnnotations = LoopAnnotations()


@dataclass(frozen=True)
class AllocateNode(ParentNode):
    """Allocates local `buffers` for the duration of `body`."""

    buffers: tuple[Buffer, ...]
    body: ScheduleTree


type ScheduleNode = Statement | LoopNode | AllocateNode
type ScheduleTree = tuple[ScheduleNode, ...]


@dataclass(frozen=True)
class StatementContext:
    """A statement and its enclosing loops, outermost first."""

    statement: Statement
    loops: tuple[str, ...]

    @property
    def store(self) -> Store:
        return self.statement.store

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.loops, self.store.guards)

    def get_loop_range(self, loop: str) -> range:
        """Return the range of `loop` over all run-time sizes."""
        return self.domain.get_value_range(Affine.from_value(loop))

    def get_loop_bounds(self, loop: str) -> tuple[Affine, Affine]:
        """Return an invariant start and stop that enclose `loop`."""
        return self.domain.get_value_bounds(Affine.from_value(loop))

    def estimate_loop_range(self, loop: str) -> range:
        """Return the range of `loop` at the hints, for heuristics only."""
        return self.domain.estimate_value_range(Affine.from_value(loop))

    def get_extent(self, loop: str) -> int:
        """Return the trip count of `loop` at the hints, or an estimate if it is unbounded."""
        length = len(self.estimate_loop_range(loop))
        return length if length < _MIN_UNBOUNDED_EXTENT else _ESTIMATED_EXTENT

    def has_data_dependent_bounds(self, loop: str) -> bool:
        return any(guard.opaques and guard.get_stride(loop) for guard in self.store.guards)

    def is_opaque(self, loop: str) -> bool:
        """Return whether the start or the end of `loop` depends on data."""
        if self.has_data_dependent_bounds(loop):
            return True
        # A statement that does not run at the hints may still run at other sizes.
        loop_range = self.estimate_loop_range(loop) or self.get_loop_range(loop)
        return len(loop_range) >= _MIN_UNBOUNDED_EXTENT

    @property
    def iteration_count(self) -> int:
        """The estimated number of executions of the statement."""
        if all(len(guard.variables) <= 1 or guard.opaques for guard in self.store.guards):
            return prod(map(self.get_extent, self.loops))
        return prod(
            min(len(loop_range) or 1, self.get_extent(loop))
            for loop, loop_range in self.domain.get_midpoint_ranges().items()
        )

    def get_common_depth(self, other: StatementContext) -> int:
        """Return the number of outer loops that enclose both statements."""
        pairs = list(zip(self.loops, other.loops, strict=False))
        return next(
            (level for level, (loop, other_loop) in enumerate(pairs) if loop != other_loop),
            len(pairs),
        )


# Maps each statement's source index to its current index in text order and its context.
type StatementIndex = Mapping[int, tuple[int, StatementContext]]


def index_statements(contexts: Iterable[StatementContext]) -> StatementIndex:
    entries = (
        (context.statement.source_index, text_index, context)
        for text_index, context in enumerate(contexts)
    )
    return {
        source_index: (text_index, context)
        for source_index, text_index, context in entries
        if source_index is not None
    }


@dataclass(frozen=True)
class Schedule:
    """The schedule `tree` of the region `source`.

    `external_loop_names` are the loops of other regions. `threads` and `gpu` come from the target.
    `setup` runs once, before the first call. The nest that follows is to be fused into the
    accumulator tiles of `epilogue_buffers`.
    """

    source: Block
    tree: ScheduleTree
    external_loop_names: Collection[str] = frozenset()
    threads: int = 1
    gpu: Gpu | None = None
    setup: ScheduleTree = ()
    epilogue_buffers: tuple[Buffer, ...] = ()

    @staticmethod
    def from_region(region: Block) -> Schedule:
        """Return the identity schedule of `region`."""
        source_indices = count()

        def convert_block(block: Block, domain: Domain) -> Iterator[ScheduleNode]:
            for node in block:
                if isinstance(node, Loop):
                    inner_domain = domain.add_loop(node.name, node.start, node.stop)
                    yield LoopNode(node.name, tuple(convert_block(node.body, inner_domain)))
                else:
                    assert isinstance(node, Store), "front ends produce only loops and stores"
                    store = replace(node, guards=domain.conditions + node.guards)
                    yield Statement(
                        store, next(source_indices), tuple(map(Affine.from_value, domain.variables))
                    )

        return Schedule(region, tuple(convert_block(region, Domain())))

    @cached_property
    def statement_index(self) -> StatementIndex:
        return index_statements(walk_statements(self.tree))

    @cached_property
    def child_by_loop(self) -> dict[str, LoopNode | AllocateNode]:
        return _index_loops(self.tree)

    @property
    def loop_names(self) -> KeysView[str]:
        return self.child_by_loop.keys()

    @property
    def array_names(self) -> list[str]:
        return [buffer.name for buffer in get_buffers(self.source)]

    def get_path(self, name: str) -> tuple[LoopNode, ...]:
        """Return the loops from the outermost one down to loop `name`, inclusive."""
        return tuple(node for node in self._get_node_path(name) if isinstance(node, LoopNode))

    def _get_node_path(self, name: str) -> list[LoopNode | AllocateNode]:
        path = [self.child_by_loop[name]]
        while name in path[-1].child_by_loop:
            path.append(path[-1].child_by_loop[name])
        return path

    def get_statements_in_loop(self, name: str) -> list[StatementContext]:
        *outer, loop_node = self.get_path(name)
        return list(walk_statements((loop_node,), tuple(ancestor.name for ancestor in outer)))

    def get_copy_loops(self, context: StatementContext) -> list[LoopNode]:
        """Return the copy loops around a statement, which are its innermost loops."""
        path = self.get_path(context.loops[-1]) if context.loops else ()
        return [loop_node for loop_node in path if loop_node.annotations.role == "copy"]

    def is_opaque(self, name: str) -> bool:
        return any(context.is_opaque(name) for context in self.get_statements_in_loop(name))

    def has_data_dependent_bounds(self, name: str) -> bool:
        return any(
            context.has_data_dependent_bounds(name) for context in self.get_statements_in_loop(name)
        )

    def get_loop_range(self, name: str) -> range:
        return get_enclosing_range(
            context.get_loop_range(name) for context in self.get_statements_in_loop(name)
        )

    def estimate_loop_range(self, name: str) -> range:
        """Return the range of loop `name` at the hints, for heuristics only."""
        return get_enclosing_range(
            context.estimate_loop_range(name) for context in self.get_statements_in_loop(name)
        )

    def get_loop_bounds(self, name: str) -> tuple[Affine, Affine]:
        """Return an invariant start and stop that enclose loop `name`."""
        contexts, variable = self.get_statements_in_loop(name), Affine.from_value(name)
        return get_enclosing_bounds((context.domain, variable) for context in contexts)

    def replace_loop(self, name: str, *nodes: ScheduleNode) -> Schedule:
        *outer, old = self._get_node_path(name)
        for parent in reversed(outer):
            old, nodes = parent, (replace(parent, body=_replace_node(parent.body, old, nodes)),)
        return replace(self, tree=_replace_node(self.tree, old, nodes))


def _replace_node(tree: ScheduleTree, old: ScheduleNode, new: ScheduleTree) -> ScheduleTree:
    index = list(map(id, tree)).index(id(old))
    return tree[:index] + new + tree[index + 1 :]


def _index_loops(tree: ScheduleTree) -> dict[str, LoopNode | AllocateNode]:
    child_by_loop: dict[str, LoopNode | AllocateNode] = {}
    for node in tree:
        if not isinstance(node, Statement):
            child_by_loop |= node.node_by_loop
    return child_by_loop


def walk_tree(tree: ScheduleTree) -> Iterator[ScheduleNode]:
    """Yield every node of `tree` in pre-order."""
    for node in tree:
        yield node
        if not isinstance(node, Statement):
            yield from walk_tree(node.body)


def get_loop_nodes(tree: ScheduleTree) -> list[LoopNode]:
    return [node for node in walk_tree(tree) if isinstance(node, LoopNode)]


def walk_loop_paths(
    tree: ScheduleTree, outer: tuple[LoopNode, ...] = ()
) -> Iterator[tuple[LoopNode, ...]]:
    """Yield, for each loop, the path from the outermost loop down to it."""
    for node in tree:
        if isinstance(node, LoopNode):
            yield (*outer, node)
            yield from walk_loop_paths(node.body, (*outer, node))
        elif isinstance(node, AllocateNode):
            yield from walk_loop_paths(node.body, outer)


def walk_statements(tree: ScheduleTree, outer: tuple[str, ...] = ()) -> Iterator[StatementContext]:
    """Yield each statement with its enclosing loops, in text order."""
    for node in tree:
        if isinstance(node, Statement):
            yield StatementContext(node, outer)
        else:
            yield from walk_statements(
                node.body, (*outer, node.name) if isinstance(node, LoopNode) else outer
            )


def map_statements(tree: ScheduleTree, transform: Callable[[Statement], Statement]) -> ScheduleTree:
    return tuple(
        transform(node)
        if isinstance(node, Statement)
        else replace(node, body=map_statements(node.body, transform))
        for node in tree
    )


def build_loop_nest(
    loops: Iterable[tuple[str, LoopAnnotations]], body: ScheduleTree
) -> ScheduleTree:
    """Wrap `body` in `loops`, outermost first."""
    for name, annotations in reversed(list(loops)):
        body = (LoopNode(name, body, annotations),)
    return body


def build_copy_nest(
    loops: Iterable[tuple[str, LoopAnnotations]], statement: Statement
) -> ScheduleTree:
    """Wrap `statement` in `loops`, outermost first, and give them the role of copy loops."""
    copy_loops = ((name, replace(annotations, role="copy")) for name, annotations in loops)
    return build_loop_nest(copy_loops, (statement,))


def strip_mine(statement: Statement, loop: str, outer: str, size: int, start: Size) -> Statement:
    """Make `loop` relative to the start of tile `outer`. Tile 0 begins at `start`."""
    inner = Affine.from_value(loop)
    iteration = Affine.from_value(outer) * size + inner + start
    return statement.substitute({loop: iteration}, *build_range_conditions(inner, 0, size))
