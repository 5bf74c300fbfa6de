"""The reference results and side effects of a kernel, and the check against them."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.suite.cases import Arguments, Case, get_array_indices
from benchmarks.suite.peers import bind_numba, bind_numpy
from benchmarks.timing import ContenderError
from compiler.analysis.error_bounds import ErrorBound
from workers.execution.comparison import ExpectedOutput, compute_typical_magnitude
from workers.outcome import TrialFailure


@dataclass(frozen=True)
class ReferenceResult:
    """A kernel's expected results, and the final values of the arguments it modifies, by index."""

    results: list[NDArray[Any]]
    modified_arguments: dict[int, NDArray[Any]]

    @staticmethod
    def compute(case: Case, directory: Path) -> ReferenceResult:
        """Run the kernel in CPython, or in serial Numba where CPython would take too long."""
        bind = bind_numba if case.has_scalar_loops and case.size != "tiny" else bind_numpy
        return ReferenceResult.record(
            lambda *args: bind(case.load_module(), args, directory)(), case.create_inputs()
        )

    @staticmethod
    def record(function: Callable[..., Any], before: Arguments) -> ReferenceResult:
        """Call `function` on a copy of the arguments `before`."""
        after = deepcopy(before)
        results = _flatten_results(function(*after))
        return ReferenceResult(
            results, {index: after[index] for index in _find_modified_arguments(before, after)}
        )

    def check(self, result: Any, before: Arguments, after: Arguments) -> None:
        """Raise `ContenderError` unless `result` and the arguments `after` the call match."""
        results = _flatten_results(result)
        if len(results) != len(self.results):
            raise ContenderError(
                "wrong", f"returned {len(results)} results, expected {len(self.results)}"
            )
        if unexpected := set(_find_modified_arguments(before, after)) - set(
            self.modified_arguments
        ):
            raise ContenderError("wrong", f"unexpectedly changes argument {min(unexpected)}")
        for result_index, (actual, expected) in enumerate(zip(results, self.results, strict=True)):
            check_array(f"result {result_index}", actual, expected)
        for index, expected in self.modified_arguments.items():
            check_array(f"argument {index}", after[index], expected)


def _flatten_results(result: Any) -> list[NDArray[Any]]:
    """Return the arrays in `result`. A scalar becomes an array of one element, as in DaCe."""
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in _flatten_results(item)]
    return [] if result is None else [np.atleast_1d(np.asarray(result))]


def _find_modified_arguments(before: Arguments, after: Arguments) -> list[int]:
    return [
        index
        for index in get_array_indices(before)
        if before[index].tobytes() != after[index].tobytes()
    ]


def check_array(name: str, actual: NDArray[Any], expected: NDArray[Any]) -> None:
    """Require equal integers, and floats that agree in about half of their digits.

    The tolerance is independent of the compiler's analysis, and a peer may promote to another
    dtype.
    """
    if actual.shape != expected.shape:
        raise ContenderError(
            "wrong", f"{name} has the shape {actual.shape}, expected {expected.shape}"
        )
    if expected.dtype.kind in "fc":
        actual = actual.astype(expected.dtype, copy=False)
        rounding = ErrorBound(float(np.finfo(expected.dtype).eps) ** 0.5 / 8, term_count=0)
    else:
        common_dtype = np.result_type(actual, expected)
        actual, expected, rounding = (
            actual.astype(common_dtype),
            expected.astype(common_dtype),
            ErrorBound(1e-15, term_count=0),
        )
    try:
        ExpectedOutput(name, expected, rounding, compute_typical_magnitude(expected)).check_result(
            actual
        )
    except TrialFailure as failure:
        raise ContenderError("wrong", failure.message) from None
