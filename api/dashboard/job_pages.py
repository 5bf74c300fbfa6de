"""The pages of one job, and the data for their charts."""

import json
from collections import defaultdict
from difflib import unified_diff
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse
from pydantic_core import to_json

from api.dashboard.rendering import PAGE_SIZE, render_page
from api.dependencies import Tuner, use_slow_route_pool
from api.job_routes import Offset
from compiler.errors import UserError
from storage.errors import NotFound
from storage.models import Job, Recipe, Trial
from storage.queries import SORTABLE_COLUMNS
from workers.outcome import TrialState

_MAX_LINE_COUNT, _FASTEST_LINE_COUNT = 150, 50
_MAX_KNOB_COLUMNS = 40

# A route's `name` is its label in metrics and logs.
router = APIRouter(prefix="/jobs/{id}")


def _load_job(id: str, tuner: Tuner) -> Job:
    return tuner.queries.get_job(id)


StoredJob = Annotated[Job, Depends(_load_job)]


@router.get("", name="search_page")
def show_search(request: Request, job: StoredJob, tuner: Tuner) -> HTMLResponse:
    failures = defaultdict(list)
    for failure in tuner.queries.group_failures(job.id):
        failures[failure.state].append(failure)
    return render_page(request, "search", job=job, failures=failures)


@router.get("/timeline", name="timeline")
def get_timeline(job: StoredJob, tuner: Tuner, start: Offset = 0) -> Response:
    return _create_json_response(
        {"baseline": job.baseline_ms, "trials": tuner.queries.get_timeline(job.id, start)}
    )


@router.get("/knobs", name="knobs")
@use_slow_route_pool
def get_knobs(job: StoredJob, tuner: Tuner) -> Response:
    """Return the knobs' importances, and the fastest trials plus a sample of the others."""
    effects, trials = tuner.reports.analyze_knobs(job)
    plotted_trials = (
        trials[:_FASTEST_LINE_COUNT]
        + trials[_FASTEST_LINE_COUNT :: 1 + len(trials) // _MAX_LINE_COUNT]
    )
    lines = [
        {"number": trial.number, "ms": trial.ms, "knobs": trial.parameters}
        for trial in plotted_trials
    ]
    return _create_json_response({"knobs": effects, "lines": lines})


@router.get("/roofline", name="roofline")
@use_slow_route_pool
def get_roofline(job: StoredJob, tuner: Tuner) -> Response:
    return _create_json_response(tuner.reports.compute_roofline(job))


@router.get("/trials", name="trials_page")
def show_trials(
    request: Request,
    job: StoredJob,
    tuner: Tuner,
    sort: str = "ms",
    descending: bool = False,
    state: str = "",
    offset: Offset = 0,
) -> HTMLResponse:
    first_trials = tuner.queries.list_trials(job.id, 2, 0)
    knob_types = {
        name: type(value) for trial in first_trials for name, value in trial.parameters.items()
    }
    column = sort if sort in SORTABLE_COLUMNS else "ms"
    key = (sort, knob_types[sort]) if sort in knob_types else column
    trials, total = tuner.queries.list_sorted_trials(
        job.id, key, descending, state, PAGE_SIZE, offset
    )
    table_context = {
        "knobs": list(knob_types)[:_MAX_KNOB_COLUMNS],
        "knob_count": len(knob_types),
        "states": TrialState,
    }
    query_context = {"sort": sort, "descending": descending, "state": state, "offset": offset}
    return render_page(
        request, "trials", 200, job=job, trials=trials, total=total, **table_context | query_context
    )


@router.get("/recipe", name="recipe_page")
def show_recipe(
    request: Request, job: StoredJob, tuner: Tuner, trial: Offset | None = None
) -> HTMLResponse:
    return render_page(
        request, "recipe", job=job, trial=trial, record=_get_recipe_record(tuner, job, trial)
    )


@router.get("/code", name="code_part")
@use_slow_route_pool
def show_code(
    request: Request,
    job: StoredJob,
    tuner: Tuner,
    trial: Offset | None = None,
    steps: Offset | None = None,
) -> HTMLResponse:
    """Render the code after the first `steps` steps of the best recipe, or of that of `trial`."""
    record = _get_recipe_record(tuner, job, trial)
    source, error_message = "", None
    try:
        source = tuner.reports.generate_source(job, record.recipe[:steps] if record else [])
    except UserError as error:
        error_message = str(error)
    return render_page(
        request,
        "code",
        source=source,
        error_message=error_message,
        language="cuda" if job.target.startswith("cuda") else "c",
    )


@router.get("/compare", name="compare_page")
@use_slow_route_pool
def show_comparison(
    request: Request, job: StoredJob, tuner: Tuner, a: Offset = 0, b: Offset | None = None
) -> HTMLResponse:
    if not job.trial_count:
        return render_page(request, "compare", job=job, pair=[])
    if b is None:
        b = tuner.queries.list_sorted_trials(job.id, "ms", False, None, 1, 0)[0][0].number
    pair = [tuner.queries.get_trial(job.id, number) for number in (a, b)]

    def format_diff(texts: list[list[str]], context_lines: int) -> str:
        old, new = texts
        lines = unified_diff(old, new, f"trial {a}", f"trial {b}", n=context_lines, lineterm="")
        return "\n".join(lines)

    steps = format_diff(
        [[json.dumps(step, ensure_ascii=False) for step in trial.recipe] for trial in pair], 30
    )
    code, error_message = "", None
    try:
        sources = [tuner.reports.generate_source(job, trial.recipe) for trial in pair]
        code = format_diff([source.splitlines() for source in sources], 3)
    except UserError as error:
        error_message = str(error)
    return render_page(
        request, "compare", job=job, pair=pair, steps=steps, code=code, error_message=error_message
    )


@router.get("/recipe.json", name="recipe_file")
def download_recipe(job: StoredJob) -> Response:
    if not job.best:
        raise NotFound(f"job {job.id} has no recipe")
    headers = {"Content-Disposition": f'attachment; filename="recipe-{job.id}.json"'}
    return Response(
        json.dumps(job.best.document, indent=1) + "\n", 200, headers, "application/json"
    )


def _get_recipe_record(tuner: Tuner, job: Job, trial: int | None) -> Recipe | Trial | None:
    """Return the trial with number `trial`, or the job's best recipe if that is None."""
    return job.best if trial is None else tuner.queries.get_trial(job.id, trial)


def _create_json_response(value: object) -> Response:
    return Response(to_json(value), media_type="application/json")
