"""Runs the manual's examples, with shorter searches."""

import json
import re
import sys

import pytest

import tilewright
from tests.helpers.compilation import ROOT, create_normal_arrays
from tests.helpers.documentation import extract_code_blocks, run_command
from tilewright.local import service_process

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# Definitions that the pages with short snippets assume.
PRELUDE = """
from pathlib import Path
import numpy as np, onnx, tilewright
from examples.matmul import matmul
from benchmarks.networks import OnnxGraphBuilder

A, B, C = np.random.rand(3, 300, 300)
tokens, mask = np.ones((2, 1, 128), "int64")
pad = OnnxGraphBuilder()
inputs = (pad.add_input(name, ["batch", "sequence"], "i8") for name in "ab")
rows = (pad.Gather(pad.sample_normal(7, 4), indices) for indices in inputs)
onnx.save(pad.build_model(pad.Mul(*rows)), "model.onnx")
"""


def run_python(directory, text, name="example.py"):
    (directory / name).write_text(text)
    return run_command(directory, sys.executable, name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_path = page.parent / (path or page.name)
        assert linked_path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.+)", linked_path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


@pytest.mark.slow
def test_readme_and_tutorial_examples_run(isolated_data_directory, tmp_path):
    run_python(tmp_path, extract_code_blocks("README.md", "python"))
    assert "return np.roots(x)" in run_python(
        tmp_path, extract_code_blocks("docs/tutorial.md", "python"), "heat.py"
    )
    assert "/login?ticket=" in run_command(
        tmp_path, "bash", "-ec", extract_code_blocks("docs/tutorial.md", "sh")
    )
    assert "tw_run" in (tmp_path / "heat.c").read_text()


@pytest.mark.slow
def test_recipe_and_model_examples_run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run_python(
        tmp_path,
        PRELUDE
        + extract_code_blocks("docs/recipes.md", "python")
        + extract_code_blocks("docs/models.md", "python"),
    )
    assert "succeeded" in run_command(
        tmp_path, "bash", "-ec", extract_code_blocks("docs/models.md", "sh")
    )


@pytest.mark.slow
def test_http_example_submits_job(client, tmp_path):
    command = extract_code_blocks("docs/http.md", "sh").replace(
        "http://127.0.0.1:8000", service_process.get_url()
    )
    job = json.loads(
        run_command(tmp_path, "bash", "-ec", command.replace("curl", "curl --silent --noproxy '*'"))
    )
    assert client.cancel(job["id"])["function"] == "mm"


@pytest.mark.parametrize("has_old_file", [False, True])
def test_env_file_is_readable_by_owner_only(tmp_path, has_old_file):
    if has_old_file:
        (tmp_path / ".env").write_text("OLD=1\n")
    script = extract_code_blocks("docs/deployment.md", "sh").partition("docker compose")[0]
    run_command(tmp_path, "bash", "-ec", f"umask 022\n{script}")
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    assert len(re.findall(r"=\w+\n", (tmp_path / ".env").read_text())) == 3


def blur(image):
    return (image[:-2] + image[1:-1] + image[2:]) / 3


@pytest.mark.slow
def test_export_example_compiles_and_runs(tmp_path):
    job = tilewright.tune(blur, *create_normal_arrays((9, 8)), trials=1).job
    run_command(
        tmp_path, "bash", "-ec", extract_code_blocks("docs/export.md", "sh").replace("JOB", job)
    )
    (tmp_path / "out/example.c").write_text(
        '#include <stdio.h>\n#include "tw_blur.h"\ndouble image[72] = {6}, result[56];\n'
        f'int main(void) {{\n{extract_code_blocks("docs/export.md", "c")}printf("%g", '
        f"result[0]);\n}}"
    )
    assert run_command(tmp_path / "out", "bash", "-ec", "make --silent example && ./example") == "2"
