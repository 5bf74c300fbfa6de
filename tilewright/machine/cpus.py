"""Counts the CPUs that this process may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CPU_DIRECTORY = Path("/sys/devices/system/cpu")
# By file system type: the files that hold a cgroup's CPU quota and its period, in that order.
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def count_usable_cores() -> int:
    """Return the physical cores within the affinity mask and the quota.

    A second hardware thread on a core adds no vector units.
    """
    paths = (
        CPU_DIRECTORY / f"cpu{cpu}/topology/thread_siblings_list" for cpu in os.sched_getaffinity(0)
    )
    core_count = len({path.read_text() if path.exists() else path for path in paths})
    return min(core_count, read_cpu_quota() or core_count)


@contextmanager
def allow_all_cpus() -> Iterator[None]:
    """Widen this thread's affinity mask to its cpuset, for the processes that it starts."""
    original_mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    try:
        yield
    finally:
        os.sched_setaffinity(0, original_mask)


def read_cpu_quota(process_directory: Path = Path("/proc/self")) -> int | None:
    """Return the whole CPUs that the process's cgroups and their ancestors allow, or None."""
    quotas = []
    for directory, file_names in _list_cgroups(process_directory):
        # An unlimited cgroup has no such files, or the quota `max` or -1.
        with suppress(OSError, ValueError):
            text = " ".join((directory / name).read_text() for name in file_names)
            quota, period = map(int, text.split())
            quotas += [max(1, quota // period)] if quota > 0 else []
    return min(quotas, default=None)


def _list_cgroups(process_directory: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield each mounted cgroup that limits the process's CPU time, with its quota files."""
    cgroup_paths = {}
    with suppress(FileNotFoundError):
        for line in (process_directory / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                cgroup_paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in os.fsdecode((process_directory / "mountinfo").read_bytes()).splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        if (file_system := file_system_fields.partition(" ")[0]) in cgroup_paths:
            root, mount_point = mount_fields.split()[3:5]
            cgroup = cgroup_paths[file_system]
            for ancestor in (cgroup, *cgroup.parents):
                if ancestor.is_relative_to(root):
                    yield mount_point / ancestor.relative_to(root), _QUOTA_FILES[file_system]
