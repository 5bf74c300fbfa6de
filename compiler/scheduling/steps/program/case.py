"""The step that selects the run-time sizes to which the following steps apply."""

from typing import ClassVar, Literal

from pydantic import Field

from compiler.errors import RecipeError
from compiler.ir.affine import Size
from compiler.ir.nodes import Program, SizeLimit, SizeSource
from compiler.scheduling.steps.base import Phase, Step


class SelectCase(Step):
    """Apply the steps up to the next `case` step if the product of `sizes` is less than `below`.

    A call runs the first case that matches. One without `sizes` matches every call.
    """

    phase: ClassVar = Phase.RESTRUCTURE
    step: Literal["case"] = "case"
    sizes: list[str] = Field(default=[])
    below: int | None = Field(default=None, ge=1, le=1 << 1000)

    @property
    def loop_names(self) -> list[str]:
        return []

    def build_limit(self, program: Program) -> SizeLimit | None:
        """Return the condition on the sizes of `program`, or None if every call matches."""
        if bool(self.sizes) != (self.below is not None):
            raise RecipeError("give both `sizes` and `below`, or neither")
        known_sizes = _list_sizes(program)
        if unknown := [name for name in self.sizes if name not in known_sizes]:
            raise RecipeError(
                f"there is no size `{unknown[0]}`",
                hint=f"Sizes: {', '.join(known_sizes) or 'none'}",
            )
        factors = tuple(known_sizes[name] for name in self.sizes)
        return None if self.below is None else SizeLimit(factors, self.below)


def _list_sizes(program: Program) -> dict[str, Size]:
    """Return each axis of an array parameter, and each integer that is a size, by name."""
    sizes: dict[str, Size] = {}
    for parameter in program.parameters:
        if parameter.size is not None:
            sizes[parameter.name] = parameter.size
        elif parameter.value and parameter.value.isdigit():
            sizes[parameter.name] = int(parameter.value)
        for axis, size in enumerate(parameter.buffer.shape if parameter.buffer else ()):
            sizes[str(SizeSource(parameter.name, axis))] = size
    return sizes
