"""The methods of `np.random.Generator` that draw each element independently."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, Signature

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.registry import Handler, register_handler
from compiler.frontend.library.shape_manipulation import reshape, to_shape
from compiler.frontend.tensors.casts import as_flag, as_scalar_type, cast_tensor, get_type_limits
from compiler.frontend.tensors.data_sizes import count_elements
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_operand,
    assign_array,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.random_draws import BitGenerator
from compiler.frontend.tensors.routine_calls import build_array_operand, build_scalar_operand
from compiler.frontend.tensors.shapes import broadcast_element, broadcast_shape, require_equal_sizes
from compiler.frontend.tensors.values import (
    NUMBER_TYPES,
    Shape,
    Tensor,
    Value,
    View,
    create_scalar,
    describe_value,
    from_affine,
    get_dtype,
    get_scalar_type,
    get_shape,
    is_integer,
)
from compiler.ir.affine import Affine, minimum
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import build_and, build_cast, build_const, build_not, build_or
from compiler.ir.nodes import Call, Expr
from compiler.ir.operations import Operation

# The first argument of these handlers is the generator's `BitGenerator`.
DISTRIBUTIONS: dict[str, Handler] = {}

# What a parameter must be, and the test of that.
type Constraint = tuple[str, Callable[[Expr], Expr]]

_MAX_POISSON_MEAN = float(2**63 - 1) - 10 * math.sqrt(2**63 - 1)
_MAX_HYPERGEOMETRIC_COUNT = 10**9


def _apply(operation: Operation, first: Expr, *others: Expr | float) -> Expr:
    operands = (
        build_const(other, first.dtype) if isinstance(other, int | float) else other
        for other in others
    )
    return Call(operation, (first, *operands), operation.get_result_dtype(first.dtype))


def _constrain_range(
    description: str, lower_test: Operation, lower: float, upper_test: Operation, upper: float
) -> Constraint:
    return description, lambda x: build_and(
        _apply(lower_test, x, lower), _apply(upper_test, x, upper)
    )


_LT, _LE = Operation.LESS, Operation.LESS_EQUAL
_GT, _GE = Operation.GREATER, Operation.GREATER_EQUAL
# As in NumPy, these two accept NaN, and the second rejects -0.0.
_POSITIVE: Constraint = "positive", lambda x: build_not(_apply(_LE, x, 0))
_NON_NEGATIVE: Constraint = (
    "non-negative",
    lambda x: build_or(_apply(Operation.ISNAN, x), build_not(_apply(Operation.SIGNBIT, x))),
)
_PROBABILITY = _constrain_range("in [0, 1]", _GE, 0, _LE, 1)
_POSITIVE_PROBABILITY = _constrain_range("in (0, 1]", _GT, 0, _LE, 1)
_POISSON_MEAN = _constrain_range("non-negative and below 9.2e18", _GE, 0, _LE, _MAX_POISSON_MEAN)
_COUNT: Constraint = "non-negative", lambda x: _apply(_GE, x, 0)
_SMALL_COUNT = _constrain_range("in [0, 10**9)", _GE, 0, _LT, _MAX_HYPERGEOMETRIC_COUNT)

# By method: its parameters, each a name with an optional default, and their constraints.
_CONTINUOUS: dict[str, dict[str, Constraint | None]] = {
    "beta": {"a": _POSITIVE, "b": _POSITIVE},
    "chisquare": {"df": _POSITIVE},
    "exponential": {"scale=1": _NON_NEGATIVE},
    "f": {"dfnum": _POSITIVE, "dfden": _POSITIVE},
    "gamma": {"shape": _NON_NEGATIVE, "scale=1": _NON_NEGATIVE},
    "gumbel": {"loc=0": None, "scale=1": _NON_NEGATIVE},
    "laplace": {"loc=0": None, "scale=1": _NON_NEGATIVE},
    "logistic": {"loc=0": None, "scale=1": _NON_NEGATIVE},
    "lognormal": {"mean=0": None, "sigma=1": _NON_NEGATIVE},
    "noncentral_chisquare": {"df": _POSITIVE, "nonc": _NON_NEGATIVE},
    "noncentral_f": {"dfnum": _POSITIVE, "dfden": _POSITIVE, "nonc": _NON_NEGATIVE},
    "normal": {"loc=0": None, "scale=1": _NON_NEGATIVE},
    "pareto": {"a": _POSITIVE},
    "power": {"a": _POSITIVE},
    "rayleigh": {"scale=1": _NON_NEGATIVE},
    "standard_cauchy": {},
    "standard_t": {"df": _POSITIVE},
    "triangular": {"left": None, "mode": None, "right": None},
    "uniform": {"low=0": None, "high=1": None},
    "vonmises": {"mu": None, "kappa": _NON_NEGATIVE},
    "wald": {"mean": _POSITIVE, "scale": _POSITIVE},
    "weibull": {"a": _NON_NEGATIVE},
}
_DISCRETE: dict[str, dict[str, Constraint | None]] = {
    "binomial": {"n": _COUNT, "p": _PROBABILITY},
    "geometric": {"p": _POSITIVE_PROBABILITY},
    "hypergeometric": {"ngood": _SMALL_COUNT, "nbad": _SMALL_COUNT, "nsample": _COUNT},
    "logseries": {"p": _constrain_range("in [0, 1)", _GE, 0, _LT, 1)},
    "negative_binomial": {
        "n": ("positive", lambda x: _apply(_GT, x, 0)),
        "p": _POSITIVE_PROBABILITY,
    },
    "poisson": {"lam=1": _POISSON_MEAN},
    "zipf": {"a": ("greater than 1", lambda x: _apply(_GT, x, 1))},
}


def _check_uniform(low: Expr, high: Expr) -> None:
    width = _apply(Operation.SUBTRACT, high, low)
    message = "`high - low` exceeds the range of float64"
    get_builder().emit_check(_apply(Operation.ISFINITE, width), "OverflowError", message)
    _require(_NON_NEGATIVE[1](width), "`high - low` must be non-negative")


def _check_triangular(left: Expr, mode: Expr, right: Expr) -> None:
    is_unordered = build_or(_apply(_GT, left, mode), _apply(_GT, mode, right))
    is_invalid = build_or(is_unordered, _apply(Operation.EQUAL, left, right))
    _require(build_not(is_invalid), "`mode` must be in [left, right], and `left` below `right`")


def _check_hypergeometric(good_count: Expr, bad_count: Expr, sample_count: Expr) -> None:
    total = _apply(Operation.ADD, good_count, bad_count)
    _require(_apply(_GE, total, sample_count), "`nsample` must be at most `ngood + nbad`")


def _check_negative_binomial(n: Expr, p: Expr) -> None:
    odds = _apply(Operation.DIVIDE, _apply(Operation.SUBTRACT, build_const(1, p.dtype), p), p)
    spread = _apply(Operation.MULTIPLY, _apply(Operation.SQRT, n), 10)
    max_mean = _apply(Operation.MULTIPLY, odds, _apply(Operation.ADD, n, spread))
    _require(build_not(_apply(_GT, max_mean, _MAX_POISSON_MEAN)), "`n` is too large for `p`")


_JOINT_CHECKS: dict[str, Callable[..., None]] = {
    "uniform": _check_uniform,
    "triangular": _check_triangular,
    "hypergeometric": _check_hypergeometric,
    "negative_binomial": _check_negative_binomial,
}


def _require(test: Expr, message: str) -> None:
    """Emit a run-time check. A constant `test` too is left to run, since it may be unreachable."""
    builder = get_builder()
    failure = builder.create_check_error("ValueError", message)
    builder.materialize_expr(Call(Operation.ASSERT_TRUE, (test,), "bool", failure))


def _check_elements(check: Callable[..., None], *arrays: Tensor) -> None:
    """Call `check` on the elements of the broadcast `arrays`. No draw precedes a failure."""
    shape = broadcast_shape((), *(array.shape for array in arrays))
    with get_builder().enter_loop_nest(shape) as index:
        check(*(broadcast_element(array, index) for array in arrays))


def _convert_parameter(name: str, value: Value, constraint: Constraint | None) -> Tensor:
    is_count = constraint in (_COUNT, _SMALL_COUNT)
    value = as_operand(value)
    kind = np.dtype(get_scalar_type(value)).kind
    # NumPy truncates a count that is a single float.
    if kind == "c" or (is_count and kind == "f" and get_shape(value)):
        message = f"`{name}` cannot be {describe_value(value)}"
        raise KernelError(message, exception_name="TypeError")
    array = cast_tensor(value, np.int64 if is_count else np.float64)
    array = array if array.shape else materialize_value(array)
    if constraint:
        description, test = constraint
        _check_elements(lambda x: _require(test(x), f"`{name}` must be {description}"), array)
    return array


def _get_result_shape(size: Value, parameters: Sequence[Tensor]) -> Shape:
    shapes = [parameter.shape for parameter in parameters]
    if size is None:
        return broadcast_shape((), *shapes)
    shape, message = to_shape(size), "the parameters cannot be broadcast to `size`"
    broadcast = broadcast_shape(shape, *shapes)
    if len(broadcast) > len(shape):
        raise KernelError(message, exception_name="ValueError")
    return tuple(
        require_equal_sizes(*sizes, message) for sizes in zip(shape, broadcast, strict=True)
    )


def _draw_elements(
    draw: Callable[..., Expr], parameters: Sequence[Tensor], size: Value, scalar_type: type
) -> Tensor:
    """Return an array of draws in C order or, with no `size` and no arrays, one `scalar_type`."""
    shape = _get_result_shape(size, parameters)
    if size is None and not shape:
        value = draw(*(parameter.element(()) for parameter in parameters))
        return create_scalar(build_cast(value, get_dtype(scalar_type)), scalar_type)
    result = allocate_array(shape, scalar_type)
    with get_builder().enter_loop_nest(shape) as index:
        result.write(index, draw(*(broadcast_element(array, index) for array in parameters)))
    get_builder().aliases.c_ordered |= result.buffers
    return result


def _draw_element(generator: BitGenerator, name: str, *parameters: Expr) -> Expr:
    def draw_scaled(standard_name: str, scale: Expr) -> Expr:
        product = _apply(Operation.MULTIPLY, scale, generator.draw_scalar(standard_name, "float64"))
        return _apply(Operation.NO_CONTRACT, product)

    match name, parameters:
        case "uniform", (low, high):
            width = _apply(Operation.SUBTRACT, high, low)
            return _apply(Operation.ADD, low, draw_scaled("standard_uniform", width))
        case "normal", (mean, scale):
            return _apply(Operation.ADD, mean, draw_scaled("standard_normal", scale))
        case "exponential", (scale,):
            return draw_scaled("standard_exponential", scale)
    return generator.draw_scalar(name, "int64" if name in _DISCRETE else "float64", *parameters)


def _create_handler(name: str, constraints: dict[str, Constraint | None]) -> Handler:
    kind = Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        Parameter(parameter_name, kind, default=float(default) if default else Parameter.empty)
        for parameter_name, _, default in (text.partition("=") for text in constraints)
    ]
    receiver = Parameter("generator", Parameter.POSITIONAL_ONLY)
    signature = Signature([receiver, *parameters, Parameter("size", kind, default=None)])

    def draw_distribution(*args: Value, **keywords: Value) -> Tensor:
        (bound := signature.bind(*args, **keywords)).apply_defaults()
        generator, *values, size = bound.args
        names = (parameter.name for parameter in parameters)
        arrays = list(map(_convert_parameter, names, values, constraints.values(), strict=True))
        if name in _JOINT_CHECKS:
            _check_elements(_JOINT_CHECKS[name], *arrays)
        draw = partial(_draw_element, generator, name)
        return _draw_elements(draw, arrays, size, int if name in _DISCRETE else float)

    draw_distribution.__signature__ = signature  # type: ignore[attr-defined]
    return draw_distribution


DISTRIBUTIONS |= {
    name: _create_handler(name, constraints)
    for name, constraints in (_CONTINUOUS | _DISCRETE).items()
}


def _draw_standard(
    name: str, generator: BitGenerator, size: Value, dtype: Value, out: Value, *parameters: Tensor
) -> Tensor:
    """Draw from a distribution that takes `dtype` and `out`. A single draw is a Python float."""
    scalar_type = as_scalar_type(dtype)
    if scalar_type not in (np.float32, np.float64):
        raise KernelError("`dtype` must be float32 or float64", exception_name="TypeError")
    dtype = get_dtype(scalar_type)

    def draw(*values: Expr) -> Expr:
        converted = (build_cast(value, dtype) for value in values)
        return generator.draw_scalar(name + "_f" * (dtype == "float32"), dtype, *converted)

    if out is None:
        is_single = size is None and not any(parameter.shape for parameter in parameters)
        return _draw_elements(draw, parameters, size, float if is_single else scalar_type)
    aliases = get_builder().aliases
    if not (isinstance(out, View) and out.is_whole and out.scalar_type is scalar_type) or (
        len(out.shape) > 1 and aliases.has_transposed
    ):
        raise KernelError(
            f"`out` must be a whole array of {dtype} in C order",
            hint="Assign the result instead: `out[...] = generator.random(out.shape)`.",
        )
    if size is not None and to_shape(size) != out.shape:
        raise KernelError("`size` must be the shape of `out`", hint="Leave `size` out.")
    # NumPy fills `out` in the order of its memory.
    aliases.record_reshape(out.buffers if len(out.shape) > 1 else (), in_loop=True)
    assign_array(
        out, _draw_elements(draw, parameters, tuple(map(from_affine, out.shape)), scalar_type)
    )
    return out


def _draw_without_parameters(
    name: str,
    generator: BitGenerator,
    /,
    size: Value = None,
    dtype: Value = None,
    out: Value = None,
) -> Tensor:
    return _draw_standard(name, generator, size, dtype, out)


DISTRIBUTIONS["random"] = partial(_draw_without_parameters, "standard_uniform")
DISTRIBUTIONS["standard_normal"] = partial(_draw_without_parameters, "standard_normal")


@register_handler(DISTRIBUTIONS, "standard_exponential")
def _draw_standard_exponential(
    generator: BitGenerator,
    /,
    size: Value = None,
    dtype: Value = None,
    method: Value = "zig",
    out: Value = None,
) -> Tensor:
    if method != "zig":
        raise KernelError(
            'only `method="zig"` is supported', hint="Write `-np.log1p(-generator.random(size))`."
        )
    return _draw_standard("standard_exponential", generator, size, dtype, out)


@register_handler(DISTRIBUTIONS, "standard_gamma")
def _draw_standard_gamma(
    generator: BitGenerator,
    /,
    shape: Value,
    size: Value = None,
    dtype: Value = None,
    out: Value = None,
) -> Tensor:
    parameter = _convert_parameter("shape", shape, _NON_NEGATIVE)
    return _draw_standard("standard_gamma", generator, size, dtype, out, parameter)


def _convert_bound(value: Value) -> Value:
    """Return a bound of `integers` as a Python integer constant, or as int64 or uint64."""
    value = as_operand(value)
    if isinstance(value, NUMBER_TYPES):
        return int(value.real)
    scalar_type = np.uint64 if get_scalar_type(value) is np.uint64 else np.int64
    return materialize_value(cast_tensor(value, scalar_type))


def _wrap_to_uint64(bound: Value) -> Tensor:
    return cast_tensor(np.uint64(bound % 2**64) if isinstance(bound, int) else bound, np.uint64)


@register_handler(DISTRIBUTIONS, "integers")
def _draw_integers(
    generator: BitGenerator,
    /,
    low: Value,
    high: Value = None,
    size: Value = None,
    dtype: Value = np.int64,
    endpoint: Value = False,
) -> Tensor:
    scalar_type = as_scalar_type(dtype)
    if not (is_integer(scalar_type) or scalar_type is np.bool_):
        raise KernelError("`dtype` must be an integer type or bool", exception_name="TypeError")
    low, high = map(_convert_bound, (0, low) if high is None else (low, high))
    excess = 0 if as_flag(endpoint, "`endpoint`") else 1
    bounds = _wrap_to_uint64(low), _wrap_to_uint64(high)
    shape = _get_result_shape(size, bounds)
    size = None if size is None else tuple(map(from_affine, shape))
    _check_integer_bounds(low, high, excess, scalar_type, shape)

    def get_width(lowest: Expr, limit: Expr) -> Expr:
        return _apply(Operation.SUBTRACT, _apply(Operation.SUBTRACT, limit, lowest), excess)

    def draw(lowest: Expr, limit: Expr) -> Expr:
        return generator.draw_scalar("bounded_uint64", "uint64", lowest, get_width(lowest, limit))

    # With `dtype=int` or `dtype=bool`, a single draw has that type.
    single_type = dtype if dtype is int or dtype is bool else scalar_type
    item_size = ITEM_SIZES[get_dtype(scalar_type)]
    if item_size >= 4:
        return _draw_elements(draw, bounds, size, single_type)
    if any(bound.shape for bound in bounds):
        raise KernelError(
            f"`integers` of {get_dtype(scalar_type)} takes only scalars as `low` and `high`",
            hint="Draw int64, and convert with `.astype`.",
        )
    # Several narrow elements share one 32-bit draw.
    unsigned = "bool" if scalar_type is np.bool_ else f"uint{8 * item_size}"
    flat = allocate_array((count_elements(shape),), np.dtype(unsigned).type)
    lowest, limit = (bound.element(()) for bound in bounds)
    parameters = [
        build_scalar_operand(build_cast(value, unsigned))
        for value in (lowest, get_width(lowest, limit))
    ]
    generator.emit_draw(f"bounded_{unsigned}_fill", parameters, build_array_operand(flat, "target"))
    values = cast_tensor(flat, scalar_type)
    if size is None:
        return create_scalar(values.element((Affine(),)), single_type)
    return reshape(materialize_value(values), size)


def _check_integer_bounds(
    low: Value, high: Value, excess: int, scalar_type: type, shape: Shape
) -> None:
    """Check the bounds of `integers`. As in NumPy, an empty result needs no valid bounds."""
    min_value, max_value = get_type_limits(scalar_type)
    builder = get_builder()
    tests = [
        (("less" if excess else "less_equal", low, high), "`low` must be less than `high`"),
        (("greater_equal", low, min_value), "`low` is out of bounds for `dtype`"),
        (("less_equal", high, max_value + excess), "`high` is out of bounds for `dtype`"),
    ]
    is_nonempty = minimum(Affine(), *(Affine.from_value(size) - 1 for size in shape))
    for comparison, message in tests:
        if (test := apply_operator(*comparison)) is True:
            continue
        with builder.enter_guard(is_nonempty):
            _check_elements(partial(_require, message=message), cast_tensor(test, np.bool_))
