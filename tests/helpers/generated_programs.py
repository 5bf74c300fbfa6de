"""Hypothesis strategies for loop programs, and the check of their results."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from hypothesis import note
from hypothesis import strategies as st

from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import (
    serialize_recipe,
)
from tests.compiler.programs.array_programs import REJECTION_ERRORS, array_programs
from tests.compiler.programs.attribute_programs import attribute_programs, check_attribute_program
from tests.compiler.programs.basic_kernels import CASES
from tests.compiler.programs.container_programs import container_programs
from tests.compiler.programs.data_size_programs import data_size_programs
from tests.compiler.programs.half_programs import half_programs
from tests.compiler.programs.loop_programs import loop_programs, run_checked
from tests.compiler.programs.routine_programs import routine_programs
from tests.compiler.programs.whole_programs import (
    StructuredKernel,
    check_whole_program,
    whole_programs,
)
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    build_program,
    create_normal_arrays,
    get_size_hints,
    get_tolerance,
    run_in_python,
    run_module,
)
from tests.helpers.resized_arguments import sample_arguments

_RESIZED_CALL_COUNT = 4
GENERATED_ARGS = create_normal_arrays((24, 24), (24, 24), (24, 24), 24)


@st.composite
def affine_programs(draw):
    """Draw an imperfect, triangular or guarded nest that reads and writes its arrays."""

    def draw_index(loops):
        name = draw(st.sampled_from(loops))
        other = draw(st.sampled_from(loops))
        forms = [name] * 6 + [
            f"{name} + 1",
            f"{name} - 1",
            f"{name} + {other}",
            "2",
            f"{name} // 2",
            f"2 * {name}",
        ]
        return draw(st.sampled_from(forms))

    def draw_element(loops, arrays):
        array = draw(st.sampled_from(arrays))
        return (
            f"{array}[{draw_index(loops)}]"
            if array == "v"
            else f"{array}[{draw_index(loops)}, {draw_index(loops)}]"
        )

    def draw_value(loops):
        first = draw(st.sampled_from([draw_element(loops, "AABCv"), draw_element(loops, "A"), "s"]))
        return f"0.125 * {first} {draw(st.sampled_from('+-*'))} 0.25 * {draw_element(loops, 'A')}"

    def draw_statement(loops):
        target = draw(st.sampled_from([draw_element(loops, "BCv")] * 4 + ["s"]))
        line = f"{target} {draw(st.sampled_from(['=', '+=', '+=', '-=']))} {draw_value(loops)}"
        conditions = [
            f"{draw_index(loops)} != {draw_index(loops)}",
            f"{draw_index(loops)} > 2",
            f"{draw_element(loops, 'A')} > 0",
        ]
        condition = draw(st.sampled_from([None] * 9 + conditions))
        return [f"if {condition}:", f"    {line}"] if condition else [line]

    def draw_loop(outer):
        name, stop = "ijk"[len(outer)], draw(st.integers(1, 11))
        ranges = [f"{stop}"] * 4 + [f"1, {stop}", f"{stop}, -1, -2"]
        ranges += ["len(v) // 2 - 1", "1, len(A) // 3"]
        ranges += [f"{outer[-1]} + 1", f"{outer[0]}, {stop}"] if outer else []
        loops, body = [*outer, name], []
        for _ in range(draw(st.sampled_from([1, 1, 1, 2, 3]))):
            is_nested = len(loops) < 3 and draw(st.integers(0, 3)) > 0
            body += draw_loop(loops) if is_nested else draw_statement(loops)
        return [
            f"for {name} in range({draw(st.sampled_from(ranges))}):",
            *(f"    {line}" for line in body),
        ]

    initialization = draw(
        st.sampled_from(["pass", "pass", "v[:] = 1", "C[:5, :3] = 0", "v[:7] = 0"])
    )
    lines = [
        "s = A[0, 0]",
        initialization,
        *draw_loop([]),
        *draw(st.sampled_from([[], ["return s"]])),
    ]
    source = "\n".join(["def kernel(A, B, C, v):", *(f"    {line}" for line in lines)])
    return source


@st.composite
def stencil_programs(draw):
    """Draw stages over shifted windows of arrays and of earlier stages, maybe in a time loop."""
    sizes = dict.fromkeys("ABC", 61)
    lines = []

    def draw_window(name, size):
        row, column = draw(st.integers(0, min(3, sizes[name] - size))), draw(st.integers(0, 2))
        rows = f"{row}:len(A) - {61 - row - size}"
        columns = f"{column}:A.shape[1] - {2 - column}"
        return f"{name}[{rows}, {columns}]" if name in "ABC" else f"{name}[{rows}]"

    for step_index in range(draw(st.integers(1, 4))):
        size = min(sizes.values()) - draw(st.integers(0, 2))
        terms = [draw_window(draw(st.sampled_from(list(sizes)[::-1])), size) for _ in range(3)]
        suffix = draw(st.sampled_from(["", "", ".sum(1)[:, None]", ".max(0)"]))
        value = f"0.3 * {terms[0]} - 0.2 * {terms[1]} + 0.1 * {terms[2]}{suffix}"
        if draw(st.booleans()):
            lines.append(f"t{step_index} = {value}")
            sizes[f"t{step_index}"] = size
        else:
            target = draw_window(draw(st.sampled_from("ABC")), size)
            lines.append(f"{target} {draw(st.sampled_from(['=', '+=']))} {value}")
    lines += [
        f"{draw_window('C', sizes[name])} += {name} * {name}" for name in list(sizes)[3:][-1:]
    ]
    for _ in range(draw(st.integers(0, 2))):
        boundary_update = draw(
            st.sampled_from(["{}[0] = {}[1]", "{}[:, -1] = {}[:, 3]", "{}[30, 4] += {}[29, 2]"])
        )
        arrays = (draw(st.sampled_from("ABC")) for _ in range(2))
        lines.insert(draw(st.integers(0, len(lines))), boundary_update.format(*arrays))
    header = draw(
        st.sampled_from(["if True:", "for t in range(4):", "for t in range(len(A) // 12):"])
    )
    return "\n".join(["def kernel(A, B, C):", f" {header}", *(f"  {line}" for line in lines)])


@st.composite
def solver_programs(draw):
    """Draw a recurrence with triangular updates, or an in-place stencil sweep."""

    def draw_element(*loops):
        first, second = (draw(st.sampled_from(loops)) for _ in range(2))
        return f"{draw(st.sampled_from('AAB'))}[{first}, {second}]"

    def draw_range():
        return draw(st.sampled_from(["k", "k", "k + 1, n", "k + 1, n", "n", "k, n"]))

    def draw_neighbor():
        return f"A[i + {draw(st.integers(-1, 1))}, j + {draw(st.integers(-2, 2))}]"

    target = draw(st.sampled_from(["A[i, j]", "A[i, k]", "A[k, j]", "B[k, j]"]))
    update = f"{target} -= 0.01 * np.sin({draw_element(*'ijk')} * {draw_element(*'ijk')})"
    parts = [
        f"for i in range({draw_range()}):\n   for j in range({draw_range()}):\n    {update}",
        f"for i in range({draw_range()}):\n   {draw_element(*'ik')} *= 0.5",
        f"{draw_element('k')} += 0.1 * {draw_element('k', 'n - 1')}",
    ]
    sweep = f"A[i, j] = 0.3 * ({draw_neighbor()} + {draw_neighbor()} - {draw_neighbor()})"
    body = draw(st.permutations(parts[: draw(st.integers(1, 3))]))
    if draw(st.integers(0, 3)) == 0:
        parts[0] = (
            f"for i in range({draw(st.sampled_from(['k', 'k + 1']))}):\n   for j in range(i):"
        )
        parts[0] += f"\n    A[k, i] -= 0.01 * np.sin({draw_element(*'ijk')})\n   A[k, i] *= 0.5"
        body = parts[: len(body)]
    elif draw(st.integers(0, 3)) == 0:
        body = [f"for i in range(1, n - 46):\n   for j in range(2, 30):\n    {sweep}"]
    return "\n  ".join(["def kernel(A, B):\n n = len(A)\n for k in range(n):", *body])


# Each strategy, and a function that raises for arguments on which a program's result is in doubt.
_FAMILIES = (
    (
        solver_programs().map(lambda source: (source, create_normal_arrays((66, 66), (66, 66)))),
        run_in_python,
    ),
    (affine_programs().map(lambda source: (source, GENERATED_ARGS)), run_in_python),
    (st.sampled_from(list(CASES.items())), run_in_python),
    (
        stencil_programs().map(lambda source: (source, create_normal_arrays(*[(61, 11)] * 3))),
        run_in_python,
    ),
    (loop_programs(), run_checked),
    (array_programs(), run_in_python),
    (half_programs(), run_in_python),
)
programs = st.one_of(*(strategy for strategy, _ in _FAMILIES))
_CPU_FAMILIES = (
    *_FAMILIES,
    (routine_programs(), run_in_python),
    (data_size_programs(), run_in_python),
    (container_programs(), run_in_python),
    (whole_programs(), check_whole_program),
    (attribute_programs(), check_attribute_program),
)


@dataclass(frozen=True)
class GeneratedCase:
    """A kernel and its example arguments. It has run-time sizes unless `size_hints` is empty."""

    kernel: object
    args: tuple
    check_arguments: Callable
    size_hints: dict

    def build_program(self):
        if isinstance(self.kernel, StructuredKernel):
            return self.kernel.build_program(self.args, self.size_hints)
        return build_program(self.kernel, self.args, size_hints=self.size_hints)

    def assert_preserves_results(self, program, recipe):
        """Build `program` once, and compare it with CPython at several sizes that it accepts."""
        note(f"{self.kernel}\n{serialize_recipe(recipe)}\n{self.size_hints}")
        module = emit_kernel(program, recipe, HOST_TARGET)
        example, *resized = sample_arguments(module.manifest, self.args, _RESIZED_CALL_COUNT)
        for args in (example, *filter(self._is_valid, resized)):
            note(f"shapes: {list(map(np.shape, args))}")
            _assert_matches_cpython(run_module(module, args), self.kernel, args)

    def _is_valid(self, args):
        try:
            with np.errstate(all="ignore"):
                self.check_arguments(self.kernel, args)
        except (*REJECTION_ERRORS, ZeroDivisionError):
            return False
        return True


@st.composite
def generated_cases(draw):
    """Draw a program with fixed sizes, or with run-time sizes whose hints may be far off."""
    strategy, check_arguments = draw(st.sampled_from(_CPU_FAMILIES))
    kernel, args = draw(strategy)
    scale = draw(st.sampled_from([1, None, 1, None, 40]))
    return GeneratedCase(
        kernel, args, check_arguments, get_size_hints(kernel, args, scale) if scale else {}
    )


def assert_preserves_result(kernel, args, program, recipe, run_program):
    note(f"{kernel}\n{serialize_recipe(recipe)}")
    _assert_matches_cpython(run_program(program, recipe, args), kernel, args)


def _assert_matches_cpython(actual, kernel, args):
    is_single_precision = isinstance(kernel, str) and re.search("float32|complex64", kernel)
    tolerance = get_tolerance(*args, *[np.float32()] * bool(is_single_precision))
    # A sum that starts as Python's 0 has NumPy's type even if its loop does not run.
    has_exact_types = not (isinstance(kernel, str) and re.search(r"\b(for|while|if)\b", kernel))
    assert_results_match(actual, run_in_python(kernel, args), tolerance, has_exact_types)
