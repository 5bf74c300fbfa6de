"""The table of the operations that a `Call` can apply, and the sets that passes derive from it.

To add an operation, add its row here and its formula to the printers.
"""

from enum import StrEnum
from math import inf, isinf
from typing import Self

import numpy as np

from compiler.ir.dtypes import (
    COMPLEX,
    COMPONENT_DTYPES,
    COMPUTE_DTYPES,
    DTYPES,
    FLOATS,
    INTEGERS,
    Scalar,
    get_limits,
)

_BOOL = ("bool",)
_INTEGRAL = (*_BOOL, *INTEGERS)
_REALS = (*INTEGERS, *FLOATS)
_ORDERED = (*_BOOL, *_REALS)
_INEXACT = (*FLOATS, *COMPLEX)
_NUMBERS = (*INTEGERS, *_INEXACT)

# Bit flags. The sets at the end of this module define them. A classification returns a bool.
_CHEAP, _UNCOUNTED, _EXACT, _CORRECTLY_ROUNDED, _DISCONTINUOUS, _INCREASING = 1, 2, 4, 8, 16, 32
_COMPARISON, _CLASSIFICATION, _DIVISION, _MODULAR = 64, 128, 256, 512
_NAN_ASYMMETRIC, _ASSERTION = 1024, 2048


