"""Finds the system's C compiler."""

import os
import shlex
import shutil


class CompilerNotFoundError(Exception):
    """No C compiler is installed, or `$CC` names a missing one."""


def find_c_compiler() -> list[str]:
    """Return the command in `$CC`, or else the first of gcc, clang and cc on the PATH."""
    if command := shlex.split(os.environ.get("CC", "")):
        if not shutil.which(command[0]):
            raise CompilerNotFoundError(
                f"the C compiler `{command[0]}`, named by CC, was not found"
            )
        return command
    if path := next(filter(None, map(shutil.which, ("gcc", "clang", "cc"))), None):
        return [path]
    raise CompilerNotFoundError(
        "no C compiler was found: install gcc or clang (on Debian and Ubuntu, "
        "`apt install build-essential`), or name one in CC"
    )
