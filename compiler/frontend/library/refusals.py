"""The errors for library names, attributes and calls that a kernel cannot use, with remedies."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from inspect import Parameter, Signature

import numpy as np

from compiler.errors import KernelError

OUTSIDE_KERNEL_HINT = "Move it out of the kernel, and pass the result as an argument."

# A name that one of these lacks is a misspelling. No other module is ever imported for a message.
_INSPECTED_MODULES = (
    *("cmath", "itertools", "math", "operator", "numpy", "numpy.fft", "numpy.linalg"),
    *("numpy.random", "scipy.constants", "scipy.fft", "scipy.linalg", "scipy.special"),
)
_MAX_LISTED_NAMES = 30
_RENAMED_IN_NUMPY_2 = {
    **{"trapz": "trapezoid", "product": "prod", "cumproduct": "cumprod", "in1d": "isin"},
    **{"alltrue": "all", "sometrue": "any", "row_stack": "vstack", "infty": "inf"},
    **{"float": "float64", "int": "int64", "complex": "complex128", "asfarray": "asarray"},
    **{"float_": "float64", "complex_": "complex128"},
}
_CALLBACK_HINT = "Call it outside the kernel, and pass it a callback under `tilewright.jit`."
_FILE_HINT = "Read and write files outside the kernel."
_SIDE_EFFECT_HINT = "Return the values from the kernel, and do this in its caller."
# By a qualified name, or by a prefix of one. The longest applies.
_REMEDIES = {
    "builtins.map": "Write a list comprehension.",
    "builtins.filter": "Write a list comprehension with `if`, or index by a mask.",
    "builtins.type": "Use `isinstance`, or an array's `.dtype`.",
    **dict.fromkeys(("builtins.iter", "builtins.next"), "Write a `for` loop, or keep an index."),
    **dict.fromkeys(
        ("builtins.open", "numpy.load", "numpy.loadtxt", "numpy.genfromtxt", "numpy.fromfile"),
        _FILE_HINT,
    ),
    **dict.fromkeys(("numpy.save", "numpy.savetxt", "numpy.savez", "scipy.io"), _FILE_HINT),
    **dict.fromkeys(("matplotlib", "logging", "warnings"), _SIDE_EFFECT_HINT),
    **dict.fromkeys(("scipy.integrate", "scipy.optimize"), _CALLBACK_HINT),
    "itertools": "Write nested loops over indices.",
    "statistics": "Use NumPy's `mean`, `median`, `std` or `var`.",
    "time": "Measure the time around the call of the kernel.",
    "tqdm": "Loop over the iterable itself.",
    **dict.fromkeys(("copy.copy", "copy.deepcopy"), "Call the array's `.copy()`."),
    **dict.fromkeys(
        ("random", "numpy.random"),
        "Pass a generator from `np.random.default_rng`, and call its methods, such as `random`, "
        "`standard_normal` and `integers`. For this very stream, draw outside the kernel.",
    ),
    **dict.fromkeys(
        ("numpy.frompyfunc", "numba.guvectorize"),
        "Use `np.vectorize`, or call the function in a loop.",
    ),
    **dict.fromkeys(("numpy.nditer", "numpy.broadcast"), "Loop over `np.ndindex(x.shape)`."),
    **dict.fromkeys(("numpy.matrix", "numpy.asmatrix"), "Use a two-dimensional array, and `@`."),
    "numpy.bmat": "Use `np.block`.",
    "numpy.ma": "Use a mask with `np.where`, or with the `where=` of a reduction.",
    "numpy.poly1d": "Use `np.polyval` on the coefficients.",
    "numpy.polymul": "Use `np.convolve` on the coefficients.",
    "numpy.polynomial.polynomial": "Use `np.polyval` and `np.polyfit`, with reversed coefficients.",
    "numpy.emath": "Convert the argument to a complex dtype, and call NumPy's plain function.",
    "numpy.real_if_close": "Take `.real`.",
    "numpy.seterr": "Use `with np.errstate(...)`.",
    "numpy.testing": "Write `assert np.allclose(...)`.",
    "numpy.lib.stride_tricks.as_strided": "Use `np.lib.stride_tricks.sliding_window_view`.",
    "math.fsum": "Use `np.sum`, if the sum need not be exact.",
    "scipy.sparse": "Pass the matrix's `data`, `indices` and `indptr`, and loop over them.",
    "scipy.interpolate": "Use `np.interp` if it is linear. Else call it outside the kernel.",
    "scipy.spatial.distance": "Broadcast, as in `np.linalg.norm(a[:, None] - b, axis=-1)`.",
}
_ARRAY_ATTRIBUTE_REMEDIES = {
    "view": "Convert with `.astype`, or pass the view as an argument.",
    "resize": "Use `np.resize` or `np.pad`, which return a new array.",
    **dict.fromkeys(
        ("strides", "flags", "base", "data", "ctypes"),
        "The compiler chooses layouts, so a kernel cannot depend on them.",
    ),
}


def find_near_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate that `name` is most likely a misspelling of, if there is one."""
    by_lowercase = {candidate.lower(): candidate for candidate in sorted(candidates)}
    matches = get_close_matches(name.lower(), by_lowercase, 1, 0.7)
    return by_lowercase[matches[0]] if matches else None


