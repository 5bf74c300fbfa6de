"""Formats a run as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from benchmarks.suite.interleaved_timing import LIBRARY_CALL_NOTE, TILEWRIGHT
from benchmarks.suite.peers import PEERS
from benchmarks.suite.results import CaseResult, SuiteRun


def format_report(run: SuiteRun) -> str:
    parts = [
        format_heading(run),
        *map("\n".join, (_format_table(run), _format_summary(run.rows))),
        _format_legend(run.rows),
    ]
    return "\n\n".join(parts) + "\n"


def format_heading(run: SuiteRun) -> str:
    search = f"{run.seconds:g} s of search" if run.seconds else "no search"
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    flops = " and ".join(
        f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in run.peaks.flops.items()
    )
    size, bandwidth = max(run.peaks.bandwidths.items())
    return (
        f'Size "{run.size}", {search}, {run.started}.\n{run.hardware}.\n{versions}.\n'
        f"Peaks: {flops}; {bandwidth / 1e9:.0f} GB/s over {size >> 20} MiB."
    )


def format_table_row(
    run: SuiteRun, row: CaseResult, names: Iterable[str] = (*PEERS, TILEWRIGHT)
) -> str:
    speedup = f"{row.speedup:.2f}" if row.speedup else "—"
    return _format_line(
        [
            row.name,
            *(_format_cell(row, name) for name in names),
            speedup,
            _format_roofline(run, row),
        ]
    )


def _format_table(run: SuiteRun) -> list[str]:
    peers = [name for name in PEERS if any(name in row.timings for row in run.rows)]
    titles = [*(PEERS[name].label for name in peers), "Tilewright", "speed-up", "of roofline"]
    return [
        _format_line(["kernel", *titles]),
        _format_line(["---", *["--:"] * len(titles)]),
        *(format_table_row(run, row, [*peers, TILEWRIGHT]) for row in run.rows),
    ]


def _format_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_cell(row: CaseResult, name: str) -> str:
    if not (timing := row.timings.get(name)):
        return "—"
    text: str = timing.state
    if timing.ms:
        text = f"{timing.ms:.0f}" if timing.ms >= 100 else f"{timing.ms:#.3g}"
    return (f"**{text}**" if name == row.fastest_peer else text) + "†" * (name in row.reused)


def _format_roofline(run: SuiteRun, row: CaseResult) -> str:
    if not (row.work and (ms := row.times.get(TILEWRIGHT))):
        return "—"
    limits = run.peaks.compute_time_bounds(row.work)
    resource = max(limits, key=limits.__getitem__)
    return f"{limits[resource] / ms:.0%} {resource}"


def _format_summary(rows: Sequence[CaseResult]) -> list[str]:
    speedups = {row.name: row.speedup for row in rows if row.speedup}
    array_speedups = [row.speedup for row in rows if row.speedup and row.style == "arrays"]
    lines = [
        f"- Geometric mean over {label} ({len(values)}): **{geometric_mean(values):.2f}**"
        for label, values in (
            ("all kernels", speedups.values()),
            ('"arrays" kernels', array_speedups),
        )
        if values
    ]
    if speedups:
        worst = min(speedups, key=speedups.__getitem__)
        lines.append(f"- Worst kernel: {worst}, **{speedups[worst]:.2f}**")
    library_kernels = (
        row.name
        for row in rows
        if row.speedup and row.timings[TILEWRIGHT].note == LIBRARY_CALL_NOTE
    )
    lines.append(f"- Kernels whose search chose OpenBLAS: {', '.join(library_kernels) or 'none'}")
    if missing := ", ".join(row.name for row in rows if not row.speedup):
        lines.append(f"- **Left out**, since Tilewright or every peer has no time: {missing}")
    return lines


def _format_legend(rows: Sequence[CaseResult]) -> str:
    text = (
        "Times are medians in milliseconds. The speed-up is over the fastest peer, in bold.\n"
        "A dash means not run. The JSON file says why a contender has no time."
    )
    if earlier_runs := sorted({started for row in rows for started in row.reused.values()}):
        text += (
            f"\n† From another run, of {', '.join(earlier_runs)}, and not timed beside Tilewright."
        )
    return text
