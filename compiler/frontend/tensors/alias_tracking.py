"""Tracks the copies that replace memory which NumPy would share.

Such a copy is correct as long as no write to one buffer is observed through the other.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from compiler.errors import KernelError
from compiler.frontend.tensors.values import NotStaticError, Value, get_buffers
from compiler.ir.nodes import Buffer


class AliasingError(NotStaticError):
    """A write to a buffer would be visible through an alias that was compiled as a copy."""

    def __init__(self) -> None:
        super().__init__(
            "two arrays may share memory here, and one of them is changed in place",
            hint="Call `.copy()` where the second gets its value, or update it by `x[...] = ...`.",
        )


@dataclass
class AliasTracker:
    """The may-alias relation between buffers, and the in-place writes to them.

    `may_alias` maps each copy to the buffers that it may be in NumPy, and `written` logs in-place
    writes. A `stale` buffer has missed a write to one of its aliases, and must not be read.
    `scopes` has a function for each active call, which returns the values of its variables.
    """

    scopes: list[Callable[[], Iterable[Value]]] = field(default_factory=list)
    may_alias: dict[Buffer, frozenset[Buffer]] = field(default_factory=dict)
    stale: frozenset[Buffer] = frozenset()
    read_only: set[Buffer] = field(default_factory=set)
    written: list[Buffer] = field(default_factory=list)
    # Whether a reshape is a view depends on NumPy's layout, which follows that of the operands.
    c_ordered: set[Buffer] = field(default_factory=set)
    # For each buffer with such a layout-dependent reshape, the number of writes before it.
    reshaped: dict[Buffer, int] = field(default_factory=dict)
    has_transposed: bool = False
    # The indices of the objects that have a snapshot, and so must not change.
    copied_objects: frozenset[int] = frozenset()

    @property
    def needs_c_order(self) -> bool:
        return any(buffer in self.written[start:] for buffer, start in self.reshaped.items())

    def copy(self) -> AliasTracker:
        return replace(
            self,
            may_alias=dict(self.may_alias),
            written=list(self.written),
            c_ordered=set(self.c_ordered),
            reshaped=dict(self.reshaped),
        )

    def count_references(self, buffer: Buffer) -> int:
        """Return how many variables refer to `buffer`. The caller holds one for each argument."""
        values = (value for scope in self.scopes for value in scope())
        is_external = buffer.role == "argument" or buffer in self.read_only
        return is_external + sum(buffer in get_buffers(value) for value in values)

    def add_aliases(self, copy: Buffer, originals: Iterable[Buffer]) -> None:
        if aliases := self.may_alias.get(copy, frozenset()).union(originals) - {copy}:
            self.may_alias[copy] = aliases

    def get_originals(self, buffers: Iterable[Buffer]) -> frozenset[Buffer]:
        """Return the buffers that any of the copies in `buffers` may alias."""
        return frozenset().union(*(self.may_alias.get(buffer, ()) for buffer in buffers))

    def get_aliases(self, buffer: Buffer) -> frozenset[Buffer]:
        """Return all other buffers that may share memory with `buffer` in NumPy."""
        candidates = self.get_originals([buffer]) | {buffer}
        copies = (copy for copy, originals in self.may_alias.items() if originals & candidates)
        return candidates.union(copies) - {buffer}

    def record_reshape(self, buffers: Iterable[Buffer], in_loop: bool) -> None:
        for buffer in buffers:
            self.reshaped[buffer] = 0 if in_loop else self.reshaped.get(buffer, len(self.written))

    def record_write(self, buffers: Iterable[Buffer]) -> None:
        """Log an in-place write to `buffers`, and mark their aliases as stale."""
        for buffer in buffers:
            originals = self.get_originals([buffer])
            if buffer.role == "constant" or not self.read_only.isdisjoint({buffer, *originals}):
                raise KernelError(
                    "an array from outside the kernel cannot be changed",
                    hint="Pass it as an argument, or work on a `.copy()`.",
                )
            if any(original.role == "argument" for original in originals):
                raise AliasingError
            self.stale |= self.get_aliases(buffer)
            self.written.append(buffer)

    def check_read(self, buffers: Iterable[Buffer]) -> None:
        """Raise `AliasingError` if any of `buffers` is stale."""
        if self.stale and not self.stale.isdisjoint(buffers):
            raise AliasingError
