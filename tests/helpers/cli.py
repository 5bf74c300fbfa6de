"""Runs the command line interface in the test process."""

from typer.testing import CliRunner

from tilewright.cli import app

MATMUL_OPTIONS = [
    "--arg",
    "A=float32[M, K]",
    "--arg",
    "B=float32[K,N]",
    "--size=M=21",
    "--size=K=22",
    "--size=N=23",
]


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
