"""Compares the printed IR before and after each pass and step with the files in `expected/`.

These tests need no C compiler and no service. With `UPDATE_GOLDEN=1` they rewrite those files and
the examples in docs/steps.md. Review the difference before committing it.
"""

import json
import os
import re
from functools import cache
from pathlib import Path

import pytest

from compiler.scheduling.recipe import STEPS
from compiler.stages import get_stage_names
from tests.compiler.golden.cases import CPU, GPU, PASS_CASES, STEP_CASES, SVE

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"
STEP_REFERENCE = Path(__file__).parents[3] / "docs/steps.md"
IS_UPDATING = os.environ.get("UPDATE_GOLDEN") == "1"
NON_PASS_STAGES = {"frontend", "normalized", "restructured", "schedule", "lowered"}


def assert_file_equals(path, actual):
    if IS_UPDATING:
        path.write_text(actual)
    assert actual == path.read_text(), f"if the change is intended, set UPDATE_GOLDEN=1 for {path}"


def get_subject(case_name):
    """Return the name of the pass or step that a case tests."""
    return case_name.partition(".")[0]


def format_steps(steps):
    return "".join(f"{json.dumps(step)}\n" for step in steps)


def check_golden(file_name, case, sections):
    """Assert that the two `sections` differ, and that the golden file holds them."""
    before, after = sections.values()
    assert before != after
    sections = {"source": case.kernel.description, "recipe": format_steps(case.recipe)} | sections
    text = "\n".join(f"--- {title}\n{body}" for title, body in sections.items() if body)
    assert_file_equals(EXPECTED_DIRECTORY / file_name, text)


@cache
def format_step_case(name):
    """Return the IR of a step case without and with its steps under test."""
    case = STEP_CASES[name]
    return tuple(
        case.format_ir(case.stage, recipe)
        for recipe in (case.recipe[: -case.step_count], case.recipe)
    )


@pytest.mark.parametrize("name", PASS_CASES)
def test_pass_matches_golden(name):
    case, stage = PASS_CASES[name], get_subject(name)
    stage_names = get_stage_names(case.target)
    sections = {
        f"before {stage}": case.format_ir(stage_names[stage_names.index(stage) - 1], case.recipe),
        f"after {stage}": case.format_ir(stage, case.recipe),
    }
    check_golden(f"pass.{name}.txt", case, sections)


@pytest.mark.parametrize("name", STEP_CASES)
def test_step_matches_golden(name):
    case, step = STEP_CASES[name], get_subject(name)
    assert case.recipe[-case.step_count]["step"] == step
    titles = (f"{case.stage}, without {step}", f"{case.stage}, with {step}")
    check_golden(f"step.{name}.txt", case, dict(zip(titles, format_step_case(name), strict=True)))


def test_every_pass_has_golden():
    stages = {stage for target in (CPU, SVE, GPU) for stage in get_stage_names(target)}
    passes = {re.sub(r"_\d+$", "", stage) for stage in stages - NON_PASS_STAGES}
    assert set(map(get_subject, PASS_CASES)) == passes


def test_every_step_has_golden():
    assert set(map(get_subject, STEP_CASES)) == STEPS.keys()


def test_every_golden_file_has_case():
    expected = {f"pass.{name}.txt" for name in PASS_CASES}
    expected |= {f"step.{name}.txt" for name in STEP_CASES}
    assert {path.name for path in EXPECTED_DIRECTORY.iterdir()} <= expected


def test_step_reference_shows_actual_ir():
    documented_steps = []

    def replace_example(match):
        documented_steps.append(name := match["name"])
        case, (before, after) = STEP_CASES[name], format_step_case(name)
        steps = "".join(f"# {json.dumps(step)}\n" for step in case.recipe[-case.step_count :])
        return f"{match['text']}```text\n# --ir {case.stage}\n{before}\n{steps}{after}```"

    section = re.compile(r"^(?P<text>### `(?P<name>\w+)`\n.*?)```text\n.*?```", re.M | re.S)
    assert_file_equals(STEP_REFERENCE, section.sub(replace_example, STEP_REFERENCE.read_text()))
    assert sorted(documented_steps) == sorted(STEPS)
    table_rows = re.findall(r"^\| \[`(\w+)`\]", STEP_REFERENCE.read_text(), re.M)
    assert sorted(table_rows) == sorted(STEPS)
