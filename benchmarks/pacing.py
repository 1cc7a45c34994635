"""Do something at a fixed rate in the background, and time it."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .report import Figures


@dataclass(frozen=True)
class Call:
    """Times are by the wall clock, like those of the audit log."""

    due: float
    ended: float
    result: Any


@contextmanager
def at_rate(per_second: float, job: Callable[[int], Any], total: int = 0) -> Iterator[list[Call]]:
    """Call `job` with 0, 1, 2 and so on. The list is filled when the block ends.

    With a `total`, the end of the block waits for that many calls.
    A slow call does not put off the next, so a stall counts against every call that it delays.
    """
    futures: list[Future[Call]] = []
    done = threading.Event()

    def call(number: int, due: float) -> Call:
        result = job(number)
        return Call(due, time.time(), result)

    def schedule() -> None:
        began = time.time()
        while not done.wait((due := began + len(futures) / per_second) - time.time()):
            futures.append(pool.submit(call, len(futures), due))
            if len(futures) == total:
                return

    calls: list[Call] = []
    with ThreadPoolExecutor(256) as pool:
        scheduler = pool.submit(schedule)
        try:
            yield calls
            if total:
                scheduler.result()
        finally:
            done.set()
            scheduler.result()
    calls += [future.result() for future in futures]


def latencies(calls: Sequence[Call]) -> Figures:
    times = [call.ended - call.due for call in calls]
    return {
        "median": statistics.median(times),
        "p99": statistics.quantiles(times, n=100, method="inclusive")[-1],
        "worst": max(times),
    }
