"""Derives code, statistics and exports from a stored job."""

from pathlib import Path

from compiler.codegen.artifact import GeneratedModule
from compiler.target import Target
from storage import models
from storage.errors import Conflict
from storage.queries import Queries
from tuner import job_statistics
from tuner.analysis import tasks
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.subprocess_runner import AnalysisRunner
from tuner.job_statistics import KnobEffect, Roofline
from tuner.measurement_lock import MeasurementLock
from tuner.recipes.export import write_export
from tuner.targets import parse_peaks, parse_target_row

_SAMPLE_SIZE, _FASTEST_COUNT = 1000, 50


class JobReports:
    """The views of a job that need more than a database query."""

    def __init__(
        self,
        queries: Queries,
        analysis_runner: AnalysisRunner,
        analysis_cache: AnalysisCache,
        measurement_lock: MeasurementLock,
    ) -> None:
        self._queries, self._measurement_lock = queries, measurement_lock
        self._analysis_runner, self._analysis_cache = analysis_runner, analysis_cache

    def generate_source(self, job: models.Job, steps: object) -> str:
        """Return the readable source of the job's kernel with the recipe `steps`."""
        _, _, module = self._generate_code(job, steps)
        return module.source

    def export_best(self, job: models.Job, directory: Path) -> None:
        """Write the export of the job's best recipe to `directory`."""
        if not job.best:
            raise Conflict(f"job {job.id} is {job.state}, and has no verified recipe")
        with self._measurement_lock.hold_for_request():
            kernel, target, module = self._generate_code(job, job.best.document)
            write_export(job, job.best, kernel, target, module, directory)

    def analyze_knobs(self, job: models.Job) -> tuple[list[KnobEffect], list[models.Trial]]:
        """Return the knobs' effects, and the sample of timed trials used, the fastest first."""
        stride = 1 + job.trial_count // _SAMPLE_SIZE
        with self._measurement_lock.hold_for_request():
            trials = self._queries.sample_trials(job.id, stride, _FASTEST_COUNT)
            names = next((trial.parameters.keys() for trial in trials if trial.parameters), None)
            trials = [trial for trial in trials if trial.parameters.keys() == names]
            return job_statistics.compute_knob_effects(trials), trials

    def compute_roofline(self, job: models.Job) -> Roofline | None:
        """Return the best recipe's point, or None without a time or countable arithmetic."""
        if not (job.best and job.best.ms):
            return None
        kernel = self._analysis_cache.analyze_stored_request(job.request)
        work = self._analysis_cache.estimate_work(kernel)
        peaks = parse_peaks(self._queries.get_target(job.target))
        # `work` is that of one example, usually the largest.
        index = [example.arguments for example in kernel.all_examples].index(kernel.arguments)
        ms = job.best.example_ms[index] if job.best.example_ms else job.best.ms
        return job_statistics.compute_roofline(work, ms, peaks)

    def _generate_code(
        self, job: models.Job, steps: object
    ) -> tuple[AnalyzedKernel, Target, GeneratedModule]:
        kernel = self._analysis_cache.analyze_stored_request(job.request)
        target = parse_target_row(self._queries.get_target(job.target))
        _, module = self._analysis_runner.run_task(
            tasks.generate_code, kernel, steps, target, readable=True
        )
        return kernel, target, module
