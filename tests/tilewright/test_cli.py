"""The `tilewright` command: options, output and exit statuses."""

import json
import stat

import httpx
import numpy as np
import pytest

from tests.helpers.cli import MATMUL_OPTIONS, run_command
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    ROOT,
    create_matmul_request,
    create_normal_arrays,
)


@pytest.fixture
def kernel(tmp_path):
    (path := tmp_path / "my kernel.py").write_text(MATMUL_SOURCE)
    return path


def test_tuned_job_appears_in_best_jobs_and_show(kernel, client):
    assert "Match: model" in run_command("best", kernel, *MATMUL_OPTIONS).stdout
    tuned = run_command("tune", f"{kernel}:mm", *MATMUL_OPTIONS, "--trials", 2, "--json")
    job = json.loads(tuned.stdout)
    assert (tuned.exit_code, job) == (0, client.job(job["id"]))
    best = json.loads(run_command("best", kernel, *MATMUL_OPTIONS, "--json").stdout)
    assert (best["match"], best["recipe"]) == ("exact", job["best"]["recipe"])
    assert job["id"] in run_command("jobs").stdout
    assert "Trials: 2 ok" in run_command("show", job["id"]).stdout


def test_tune_accepts_start_recipe_and_sampler(kernel, client):
    (path := kernel.with_suffix(".json")).write_text(
        '[{"step": "unroll", "loop": "k", "factor": 3}]'
    )
    options = ["--start", path, "--sampler", "random", "--trials", 2, "--json"]
    job = json.loads(
        run_command("tune", kernel, *MATMUL_OPTIONS[:-1], "--size=N=9", *options).stdout
    )
    assert client.all_trials(job["id"])[0]["recipe"] == json.loads(path.read_text())
    assert run_command("tune", kernel, *MATMUL_OPTIONS, "--sampler", "best").exit_code == 2


def test_cancel_command_cancels_job(client):
    job = client.submit(create_matmul_request(budget={"seconds": 600}))
    assert json.loads(run_command("cancel", job["id"], "--json").stdout)["state"] == "cancelled"


def test_tune_accepts_input_file_and_scalars(tmp_path):
    (path := tmp_path / "k.py").write_text("def f(a, n, x, y, z):\n    return a[:n] * x * y + z")
    np.savez_compressed(tmp_path / "data.npz", a=create_normal_arrays(9)[0], n=4, x=0.5)
    options = ["--inputs", tmp_path / "data.npz", "--arg", "y=float32(0.7)", "--arg", "z=1e-3"]
    job = json.loads(run_command("tune", path, *options, "--trials", 1, "--json").stdout)
    assert list(job["signature"].values()) == ["float64[9]", "int = 4", "float", "float32", "float"]
    assert job["state"] == "succeeded"


def test_tune_accepts_literals_and_complex_numbers(tmp_path):
    (path := tmp_path / "k.py").write_text("def f(a, z, w, s, m):\n    return a * z * w * s[0]")
    specs = ["a=uint8[9]", "z=1+2j", "w=complex64(2j)", "s=(3, 'x')", "m=None"]
    result = run_command(
        "tune", path, *(f"--arg={spec}" for spec in specs), "--trials", 1, "--json"
    )
    types = ["uint8[9]", "complex", "complex64", "literal = (3, 'x')", "literal = None"]
    assert (result.exit_code, list(json.loads(result.stdout)["signature"].values())) == (0, types)


def test_emit_does_not_require_target_hardware(kernel):
    assert (
        "float16 r" in run_command("emit", kernel, *MATMUL_OPTIONS, "--target", "cpu:avx512").stdout
    )
    recipe = ["--recipe", ROOT / "examples/dace_matmul_recipe.json"]
    assert (
        "for neon"
        in run_command("emit", kernel, *MATMUL_OPTIONS, *recipe, "--target", "cpu:neon").stdout
    )


