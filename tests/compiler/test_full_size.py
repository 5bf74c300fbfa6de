"""Checks the default schedule at full size.

`best` does not verify it where the reference is slow, and some steps apply only at large sizes.
"""

from pathlib import Path

import pytest

from benchmarks.suite.cases import Case
from compiler.frontend.syntax.source_module import Source
from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    HOST_TARGET,
    ROOT,
    assert_results_match,
    build_program,
    get_tolerance,
    run_module,
)

pytestmark = pytest.mark.slow
KERNELS = [
    path
    for directory in ("kernels", "unseen")
    for path in ROOT.glob(f"benchmarks/{directory}/[!_]*.py")
]


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("path", sorted(KERNELS), ids=lambda path: path.stem)
def test_default_schedule_preserves_result(path: Path, size):
    args = Case(path, size).create_inputs()
    program = build_program(Source(path.read_text(), "kernel"), args)
    space = SearchSpace(program, HOST_TARGET)
    scheduled, baseline = (
        emit_kernel(program, recipe, HOST_TARGET)
        for recipe in (space.build_recipe(space.initial_points[0]), [])
    )
    assert_results_match(
        run_module(scheduled, args), run_module(baseline, args), 10 * get_tolerance(*args)
    )
