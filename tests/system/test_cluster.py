"""Tests of a head, workers and services that run as separate processes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tilewright
from tests.helpers.compilation import ROOT, assert_results_match, create_matmul_request
from tests.helpers.models import build_attention_model
from tests.system.jobs import assert_trials_consistent, start_job, wait_for_job, wait_for_trials
from tilewright import TilewrightError
from tools.servers import TOKEN, wait_until

pytestmark = pytest.mark.slow


def has_built_library(worker):
    return any(worker.data_directory.glob("node/*/actors/*/*/*.so"))


def test_job_survives_node_changes_and_head_failure(deployment):
    head, first_worker = deployment.start_head(), deployment.start_worker()
    client = deployment.start_service(RAY_ADDRESS=deployment.address).create_client()
    wait_until(lambda: client.workers()["total"])
    job = start_job(client)

    second_worker = deployment.start_worker(1)
    wait_until(lambda: has_built_library(second_worker))
    assert [worker["load"] for worker in client.workers()["items"]] == [1, 1]
    first_worker.kill()
    wait_until(lambda: client.workers()["total"] == 1)
    wait_for_trials(client, job, 2)

    earlier_trials = client.all_trials(job)
    head.kill()
    assert client.best(create_matmul_request())["match"] == "exact"
    deployment.start_head()
    wait_until(lambda: second_worker.output.count("part of the cluster") == 2)
    wait_for_trials(client, job, 2)
    assert_trials_consistent(client, job, earlier_trials)


def test_job_runs_only_on_its_target_without_shared_files(deployment, tmp_path, monkeypatch):
    deployment.start_head()
    (service_directory := tmp_path / "service").mkdir()
    hide_directory_prefix = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount -t tmpfs none {service_directory} && exec "$@"',
        "-",
    ]
    other_worker = deployment.start_worker(CC="clang")
    target_worker = deployment.start_command(
        "worker", "--address", deployment.address, command_prefix=hide_directory_prefix
    )
    client = deployment.start_service(
        service_directory, RAY_ADDRESS=deployment.address
    ).create_client()
    wait_until(lambda: client.workers()["total"] == 2)
    monkeypatch.setenv("TILEWRIGHT_URL", client.url)
    monkeypatch.setenv("TILEWRIGHT_TOKEN", TOKEN)

    onnx.save(model := build_attention_model(8, 2), path := tmp_path / "model.onnx")
    tokens, target = np.arange(9).reshape(1, 9) % 7, target_worker.wait_for_output("target is ")
    assert target != other_worker.wait_for_output("target is ")
    wait_until(
        lambda: all(
            any(node.data_directory.glob("node/*/actors/*/files"))
            for node in (target_worker, other_worker)
        )
    )
    directories = [
        next(node.data_directory.glob("node/*/actors/*/files"))
        for node in (target_worker, other_worker)
    ]
    initial_times = [directory.stat().st_mtime_ns for directory in directories]
    tuned = tilewright.tune(path, tokens, target=target, trials=2, seconds=None)
    final_times = [directory.stat().st_mtime_ns for directory in directories]
    assert final_times[0] != initial_times[0], "the target's node has received files"
    assert final_times[1] == initial_times[1]
    assert [trial["state"] for trial in tuned.trials] == ["ok"] * 2
    evaluator = ReferenceEvaluator(model)
    expected = evaluator.run(None, {model.graph.input[0].name: tokens})
    assert_results_match(tuned(tokens), tuple(expected) if len(expected) > 1 else expected[0])
    assert not any(target_worker.data_directory.glob("node/*/actors/*/files/*")), (
        "the files are removed with the job"
    )


def test_node_with_wrong_version_or_token_is_rejected(deployment, tmp_path):
    for package in ("compiler", "tilewright", "workers"):
        shutil.copytree(ROOT / package, tmp_path / package)
    (tmp_path / "compiler/later.py").write_text("NEW = True\n")
    deployment.start_head()
    for environment, expected_message in [
        ({"PYTHONPATH": str(tmp_path)}, "install the same on both"),
        ({"RAY_AUTH_TOKEN": "wrong"}, "rejects this RAY_AUTH_TOKEN"),
        ({"RAY_AUTH_TOKEN": "", "HOME": str(tmp_path)}, "set RAY_AUTH_TOKEN"),
    ]:
        worker = deployment.start_worker(**environment)
        assert (worker.process.wait(60), expected_message in worker.output) == (2, True), (
            worker.output
        )
    with pytest.raises(TilewrightError, match="no worker has joined"):
        deployment.start_service(RAY_ADDRESS=deployment.address).create_client().submit(
            create_matmul_request()
        )


def test_services_with_shared_database_run_each_job_once_and_fail_over(deployment, postgres):
    deployment.start_head(), deployment.start_worker()
    environment = {
        "RAY_ADDRESS": deployment.address,
        "TILEWRIGHT_DATABASE_URL": postgres.create_database(),
    }
    services = [deployment.start_service(**environment) for _ in range(2)]
    clients = [service.create_client() for service in services]
    wait_until(lambda: all(client.workers()["total"] for client in clients))

    def submit_job(index):
        return clients[index % 2].submit(
            create_matmul_request(budget={"trials": 1}), f"key {index // 2}"
        )["id"]

    def list_time_slice_jobs(service):
        lines = (line for line in service.output.splitlines() if "time slice began" in line)
        return [json.loads(line)["job"] for line in lines]

    with ThreadPoolExecutor(8) as executor:
        jobs = set(executor.map(submit_job, range(8)))
    finished_jobs = sorted(
        (wait_for_job(clients[0], job) for job in jobs), key=lambda job: job["started_at"]
    )
    assert [(job["state"], job["trial_count"]) for job in finished_jobs] == [("succeeded", 1)] * 4
    assert all(
        earlier["finished_at"] <= later["started_at"] for earlier, later in pairwise(finished_jobs)
    )
    assert sorted(list_time_slice_jobs(services[0]) + list_time_slice_jobs(services[1])) == sorted(
        jobs
    )

    job = start_job(clients[0])
    holder_index = int(job in list_time_slice_jobs(services[1]))
    services[holder_index].kill()
    wait_for_trials(client := clients[1 - holder_index], job, 2)
    assert_trials_consistent(client, job)
