"""The rules that a function follows where Python, Numba and NumPy's own functions differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class DeclaredType:
    """A type in a Numba signature or in `locals`: a scalar, or an array if it has a `rank`."""

    scalar_type: type
    rank: int | None = None


# None stands for a type that needs no conversion, such as `void` or a string.
type Declaration = DeclaredType | tuple[Declaration, ...] | None


@dataclass(frozen=True)
class NumbaSignature:
    """One signature of a Numba dispatcher, with its source `text`."""

    text: str
    parameters: tuple[Declaration, ...]
    result: Declaration


@dataclass(frozen=True)
class NumbaOptions:
    """The options of a Numba decorator. `checks_division` is `error_model="python"`."""

    signatures: tuple[NumbaSignature, ...] = ()
    locals: Mapping[str, Declaration] = field(default_factory=dict)
    checks_division: bool = True
    is_parallel: bool = False
    is_inlined: bool = False
    is_ufunc: bool = False


@dataclass(frozen=True)
class Semantics:
    """The typing and error rules of a function.

    With `is_python`, floats and `math` raise exceptions, and narrow integer scalars warn of
    overflow.
    """

    is_python: bool = False
    numba: NumbaOptions | None = None


PYTHON_SEMANTICS = Semantics(is_python=True)
# NumPy's functions and DaCe's programs.
NATIVE_SEMANTICS = Semantics()
