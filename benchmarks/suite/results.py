"""The results of a run. The field names are the keys of its JSON file."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.suite.interleaved_timing import TILEWRIGHT
from benchmarks.timing import Timing
from compiler.analysis.operation_counts import WorkEstimate
from workers.hardware.peak_performance import PeakPerformance


@dataclass
class CaseResult:
    """One kernel's timings. `reused` maps each timing from another run to that run's start time."""

    name: str
    family: str
    style: str
    digest: str
    work: WorkEstimate | None
    timings: dict[str, Timing]
    reused: dict[str, str] = field(default_factory=dict)

    @property
    def times(self) -> dict[str, float]:
        return {name: timing.ms for name, timing in self.timings.items() if timing.ms}

    @property
    def fastest_peer(self) -> str | None:
        peers = (name for name in self.times if name != TILEWRIGHT)
        return min(peers, key=self.times.__getitem__, default=None)

    @property
    def speedup(self) -> float | None:
        tilewright_ms, peer = self.times.get(TILEWRIGHT), self.fastest_peer
        return self.times[peer] / tilewright_ms if tilewright_ms and peer else None


@dataclass
class SuiteRun:
    """The settings, the hardware and the results of one run of the suite."""

    started: str
    size: str
    seconds: float
    hardware: str
    versions: dict[str, str]
    peaks: PeakPerformance
    rows: list[CaseResult] = field(default_factory=list)

    @staticmethod
    def load(path: Path) -> SuiteRun:
        return TypeAdapter(SuiteRun).validate_json(path.read_bytes())

    def save(self, path: Path) -> None:
        """Write the JSON file atomically, so that an interrupt leaves the last complete one."""
        temporary_path = path.with_suffix(".partial")
        temporary_path.write_bytes(TypeAdapter(SuiteRun).dump_json(self, indent=1))
        temporary_path.replace(path)

    def find_reusable_timings(self, digest: str) -> dict[str, tuple[Timing, str]]:
        """Return (timing, run's start time) by contender, for the kernel file with `digest`."""
        return {
            name: (timing, row.reused.get(name, self.started))
            for row in self.rows
            if row.digest == digest
            for name, timing in row.timings.items()
        }
