"""Runs a command and cleans up after it. The arguments are `DIRECTORY... -- COMMAND`.

When the command exits, or standard input closes because the parent has exited, the supervisor kills
every descendant and removes the directories. Ray's agents would otherwise run for a minute.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from threading import Thread

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def supervise_command(command: Sequence[str], directories: Sequence[str]) -> int:
    """Run `command`, clean up, and return its exit status, which is at least 1."""
    # As a subreaper, this process adopts orphaned descendants, so it can find them.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    signal.signal(signal.SIGTERM, lambda *_: child.kill())

    def kill_on_parent_exit() -> None:
        os.read(0, 1)
        child.kill()

    Thread(target=kill_on_parent_exit, daemon=True).start()
    while (wait_result := os.wait())[0] != child.pid:
        pass
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            # psutil detects a reused process id.
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)
    return max(1, os.waitstatus_to_exitcode(wait_result[1]))


if __name__ == "__main__":
    separator_index = sys.argv.index("--")
    sys.exit(supervise_command(sys.argv[separator_index + 1 :], sys.argv[1:separator_index]))
