"""CLI commands that take a kernel file."""

import json
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from tilewright import formatting
from tilewright.cli.common import (
    AsJson,
    format_examples,
    open_client,
    print_job,
    report_errors,
)
from tilewright.errors import RequestError, TilewrightError
from tilewright.json_files import read_job, read_recipe
from tilewright.json_types import Json
from tilewright.remote.progress import JobInterrupted, run_job, set_job_expected

if TYPE_CHECKING:
    from tilewright.remote.client import Client

commands = typer.Typer()

File = Annotated[
    str, typer.Argument(metavar="FILE[:FUNCTION]", help="A Python file, or an ONNX model.")
]
Args = Annotated[
    list[str] | None,
    typer.Option(
        "--arg",
        metavar="NAME=SPEC",
        help="An argument: 'A=float64[M, K]', alpha=0.5, 'beta=float32(0.7)' or 'axes=(0, 1)'.",
    ),
]
Sizes = Annotated[
    list[str] | None,
    typer.Option(
        "--size",
        metavar="N=1024",
        help="A symbol's value. Repeat it for each example of a range of shapes.",
    ),
]
Inputs = Annotated[
    Path | None,
    typer.Option(
        metavar="DATA.npz", exists=True, dir_okay=False, help="Example arguments by name."
    ),
]
Target = Annotated[str, typer.Option(help="cpu, cuda, or a worker's exact target.")]
Libraries = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES", help="Allowed libraries: openblas, cublas or none. By default, all."
    ),
]