@pytest.mark.parametrize(
    "content",
    [
        MATMUL_SOURCE.encode("utf-8-sig"),
        MATMUL_SOURCE.replace("\n", "\r\n").encode(),
        f"# coding: latin-1\n# é\n{MATMUL_SOURCE}".encode("latin-1"),
    ],
)
def test_emit_accepts_bom_crlf_and_declared_encoding(kernel, content):
    expected = run_command("emit", kernel, *MATMUL_OPTIONS).stdout
    kernel.write_bytes(content)
    assert run_command("emit", kernel, *MATMUL_OPTIONS).stdout == expected != ""


def test_errors_set_exit_status_and_message(kernel, tmp_path):
    (unverifiable_path := tmp_path / "zero.py").write_text("def f(A, B):\n    return A * 0")
    for arguments, expected_status, message in [
        (["tune", kernel], 2, "missing arguments: A, B"),
        (["tune", kernel, "--arg", "A"], 2, "--arg takes NAME=VALUE"),
        (["tune", kernel, *MATMUL_OPTIONS, "--size", "L=big"], 2, "sizes.L"),
        (["tune", kernel, *MATMUL_OPTIONS, "--arg", "A=1"], 2, "--arg gives `A` twice"),
        (["tune", kernel, *MATMUL_OPTIONS, "--seconds", "nan"], 2, "Out of range"),
        (["tune", kernel, *MATMUL_OPTIONS, "--seconds", "0"], 2, "budget.seconds"),
        (["best", f"{kernel}:other"], 2, "choose one of: mm"),
        (["emit", tmp_path / "absent.py"], 2, "No such file"),
        (["show", "absent"], 2, "no job `absent`"),
        (["tune", unverifiable_path, *MATMUL_OPTIONS], 1, "submit example data"),
    ]:
        result = run_command(*arguments)
        assert (result.exit_code, message in result.stderr) == (expected_status, True), (
            result.stderr
        )


def test_token_file_is_readable_only_by_owner(isolated_data_directory):
    assert run_command("token").stdout.strip() == (isolated_data_directory / "token").read_text()
    assert stat.S_IMODE((isolated_data_directory / "token").stat().st_mode) == 0o600
    assert run_command("stop").stdout == "No service is running.\n"


@pytest.mark.slow
def test_empty_token_prevents_service_start(isolated_data_directory):
    isolated_data_directory.mkdir()
    (isolated_data_directory / "token").write_text("\n")
    result = run_command("jobs")
    assert (result.exit_code, "token is empty" in result.stderr) == (1, True)
    assert run_command("stop").stdout == "No service is running.\n"


def test_non_json_response_is_reported(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_URL", "http://127.0.0.1:9")
    monkeypatch.setattr(httpx.Client, "send", lambda *_: httpx.Response(200, html="<p>Sign in"))
    result = run_command("jobs")
    assert (result.exit_code, "did not respond with JSON" in result.stderr) == (1, True)


@pytest.mark.slow
def test_method_with_structured_arguments(tmp_path):
    (path := tmp_path / "solver.py").write_text(
        "class Base:\n"
        "    def advance(self, term):\n"
        "        self.grids[0][:] += term(self.grids[1]) * self.rates['a']\n"
        "class Solver(Base):\n"
        "    def advance(self, term):\n"
        "        super().advance(term)\n"
        "        self.time += 1.0\n"
    )
    specs = "self=object(Solver) self.grids=list(2) self.grids.0=float64[8] self.time=0.0"
    specs += " self.grids.1=float64[8] self.rates=dict('a',) self.rates.a=0.5 term=name(numpy.sin)"
    options = [f"--arg={spec}" for spec in specs.split()]
    result = run_command("emit", f"{path}:Solver.advance", "--ir=", *options)
    assert "self.grids.0[i] += sin(self.grids.1[i]) * self.rates.a" in result.stdout
    result = run_command("emit", f"{path}:Solver.advance", *options[:2], options[-1])
    assert "missing arguments: self.grids.0" in result.stderr
