"""Tests of how a compiler process is stopped."""

from threading import Event

import pytest

from tests.helpers.compilation import HOST_TARGET
from workers.compilation.toolchain import BuildError, build_library

SOURCE = "int get_answer(void) { return 42; }"


def test_build_error_distinguishes_timeout_from_interruption(tmp_path):
    arguments = SOURCE, tmp_path / "kernel.so", HOST_TARGET.architecture
    with pytest.raises(BuildError, match="ran for more than 0 s"):
        build_library(*arguments, timeout_seconds=0)
    (stop_event := Event()).set()
    with pytest.raises(BuildError, match="interrupted"):
        build_library(*arguments, stop_event=stop_event)
