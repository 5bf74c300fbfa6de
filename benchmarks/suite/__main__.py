"""Times Tilewright against its peers, and writes JSON, a Markdown table and a chart.

    python -m benchmarks.suite [--size small] [--only NAME,...] [--reuse EARLIER.json]

It starts from an empty store, and the service is idle while anything is timed. Run nothing else
meanwhile. The peers need the `peers` extra, and DaCe needs g++, OpenBLAS and LAPACKE.
"""

import argparse
import os
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from benchmarks.data_directory import temporary_data_directory
from benchmarks.suite.cases import Case
from benchmarks.suite.interleaved_timing import TILEWRIGHT, benchmark_case
from benchmarks.suite.peers import PEERS
from benchmarks.suite.report import format_heading, format_report, format_table_row
from benchmarks.suite.results import CaseResult, SuiteRun
from compiler.analysis.operation_counts import estimate_work
from compiler.errors import KernelError
from workers.hardware.cpu import detect_host_target
from workers.hardware.peak_performance import measure_peaks

BENCHMARK_DIRECTORY = Path(__file__).parents[1]
SEARCH_SECONDS = {"tiny": 0, "small": 10, "large": 30}


def parse_options(hardware: str) -> argparse.Namespace:
    def parse_names(text: str) -> list[str]:
        return [name for name in text.split(",") if name]

    parser = argparse.ArgumentParser(
        "python -m benchmarks.suite",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument("--size", choices=SEARCH_SECONDS, default="large")
    add_argument(
        "--folder", default="kernels", help="a directory in benchmarks/: kernels or unseen"
    )
    add_argument("--only", type=parse_names, metavar="NAME,...", help="run only these kernels")
    add_argument(
        "--peers", type=parse_names, default=list(PEERS), help=f"some of {','.join(PEERS)}"
    )
    add_argument("--seconds", type=float, help="of search: 30 at large, 10 at small, 0 for none")
    add_argument(
        "--reuse", type=Path, metavar="FILE", help="take peers' times from this earlier run"
    )
    add_argument(
        "--output", type=Path, metavar="FILE", help="the JSON; the .md and .svg go beside it"
    )
    options = parser.parse_args()

    paths = {
        path.stem: path for path in sorted((BENCHMARK_DIRECTORY / options.folder).glob("[!_]*.py"))
    }
    if not paths:
        parser.error(f"there are no kernels in {BENCHMARK_DIRECTORY / options.folder}")
    if unknown := {*(options.only or ())} - {*paths} | {*options.peers} - {*PEERS}:
        parser.error(f"no such kernel or peer: {', '.join(sorted(unknown))}")
    if missing := [name for name in options.peers if not find_spec(PEERS[name].package)]:
        parser.error(f"{', '.join(missing)}: install the `peers` extra, or choose with --peers")
    options.cases = [Case(paths[name], options.size) for name in options.only or paths]
    if options.seconds is None:
        options.seconds = SEARCH_SECONDS[options.size]
    try:
        options.earlier = earlier = options.reuse and SuiteRun.load(options.reuse)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.reuse}: {error}")
    if earlier and (earlier.size, earlier.hardware) != (options.size, hardware):
        parser.error(f'{options.reuse} is for "{earlier.size}" on {earlier.hardware}')
    return options


def measure_case(
    case: Case, peers: list[str], seconds: float, earlier_run: SuiteRun | None
) -> CaseResult:
    """Return the case's results, reusing the peer timings that `earlier_run` has."""
    reusable_timings = earlier_run.find_reusable_timings(case.digest) if earlier_run else {}
    timings = benchmark_case(
        case, [name for name in peers if name not in reusable_timings], seconds
    )
    try:
        work = estimate_work(case.build_program())
    except KernelError:
        work = None
    module = case.load_module()
    row = CaseResult(case.name, module.FAMILY, module.STYLE, case.digest, work, timings)
    for name in reusable_timings.keys() & peers:
        row.timings[name], row.reused[name] = reusable_timings[name]
    return row


def main() -> int:
    """Run the suite. Return 1 if Tilewright could not be timed on some kernel."""
    target, now = detect_host_target(), datetime.now(UTC)
    hardware = f"{target.threads} cores of {target.model}, {target.compiler}"
    options = parse_options(hardware)
    output = (
        options.output or BENCHMARK_DIRECTORY / f"results/{options.size}-{now:%Y%m%d-%H%M%S}.json"
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    # If set, these restrict OpenBLAS to older and slower code. Each timing notes what ran.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    versions = {PEERS[name].package: version(PEERS[name].package) for name in options.peers}
    started = f"{now:%Y-%m-%d %H:%M} UTC"
    run = SuiteRun(
        started, options.size, options.seconds, hardware, versions, measure_peaks(target)
    )
    print(format_heading(run), f"Saving to {output}", sep="\n", file=sys.stderr)
    with temporary_data_directory():
        for case in options.cases:
            run.rows.append(
                row := measure_case(case, options.peers, options.seconds, options.earlier)
            )
            run.save(output)
            print(format_table_row(run, row), file=sys.stderr)
            if TILEWRIGHT not in row.times:
                print(row.timings[TILEWRIGHT].note, file=sys.stderr)
    output.with_suffix(".md").write_text(report := format_report(run))
    print(report)
    if find_spec("matplotlib"):
        from benchmarks.suite.chart import draw_chart

        draw_chart(run, output.with_suffix(".svg"))
    return int(any(TILEWRIGHT not in row.times for row in run.rows))


if __name__ == "__main__":
    sys.exit(main())
