"""Runs a sampler on search spaces that were measured exhaustively.

    python benchmarks/replay.py FILE.csv --trials 100 --seed 3 --json
    python benchmarks/replay.py *.csv --seeds 10

A file has a column for each knob and one named `ms`. An empty time is a configuration that failed,
and a combination with no row violates a constraint. The table shows the mean of optimum / best.
"""

import argparse
import csv
import json
import sys
from collections.abc import Sequence
from math import inf
from pathlib import Path
from random import Random
from statistics import fmean

import optuna

# When run as a script, import from the checkout that contains this file.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from search_spaces.core.sketch import Choice, Knob, Point
from tuner.requests import SamplerName
from tuner.samplers.base import SpaceExhausted
from tuner.samplers.registry import SAMPLERS


class RecordedSpace:
    """A space of one region, with no structural knobs.

    It holds the recorded rows but not their times, so a sampler cannot read them.
    """

    def __init__(self, names: Sequence[str], rows: Sequence[tuple[Choice, ...]]) -> None:
        self.knobs = [
            Knob(name, "tile", tuple(sorted(set(column))))
            for name, column in zip(names, zip(*rows, strict=True), strict=True)
        ]
        self._row_indices = {row: index for index, row in enumerate(rows)}

    def find_row_index(self, point: Point) -> int | None:
        return self._row_indices.get(tuple(point[knob.name] for knob in self.knobs))

    def find_violation(self, point: Point) -> str | None:
        return (
            "the recording has no row for this point"
            if self.find_row_index(point) is None
            else None
        )

    def repair_point(self, point: Point, random: Random) -> Point:
        names = [knob.name for knob in self.knobs]
        return dict(zip(names, random.choice(list(self._row_indices)), strict=True))

    def get_structural_choices(self, point: Point) -> Point:
        return {}

    def get_structural_knobs(self, point: Point) -> list[Knob]:
        return []

    def get_region_knobs(self, point: Point) -> dict[int, list[Knob]]:
        tunable_knobs = [knob for knob in self.knobs if len(knob.values) > 1]
        return {0: tunable_knobs} if tunable_knobs else {}

    def change_structure(self, point: Point, change: Point) -> Point:
        return {**point, **change}


def read_recording(path: Path) -> tuple[RecordedSpace, list[float]]:
    """Return the space of a CSV file, and each row's time, which is infinite for a failure."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        records = list(csv.DictReader(file, restval=""))
    if not records or "ms" not in records[0] or len(records[0]) < 2:
        raise ValueError("expected a column `ms`, at least one knob column and at least one row")
    names = [name for name in records[0] if name != "ms"]
    columns = [_parse_column([record[name] for record in records]) for name in names]
    times = [float(record["ms"].strip() or inf) for record in records]
    return RecordedSpace(names, list(zip(*columns, strict=True))), times


def _parse_column(column: list[str]) -> Sequence[Choice]:
    try:
        return [int(text) for text in column]
    except ValueError:
        return column


def replay_sampler(
    space: RecordedSpace,
    times: Sequence[float],
    trial_count: int,
    seed: int,
    sampler_name: SamplerName = "tilewright",
    batch_size: int = 1,
) -> list[int]:
    """Return the indices of the rows that the sampler tries, in order."""
    sampler = SAMPLERS[sampler_name](space, [], seed, lambda point: True)
    study, rows = optuna.create_study(sampler=sampler), []
    pending: list[tuple[optuna.Trial, int]] = []
    while len(rows) < min(trial_count, len(times)):
        try:
            trial = study.ask(sampler.distributions)
        except SpaceExhausted:
            break
        row = space.find_row_index(trial.params)
        assert row is not None
        rows.append(row)
        pending.append((trial, row))
        if len(pending) >= batch_size:
            for trial, row in pending:
                if times[row] < inf:
                    study.tell(trial, times[row])
                else:
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)
            pending = []
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds to average")
    parser.add_argument("--sampler", choices=list(SAMPLERS), default="tilewright")
    parser.add_argument("--batch", type=int, default=1, help="trials asked before any is told")
    parser.add_argument("--json", action="store_true", help="print the rows tried, from 0")
    options = parser.parse_args()
    if min(options.trials, options.seeds, options.batch) < 1 or options.seed < 0:
        parser.error("--trials, --seeds and --batch start at 1, and --seed at 0")
    if options.json and (len(options.files) > 1 or options.seeds > 1):
        parser.error("--json takes one file and one seed")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    checkpoints = sorted({(options.trials + 1) // 2, options.trials})
    table = []
    for path in options.files:
        try:
            space, times = read_recording(path)
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {path}: {error}")
        runs = [
            replay_sampler(space, times, options.trials, seed, options.sampler, options.batch)
            for seed in range(options.seed, options.seed + options.seeds)
        ]
        if options.json:
            print(json.dumps(runs[0]))
            return
        best_times = [
            [min(times[row] for row in rows[:checkpoint]) for rows in runs]
            for checkpoint in checkpoints
        ]
        table.append(
            (path.stem, [fmean(min(times) / ms for ms in seed_times) for seed_times in best_times])
        )
    table.append(
        (
            "mean",
            [
                fmean(file_scores[index] for _, file_scores in table)
                for index in range(len(checkpoints))
            ],
        )
    )
    print(f"{'trials':24}", *(f"{checkpoint:6}" for checkpoint in checkpoints))
    for name, scores in table:
        print(f"{name:24}", *(f"{score:6.3f}" for score in scores))


if __name__ == "__main__":
    main()
