"""Reports which programs compile unchanged and match CPython: `python -m benchmarks.coverage`.

Each file defines `kernel` and `make_inputs(size, rng)`. The result, the final arguments and the
printed text are compared.
"""

import io
import sys
import warnings
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from copy import deepcopy
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.suite.cases import Arguments
from benchmarks.suite.comparison import check_array
from benchmarks.timing import ContenderError

type Verdict = Literal["right", "refused", "wrong", "skipped"]
type Outcome = dict[str, Any]

PROGRAM_DIRECTORY = Path(__file__).parent / "programs"
_RESIDUE_FRACTION = 1e-13


def load_program(path: Path) -> ModuleType:
    spec = spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    sys.modules[path.stem] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def create_inputs(program: ModuleType, size: str) -> Arguments:
    return tuple(program.make_inputs(size, np.random.default_rng(0)))


def record_outcome(function: Callable[..., Any], args: Arguments) -> Outcome:
    """Call `function` on a copy of `args`, and return all that a caller can observe, by path."""
    final_args = deepcopy(args)
    with redirect_stdout(io.StringIO()) as output, warnings.catch_warnings(action="ignore"):
        result = function(*final_args)
    return {
        **dict(_flatten_value("result", result)),
        **dict(_flatten_value("arguments", final_args)),
        "printed text": output.getvalue(),
    }


def _flatten_value(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the leaves of `value` and the types of its containers, each with its path."""
    if isinstance(value, np.random.Generator):
        items = value.bit_generator.state
    elif isinstance(value, np.ndarray) and value.dtype.names:
        items = {name: value[name] for name in value.dtype.names}
    elif isinstance(value, tuple | list | set):
        items = dict(enumerate(sorted(value) if isinstance(value, set) else value))
    elif isinstance(value, dict):
        items = value
    elif hasattr(value, "__dict__"):
        items = vars(value)
    else:
        yield path, value
        return
    yield f"type({path})", type(value).__name__
    for key, item in items.items():
        yield from _flatten_value(f"{path}[{key!r}]", item)


def check_outcome(actual: Outcome, expected: Outcome) -> None:
    """Raise `ContenderError` unless the outcomes match. Arrays must have equal dtypes."""
    if paths := sorted(actual.keys() ^ expected.keys()):
        raise ContenderError("wrong", f"only one of the outcomes has {paths[0]}")
    for path, value in expected.items():
        if isinstance(value, np.ndarray) and np.asarray(actual[path]).dtype != value.dtype:
            raise ContenderError("wrong", f"{path} does not have the dtype {value.dtype}")
        if isinstance(value, np.ndarray | np.inexact | float | complex):
            expected_array = np.atleast_1d(value)
            actual_array = _remove_residues(np.atleast_1d(actual[path]), expected_array)
            check_array(path, actual_array, expected_array)
        elif not np.array_equal(actual[path], value):
            raise ContenderError("wrong", f"{path} is {actual[path]!r}, expected {value!r}")


def _remove_residues(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """Return `actual` without differences that are rounding errors of the largest element.

    They are all that remains of elements that cancel, as in the residual of a linear system.
    """
    if expected.dtype not in (np.float64, np.complex128) or actual.shape != expected.shape:
        return actual
    largest = np.abs(expected).max(where=np.isfinite(expected), initial=0)
    return np.where(np.isclose(actual, expected, 0, _RESIDUE_FRACTION * largest), expected, actual)


def check_program(path: Path, size: str) -> tuple[Verdict, str]:
    """Return the verdict on the program at `path`, and its reason."""
    try:
        program = load_program(path)
    except ModuleNotFoundError as error:
        return "skipped", f"`{error.name}` is not installed"
    args = create_inputs(program, size)
    expected = record_outcome(program.kernel, args)
    try:
        compiled = tilewright.best(program.kernel, *deepcopy(args))
        check_outcome(record_outcome(compiled, args), expected)
    except tilewright.KernelError as error:
        return "refused", str(error)
    except ContenderError as error:
        return "wrong", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "right", ""


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, default=[PROGRAM_DIRECTORY], help="files or directories"
    )
    parser.add_argument("--size", choices=("tiny", "large"), default="tiny")
    options = parser.parse_args()
    counts = Counter[Verdict]()
    with temporary_data_directory():
        for root in options.paths:
            for path in sorted(root.glob("*.py")) if root.is_dir() else [root]:
                verdict, reason = check_program(path.resolve(), options.size)
                counts[verdict] += 1
                print(f"{path.stem:28} {verdict:8}", reason.replace("\n", "\n" + " " * 38))
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    sys.exit(bool(counts["wrong"]))


if __name__ == "__main__":
    main()
