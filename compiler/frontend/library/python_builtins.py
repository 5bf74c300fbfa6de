"""Python's built-in functions, `math`, `cmath`, and scalar type conversions."""

import cmath
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.classes import Class, get_class
from compiler.frontend.library.dicts import Dict
from compiler.frontend.library.elementwise import angle, numpy_round
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.registry import (
    CONVERSIONS,
    FUNCTIONS,
    METHODS,
    register_function,
    register_handler,
)
from compiler.frontend.library.sources import call_library_function
from compiler.frontend.library.structured_arrays import StructuredArray, as_record_type
from compiler.frontend.tensors.branch_merge import AbstractScalarType, evaluate_conditional
from compiler.frontend.tensors.casts import (
    add_runtime_check,
    as_constant,
    as_scalar_type,
    as_tensor,
    as_truth_value,
    assume_in_range,
    build_checked_cast,
    build_float_to_int,
    cast_tensor,
    coerce_value,
    convert_for_assignment,
    fold_constants,
    from_truth_value,
    get_only_element,
    get_type_limits,
    get_value_limits,
    is_subrange,
)
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import as_array, materialize_value
from compiler.frontend.tensors.operators import apply_operator, split_optional
from compiler.frontend.tensors.shapes import as_tuple, build_max, build_min
from compiler.frontend.tensors.ufuncs import build_ufunc_expr, map_elements
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    NUMBER_TYPES,
    PYTHON_SCALAR_TYPES,
    Function,
    Index,
    List,
    MaybeNone,
    QualifiedName,
    SpecializationRequired,
    Tensor,
    Value,
    create_scalar,
    from_affine,
    get_dtype,
    get_integer_parameters,
    get_numpy_type,
    get_scalar_type,
    is_array,
    is_index,
    is_integer,
    is_loop_index,
    is_scalar,
    promote_types,
)
from compiler.ir.affine import Affine
from compiler.ir.checks import can_raise
from compiler.ir.dtypes import COMPONENT_DTYPES, get_float_info, is_inexact
from compiler.ir.expressions import build_python_min_max
from compiler.ir.nodes import Call
from compiler.ir.operations import Operation
from compiler.ir.signature import SCALAR_TYPE_NAMES


@register_handler(CONVERSIONS, *SCALAR_TYPE_NAMES)
def convert_scalar(scalar_type: type, /, *args: Value) -> Value:
    """Return the result of calling `scalar_type`, as in `int(x)` or `np.float32(x)`."""
    if all(isinstance(argument, (*NUMBER_TYPES, str)) for argument in args):
        return fold_constants(scalar_type, *args)
    if len(args) == 2 and get_dtype(scalar_type) in COMPONENT_DTYPES:
        components = [
            _convert_to_real(argument, get_numpy_type(COMPONENT_DTYPES[get_dtype(scalar_type)]))
            for argument in args
        ]
        return map_elements(
            components,
            scalar_type,
            lambda *parts: Call(Operation.MAKE_COMPLEX, parts, get_dtype(scalar_type)),
        )
    if len(args) != 1:
        raise KernelError(f"`{scalar_type.__name__}` takes one argument, not {len(args)}")
    (x,) = args
    if scalar_type is bool:
        return from_truth_value(as_truth_value(x))
    if scalar_type not in PYTHON_SCALAR_TYPES and not is_scalar(x):
        return (
            x
            if is_array(x) and x.shape and x.scalar_type is scalar_type
            else cast_tensor(as_array(x), scalar_type)
        )
    x = get_only_element(x, f"the argument of `{scalar_type.__name__}`")
    if scalar_type is int:
        return _convert_to_int(x)
    if get_scalar_type(x) is float and is_integer(scalar_type):
        return convert_for_assignment(x, scalar_type)
    if (
        isinstance(x, Index)
        and is_integer(scalar_type)
        and assume_in_range(x, get_type_limits(scalar_type))
    ):
        return Index(x.value, scalar_type)
    return (
        _convert_to_real(x, float)
        if scalar_type is float
        else replace(
            coerce_value(x, scalar_type), numpy_type=None, is_python=None, may_be_python=False
        )
    )


