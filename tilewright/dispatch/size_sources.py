"""Converts between a request's sizes by parameter and a flat mapping by source."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilewright.arguments import ARRAY_TYPES
from tilewright.json_types import Json


class SizeSource(NamedTuple):
    """The integer argument `name` or, with an `axis`, that axis of the array argument `name`."""

    name: str
    axis: int | None = None

    def __str__(self) -> str:
        return self.name if self.axis is None else f"{self.name}.shape[{self.axis}]"


type Sizes = dict[SizeSource, int]


def read_sizes(arguments: Mapping[str, Any]) -> Sizes:
    """Return the size of each axis and the value of each integer in `arguments`."""
    return parse_sizes(
        {
            name: list(value.shape) if type(value) in ARRAY_TYPES else int(value)
            for name, value in arguments.items()
            if type(value) in (*ARRAY_TYPES, int) or isinstance(value, np.integer)
        }
    )


def parse_sizes(document: Json) -> Sizes:
    """Flatten `document`, which has the form of `runtime_sizes`. Null entries are omitted."""
    return {
        SizeSource(name, axis): size
        for name, entry in document.items()
        for axis, size in (enumerate(entry) if isinstance(entry, list) else [(None, entry)])
        if size is not None
    }


def format_runtime_sizes(hints: Sizes, arguments: Mapping[str, Any]) -> Json:
    """Return a request's `runtime_sizes` for the sources in `hints`."""
    hinted_names = {source.name for source in hints}
    return {
        name: [hints.get(SizeSource(name, axis)) for axis in range(value.ndim)]
        if type(value) in ARRAY_TYPES
        else hints[SizeSource(name)]
        for name, value in arguments.items()
        if name in hinted_names
    }
