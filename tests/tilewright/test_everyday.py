"""Cached kernels, interrupts, notebook output, Optuna studies and file encodings."""

import json
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import optuna
import pytest

import tilewright
from tests.helpers.cli import run_command as command
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    create_matmul_request,
    create_normal_arrays,
    make_step,
)
from tests.helpers.manifests import create_manifest_json
from tests.system.jobs import wait_for_trials
from tilewright.local import service_process
from tilewright.local.data_directory import get_data_directory
from tilewright.local.response_cache import get_cached_response
from tools.servers import wait_until

# A running job serves only a trial that beats the untransformed program, as vectorised `exp` does.
CACHED_KERNEL_SCRIPT = """
import sys, pathlib, numpy as np, tilewright

def scale_exponential(a):
    return np.exp(a - 1) * 3

for kernel in (scale_exponential, pathlib.Path(__file__)):
    fast = tilewright.best(kernel, np.ones(7777))
    print(fast.match, fast.job, fast(np.ones(7777))[0], "httpx" in sys.modules)
"""


def scale_exponential(a):
    return np.exp(a - 1) * 3


def product(A, B):
    return A @ B


def labelled(a, label):
    return a + 1


@pytest.mark.slow
def test_cached_kernel_loads_without_service_until_invalidated(isolated_data_directory, tmp_path):
    def run_without_service():
        service_process.stop_service()
        return subprocess.check_output([sys.executable, path], text=True).splitlines()

    (path := tmp_path / "program.py").write_text(CACHED_KERNEL_SCRIPT)
    assert run_without_service() == ["model None 3.0 True"] * 2
    assert run_without_service() == ["model None 3.0 False"] * 2
    job = tilewright.tune(scale_exponential, np.ones(7777), trials=1).job
    assert run_without_service() == [f"exact {job} 3.0 False", f"exact {job} 3.0 True"]
    tilewright.tune(product, *create_normal_arrays((9, 9), (9, 9)), trials=1)
    assert run_without_service() == [f"exact {job} 3.0 False"] * 2
    for entry_path in (isolated_data_directory / "answers").iterdir():
        entry_path.write_bytes(entry_path.read_bytes()[:99])
    assert run_without_service() == [f"exact {job} 3.0 True"] * 2
    assert command("delete", job).exit_code == 0
    assert run_without_service() == ["model None 3.0 True"] * 2

    body = {"kernel": {"source": CACHED_KERNEL_SCRIPT}, "arguments": {"a": "float64[7777]"}}
    with tilewright.Client() as client:
        job = client.submit(body | {"budget": {"seconds": 600, "trials": 9999}})["id"]
        wait_for_trials(client, job)
    assert run_without_service() == [f"exact {job} 3.0 True"] * 2
    service_process.stop_service()
    (isolated_data_directory / "tilewright.db").unlink()
    assert run_without_service() == ["model None 3.0 True"] * 2


def test_response_cache_key_includes_only_fields_that_affect_code(isolated_data_directory):
    def is_cache_miss(filename="a.py", rate=0.5, steps=1, can_fail=False):
        arguments = {
            "rate": {"type": "float", "value": rate},
            "steps": {"type": "int", "value": steps},
        }
        kernel, calls = {"source": str(can_fail), "filename": filename}, []
        build = {
            "match": "model",
            "target_threads": 1024,
            "manifest": create_manifest_json(can_fail=can_fail),
        }
        get_cached_response(
            {"kernel": kernel, "arguments": arguments}, lambda: calls.append(1) or build
        )
        return bool(calls)

    (get_data_directory() / "tilewright.db").touch()
    assert [is_cache_miss(), is_cache_miss("b.py", 0.25), is_cache_miss(steps=2)] == [
        True,
        False,
        True,
    ]
    assert [is_cache_miss(filename, can_fail=True) for filename in ("a.py", "a.py", "b.py")] == [
        True,
        False,
        True,
    ]


@pytest.mark.slow
def test_sigint_cancels_job_and_prints_best_recipe(client, tmp_path):
    body = create_matmul_request(27, budget={"seconds": 600, "trials": 9999})
    body["kernel"]["source"] = MATMUL_SOURCE.replace("mm", "interrupted")
    (path := tmp_path / "job.json").write_text(json.dumps(body))
    command_line = [sys.executable, "-m", "tilewright", "submit", path, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell starts its background jobs with SIGINT ignored.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command_line, preexec_fn=restore_sigint, **pipes) as process:
        wait_until(
            lambda: any(job["trial_count"] for job in client.jobs(search="interrupted")["items"])
        )
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    job = json.loads(output)
    assert (process.returncode, job["state"], "Traceback" in errors) == (1, "cancelled", False)
    assert client.best(create_matmul_request(27))["recipe"] == job["best"]["recipe"]


@pytest.mark.slow
def test_study_contains_trials_and_supports_optuna_plots():
    compiled = tilewright.tune(
        product, *create_normal_arrays((33, 34), (34, 35)), trials=5, seconds=None
    )
    study = compiled.study()
    assert [(trial.params, trial.value) for trial in study.trials] == [
        (trial["parameters"], trial["ms"]) for trial in compiled.trials
    ]
    for plot in ("optimization_history", "parallel_coordinate", "slice", "timeline"):
        assert getattr(optuna.visualization, f"plot_{plot}")(study).data
    fastest = command("trials", compiled.job).stdout.splitlines()[1].split()
    assert fastest[:2] == [str(study.best_trial.number), "ok"]


def test_repr_html_escapes_recipe_and_source():
    html = tilewright.best(labelled, np.ones(99), "<b>")._repr_html_()
    assert all(
        part in html for part in ("labelled(a: float64[99]", "vectorize", "tw_run", " &lt; ")
    )
    assert "<b>" not in html


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n")]
)
def test_file_encodings_and_newlines_do_not_change_result(client, tmp_path, encoding, newline):
    source = "# Déjà vu\ndef réduire(données):\n    return données.sum(axis=0)\n"
    recipe = [make_step("unroll", "j", factor=2)]
    body = {"kernel": {"source": source}, "arguments": {"données": "float32[8, 9]"}}
    (directory := tmp_path / "mes données: 1").mkdir()

    def write_file(name, text, encoding=encoding):
        (directory / name).write_text(text, encoding, newline=newline)
        return directory / name

    # Python itself reads no source in UTF-16.
    kernel = write_file("le noyau.py", source, encoding.replace("16", "8"))
    recipe_path = write_file("ma recette.json", json.dumps(recipe, indent=1))
    result = command("emit", kernel, "--arg", "données=float32[8, 9]", "--recipe", recipe_path)
    assert result.stdout == client.emit(body | {"recipe": recipe})["source"]

    body["kernel"]["source"] = "\ufeff" + source.replace("\n", newline)
    text = json.dumps(body | {"budget": {"trials": 1}}, indent=1, ensure_ascii=False)
    job = json.loads(command("submit", write_file("tâche.json", text), "--json").stdout)
    assert (job["state"], job["function"]) == ("succeeded", "réduire")


def test_cli_import_loads_no_slow_modules():
    code = "import sys, tilewright.cli; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"filelock", "httpx", "numpy", "rich"} & set(module_names)
    assert "Examples:" in command("tune", "--help").stdout