def _convert_to_int(x: Value) -> Value:
    if isinstance(x, Index):
        return Index(x.value)
    if is_inexact(get_dtype(get_scalar_type(x))):
        return create_scalar(
            build_float_to_int(_convert_to_real(x, float), INT64_RANGE, int),
            int,
            integer_parameters=get_integer_parameters(x),
        )
    if not is_subrange(limits := get_value_limits(x), INT64_RANGE):
        return create_scalar(
            build_checked_cast(x, int, "a Python integer is beyond int64"),
            int,
            integer_parameters=get_integer_parameters(x),
        )
    return replace(cast_tensor(x, int), limits=limits)


def _convert_to_real(x: Value, scalar_type: type) -> Tensor:
    if get_dtype(get_scalar_type(x)) in COMPONENT_DTYPES:
        raise KernelError(
            f"the argument must be a real number, not {get_dtype(get_scalar_type(x))}",
            hint="Take `.real`, `.imag` or `abs`.",
        )
    return coerce_value(get_only_element(x, "the argument"), scalar_type)


METHODS["item"] = lambda a, /: convert_scalar(
    type(get_scalar_type(a)(1).item())
    if get_scalar_type(a) not in PYTHON_SCALAR_TYPES
    else get_scalar_type(a),
    a,
)

FUNCTIONS["builtins.abs"] = lambda x, /: apply_operator("absolute", x)
FUNCTIONS["builtins.pow"] = lambda base, exp: apply_operator("power", base, exp)
FUNCTIONS.update(
    {
        f"operator.{python_name}": partial(lambda name, a, b, /: apply_operator(name, a, b), name)
        for python_name, name in {"add": "add", "sub": "subtract", "mul": "multiply"}.items()
    }
)


@register_function("builtins.divmod")
def _divmod(x: Value, y: Value, /) -> Value:
    x, y = materialize_value((x, y))
    return apply_operator("floor_divide", x, y), apply_operator("remainder", x, y)


def _reduce_min_max(comparison: str, first: Value, /, *others: Value) -> Value:
    if not (operands := (first, *others) if others else unpack_iterable(first)):
        get_builder().emit_raise("ValueError", "an empty sequence has no extreme")
    return reduce(partial(_select_min_max, comparison), operands)


def _select_min_max(comparison: str, current: Value, other: Value) -> Value:
    """Return `other` if `comparison(other, current)` holds, and otherwise `current`."""
    if isinstance(current, tuple):
        current, other = materialize_value((current, other))
        test = as_truth_value(apply_operator(comparison, other, current))
        return evaluate_conditional(test, lambda: other, lambda: current)
    current, other = (
        get_only_element(operand, "an operand of `min` or `max`") for operand in (current, other)
    )
    if isinstance(current, NUMBER_TYPES) and isinstance(other, NUMBER_TYPES):
        return fold_constants(min if comparison == "less" else max, current, other)
    if (
        is_index(current)
        and is_index(other)
        and is_subrange(get_value_limits(current), INT64_RANGE)
        and is_subrange(get_value_limits(other), INT64_RANGE)
    ):
        affine_operands = (
            operand.value if isinstance(operand, Index) else Affine(int(operand))
            for operand in (current, other)
        )
        scalar_type = (
            get_scalar_type(current) if get_scalar_type(current) is get_scalar_type(other) else int
        )
        return from_affine(
            (build_min if comparison == "less" else build_max)(*affine_operands), scalar_type
        )
    sources = get_integer_parameters(current, other)
    if sources and any(map(is_loop_index, (current, other))):
        raise SpecializationRequired(sources)
    joined_type = AbstractScalarType.from_value(current).join(AbstractScalarType.from_value(other))
    if joined_type.is_tagged or get_dtype(joined_type.scalar_type) in COMPONENT_DTYPES:
        current, other = materialize_value((current, other))
        return evaluate_conditional(
            as_truth_value(apply_operator(comparison, other, current)),
            lambda: other,
            lambda: current,
        )
    operands = (
        coerce_value(operand, joined_type.scalar_type).element(()) for operand in (current, other)
    )
    result = joined_type.create_value(build_python_min_max(comparison == "greater", *operands))
    return replace(result, integer_parameters=sources)


FUNCTIONS["builtins.min"] = partial(_reduce_min_max, "less")
FUNCTIONS["builtins.max"] = partial(_reduce_min_max, "greater")
FUNCTIONS["math.prod"] = lambda items, /: reduce(
    partial(apply_operator, "multiply"), unpack_iterable(items), 1
)