@commands.command(
    "tune",
    epilog=format_examples(
        "tune mm.py --arg 'A=float64[N, N]' --arg 'B=float64[N, N]' --size N=900",
        "tune softmax.py --arg 'x=float32[N, 512]' --size N=16 --size N=4096",
        "tune solver.py:step --inputs data.npz --seconds 60",
        "tune model.onnx --size batch=1",
    ),
)
def tune_kernel(
    file: File,
    args: Args = None,
    sizes: Sizes = None,
    inputs: Inputs = None,
    seconds: Annotated[
        float | None, typer.Option(help="The time budget. 30 if no budget is set.")
    ] = None,
    trials: Annotated[int | None, typer.Option(help="The maximum number of trials.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="Random seed of the generated data and the search.")
    ] = None,
    start: Annotated[
        Path | None,
        typer.Option(metavar="RECIPE.json", help="A recipe to try first and to mutate."),
    ] = None,
    sampler: Annotated[str, typer.Option(help="tilewright, tpe or random.")] = "tilewright",
    target: Target = "cpu",
    libraries: Libraries = None,
    as_json: AsJson = False,
) -> None:
    """Search for a kernel's fastest recipe. Ctrl-C keeps the best recipe so far."""
    set_job_expected()
    with _open_kernel_request(file, args, sizes, inputs, target, libraries) as (client, body):
        options = {"seed": seed, "sampler": sampler, "start": start and read_recipe(start)}
        _run_and_print_job(
            client, body | options | {"budget": {"seconds": seconds, "trials": trials}}, as_json
        )


@commands.command("submit", epilog=format_examples("submit job.json"))
def submit_job(
    file: Annotated[Path, typer.Argument(metavar="JOB.json", help="The body of POST /v1/jobs.")],
    as_json: AsJson = False,
) -> None:
    """Run the job in a JSON file, as `tune` does."""
    set_job_expected()
    with report_errors():
        body = read_job(file)
    with open_client() as client:
        _run_and_print_job(client, body, as_json)


def _run_and_print_job(client: Client, body: Json, as_json: bool) -> None:
    """Run a job and print it. SIGTERM cancels it as SIGINT does. Raise unless it succeeds."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        job = run_job(client, body)
    except JobInterrupted as interrupt:
        job = interrupt.job
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    print_job(client, job, as_json)
    if job["state"] != "succeeded":
        raise TilewrightError(job["error"] or f"the job was {job['state']}")


@commands.command("best", epilog=format_examples("best blur.py --arg 'image=float32[2000, 2000]'"))
def show_best_recipe(
    file: File,
    args: Args = None,
    sizes: Sizes = None,
    inputs: Inputs = None,
    target: Target = "cpu",
    libraries: Libraries = None,
    as_json: AsJson = False,
) -> None:
    """Print the best available recipe, without searching."""
    with _open_kernel_request(file, args, sizes, inputs, target, libraries) as (client, body):
        recipe_match = client.best(body)
    print(json.dumps(recipe_match, indent=2) if as_json else formatting.describe_best(recipe_match))


class _EmitCommand(TyperCommand):
    """Makes the value of `--ir` optional, which Typer does not support."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Give `--ir` an empty value if an option, a file name or nothing follows it."""
        completed_args = [
            "--ir=" if arg == "--ir" and not re.fullmatch(r"\w[\w-]*", next_arg) else arg
            for arg, next_arg in pairwise([*args, ""])
        ]
        return super().parse_args(ctx, completed_args)


@commands.command(
    "emit",
    cls=_EmitCommand,
    epilog=format_examples(
        "emit blur.py --inputs data.npz --target cuda:sm_90 > blur.cu",
        "emit blur.py --inputs data.npz --ir",
        "emit blur.py --inputs data.npz --recipe recipe.json --ir lowered",
    ),
)
def emit_source(
    file: File,
    args: Args = None,
    sizes: Sizes = None,
    inputs: Inputs = None,
    target: Annotated[
        str, typer.Option(help="cpu, cuda, or an architecture such as cpu:neon or cuda:sm_90.")
    ] = "cpu",
    recipe: Annotated[
        Path | None, typer.Option(metavar="RECIPE.json", help="By default, the best stored recipe.")
    ] = None,
    libraries: Libraries = None,
    stage: Annotated[
        str | None,
        typer.Option(
            "--ir",
            metavar="[STAGE]",
            help="Print the IR after STAGE: frontend, normalized, restructured, schedule, lowered "
            "or the name of a pass. By default normalized, or schedule with --recipe.",
        ),
    ] = None,
) -> None:
    """Print the generated source, or the intermediate representation (IR)."""
    with _open_kernel_request(file, args, sizes, inputs, target, libraries) as (client, body):
        body |= {"recipe": recipe and read_recipe(recipe)}
        if stage is None:
            print(client.emit(body)["source"], end="")
        else:
            print(client.emit_ir(body | {"stage": stage or None})["text"], end="")


@contextmanager
def _open_kernel_request(
    file: str,
    args: list[str] | None,
    sizes: list[str] | None,
    inputs: Path | None,
    target: str,
    libraries: str | None,
) -> Iterator[tuple[Client, Json]]:
    """Yield a client and the request body for the command's options, after any uploads."""
    from tilewright.kernel_handle import open_client_for_source, read_kernel_file

    with report_errors():
        path, _, function = file.rpartition(":")
        path_and_function = (
            (Path(path), function)
            if path
            and all(map(str.isidentifier, function.split(".", 1)))
            and not Path(file).exists()
            else (Path(file), None)
        )
        library_names = (libraries or "").replace(",", " ").split()
        body = {
            "libraries": None
            if libraries is None
            else [name for name in library_names if name != "none"],
            "arguments": _parse_arguments(args),
            "sizes": _parse_sizes(sizes),
            "target": target,
        }
        with open_client_for_source(kernel := read_kernel_file(*path_and_function)) as client:
            yield client, body | {"kernel": kernel, "data": inputs and client.upload(inputs)}


def _parse_assignments(options: list[str] | None, flag: str) -> dict[str, list[str]]:
    """Return the values that the `NAME=VALUE` options give each name."""
    values: dict[str, list[str]] = {}
    for option in options or []:
        name, _, value = map(str.strip, option.partition("="))
        if not (name and value):
            raise RequestError(f"{flag} takes NAME=VALUE, not `{option}`")
        values.setdefault(name, []).append(value)
    return values


def _parse_arguments(options: list[str] | None) -> Json:
    assignments = _parse_assignments(options, "--arg")
    if repeated := [name for name, texts in assignments.items() if len(texts) > 1]:
        raise RequestError(f"--arg gives `{repeated[0]}` twice")
    return {name: _parse_argument_option(name, text) for name, (text,) in assignments.items()}


def _parse_sizes(options: list[str] | None) -> Json:
    """Return a request's `sizes`. A repeated name has one value for each example."""
    assignments = _parse_assignments(options, "--size").items()
    return {name: texts if len(texts) > 1 else texts[0] for name, texts in assignments}


def _parse_argument_option(name: str, text: str) -> Any:
    """Convert the text of an `--arg` value to its entry in a request's `arguments`."""
    from tilewright.arguments import LITERAL, describe_argument

    if typed_match := re.fullmatch(r"(?:np\.)?(\w+)\((.+)\)", text):
        number = _parse_number(typed_match[2])
        return {
            "type": typed_match[1],
            "value": number if isinstance(number, int) else typed_match[2],
        }
    if (number := _parse_number(text)) is not None:
        return describe_argument(name, number)
    is_literal = text == "None" or text.startswith(("(", "'", '"'))
    return {"type": LITERAL, "value": text} if is_literal else text


def _parse_number(text: str) -> complex | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number_type in (int, float, complex):
        with suppress(ValueError):
            return number_type(text)
    return None
