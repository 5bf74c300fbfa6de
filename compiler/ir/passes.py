"""Pass lists: named transformations that run in order."""

from collections.abc import Callable, Mapping
from itertools import islice

# The keys are public: `tilewright emit --ir` takes them as stage names.
type PassList[T] = Mapping[str, Callable[[T], T]]


def run_passes[T](passes: PassList[T], value: T, pass_count: int | None = None) -> T:
    """Return `value` after the first `pass_count` of `passes`, by default all."""
    for run_pass in islice(passes.values(), pass_count):
        value = run_pass(value)
    return value