def _round_to_int(name: str, python_function: Callable[[Any], int], x: Value, /) -> Value:
    """Round `x` to a Python integer by the operation `name`, or fold `python_function(x)`."""
    if isinstance(x, NUMBER_TYPES):
        return fold_constants(python_function, x)
    x = get_only_element(x, "the argument")
    if is_inexact(get_dtype(get_scalar_type(x))):
        x = map_elements([_convert_to_real(x, float)], float, partial(build_ufunc_expr, name))
    return _convert_to_int(x)


FUNCTIONS.update(
    {
        f"math.{name}": partial(_round_to_int, name, getattr(math, name))
        for name in ("floor", "ceil", "trunc")
    }
)


_MAX_EXACT_POWER_OF_TEN = 22


@register_function("builtins.round")
def _round(number: Value, ndigits: Value = None) -> Value:
    if ndigits is None:
        return _round_to_int("rint", round, number)
    if isinstance(number, NUMBER_TYPES) and type(ndigits) is int and abs(ndigits) < 400:
        return fold_constants(round, number, ndigits)
    if get_scalar_type(number) in PYTHON_SCALAR_TYPES:
        digit_count = as_constant(ndigits, "the number of digits")
        if not 0 <= digit_count <= _MAX_EXACT_POWER_OF_TEN or get_scalar_type(number) is complex:
            raise KernelError(
                f"`round` of a Python number takes 0 to {_MAX_EXACT_POWER_OF_TEN} digits",
                hint="Use `np.round`.",
            )
        if get_scalar_type(number) is not float:
            return convert_scalar(int, number)
        return call_library_function(
            "math_source", "_round_exactly", number, float(10**digit_count)
        )
    return numpy_round(get_only_element(number, "the argument"), ndigits)


def _call_math_function(
    python_function: Callable[..., Any], name: str, arity: int, /, *operands: Value
) -> Value:
    """Apply the operation `name`, or fold `python_function` if all operands are constants."""
    if all(isinstance(operand, NUMBER_TYPES) for operand in operands):
        return fold_constants(python_function, *operands)
    if name == "hypot" and len(operands) > arity:
        return reduce(partial(_call_math_function, python_function, name, arity), operands)
    if len(operands) != arity:
        raise KernelError(f"`{python_function.__name__}` is supported with {arity} arguments")
    is_complex = python_function.__module__ == "cmath"
    tensors = [
        coerce_value(get_only_element(operand, "the argument"), complex)
        if is_complex
        else _convert_to_real(operand, float)
        for operand in operands
    ]
    scalar_type = bool if name.startswith("is") else complex if is_complex else float
    result = map_elements(tensors, scalar_type, partial(build_ufunc_expr, name))
    if get_builder().semantics.is_python and can_raise(name, get_dtype(tensors[0].scalar_type)):
        return add_runtime_check(result, "ValueError", "math domain error")
    return result


_TRIGONOMETRIC_FUNCTIONS = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_MATH_AND_CMATH_FUNCTIONS = {
    name: name
    for name in ("sqrt", "exp", "log", *_TRIGONOMETRIC_FUNCTIONS, "isnan", "isinf", "isfinite")
} | {f"a{name}": f"arc{name}" for name in _TRIGONOMETRIC_FUNCTIONS}
_REAL_FUNCTIONS = (
    "exp2",
    "expm1",
    "log2",
    "log10",
    "log1p",
    "cbrt",
    "erf",
    "erfc",
    "gamma",
    "lgamma",
    "fabs",
    "degrees",
    "radians",
)
_BINARY_FUNCTIONS = {"atan2": "arctan2", "pow": "power"} | {
    name: name for name in ("hypot", "copysign", "fmod")
}
for _module, _names, _arity in (
    (cmath, _MATH_AND_CMATH_FUNCTIONS, 1),
    (math, _MATH_AND_CMATH_FUNCTIONS | {name: name for name in _REAL_FUNCTIONS}, 1),
    (math, _BINARY_FUNCTIONS, 2),
):
    for _python_name, _name in _names.items():
        FUNCTIONS[f"{_module.__name__}.{_python_name}"] = partial(
            _call_math_function, getattr(_module, _python_name), _name, _arity
        )


@register_function("math.log")
def _log(x: Value, base: Value = None, /) -> Value:
    natural = partial(_call_math_function, math.log, "log", 1)
    return natural(x) if base is None else apply_operator("divide", natural(x), natural(base))