class Operation(StrEnum):
    """An operation. Each row is its value followed by these attributes.

    The values are part of stored keys, so changing one requires a key migration.

    Attributes:
        arity: The number of operands.
        dtypes: The dtypes that its last operand may have.
        traits: The flags of the sets that contain it.
        identity: Its identity if it may be the operator of a reduction, else None.
    """

    arity: int
    dtypes: tuple[str, ...]
    traits: int
    identity: float | None

    def __new__(
        cls,
        value: str,
        arity: int = 0,
        dtypes: tuple[str, ...] = (),
        traits: int = 0,
        identity: float | None = None,
    ) -> Self:
        member = str.__new__(cls, value)
        member._value_, member.arity, member.dtypes = value, arity, dtypes
        member.traits, member.identity = traits, identity
        return member

    # Operations that have the name and the semantics of a NumPy or SciPy ufunc.
    ADD = "add", 2, _NUMBERS, _CHEAP | _CORRECTLY_ROUNDED | _MODULAR, -0.0
    SUBTRACT = "subtract", 2, _NUMBERS, _CHEAP | _CORRECTLY_ROUNDED | _MODULAR
    MULTIPLY = "multiply", 2, _NUMBERS, _CHEAP | _CORRECTLY_ROUNDED | _MODULAR, 1
    NEGATIVE = "negative", 1, _NUMBERS, _CHEAP | _UNCOUNTED | _EXACT | _MODULAR
    SQUARE = "square", 1, _NUMBERS, _CHEAP | _CORRECTLY_ROUNDED
    ABSOLUTE = "absolute", 1, _NUMBERS, _CHEAP | _EXACT
    POWER = "power", 2, _NUMBERS
    DIVIDE = "divide", 2, _INEXACT, _CORRECTLY_ROUNDED | _DIVISION
    FLOOR_DIVIDE = "floor_divide", 2, _REALS, _EXACT | _DISCONTINUOUS | _DIVISION
    REMAINDER = "remainder", 2, _REALS, _EXACT | _DISCONTINUOUS | _DIVISION
    FMOD = "fmod", 2, _REALS, _EXACT | _DISCONTINUOUS
    SIGN = "sign", 1, _REALS, _EXACT | _DISCONTINUOUS
    GCD = "gcd", 2, INTEGERS

    MAXIMUM = "maximum", 2, _ORDERED, _CHEAP | _EXACT, -inf
    MINIMUM = "minimum", 2, _ORDERED, _CHEAP | _EXACT, inf
    FMAX = "fmax", 2, FLOATS, _EXACT
    FMIN = "fmin", 2, FLOATS, _EXACT

    LESS = "less", 2, _ORDERED, _CHEAP | _COMPARISON | _DISCONTINUOUS
    LESS_EQUAL = "less_equal", 2, _ORDERED, _CHEAP | _COMPARISON | _DISCONTINUOUS
    GREATER = "greater", 2, _ORDERED, _CHEAP | _COMPARISON | _DISCONTINUOUS
    GREATER_EQUAL = "greater_equal", 2, _ORDERED, _CHEAP | _COMPARISON | _DISCONTINUOUS
    EQUAL = "equal", 2, COMPUTE_DTYPES, _CHEAP | _COMPARISON | _DISCONTINUOUS
    NOT_EQUAL = "not_equal", 2, COMPUTE_DTYPES, _CHEAP | _COMPARISON | _DISCONTINUOUS
    ISNAN = "isnan", 1, FLOATS, _CLASSIFICATION
    ISINF = "isinf", 1, FLOATS, _CLASSIFICATION
    ISFINITE = "isfinite", 1, FLOATS, _CLASSIFICATION
    SIGNBIT = "signbit", 1, FLOATS, _CLASSIFICATION | _DISCONTINUOUS

    BITWISE_AND = "bitwise_and", 2, _INTEGRAL, _CHEAP | _MODULAR, -1
    BITWISE_OR = "bitwise_or", 2, _INTEGRAL, _CHEAP | _MODULAR, 0
    BITWISE_XOR = "bitwise_xor", 2, _INTEGRAL, _CHEAP | _MODULAR, 0
    LOGICAL_NOT = "logical_not", 1, _BOOL, _CHEAP
    INVERT = "invert", 1, INTEGERS
    LEFT_SHIFT = "left_shift", 2, INTEGERS
    RIGHT_SHIFT = "right_shift", 2, INTEGERS

    FLOOR = "floor", 1, FLOATS, _EXACT | _DISCONTINUOUS | _INCREASING
    CEIL = "ceil", 1, FLOATS, _EXACT | _DISCONTINUOUS | _INCREASING
    TRUNC = "trunc", 1, FLOATS, _EXACT | _DISCONTINUOUS | _INCREASING
    RINT = "rint", 1, FLOATS, _EXACT | _DISCONTINUOUS | _INCREASING
    COPYSIGN = "copysign", 2, FLOATS, _EXACT
    NEXTAFTER = "nextafter", 2, FLOATS, _EXACT

    SQRT = "sqrt", 1, _INEXACT, _CORRECTLY_ROUNDED | _INCREASING
    CBRT = "cbrt", 1, FLOATS, _INCREASING
    HYPOT = "hypot", 2, FLOATS
    EXP = "exp", 1, _INEXACT, _INCREASING
    EXP2 = "exp2", 1, FLOATS, _INCREASING
    EXPM1 = "expm1", 1, FLOATS, _INCREASING
    LOG = "log", 1, _INEXACT, _INCREASING
    LOG2 = "log2", 1, FLOATS, _INCREASING
    LOG10 = "log10", 1, FLOATS, _INCREASING
    LOG1P = "log1p", 1, FLOATS, _INCREASING
    SIN = "sin", 1, _INEXACT
    COS = "cos", 1, _INEXACT
    TAN = "tan", 1, _INEXACT
    SINH = "sinh", 1, _INEXACT, _INCREASING
    COSH = "cosh", 1, _INEXACT
    TANH = "tanh", 1, _INEXACT
    ARCSIN = "arcsin", 1, _INEXACT
    ARCCOS = "arccos", 1, _INEXACT
    ARCTAN = "arctan", 1, _INEXACT
    ARCTAN2 = "arctan2", 2, FLOATS
    ARCSINH = "arcsinh", 1, _INEXACT
    ARCCOSH = "arccosh", 1, _INEXACT
    ARCTANH = "arctanh", 1, _INEXACT
    ERF = "erf", 1, FLOATS
    ERFC = "erfc", 1, FLOATS
    CONJUGATE = "conjugate", 1, COMPLEX, _EXACT

    # As in Python's `math`.
    GAMMA = "gamma", 1, FLOATS
    LGAMMA = "lgamma", 1, FLOATS

    # Conversions. With a `failure`, a cast checks that its operand is in range. A 16-bit float
    # converts only to and from float32: see `build_cast`.
    CAST = "cast", 1, DTYPES, _CHEAP | _UNCOUNTED | _EXACT
    # Truncates to 13 significant bits, and sets the last one if that is inexact. Rounding the
    # result to a 16-bit float, also through float32, is then the same as rounding the operand.
    ROUND_TO_ODD = "round_to_odd", 1, ("float64",), _CHEAP | _UNCOUNTED | _EXACT
    MAKE_COMPLEX = "complex", 2, FLOATS, _UNCOUNTED | _EXACT
    REAL = "real", 1, COMPLEX, _CHEAP | _UNCOUNTED | _EXACT
    IMAG = "imag", 1, COMPLEX, _CHEAP | _UNCOUNTED | _EXACT

    # Python's `max` and `min`.
    PYTHON_MAX = "larger", 2, _ORDERED, _CHEAP | _EXACT | _NAN_ASYMMETRIC, -inf
    PYTHON_MIN = "smaller", 2, _ORDERED, _CHEAP | _EXACT | _NAN_ASYMMETRIC, inf
    # (test, a, b): an eager select, which may evaluate both `a` and `b`.
    WHERE = "where", 3, DTYPES, _CHEAP | _UNCOUNTED | _EXACT
    # (test, a, b): evaluates only the selected operand.
    LAZY_SELECT = "choose", 3, DTYPES, _UNCOUNTED | _EXACT
    # A product that must not be contracted into an FMA.
    NO_CONTRACT = "rounded", 1, FLOATS, _CHEAP | _UNCOUNTED | _EXACT

    # (test): fails unless `test` holds.
    ASSERT_TRUE = "require", 1, _BOOL, _ASSERTION
    ASSERT_NONZERO = "nonzero", 1, _NUMBERS, _UNCOUNTED | _ASSERTION
    # (x, lower_bound, upper_bound): the bounds are inclusive.
    ASSERT_IN_RANGE = "within", 3, _REALS, _UNCOUNTED | _ASSERTION
    # (x, size): wraps a negative `x`, as Python's indexing does.
    ASSERT_INDEX = "index", 2, ("int64",), _UNCOUNTED | _ASSERTION
    # Its operand, evaluated only for its run-time checks.
    DISCARD = "discarded", 1, DTYPES

    # (x, ulps): `x` with random noise of up to `ulps`. See `compiler.analysis.rounding_noise`.
    PERTURB = "perturbed", 2, _INEXACT
    # An addition with independent noise before the rounding.
    DITHERED_ADD = "dithered_add", 2, FLOATS

    # (x, element): `x`, with the side effect of prefetching `element`.
    PREFETCH = "prefetch", 2, DTYPES
    # Its operand, to be written with a non-temporal store.
    NONTEMPORAL = "streamed", 1, DTYPES

    # (sizes...): reallocates the target of its store. See `compiler.ir.heap_arrays`.
    RESIZE = "resize", 1, ()
    # (axis): the index of a resize's target, which is never evaluated.
    ANY_INDEX = "any_index", 1, ()
    # A call of a library routine, and an index of its operands. See `compiler.ir.routine_calls`.
    ROUTINE = "routine", 0, (), _UNCOUNTED | _EXACT
    SPAN = "span", 1, (), _UNCOUNTED | _EXACT

    # These are not elementwise, so they have no `dtypes`. Lowering adds them for one printer.
    # (element, n): the element count from `element` to the next `n`-element boundary.
    ALIGNMENT_DISTANCE = "unaligned", 2, ()
    # (test, n): whether `test` holds in any of `n` lanes.
    ANY_LANE = "any_lane", 2, ()
    # Its operand, reduced over a warp's threads with the store's reduction.
    WARP_REDUCE = "across_warp", 1, ()
    # A load that need not complete before the next barrier.
    ASYNC_LOAD = "asynchronous", 1, ()

    def get_result_dtype(self, dtype: str) -> str:
        """Return the dtype of the result of a ufunc on operands of `dtype`."""
        if self.traits & (_COMPARISON | _CLASSIFICATION):
            return "bool"
        has_real_result = self in (Operation.ABSOLUTE, Operation.REAL, Operation.IMAG)
        return COMPONENT_DTYPES.get(dtype, dtype) if has_real_result else dtype

    def get_identity(self, dtype: str) -> Scalar:
        """Return the identity of this reduction operator as a value of `dtype`."""
        assert self.identity is not None, f"`{self}` is not a reduction operator"
        if isinf(self.identity):
            return get_limits(dtype)[self.identity > 0]
        # Adding -0.0 changes nothing, while adding 0.0 turns -0.0 into 0.0.
        if self is Operation.ADD and dtype in COMPLEX:
            return complex(-0.0, -0.0)
        scalar: Scalar = np.array(self.identity).astype(dtype).item()
        return scalar


