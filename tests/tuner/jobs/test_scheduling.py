"""Job scheduling on nodes that join and leave, with sleeping trials and a simulated clock."""

from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from benchmarks.service.sleeper import SleepingRunner
from compiler.target import Gpu, Target
from tests.helpers.compilation import HOST_TARGET, create_matmul_request
from tools.servers import wait_until
from tuner.jobs import scheduler
from tuner.requests import JobRequest
from tuner.service import Service
from workers.cluster import Node, NodeInfo
from workers.hardware.gpu_device import GpuDevice, select_gpu
from workers.ray_backend.work_directory import WorkDirectory

GPU = Target.from_gpu(90, Gpu(), "a model", "a compiler")
OTHER_CPU = replace(HOST_TARGET, model="another")


class RecordingRunner(SleepingRunner):
    """Records the target of each job that it opens, in `opened`."""

    def open(self, job_spec, initial_recipes=()):
        self.opened.append(job_spec.target)
        return super().open(job_spec, initial_recipes)


class FakeCluster:
    """A cluster whose nodes the test adds and replaces."""

    is_local = False

    def __init__(self):
        self.present, self.workers = {}, {}

    def add_node(self, name, cpu, gpu=None):
        self.workers[name] = RecordingRunner()
        self.workers[name].opened = []
        self.present[name] = Node(
            name, "", NodeInfo(cpu, 1 << 40, (GpuDevice(0, "GPU-0", gpu),) if gpu else ())
        )

    def list_nodes(self):
        return list(self.present.values())

    list_known_nodes = list_nodes

    def get_runners(self, target, node_pool):
        return {
            node.id: self.workers[node.id]
            for node in self.list_nodes()
            if node.can_run(target, node_pool)
        }

    def close(self):
        pass


@pytest.fixture
def service(tmp_path):
    # Each reading advances the clock by 5 s, so every backoff and minimum time slice has expired.
    clock = count(0, 5).__next__
    with closing(Service(tmp_path, FakeCluster(), clock=clock)) as tuner_service:
        yield tuner_service


def submit_job(service, target, trials):
    body = create_matmul_request(target=target.name, seed=5, budget={"trials": trials})
    return service.jobs.submit_job(JobRequest.model_validate(body)).id


def wait_for_final_state(service, job_id):
    wait_until(lambda: service.store.get_job(job_id).finished_at)
    return service.store.get_job(job_id).state


def test_gpu_job_uses_only_one_node_pool(service):
    for name, cpu in [("a", HOST_TARGET), ("b", HOST_TARGET), ("c", OTHER_CPU)]:
        service.cluster.add_node(name, cpu, GPU)
    assert wait_for_final_state(service, submit_job(service, GPU, 4)) == "succeeded"
    assert service.cluster.workers["c"].opened == []


@pytest.mark.slow
def test_job_without_node_preempts_no_job_and_runs_when_node_joins(service):
    cluster = service.cluster
    cluster.add_node("a", HOST_TARGET, GPU)
    long_job = submit_job(service, HOST_TARGET, 100_000)
    wait_until(lambda: service.store.get_job(long_job).trial_count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "_PREEMPTION_FRACTION", 0)
        short_job = submit_job(service, GPU, 1)
        cluster.present["a"] = Node("a", "", NodeInfo(HOST_TARGET, 1 << 40, gpu_error="it broke"))
    trial_count = service.store.get_job(long_job).trial_count
    wait_until(lambda: service.store.get_job(long_job).trial_count > trial_count + 60)
    assert cluster.workers["a"].opened == [HOST_TARGET]
    cluster.add_node("b", OTHER_CPU, GPU)
    assert wait_for_final_state(service, short_job) == "succeeded"


def test_short_job_preempts_long_job_which_resumes_without_repeating_a_recipe(service):
    service.cluster.add_node("a", HOST_TARGET, GPU)
    long_job = submit_job(service, HOST_TARGET, 100_000)
    wait_until(lambda: service.store.get_job(long_job).trial_count)
    assert wait_for_final_state(service, submit_job(service, GPU, 1)) == "succeeded"
    trial_count = service.store.get_job(long_job).trial_count
    wait_until(lambda: service.store.get_job(long_job).trial_count > trial_count)
    assert service.jobs.cancel_job(long_job).state == "cancelled"
    assert service.cluster.workers["a"].opened == [HOST_TARGET, GPU, HOST_TARGET]
    trials = service.store.list_trials(long_job, 100_000, 0)
    assert len({str(trial.recipe) for trial in trials}) == len(trials)


def test_job_fails_if_local_node_cannot_run_it(service):
    service.cluster.add_node("a", HOST_TARGET)
    service.cluster.is_local, service.cluster.get_runners = True, lambda *_: {}
    assert wait_for_final_state(service, job_id := submit_job(service, HOST_TARGET, 1)) == "failed"
    assert "no node has the target" in service.store.get_job(job_id).error


def test_new_work_directory_removes_only_unlocked_directories(tmp_path):
    locked = WorkDirectory(tmp_path)
    (tmp_path / "tilewright-work-killed/files").mkdir(parents=True)
    (tmp_path / "mine").mkdir()
    new = WorkDirectory(tmp_path)
    assert set(tmp_path.iterdir()) == {locked.path, new.path, tmp_path / "mine"}


@pytest.mark.parametrize(("entry", "index"), [("", 0), ("1", 1), ("GPU-bb-cc", 1), ("7", 0)])
def test_callers_visible_device_selects_the_gpu(entry, index):
    devices = [GpuDevice(0, "GPU-aa", GPU), GpuDevice(1, "GPU-bb", GPU)]
    assert select_gpu(devices, entry).index == index