@register_function("math.gcd")
def _gcd(x: Value, y: Value, /) -> Value:
    if isinstance(x, NUMBER_TYPES) and isinstance(y, NUMBER_TYPES):
        return fold_constants(math.gcd, x, y)
    if not (is_integer(get_scalar_type(x)) and is_integer(get_scalar_type(y))):
        raise KernelError("`gcd` needs integers")
    return map_elements(
        [as_tensor(convert_scalar(int, operand)) for operand in (x, y)],
        int,
        partial(build_ufunc_expr, "gcd"),
    )


FUNCTIONS["cmath.phase"] = lambda z, /: convert_scalar(float, angle(convert_scalar(complex, z)))
FUNCTIONS["numpy.dtype"] = lambda dtype, /: as_record_type(dtype) or np.dtype(as_scalar_type(dtype))
FUNCTIONS["numpy.finfo"] = lambda dtype, /: fold_constants(np.finfo, as_scalar_type(dtype))
FUNCTIONS["ml_dtypes.finfo"] = lambda dtype, /: fold_constants(
    get_float_info, get_dtype(as_scalar_type(dtype))
)
FUNCTIONS["numpy.iinfo"] = lambda dtype, /: fold_constants(np.iinfo, as_scalar_type(dtype))
FUNCTIONS["numpy.issubdtype"] = lambda arg1, arg2: fold_constants(np.issubdtype, arg1, arg2)
FUNCTIONS["numpy.isdtype"] = lambda dtype, kind: fold_constants(np.isdtype, dtype, kind)
FUNCTIONS["builtins.callable"] = lambda value, /: isinstance(value, Function | QualifiedName | type)
FUNCTIONS["numpy.isscalar"] = lambda element, /: is_scalar(element)


@register_function("numpy.result_type", "numpy.promote_types")
def _result_type(first: Value, /, *others: Value) -> Value:
    scalar_types = (
        get_scalar_type(argument)
        if is_scalar(argument) or is_array(argument)
        else as_scalar_type(argument)
        for argument in (first, *others)
    )
    return np.dtype(promote_types(*scalar_types))


_BASE_TYPES = dict.fromkeys(("collections.Counter", "collections.defaultdict"), "builtins.dict")


@register_function("numpy.can_cast")
def _can_cast(from_: Value, to: Value, casting: Value = "safe") -> Value:
    return fold_constants(np.can_cast, _result_type(from_), as_scalar_type(to), casting)


@register_function("builtins.isinstance")
def _isinstance(value: Value, classes: Value, /) -> Value:
    if isinstance(value, MaybeNone):
        return split_optional(_isinstance, value, classes)
    if isinstance(value, Container):
        names = {getattr(candidate, "name", None) for candidate in as_tuple(classes)}
        return not names.isdisjoint([value.python_type, _BASE_TYPES.get(value.python_type, "")])
    types_by_name = {
        "numpy.ndarray": np.ndarray,
        "builtins.tuple": tuple,
        "builtins.list": list,
        "builtins.str": str,
        "builtins.dict": Dict,
        **dict.fromkeys(("builtins.set", "collections.deque", *_BASE_TYPES), Container),
        "builtins.slice": slice,
    }
    user_classes = [candidate for candidate in as_tuple(classes) if isinstance(candidate, Class)]
    if (definition := get_class(value)) and not set(definition.mro).isdisjoint(user_classes):
        return True
    for candidate in user_classes:
        # A caller sends the classes of its arguments, which a file may define too.
        if (
            definition
            and "#" not in candidate.reference
            and any(base.reference.startswith(f"{candidate.name}#") for base in definition.mro)
        ):
            raise KernelError(
                f"cannot tell whether the caller's class `{candidate.name}` is this file's",
                hint="Import the kernel, and pass the function in place of the file's path.",
            )
    expected_types = tuple(
        types_by_name.get(candidate.name) if isinstance(candidate, QualifiedName) else candidate
        for candidate in as_tuple(classes)
        if not isinstance(candidate, Class)
    )
    if not all(isinstance(candidate, type) for candidate in expected_types):
        raise KernelError(
            "`isinstance` is supported for arrays, scalars, tuples, lists, strings, dicts "
            "and user-defined classes"
        )
    actual_type = (
        get_scalar_type(value)
        if is_scalar(value)
        else np.ndarray
        if is_array(value) or (isinstance(value, StructuredArray) and value.shape)
        else type(value)
    )
    return issubclass(list if actual_type is List else actual_type, expected_types)  # type: ignore[arg-type]
