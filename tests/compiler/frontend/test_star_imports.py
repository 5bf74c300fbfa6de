"""A name that `from module import *` binds has its Python value, or is rejected."""

import math

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.frontend.syntax.source_module import Source
from tests.helpers.compilation import build_program, emit_module, run_module

MODULES = {
    "constants": Source("from cmath import *\ne = 7\n_hidden = 8"),
    "restricted": Source("__all__ = ['other']\ne = 9\nother = 10"),
    "forwarding": Source("from constants import *"),
}


def create_source(header, expression):
    return Source(f"{header}\ndef kernel(a):\n return {expression}", "kernel", modules=MODULES)


@pytest.mark.parametrize(
    ("header", "expression", "reason"),
    [
        ("e = 5\nfrom math import *", "e", "`from math import \\*` binds it again"),
        ("e = 5; from forwarding import *", "e", "binds it again"),
        ("def exp(x): return x\nfrom numpy import *", "exp(a)", "binds it again"),
        ("from math import sqrt\nfrom constants import *", "sqrt(a[0])", "binds it again"),
        (
            "e = 5\ntry:\n from constants import *\nexcept ImportError:\n pass",
            "e",
            "binds it again",
        ),
        ("e = 5\nif True:\n from math import *", "e", "binds it again"),
        ("e = 5\nfrom unknown import *", "e", "may bind it again"),
        ("from numpy import *\nfrom math import *", "remainder(a[0], 2)", "math.remainder"),
    ],
)
def test_name_rebound_by_star_import_is_rejected(header, expression, reason):
    with pytest.raises(KernelError, match=reason):
        build_program(create_source(header, expression), (np.ones(2),))


@pytest.mark.parametrize(
    ("header", "expression", "expected"),
    [
        ("from math import *\ne = 5\nfrom restricted import *", "e + other", 15),
        ("_hidden = 1\nfrom math import *\nfrom forwarding import *", "e + _hidden", 8),
        ("from math import pi\nsize = 2\nfrom math import *", "pi * size", math.tau),
    ],
)
def test_star_import_preserves_other_names(header, expression, expected):
    arguments = (np.ones(2),)
    assert (
        run_module(emit_module(create_source(header, expression), arguments, []), arguments)[0]
        == expected
    )
