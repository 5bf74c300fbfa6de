"""The `tilewright` command. Its exit status is 0 on success, 1 on failure, 2 on invalid input.

Commands import slow modules lazily, so that `--help` is fast.
"""

import typer

from tilewright.cli import jobs, kernels, service

app = typer.Typer(
    help="Turn a Python array kernel or an ONNX model into fast, verified native code.",
    epilog="""\b
Examples:
  tilewright tune blur.py --arg 'image=float32[2000, 2000]' --seconds 10
  tilewright export JOB out
  tilewright dashboard""",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (kernels, jobs, service):
    app.add_typer(group.commands)
