"""The Jinja environment of the templates, with their formatting filters. All text is escaped."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import pygments
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from compiler.scheduling.recipe import STEPS
from storage.models import ACTIVE_STATES, Job

_MAX_HIGHLIGHT_LENGTH = 150_000


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _format_duration(ms: float | None) -> str:
    if ms is None:
        return "\N{EN DASH}"
    unit, ms_per_unit = ("s", 1000) if ms >= 1000 else ("ms", 1) if ms >= 1 else ("µs", 0.001)
    return f"{_format_number(ms / ms_per_unit)} {unit}"


def _format_speed_up(job: Job) -> str:
    if not (job.best and job.best.ms and job.baseline_ms):
        return "\N{EN DASH}"
    return f"{_format_number(job.baseline_ms / job.best.ms)}\N{MULTIPLICATION SIGN}"


def _compute_progress(job: Job) -> float:
    """Return the fraction of the job's budget that is spent, at most 1."""
    spent = {"seconds": job.spent_s, "trials": job.trial_count}
    return min(1, max(spent[name] / float(limit) for name, limit in job.budget.items() if limit))


def _format_timestamp(timestamp: datetime) -> Markup:
    """Return a `<time>` element in UTC, which a script converts to the browser's time zone."""
    return Markup('<time datetime="{}">{:%Y-%m-%d %H:%M} UTC</time>').format(
        timestamp.replace(tzinfo=UTC).isoformat(timespec="seconds"), timestamp
    )


def _format_arguments(arguments: Mapping[str, str]) -> str:
    return ", ".join(f"{name}: {text}" for name, text in arguments.items())


def _format_step_fields(step: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in step.items()
        if name != "step"
    }


def _get_step_summary(step: Mapping[str, Any]) -> str:
    """Return the first sentence of the docstring of the step's class."""
    summary = (STEPS[step["step"]].__doc__ or "").partition("\n")[0]
    return summary.partition(". ")[0].rstrip(".").replace("`", "")


@lru_cache(maxsize=16)
def _highlight_code(text: str, language: str, first_line: int | None = None) -> Markup:
    lexer = get_lexer_by_name(
        language if len(text) < _MAX_HIGHLIGHT_LENGTH else "text", stripnl=False
    )
    line_number_options: dict[str, Any] = (
        {} if first_line is None else {"linenos": "inline", "linenostart": first_line}
    )
    html = pygments.highlight(text, lexer, HtmlFormatter(**line_number_options))
    return Markup('<div class="code" tabindex="0">{}</div>').format(Markup(html))


TEMPLATES = Environment(
    loader=PackageLoader("api.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {"ACTIVE_STATES": ACTIVE_STATES}
TEMPLATES.filters |= {
    "thousands": "{:,}".format,
    "arguments": _format_arguments,
    "duration": _format_duration,
    "highlight": _highlight_code,
    "progress": _compute_progress,
    "round_number": _format_number,
    "signature": lambda job: _format_arguments(job.signature),
    "speed_up": _format_speed_up,
    "step_fields": _format_step_fields,
    "step_summary": _get_step_summary,
    "timestamp": _format_timestamp,
}
