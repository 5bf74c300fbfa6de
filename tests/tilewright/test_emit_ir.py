"""Tests of `tilewright emit --ir` and `POST /v1/ir`, through a real service."""

import json
import re

import onnx
import pytest

from benchmarks.networks import OnnxGraphBuilder
from tests.helpers.cli import MATMUL_OPTIONS, run_command
from tests.helpers.compilation import MATMUL_SOURCE, ROOT, create_matmul_request, make_step
from tests.helpers.documentation import extract_code_blocks
from tests.helpers.documentation import run_command as run_process


@pytest.fixture
def kernel_path(tmp_path):
    (path := tmp_path / "mm.py").write_text(MATMUL_SOURCE)
    return path


def test_stage_is_optional_at_any_position(kernel_path):
    expected = run_command("emit", kernel_path, *MATMUL_OPTIONS, "--ir", "normalized").stdout
    assert "result[i, j] += A[i, k] * B[k, j]" in expected
    for arguments in [
        [kernel_path, *MATMUL_OPTIONS, "--ir"],
        [kernel_path, "--ir", *MATMUL_OPTIONS],
        ["--ir", kernel_path, *MATMUL_OPTIONS],
    ]:
        assert run_command("emit", *arguments).stdout == expected


def test_default_stage_with_recipe_is_schedule(kernel_path, tmp_path):
    (recipe_path := tmp_path / "recipe.json").write_text(json.dumps([make_step("unroll", "j")]))
    result = run_command("emit", kernel_path, *MATMUL_OPTIONS, "--recipe", recipe_path, "--ir")
    assert "for j in ...:  # unroll_fully" in result.stdout


def test_unknown_stage_is_rejected_with_stage_list(kernel_path):
    result = run_command("emit", kernel_path, *MATMUL_OPTIONS, "--ir", "lowerd")
    assert result.exit_code == 2
    assert re.search(r"no stage `lowerd`.*\nStages: frontend, .*, lowered", result.stderr)


def test_cuda_target_uses_default_schedule(client):
    response = client.emit_ir(create_matmul_request(target="cuda:sm_90", stage="lowered"))
    assert " in launch(" in response["text"]
    assert "insert_barriers" in response["stages"]


def test_frontend_stage_has_captures_of_normalized_program(client):
    source = "import _tw_captures as c\ndef f(a):\n return a[: c.count] * c.scale + c.table"
    captures = {
        "count": {"type": "int", "value": 3},
        "scale": {"type": "float", "value": 0.5},
        "table": {"type": "float64[3]"},
    }
    body = {"kernel": {"source": source, "captures": captures}, "arguments": {"a": "float64[9]"}}
    frontend, last_pass, normalized = (
        client.emit_ir(body | {"stage": stage})["text"]
        for stage in ("frontend", "insert_fma_barriers", None)
    )
    assert frontend.startswith("def f(a: float64[9], scale: float64, table: float64[3]):")
    assert frontend != last_pass == normalized


def test_model_is_printed_by_layer(tmp_path):
    builder = OnnxGraphBuilder()
    product = builder.MatMul(builder.add_input("x", [2, 16]), builder.sample_normal(16, 32))
    onnx.save(builder.build_model(product), path := tmp_path / "model.onnx")
    for stage, expected in [("frontend", "for k$"), ("lowered", "lanes(")]:
        text = run_command("emit", path, "--ir", stage).stdout
        assert text.startswith("def matmul(input: float32[2, 16], weights: ")
        assert "= matmul(x, constant_0)" in text
        assert expected in text


def test_recipe_walkthrough_shows_actual_output(tmp_path):
    page = ROOT / "docs/recipes.md"
    actual = run_process(tmp_path, "bash", "-ec", extract_code_blocks(page, "sh"))
    assert actual == extract_code_blocks(page, "text").replace("\n\n", "\n")
