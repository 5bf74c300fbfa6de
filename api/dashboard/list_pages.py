"""The lists of jobs, recipes and workers, and the form for a new job."""

import tomllib
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from api.dashboard.job_pages import StoredJob
from api.dashboard.rendering import PAGE_SIZE, render_page
from api.dependencies import Tuner, use_slow_route_pool
from api.job_routes import Offset
from storage.errors import NotFound
from storage.models import Job, JobState

_EXAMPLES = tomllib.loads(Path(__file__).with_name("examples.toml").read_text("utf-8"))

# A route's `name` is its label in metrics and logs.
router = APIRouter()


@router.get("/", name="jobs_page")
def show_jobs(
    request: Request,
    tuner: Tuner,
    search: str = "",
    state: str = "",
    target: str = "",
    offset: Offset = 0,
) -> HTMLResponse:
    jobs, total = tuner.queries.list_jobs(PAGE_SIZE, offset, search, state=state, target=target)
    query_context = {"search": search, "state": state, "target": target, "offset": offset}
    filter_options = {
        "states": JobState,
        "targets": [record.name for record in tuner.queries.list_targets()],
    }
    return render_page(
        request, "jobs", 200, jobs=jobs, total=total, **query_context | filter_options
    )


@router.get("/recipes", name="recipes_page")
def show_recipes(
    request: Request, tuner: Tuner, search: str = "", offset: Offset = 0
) -> HTMLResponse:
    incumbents, total = tuner.queries.list_incumbents(search, PAGE_SIZE, offset)
    return render_page(
        request, "recipes", incumbents=incumbents, total=total, search=search, offset=offset
    )


@router.get("/recipes/{id}", name="served_page")
def show_best_recipe(request: Request, job: StoredJob, tuner: Tuner) -> HTMLResponse:
    """Render the best stored recipe for this job's kernel and target."""
    if not (best := tuner.queries.list_best_recipes(job.kernel, job.target, 1)):
        raise NotFound(f"the kernel of job {job.id} has no recipe yet")
    job = tuner.queries.get_job(best[0].job)
    return render_page(
        request,
        "served",
        job=job,
        competing_jobs=tuner.queries.list_competing_jobs(job, PAGE_SIZE),
        usage=_format_usage(job),
    )


@router.get("/workers", name="workers_page")
@use_slow_route_pool
def show_workers(request: Request, tuner: Tuner) -> HTMLResponse:
    workers = tuner.list_workers(start_cluster=False)
    return render_page(request, "workers", workers=workers, is_local=tuner.is_local)


@router.get("/new", name="new_job_page")
@use_slow_route_pool
def show_job_form(request: Request, tuner: Tuner) -> HTMLResponse:
    targets = tuner.list_worker_targets()
    names = dict.fromkeys(
        ["cpu", *(target.device for target in targets), *(target.name for target in targets)]
    )
    return render_page(request, "new", targets=names, examples=_EXAMPLES)


def _format_usage(job: Job) -> str:
    """Return Python code that uses the job's recipe.

    It interpolates only identifiers and literals, so it is safe to paste.
    """
    kernel, arguments = job.request["kernel"], [job.function, *job.signature]
    if kernel.get("model"):
        arguments = [f"Path({Path(kernel['filename']).name!r})", "*inputs"]
    elif not all(map(str.isidentifier, arguments)):
        arguments = ["kernel", "*args"]
    # A symbol with a value for each example is determined by the arguments.
    sizes = {name: size for name, size in job.request.get("sizes", {}).items() if type(size) is int}
    arguments += [f"sizes={sizes!r}"] if sizes and _needs_sizes(job) else []
    arguments += ['target="cuda"'] * job.target.startswith("cuda")
    return (
        "from pathlib import Path\n\nimport tilewright\n\n"
        f"fast = tilewright.best({', '.join(arguments)})\n\n"
        "# Or with the downloaded recipe, whatever later jobs find:\n"
        f'fast = tilewright.build({", ".join(arguments)}, recipe=Path("recipe-{job.id}.json"))\n'
    )


def _needs_sizes(job: Job) -> bool:
    """Return whether the kernel uses DaCe, whose symbols the argument shapes may not determine."""
    return "dace" in job.request["kernel"]["source"]
