"""Checks that a refusal names what the kernel uses, and a remedy."""

import itertools
import time

import numpy as np
import pytest
from numpy.polynomial.legendre import leggauss

from compiler.errors import KernelError
from compiler.frontend.syntax.source_module import Source
from tests.helpers.compilation import build_program, create_normal_arrays
from tilewright import errors
from tilewright.arguments import describe_argument
from tilewright.sources.functions import SourceBundle


def get_error(source):
    with pytest.raises(KernelError) as caught:
        build_program(source, create_normal_arrays(4))
    return caught.value


@pytest.mark.parametrize(
    ("expression", "reason", "hint"),
    [
        ("np.trapz(values)", "`numpy.trapz` does not exist", "`numpy.trapezoid`"),
        ("np.NaN", "`numpy.NaN` does not exist", "`numpy.nan`"),
        ("math.sqr(2)", "`math.sqr` does not exist", "`math.sqrt`"),
        ("valeus", "`valeus` is not defined", "`values`"),
        ("values.summ()", "`.summ`", "`.sum`"),
        ("values.view(int)", "`.view`", "`.astype`"),
        ("values.sum(axes=0)", "'axes'", "Did you mean `axis`"),
        ("np.interp(1, values, values, rigth=1)", "`interp`", "Did you mean `right`"),
        ("np.nanstd(values, out=values)", "`nanstd`", "Assign the result"),
        ("np.ma.array(values)", "`numpy.ma.array`", "np.where"),
        ("np.histogram(values, 'auto') if values[0] else 0", "`bins`", "number of bins"),
        ("values > 0 & values", "`bitwise_and` for int and float64", "parentheses"),
    ],
)
def test_refusal_names_construct_and_remedy(expression, reason, hint):
    error = get_error(f"def kernel(values):\n    return {expression}")
    assert reason in error.reason and hint in error.hint
    assert error.position.line == 2


def read_clock(values):
    return time.perf_counter()


def list_pairs(values):
    return itertools.combinations(values, 2)


def compute_nodes(values):
    return leggauss(3)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (read_clock, "time.perf_counter"),
        (list_pairs, "itertools.combinations"),
        (compute_nodes, "numpy.polynomial.legendre.leggauss"),
    ],
)
def test_client_sends_library_function_by_public_name(kernel, name):
    source = SourceBundle(kernel).source
    error = get_error(Source(source["source"], source["function"]))
    assert error.reason == f"`{name}` is not supported"


@pytest.mark.parametrize(
    ("dtype", "elements"), [("V16", "raw bytes"), ("U3", "strings"), ("M8[s]", "dates")]
)
def test_array_that_holds_no_numbers_is_described_in_words(dtype, elements):
    with pytest.raises(errors.KernelError, match=f"`values` is an array of {elements}"):
        describe_argument("values", np.zeros(2, dtype))
