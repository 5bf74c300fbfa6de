"""Replaying a sampler on a recorded search space."""

import json
import subprocess
import sys
from itertools import product
from math import log2

import pytest

from benchmarks.replay import read_recording, replay_sampler
from tests.helpers.compilation import ROOT

SIZES = [1, 2, 4, 8, 16, 24, 32, 48, 64]


@pytest.fixture
def recording(tmp_path):
    """A CSV file with its optimum at (16, 4). Rows with x * y > 1024 are absent; x = 24 fails."""
    lines = ["x,y,mode,ms"]
    for x, y, mode in product(SIZES, SIZES, ["fast", "slow"]):
        ms = 1 + abs(log2(x / 16)) + abs(log2(y / 4)) + (mode == "slow")
        lines += [f"{x},{y},{mode},{'' if x == 24 else ms}"] * (x * y <= 1024)
    (path := tmp_path / "space.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return path


@pytest.mark.slow
def test_replay_command_prints_distinct_seeded_rows_and_finds_optimum(recording):
    options = [recording, "--trials", "40", "--seed", "3", "--json"]
    output = subprocess.check_output([sys.executable, ROOT / "benchmarks/replay.py", *options])
    rows, (space, times) = json.loads(output), read_recording(recording)
    assert len(set(rows)) == 40
    assert min(times[row] for row in rows) == 1
    assert rows == replay_sampler(space, times, 40, 3) != replay_sampler(space, times, 40, 4)


@pytest.mark.slow
def test_sampler_ignores_times_of_untried_rows(recording):
    space, times = read_recording(recording)
    rows = replay_sampler(space, times, 25, 0)
    assert (
        replay_sampler(
            space, [ms if index in rows else 1e-3 for index, ms in enumerate(times)], 25, 0
        )
        == rows
    )
