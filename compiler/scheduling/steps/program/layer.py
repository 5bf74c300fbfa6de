"""The step that selects the model layer to which the following steps apply."""

from typing import ClassVar, Literal

from compiler.scheduling.steps.base import Phase, Step


class SelectLayer(Step):
    """Apply the steps up to the next `layer` step to layer `name` and all identical layers."""

    phase: ClassVar = Phase.RESTRUCTURE
    step: Literal["layer"] = "layer"
    name: str

    @property
    def loop_names(self) -> list[str]:
        return []
