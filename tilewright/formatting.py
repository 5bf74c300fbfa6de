"""Formats jobs, trials, recipes and workers as human-readable text."""

import json
from collections import Counter
from datetime import datetime
from html import escape

from tilewright.json_types import Json
from tilewright.remote.progress import TIMING_NOISE_WARNING


def describe_recipe(recipe: list[Json]) -> str:
    if not recipe:
        return "Recipe: none, the program as written"
    lines = ["Recipe:"]
    for step in recipe:
        fields = (
            f"{name}={_format_step_field(value)}" for name, value in step.items() if name != "step"
        )
        lines.append(f"  {step['step']:<10} {' '.join(fields)}")
    return "\n".join(lines)


def describe_job(job: Json, trials: list[Json]) -> str:
    signature = ", ".join(f"{name}: {type_name}" for name, type_name in job["signature"].items())
    states = ", ".join(
        f"{count} {state}"
        for state, count in Counter(trial["state"] for trial in trials).most_common()
    )
    lines = [
        f"Job {job['id']}: {job['state']}",
        f"Kernel: {job['function']}({signature}) on {job['target']}",
        f"Trials: {states or 'none'}",
    ]
    if job["error"]:
        lines.append(f"Error: {job['error']}")
    if job["is_disturbed"]:
        lines.append(TIMING_NOISE_WARNING)
    if best := job["best"]:
        speedup_text = (
            f", {_format_speedup(job)} as fast as untransformed" if job["baseline_ms"] else ""
        )
        lines += [f"Best: {best['ms']:.4g} ms{speedup_text}", describe_recipe(best["recipe"])]
    return "\n".join(lines)


def describe_best(best: Json) -> str:
    return f"{_format_match(best)}\n{describe_recipe(best['recipe'])}"


def format_html(signature: str, build: Json) -> str:
    """Return the notebook representation of `build`, with its recipe and source."""
    sections = {
        f"Recipe, {len(build['recipe'])} steps": describe_recipe(build["recipe"]).partition("\n")[
            2
        ],
        "Generated code": build["source"],
    }
    return (
        f"<div><code>{escape(signature)}</code><br>{escape(_format_match(build))}"
        + "".join(
            f"<details><summary>{title}</summary><pre>{escape(text)}</pre></details>"
            for title, text in sections.items()
        )
        + "</div>"
    )


def print_jobs(page: Json) -> None:
    rows = [
        [
            *(job[name] for name in ("id", "function", "state", "trial_count")),
            _format_milliseconds(job["best"] and job["best"]["ms"]),
            _format_speedup(job),
            f"{datetime.fromisoformat(job['created_at']).astimezone():%m-%d %H:%M}",
        ]
        for job in page["items"]
    ]
    _print_table(
        ["job", "function", "state", ">trials", ">best ms", ">speed-up", "submitted"], rows
    )
    if page["total"] > len(rows) or not rows:
        print(f"The newest {len(rows)} of {page['total']}." if rows else "No jobs.")


def print_trials(trials: list[Json], limit: int) -> None:
    """Print the `limit` fastest trials, each with the knobs that differ from the fastest."""
    ranked = sorted(trials, key=lambda trial: (trial["ms"] is None, trial["ms"]))[:limit]

    def format_details(trial: Json) -> str:
        reference_knobs = {} if trial is ranked[0] else ranked[0]["parameters"]
        return trial["message"] or " ".join(
            f"{name}={value}"
            for name, value in trial["parameters"].items()
            if reference_knobs.get(name) != value
        )

    rows = [
        [trial["number"], trial["state"], _format_milliseconds(trial["ms"]), format_details(trial)]
        for trial in ranked
    ]
    _print_table([">trial", "state", ">ms", "knobs, as they differ from the first row's"], rows)
    if len(trials) > len(rows) or not rows:
        print(f"The fastest {len(rows)} of {len(trials)}." if rows else "No trials.")


def print_workers(page: Json) -> None:
    rows = [
        [
            worker["target"] or "rejected",
            worker["address"],
            worker["load"],
            worker["refusal"] or worker["hardware"]["model"],
        ]
        for worker in page["items"]
    ]
    _print_table(["target", "address", ">jobs", "hardware"], rows)
    if not rows:
        print("No worker has joined.")


def _print_table(titles: list[str], rows: list[list[object]]) -> None:
    """Print a table, unless `rows` is empty. A title that starts with `>` is right-aligned."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(titles):
        table.add_column(
            title.lstrip(">"),
            justify="right" if title[0] == ">" else "left",
            no_wrap=not index,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(str, row))
    if rows:
        Console(markup=False, highlight=False, emoji=False).print(table)


def _format_milliseconds(ms: float | None) -> str:
    return f"{ms:.4g}" if ms else ""


def _format_match(best: Json) -> str:
    time_text = f"{_format_milliseconds(best['ms'])} ms" if best["ms"] else "not measured"
    job_text = f", from job {best['job']}" if best["job"] else ""
    return f"Match: {best['match']} ({time_text}{job_text})"


def _format_speedup(job: Json) -> str:
    return (
        f"{job['baseline_ms'] / job['best']['ms']:.1f}x"
        if job["best"] and job["baseline_ms"]
        else ""
    )


def _format_step_field(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value)
