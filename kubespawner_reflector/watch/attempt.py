"""The timers of one watch request, and how it ended."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from .failures import Cause, Failure
from .machine import WatchEnd


class WatchAttempt:
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.sent_at = time.monotonic()
        self.is_open = False
        self._interrupted: WatchEnd | None = None
        self._timers: list[asyncio.TimerHandle] = []

    def after(self, delay: float, call: Callable[..., None], *args: object) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(delay, call, *args))

    def cancel_timers(self) -> None:
        while self._timers:
            self._timers.pop().cancel()

    def interrupt(self, why: WatchEnd) -> None:
        if not self._interrupted and self.task.cancel():
            self._interrupted = why

    def outcome(self, failure: Failure | None, lifetime: int) -> tuple[WatchEnd, Failure | None]:
        if self._interrupted is WatchEnd.SILENT and not self.is_open:
            return WatchEnd.ERROR, Failure(Cause.TIMEOUT, "no answer in time")
        if self._interrupted:
            return self._interrupted, None
        if failure is None:
            on_time = time.monotonic() - self.sent_at >= lifetime
            return WatchEnd.TIMEOUT if on_time else WatchEnd.CLOSED, None
        if failure.cause is Cause.CONNECTION and self.is_open:
            return WatchEnd.CLOSED, None
        return WatchEnd.EXPIRED if failure.cause is Cause.EXPIRED else WatchEnd.ERROR, failure
