"""A Hypothesis strategy for programs with sorts, solves, random draws, containers and float16.

A program redefines the matrix `M` by a few steps, each maybe in a loop or a branch, and returns
some results of it. `M` holds small multiples of 1/16, so every order and comparison is well defined.
Operations that round appear only in the results.
"""

# ruff: noqa: E501  Each line of a table is one template.

import re
import warnings

from hypothesis import strategies as st

from compiler.frontend.parsed_kernel import ParsedKernel
from compiler.frontend.syntax.source_module import Source
from compiler.ir.nodes import SizeSource
from compiler.ir.signature import ArrayType, Structure
from tests.compiler.programs.array_programs import ATTEMPTS, REJECTION_ERRORS, Drawer, require
from tests.helpers.compilation import run_in_python

_DTYPES = ("float64", "float32", "float16", "int32", "uint8")
# On both sides of the lengths at which sorts change their algorithm.
_SHAPES = ((5, 3), (9, 4), (2, 7), (37, 5), (11, 19), (70, 2), (3, 140), (300, 3))
_HEADER = """\
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Pair = namedtuple("Pair", "A B")

@dataclass
class Inputs:
    A: np.ndarray
    B: np.ndarray

    def blend(self, weight):
        self.A[...] = np.maximum(self.A, self.B * weight)
"""
# The argument that holds `A` and `B`: its node, their keys, its expression and its unpacking.
_STRUCTURES = (
    (Structure("tuple", "2"), "01", "(A, B)", "inputs"),
    (Structure("list", "2"), "01", "[A, B]", "[item for item in inputs]"),
    (Structure("dict", "('A', 'B')"), "AB", "{'A': A, 'B': B}", "inputs.values()"),
    (Structure("object", "Pair"), "AB", "Pair(A, B)", "inputs.A, inputs[1]"),
    (Structure("object", "Inputs"), "AB", "Inputs(A, B)", "inputs.A, inputs.B"),
)
# In a template, `; ` separates lines, and each field is one of its choices.
_CHOICES = {
    "axis": ("0", "1", "-1"),
    "bound": ("2", "0", "5", "99"),
    "nan": ("", "nan"),
    "method": ("linear", "lower", "nearest", "hazen", "midpoint", "inverted_cdf"),
    "flag": ("False", "True"),
    "size": ("2", "3", "4"),
}
# The statements that keep the shape and the dtype of `M`.
_STEPS = """
M[...] = np.sort(M, {axis})
M[...] = np.take_along_axis(B, np.argsort(M, {axis}, stable={flag}), {axis})
M[::2].sort({axis})
M[...] = np.minimum(M, np.{nan}median(B, {axis}, keepdims=True))
M[...] = np.where(np.isin(M, B[0]), B, M)
M[...] = np.unique(M, return_inverse=True)[1] % 7
M[...] = np.where(M < np.partition(B, 1, 0)[1], B, M)
for i in range(len(M)): M[i, 0] = np.median(B[max(0, i - 2) : i + 1, -1])
for i in range(len(M)): M[i] = np.sort(M[i] + B[i - 1]) // 2
for i in range(len(M)): M[i, -1] = np.sort(M[: i + 1, 0])[i // 2]
M[M > {bound}] = np.sort(M[M > {bound}])
M[...] = (M.astype(np.float16) + B.astype(np.float16)) / 2
Inputs(M, B).blend({size})
M[...] = rng.integers(0, 8, M.shape)
M[...] = np.where(rng.random(M.shape) < 0.5, M, B)
for i in range(len(M)): M[i, rng.integers(M.shape[1])] = B[i, 0]
M[...] = rng.permutation(M)
M[:, 0] = sorted(M[:, -1], reverse={flag})
stack = []; for i in range(len(M)):;     stack.append(B[i, 0]);     if M[i, 0] > {bound}: M[i, -1] = stack.pop(); M[0, 0] = len(stack) % 8
counts = dict(); for i in range(len(M)):;     key = int(M[i, 0]);     counts[key] = counts.get(key, 0) + 1;     M[i, -1] = counts[key] % 8
""".strip().split("\n")
# Statements that assign `result`.
_RESULTS = """
result = np.{nan}median(np.where(B > 5, np.nan, M), {axis})
result = np.median(sliding_window_view(M, 2, 0), -1)
result = np.{nan}quantile(M.astype(float), [0.25, 0.6], {axis}, method="{method}")
result = np.argsort(M[0] + B[-1], stable={flag})
result = np.unique(M, return_counts=True)
result = np.setdiff1d(M, B[0])
result = M[M > {bound}]
result = np.argwhere(M > B)
result = np.sort(M[M[:, 0] > {bound}], {axis})
result = np.cumsum(np.zeros(int(M[0, 0]) + 1) + B[0, 0])
result = M.astype(np.float16) * np.float16(0.3)
pairs = [(0, 0)]; for i in range(len(M)):;     for j in range(M.shape[1]):;         if M[i, j] > {bound}: pairs.append((i, j)); result = np.array(pairs)
rows = [M[0] + B[0]]; for row in M:;     if row[0] > {bound}: rows.append(row + rows[-1] // 2); result = np.median(np.array(rows), 0)
seen = set(); for value in M[:, 0]: seen.add(int(value)); result = np.array(sorted(seen))
result = M + rng.normal(1, 2, M.shape)
S = np.resize(M[0], ({size}, {size})) / 16 + 9 * np.eye({size}); result = np.linalg.solve(S + B[:, :1, None], np.ones({size}))
result = np.linalg.inv(M[:, :1, None] * np.tri({size}) + 2 * np.eye({size}))
result = np.linalg.solve(np.float64(M.T) @ M / len(M) + np.eye(M.shape[1]), np.float64(B[0]))
result = np.zeros(len(M)); for i in range(len(M)): result[i] = np.linalg.det(np.eye({size}) + np.float64(M[i, 0]) / 4)
result = np.abs(np.fft.rfft(np.float64(M), axis={axis}))
""".strip().split("\n")


