"""Simulated hosts, which share the file system but not hostnames, process ids or networks."""

import os
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.helpers.compilation import ROOT

NAMESPACES = ["--uts", "--pid", "--net", "--mount"]


class Host:
    """A set of namespaces in which commands can be run."""

    def __init__(self, init_process):
        self._init_process = init_process

    def start_python(self, *arguments):
        nsenter_command = ["nsenter", f"--target={self._init_process.pid}", "--user", *NAMESPACES]
        return subprocess.Popen(
            [
                *nsenter_command,
                "--preserve-credentials",
                sys.executable,
                "-P",
                *map(str, arguments),
            ],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_python(self, *arguments, expected_status=0):
        """Return the standard output, or the standard error of an expected failure."""
        with self.start_python(*arguments) as process:
            stdout, stderr = process.communicate(timeout=180)
        assert process.returncode == expected_status, stderr
        return stderr if expected_status else stdout

    def run_tilewright(self, *arguments, **options):
        return self.run_python("-m", "tilewright", *arguments, **options)


@contextmanager
def boot_host(hostname, setup_command="true"):
    """Yield a `Host`. On exit all its processes are killed, as by a power failure."""
    script = f"hostname {hostname} && ip link set lo up && {setup_command} && echo ready && read _"
    command = ["unshare", "--map-root-user", *NAMESPACES, "--fork", "--mount-proc"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "bash", "-c", script], **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        (init_process,) = psutil.Process(process.pid).children()
        yield Host(init_process)
