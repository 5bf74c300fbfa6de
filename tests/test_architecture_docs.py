"""Checks the listings of the architecture pages, and the repository paths that the docs cite.

With `UPDATE_GOLDEN=1` it rewrites each listing that follows a `<!-- listing: NAME -->` comment.
"""

import json
import re

import pytest

from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe, serialize_recipe
from search_spaces.space import SearchSpace
from tests.compiler.golden.cases import CPU, Case, Function, create_step
from tests.compiler.golden.test_golden import assert_file_equals, format_steps
from tests.helpers.compilation import ROOT

EXAMPLE = Case(
    Function("return x @ W", x="float64[128]", W="float64[128, 64]"),
    [
        create_step("tile", "j", size=8),
        create_step("permute", loops=["j_outer", "k", "j"]),
        create_step("vectorize", "j", length=4),
        create_step("unroll", "j"),
        create_step("accumulate", "k", array="result"),
    ],
)
LISTING = re.compile(r"^(?P<header><!-- listing: (?P<name>\w+) -->\n```\w+\n).*?^```", re.M | re.S)
# A code span that starts with a top-level directory and has no placeholder.
CITED_PATH = re.compile(
    r"`((?:\.ci|api|benchmarks|compiler|docs|examples|search_spaces|storage|tests|tilewright|tools"
    r"|tuner|workers)/[a-z0-9_./-]*)`"
)
WHEEL_ONLY_PATHS = {"tilewright/_private/"}
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def format_knobs(space):
    default_point = space.initial_points[0]
    return "".join(
        f"{knob.name} = {default_point[knob.name]!r} in {list(knob.values)}\n"
        for knob in space.knobs
    )


def format_listing(name):
    """Return the example's listing `name`: one of the cases below, or the IR after that stage."""
    program = EXAMPLE.kernel.bind_arguments()(None)
    match name:
        case "source":
            return EXAMPLE.kernel.description
        case "recipe":
            return "[" + ",\n ".join(map(json.dumps, EXAMPLE.recipe)) + "]\n"
        case "c":
            return emit_kernel(program, parse_recipe(EXAMPLE.recipe), CPU).source.rstrip() + "\n"
        case "knobs":
            return format_knobs(SearchSpace(program, CPU))
        case "default_schedule":
            space = SearchSpace(program, CPU)
            return format_steps(serialize_recipe(space.build_recipe(space.initial_points[0])))
        case _:
            return EXAMPLE.format_ir(name, EXAMPLE.recipe)


@pytest.mark.parametrize("page_name", ["compiler.md", "search.md"])
def test_listings_show_actual_output(page_name):
    page = ROOT / "docs" / page_name
    actual, listing_count = LISTING.subn(
        lambda match: f"{match['header']}{format_listing(match['name'])}```", page.read_text()
    )
    assert listing_count
    assert_file_equals(page, actual)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_cited_paths_exist(page):
    paths = set(CITED_PATH.findall(page.read_text())) - WHEEL_ONLY_PATHS
    assert [path for path in sorted(paths) if not (ROOT / path).exists()] == []