class StructuredKernel(str):
    """A module whose `kernel(A, B)` calls `compute`, which takes both in one structured argument."""

    structure: Structure
    keys: str

    def build_program(self, args, size_hints):
        """Return the program of `compute`. Its parameters are those of `kernel`, renamed."""
        names = {name: f"inputs.{key}" for name, key in zip("AB", self.keys, strict=True)}
        types = (ArrayType(array.dtype.name, array.shape) for array in args)
        arguments = {"inputs": self.structure, **dict(zip(names.values(), types, strict=True))}
        hints = {SizeSource(names[size.name], size.axis): hint for size, hint in size_hints.items()}
        parsed = ParsedKernel(Source(str(self), "compute"))
        return parsed.build_program(*parsed.bind_arguments(arguments, {}, {}), size_hints=hints)


def check_whole_program(source, arguments):
    """Raise one of `REJECTION_ERRORS` if the program raises, or `M` has values that may round."""
    with warnings.catch_warnings(action="ignore"):
        (matrix, *_), _ = run_in_python(source, arguments)
    require((matrix.astype(float) * 16 % 1 == 0).all())


class WholeProgram(Drawer):
    def __init__(self, draw):
        super().__init__(draw)
        shape, dtype = self.pick(_SHAPES), self.pick(_DTYPES)
        self.arguments = tuple(self.rng.integers(0, 8, shape).astype(dtype) for _ in range(2))

    def draw_lines(self, templates):
        template = self.pick(templates)
        fields = dict.fromkeys(re.findall(r"{(\w+)}", template))
        return template.format(**{name: self.pick(_CHOICES[name]) for name in fields}).split("; ")

    def draw_step(self):
        lines = self.draw_lines(_STEPS)
        header = self.pick((None, None, None, "for _ in range(2):", "if B[0, 0] > 2:"))
        return [header, *(f"    {line}" for line in lines)] if header else lines

    def draw_source(self):
        lines = ["M = A.copy()"]
        for _ in range(self.between(0, 2)):
            lines += self.draw_step()
        names = [f"result{index}" for index in range(self.between(1, 2))]
        for name in names:
            lines += [line.replace("result", name) for line in self.draw_lines(_RESULTS)]
        if any("rng" in line for line in lines):
            lines.insert(0, f"rng = np.random.default_rng({self.between(0, 9)})")
        body = "".join(f"    {line}\n" for line in [*lines, f"return M, {', '.join(names)}"])
        if self.one_in(2):
            return f"{_HEADER}\ndef kernel(A, B):\n{body}"
        structure, keys, packed, unpacked = self.pick(_STRUCTURES)
        source = StructuredKernel(
            f"{_HEADER}\ndef compute(inputs):\n    A, B = {unpacked}\n{body}"
            f"\ndef kernel(A, B):\n    return compute({packed})\n"
        )
        source.structure, source.keys = structure, keys
        return source


@st.composite
def whole_programs(draw):
    """The source of a module that defines `kernel`, and arguments for it."""
    program = WholeProgram(draw)
    for _ in range(ATTEMPTS):
        try:
            check_whole_program(source := program.draw_source(), program.arguments)
        except REJECTION_ERRORS:
            continue
        return source, program.arguments
    return "def kernel(A, B):\n    return A, np.sort(B)", program.arguments
