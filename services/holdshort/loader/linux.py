"""What Linux lets an unprivileged process learn about its children, and do to them."""

import contextlib
import os
import resource
import sys
from collections.abc import Collection
from pathlib import Path

CAN_MEASURE = Path("/proc/self/statm").exists()


def private_bytes(pid: int) -> int:
    """Resident memory, less the program's file, which all copies share. 0 once it has ended."""
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:  # noqa: PTH123 - much quicker
            _, resident, shared, *_ = file.read(256).split()
    except (OSError, ValueError):
        return 0
    return (int(resident) - int(shared)) * resource.getpagesize()


def limit_memory(pid: int, limit: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_DATA, (limit, limit))


def lower_priority(pid: int) -> None:
    """This cannot be undone."""
    for thread in _threads(pid):
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread, 10)


def cores() -> list[int]:
    """Those that this process may use."""
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def keep_on(pid: int, cores: Collection[int]) -> None:
    if sys.platform == "linux":
        for thread in _threads(pid):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, cores)


def _threads(pid: int) -> list[int]:
    try:
        return [int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()]
    except OSError:
        return [pid]
