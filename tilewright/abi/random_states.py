"""Converts the state of a bit generator to and from the array of words that a kernel takes.

Exported loaders embed this file. It must import only the standard library and NumPy.
"""

from typing import Any

import numpy as np

# By bit generator: the fields of its state, in order, each with its count of 64-bit words.
_PCG_FIELDS = {"has_uint32": 1, "uinteger": 1, "state": 2, "inc": 2}
STATE_FIELDS = {
    "PCG64": _PCG_FIELDS,
    "PCG64DXSM": _PCG_FIELDS,
    "SFC64": {"has_uint32": 1, "uinteger": 1, "state": 4},
    "Philox": {
        "has_uint32": 1,
        "uinteger": 1,
        "buffer_pos": 1,
        "buffer": 4,
        "counter": 4,
        "key": 2,
    },
    "MT19937": {"pos": 1, "key": 624},
}
_OUTER_FIELDS = ("has_uint32", "uinteger", "buffer_pos", "buffer")


def is_bit_generator_type(owner: type) -> bool:
    """Return whether `owner` is one of NumPy's bit generators, without importing `np.random`."""
    return owner.__name__ in STATE_FIELDS and owner.__module__.startswith("numpy.random.")


def read_state_words(bit_generator: Any) -> Any:
    """Return the state of `bit_generator` as a new array of uint64. Low words come first."""
    state = bit_generator.state
    content = bytearray()
    for name, word_count in STATE_FIELDS[state["bit_generator"]].items():
        value = (state if name in _OUTER_FIELDS else state["state"])[name]
        if isinstance(value, int):
            content += value.to_bytes(8 * word_count, "little")
        else:
            content += value.astype(np.uint64).tobytes()
    return np.frombuffer(content, np.uint64)


def write_state_words(bit_generator: Any, words: Any) -> None:
    """Set the state of `bit_generator` to `words`."""
    kind, start = type(bit_generator).__name__, 0
    state: dict[str, Any] = {"bit_generator": kind, "state": {}}
    fields = STATE_FIELDS[kind]
    for name, word_count in fields.items():
        value = words[start : start + word_count]
        if word_count == 1 or fields is _PCG_FIELDS:
            value = int.from_bytes(value.tobytes(), "little")
        (state if name in _OUTER_FIELDS else state["state"])[name] = value
        start += word_count
    bit_generator.state = state
