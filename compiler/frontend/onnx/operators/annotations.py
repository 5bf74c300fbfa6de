"""Type annotations that declare the role of an operator's input."""

from typing import Annotated, Any

# The value is needed at compile time. It is passed as a tuple, even if the model has a scalar.
Static = Annotated[Any, "static"]
# Like `Static`, but passed as a scalar, even if the model has a list of one element.
Number = Annotated[Any, "number"]
# Only the shape and the dtype are used.
Typed = Annotated[Any, "type"]
