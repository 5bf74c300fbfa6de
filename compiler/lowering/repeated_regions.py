"""Finds the regions that run the same code on different arrays, like the layers of a network.

Only one of them is lowered, printed and compiled. The others call its function.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache

from compiler.ir.affine import Affine
from compiler.ir.nodes import Buffer, Load, Store
from compiler.ir.schedule_tree import LoopNode, ScheduleTree, walk_statements
from compiler.ir.traversal import get_reads


@dataclass(frozen=True)
class Repetition:
    """A region that equals the region at `original_index` on other arrays.

    `bindings` maps each buffer of the original to this region's, and to an offset in elements.
    """

    original_index: int
    bindings: Mapping[Buffer, tuple[Buffer, int]]


def find_repetitions(trees: Sequence[ScheduleTree]) -> dict[int, Repetition]:
    """Return, by index, the `trees` that repeat another one, which is itself no repetition."""
    if len(trees) < 2:
        return {}
    groups: defaultdict[Hashable, list[tuple[int, _Pattern]]] = defaultdict(list)
    for index, tree in enumerate(trees):
        pattern = _Pattern(tree)
        groups[pattern.key].append((index, pattern))
    repetitions = {}
    for group in groups.values():
        original_index, original = min(group, key=lambda member: member[1].offsets)
        for index, pattern in group:
            shifts = [a - b for a, b in zip(pattern.offsets, original.offsets, strict=True)]
            # A masked gather reads element 0, which a negative shift would put outside the array.
            if index != original_index and min(shifts, default=0) >= 0:
                bindings = zip(pattern.buffers, shifts, strict=True)
                repetitions[index] = Repetition(
                    original_index, dict(zip(original.buffers, bindings, strict=True))
                )
    return repetitions


class _Pattern:
    """A tree's `key`, which omits the names of its loops and `buffers`.

    If the tree reads only one subarray of an argument, as in `weights[3]`, the key also omits
    which one. `offsets` has the position of that subarray in each buffer, or 0.
    """

    def __init__(self, tree: ScheduleTree) -> None:
        self._prefixes = _find_constant_prefixes(tree)
        self._loop_numbers: dict[str, int] = {}
        self._buffer_keys: dict[Buffer, Hashable] = {}
        self.key = self._compute_key(tree)
        self.buffers = list(self._buffer_keys)
        self.offsets = [
            _compute_offset(buffer, self._prefixes.get(buffer, ())).constant
            for buffer in self.buffers
        ]

    def _compute_key(self, value: object) -> Hashable:
        match value:
            case tuple():
                return tuple(map(self._compute_key, value))
            case Affine():
                return value.constant, *(
                    (self._loop_numbers.get(atom, atom), factor)
                    if isinstance(atom, str)
                    else (self._compute_key(atom), factor)
                    for atom, factor in value.terms
                )
            case Buffer():
                if value not in self._buffer_keys:
                    attributes = self._compute_field_keys(replace(value, name=""))
                    self._buffer_keys[value] = len(self._buffer_keys), attributes
                return self._buffer_keys[value]
            case Load():
                length = len(self._prefixes.get(value.buffer, ()))
                return Load, length, self._compute_key((value.buffer, value.index[length:]))
            case LoopNode():
                number = self._loop_numbers.setdefault(value.name, len(self._loop_numbers))
                return number, self._compute_field_keys(replace(value, name=""))
            case Store():
                # The code depends on the positions of checks only.
                return self._compute_field_keys(replace(value, position=None))
        if is_dataclass(value):
            return self._compute_field_keys(value)
        # Equality alone would confuse 0.0 with -0.0.
        return type(value), value, repr(value) if isinstance(value, float | complex) else ""

    def _compute_field_keys(self, record: object) -> Hashable:
        record_type: type = type(record)
        names = _get_field_names(record_type)
        return record_type, *(self._compute_key(getattr(record, name)) for name in names)


@cache
def _get_field_names(record_type: type) -> list[str]:
    return [field.name for field in fields(record_type)]


def _find_constant_prefixes(tree: ScheduleTree) -> dict[Buffer, tuple[Affine, ...]]:
    """Return the constant leading indices that all reads of a read-only argument share."""
    stores = [context.store for context in walk_statements(tree)]
    written_buffers = {store.target.buffer for store in stores}
    indices: defaultdict[Buffer, list[tuple[Affine, ...]]] = defaultdict(list)
    for load in (load for store in stores for load in get_reads(store)):
        if load.buffer.role == "argument" and load.buffer not in written_buffers:
            indices[load.buffer].append(load.index)
    prefixes: dict[Buffer, tuple[Affine, ...]] = {}
    for buffer, buffer_indices in indices.items():
        for first, *others in zip(*buffer_indices, strict=True):
            prefix = (*prefixes.get(buffer, ()), first)
            if {*others} - {first} or not _compute_offset(buffer, prefix).is_constant:
                break
            prefixes[buffer] = prefix
    return prefixes


def _compute_offset(buffer: Buffer, prefix: tuple[Affine, ...]) -> Affine:
    """Return the offset of the subarray `buffer[prefix]`, in elements."""
    return Load(buffer, (*prefix, *[Affine()] * (len(buffer.shape) - len(prefix)))).offset
