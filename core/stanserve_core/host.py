"""What this machine, or this container's share of it, can do."""

import ctypes
import os
import signal
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def _cgroup_values(name: str, controller: str = "") -> Iterator[str]:
    """The contents of a control file in this process's cgroup and in each one above it."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                if (file := _CGROUPS / controller / group / name).exists():
                    yield file.read_text()


def usable_cores() -> int:
    quotas = [tuple(text.split()) for text in _cgroup_values("cpu.max")]
    quotas += zip(_cgroup_values("cpu.cfs_quota_us", "cpu"), _cgroup_values("cpu.cfs_period_us", "cpu"), strict=True)
    shares = [int(quota) // int(period) for quota, period in quotas if quota.strip().isdigit()]
    return max(1, min([len(os.sched_getaffinity(0)), *shares]))


def usable_memory() -> int:
    limits = [*_cgroup_values("memory.max"), *_cgroup_values("memory.limit_in_bytes", "memory")]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.strip().isdigit())])


def cpu_identity() -> str:
    """Differs between any two processors for which a native build could differ."""
    telling = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    return "\n".join(line for line in first.splitlines() if line.split(":")[0].strip() in telling)


def boot_id() -> str:
    """The same for all containers on one running kernel, and for no other host."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def die_with(parent: int) -> None:
    """Have the kernel kill this process when its parent ends, however it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def release_memory() -> None:
    """Give the system what has been freed in the middle of the heap. That takes a millisecond or more."""
    ctypes.CDLL(None).malloc_trim(0)


def tune_allocator(largest: int, spare: int) -> None:
    """Have the C library reuse blocks up to `largest` bytes, and keep up to `spare` bytes free, in one heap.

    By default it raises both limits as large arrays are freed, and keeps that much for each thread.
    """
    for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_THRESHOLD, largest), (_M_TRIM_THRESHOLD, spare)):
        ctypes.CDLL(None).mallopt(option, value)
