"""Reports an overflow of a narrow integer scalar in a kernel, as NumPy's scalars do."""

import ctypes
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}/"


def add_overflow_reporting(call: Callable[..., Any], library: ctypes.CDLL) -> Callable[..., Any]:
    """Wrap `call` to report overflows. Return it unchanged if `library` checks for none."""
    try:
        message = ctypes.c_char_p.in_dll(library, "tw_warning")
    except ValueError:
        return call

    def call_and_report(*args: Any) -> Any:
        try:
            return call(*args)
        finally:
            if text := message.value:
                message.value = None
                _report_overflow(text.decode())

    return call_and_report


def _report_overflow(message: str) -> None:
    action = np.geterr()["over"]
    if action == "raise":
        raise FloatingPointError(message)
    if action != "ignore":
        warnings.warn(message, RuntimeWarning, skip_file_prefixes=(_PACKAGE_PREFIX,), stacklevel=2)