def suggest_name(name: str, candidates: Iterable[str], prefix: str = "") -> str:
    near_name = find_near_name(name, candidates)
    return f"Did you mean `{prefix}{near_name}`?" if near_name else "Check its spelling."


def check_member_exists(qualified_name: str) -> None:
    """Raise `KernelError` if `qualified_name` is known not to exist in its module."""
    owner, _, name = qualified_name.rpartition(".")
    if owner not in _INSPECTED_MODULES:
        return
    module = import_module(owner)
    if name not in (members := {*dir(module), *vars(module)}):
        name = _RENAMED_IN_NUMPY_2.get(name, name) if module is np else name
        raise KernelError(
            f"`{qualified_name}` does not exist",
            hint=suggest_name(name, members, f"{owner}."),
            exception_name="AttributeError",
        )


def create_function_error(qualified_name: str, supported_names: Collection[str]) -> KernelError:
    """Return the error for a call of a function that is not among the `supported_names`."""
    parts = qualified_name.split(".")
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    hint = next((_REMEDIES[prefix] for prefix in prefixes if prefix in _REMEDIES), None)
    if not hint:
        owner, hint = qualified_name.rpartition(".")[0], OUTSIDE_KERNEL_HINT
        members = (name.rpartition(".") for name in supported_names)
        siblings = sorted(name for module, _, name in members if module == owner)
        if 0 < len(siblings) <= _MAX_LISTED_NAMES and owner != "builtins":
            hint += f" Of `{owner}`, a kernel can call: {', '.join(siblings)}."
    return KernelError(f"`{qualified_name.removeprefix('builtins.')}` is not supported", hint=hint)


def suggest_array_attribute(name: str) -> str:
    """Return the remedy for an unsupported attribute of an array or a scalar."""
    if not any(hasattr(owner, name) for owner in (np.ndarray, int, float)):
        return suggest_name(name, dir(np.ndarray), ".")
    return _ARRAY_ATTRIBUTE_REMEDIES.get(name, OUTSIDE_KERNEL_HINT)


def create_call_error(
    name: str, signature: Signature, keywords: Iterable[str], error: TypeError
) -> KernelError:
    """Return the error for a call of the library function `name` that `signature` rejects."""
    parameters = signature.parameters.values()
    text = ", ".join(
        "*" * (parameter.kind is Parameter.VAR_POSITIONAL) + parameter.name
        for parameter in parameters
    )
    hint = f"In a kernel it takes: {text or 'no arguments'}."
    unknown = [keyword for keyword in keywords if keyword not in signature.parameters]
    if "out" in unknown:
        hint = f"Assign the result, as in `out[...] = `. {hint}"
    elif unknown and (near_name := find_near_name(unknown[0], signature.parameters)):
        hint = f"Did you mean `{near_name}`? {hint}"
    return KernelError(
        f"this call of `{name.removeprefix('builtins.')}` is not supported: {error}", hint=hint
    )
