"""The ONNX operators. Each is a NumPy function of positional inputs and keyword attributes.

The front end parses these modules like user code. A function `Name_before_N` implements opsets
before N. A parameter `outputs` receives the node's output count.

The names of the operators and their attributes are ONNX's. The IR names every array after its
operator, so variables and private functions may be renamed. The targets of `for` statements are
frozen: they name loops, and stored keys and recipes contain those names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import getmembers, isfunction, signature
from types import ModuleType
from typing import Any, get_args

from compiler.frontend.onnx.operators import (
    convolution_pooling,
    elementwise,
    neural_network,
    recurrent,
    reductions,
    resizing,
    scatter,
    selection,
    shapes,
)

_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN")
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_VIEWS = (
    *_RESHAPES,
    "ConstantOfShape",
    "Dropout",
    "Expand",
    "Range",
    "Slice",
    "Split",
    "Transpose",
)


@dataclass(frozen=True)
class Operator:
    """An ONNX operator: the function that implements it, and that function's module."""

    function: Callable[..., Any]
    module: ModuleType

    @property
    def name(self) -> str:
        return self.function.__name__.partition("_")[0]

    @property
    def is_product(self) -> bool:
        return self.name in _PRODUCTS

    @property
    def is_reshape(self) -> bool:
        """Whether its result has the same elements in the same order."""
        return self.name in _RESHAPES

    @property
    def is_view(self) -> bool:
        """Whether its result is cheaper to recompute than to store."""
        return self.name in _VIEWS

    @property
    def has_data_sizes(self) -> bool:
        """Whether the shape of its result depends on the values of its operands."""
        return self.name == "NonZero"

    @property
    def is_foldable(self) -> bool:
        """Whether NumPy runs it in time proportional to its operand and result sizes."""
        return self.module in (elementwise, reductions, scatter, shapes)

    @property
    def only_moves_data(self) -> bool:
        """Whether most of its result is copied, so that 16-bit floats are not widened for it."""
        return self.module in (scatter, shapes) and self.name != "Range"

    @cached_property
    def takes_output_count(self) -> bool:
        return "outputs" in signature(self.function).parameters

    def get_input_roles(self, count: int) -> list[str]:
        """Return the roles of the first `count` inputs: "data", "static", "number" or "type"."""
        return [*self._declared_roles, *["data"] * count][:count]

    @cached_property
    def _declared_roles(self) -> list[str]:
        parameters = signature(self.function).parameters.values()
        positional = (
            parameter
            for parameter in parameters
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        )
        return [(*get_args(parameter.annotation)[1:], "data")[0] for parameter in positional]


OPERATORS = {
    name: Operator(function, module)
    for module in (
        elementwise,
        neural_network,
        reductions,
        shapes,
        convolution_pooling,
        recurrent,
        resizing,
        scatter,
        selection,
    )
    for name, function in getmembers(module, isfunction)
    if name[0].isupper()
}
_OPSET_SEARCH_LIMIT = 30


def find_operator(name: str, opset: int) -> Operator | None:
    """Return the implementation of the operator `name` for `opset`, or None."""
    versioned_names = (
        f"{name}_before_{version}" for version in range(opset + 1, _OPSET_SEARCH_LIMIT)
    )
    return next(filter(None, map(OPERATORS.get, (*versioned_names, name))), None)