def _select_operations(traits: int) -> frozenset[Operation]:
    return frozenset(operation for operation in Operation if operation.traits & traits)


# Cheap enough to duplicate or to compute speculatively.
CHEAP_OPERATIONS = _select_operations(_CHEAP)
# Not counted as arithmetic: they move, test or convert a value, or are part of another instruction.
UNCOUNTED_OPERATIONS = _select_operations(_UNCOUNTED)
# Rounding analysis adds no error to these.
EXACT_OPERATIONS = _select_operations(_EXACT)
CORRECTLY_ROUNDED_OPERATIONS = _select_operations(_CORRECTLY_ROUNDED)
# A change in the last bit of a float operand can change their result by any amount.
DISCONTINUOUS_OPERATIONS = _select_operations(_DISCONTINUOUS)
# Interval analysis bounds these by their values at the ends of the operand's interval.
INCREASING_OPERATIONS = _select_operations(_INCREASING)
COMPARISONS = _select_operations(_COMPARISON)
# On Python's numbers, these raise `ZeroDivisionError`.
DIVISIONS = _select_operations(_DIVISION)
# The low bits of their results depend on the low bits of their operands alone.
MODULAR_OPERATIONS = _select_operations(_MODULAR)
# They return their first operand if either is NaN, so only that operand may be the accumulator.
NAN_ASYMMETRIC_OPERATIONS = _select_operations(_NAN_ASYMMETRIC)
# They return their first operand, or stop the kernel with their call's `failure` if it is invalid.
ASSERTIONS = _select_operations(_ASSERTION)
