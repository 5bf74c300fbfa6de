"""Integer intervals whose ends may depend on run-time sizes."""

from collections.abc import Iterable
from dataclasses import dataclass

from compiler.ir.affine import Affine, Size, estimate_size, maximum
from compiler.ir.integer_sets import Domain
from compiler.ir.nodes import Loop

# An enclosing interval may be this much too long at each end, to avoid a minimum or a maximum.
_MAX_SLACK = 16


@dataclass(frozen=True)
class Interval:
    """The integers from the invariant `start` up to the invariant `stop`, which may be less."""

    start: Affine
    stop: Affine

    @staticmethod
    def from_size(size: Size) -> Interval:
        return Interval(Affine(), Affine.from_value(size))

    @staticmethod
    def from_loop(loop: Loop) -> Interval | None:
        """Return the iterations of `loop`, or None if a bound is not invariant."""
        is_invariant = loop.start.is_invariant and loop.stop.is_invariant
        return Interval(loop.start, loop.stop) if is_invariant else None

    @property
    def length(self) -> Affine:
        """The stop minus the start, which is negative for some empty intervals."""
        return self.stop - self.start

    @property
    def extent(self) -> int:
        """The number of elements at the hints, for heuristics only."""
        return max(0, estimate_size(self.length))

    @property
    def is_always_empty(self) -> bool:
        return is_always_true(-self.length)

    def count_tiles(self, size: int) -> Affine:
        """Return the number of tiles of `size` elements. Like `length`, it can be negative."""
        return (self.length + size - 1) // size

    def build_guards(self, value: Affine, value_interval: Interval) -> list[Affine]:
        """Return the conditions that restrict `value`, in `value_interval`, to this interval."""
        below, above = value_interval.start - self.start, self.stop - value_interval.stop
        return [
            *(() if is_always_true(below) else (value - self.start).split_conjuncts()),
            *(() if is_always_true(above) else (self.stop - value - 1).split_conjuncts()),
        ]


def is_always_true(condition: Affine) -> bool:
    """Return whether the invariant `condition` holds for all run-time sizes."""
    return condition.constant >= 0 if condition.is_constant else Domain().implies(condition)


def enclose_intervals(intervals: Iterable[Interval]) -> Interval:
    """Return an interval that contains all `intervals`: the smallest one if they are constant."""
    nonempty = [interval for interval in intervals if not interval.is_always_empty]
    if not nonempty:
        return Interval.from_size(0)
    return Interval(
        -_build_upper_bound([-interval.start for interval in nonempty]),
        _build_upper_bound([interval.stop for interval in nonempty]),
    )


def _build_upper_bound(values: list[Affine]) -> Affine:
    """Return the maximum of `values`, or a slightly larger bound that needs no maximum."""
    values = list(dict.fromkeys(values))
    slacks = {
        bound: max(Domain().get_value_range(value - bound)[-1] for value in values)
        for bound in values
    }
    bound = min(slacks, key=slacks.__getitem__)
    return bound + slacks[bound] if slacks[bound] <= _MAX_SLACK else maximum(*values)
