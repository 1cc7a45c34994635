"""What processes use, as the kernel counts it."""

import resource
import time
from collections.abc import Mapping

import psutil


def cpu_shares(pids: Mapping[str, int], seconds: float) -> dict[str, float]:
    """Wait, and return the share of one core that each process used meanwhile."""
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    time.sleep(seconds)
    return {name: (cpu_seconds(pid) - before[name]) / seconds for name, pid in pids.items()}


def resident_memory(pid: int) -> int:
    return psutil.Process(pid).memory_info().rss


def allow_many_sockets() -> None:
    """A socket for each server or namespace needs more than the usual limit of 1,024 files."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
