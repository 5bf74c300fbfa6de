"""Parses `/proc/cpuinfo`."""

from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

_CPU_INFO_PATH = Path("/proc/cpuinfo")


class CpuInfo(NamedTuple):
    """The fields of `/proc/cpuinfo` by name, and the instruction-set features that they list."""

    fields: dict[str, str]
    features: list[str]


def read_cpu_info(*, first_cpu_only: bool) -> CpuInfo:
    """Return the last CPU's value of each field, or the first's, which is faster to read.

    The two differ on a processor with several kinds of cores.
    """
    with _CPU_INFO_PATH.open() as file:
        lines = takewhile(str.strip, file) if first_cpu_only else file
        pairs = (line.partition(":") for line in lines)
        fields = {name.strip(): value.strip() for name, _, value in pairs}
    # x86 lists `flags`, and Arm lists `Features`.
    return CpuInfo(fields, fields.get("flags", fields.get("Features", "")).split())
