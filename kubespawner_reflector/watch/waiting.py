"""Ways to wait, and to let others run, that asyncio lacks.

None uses `asyncio.wait_for`, which before Python 3.12 can swallow a cancellation.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

# The longest that we work before letting the rest of the Hub run.
TIME_SLICE = 0.004
# A Hub that starts has every server's poll waiting on the first list.
WAKE_BATCH = 64


def now() -> float:
    """The engine's only clock is the event loop's, so a test can run it in virtual time."""
    return asyncio.get_running_loop().time()


class Pacer:
    """Goes by real time, because it limits the use of the CPU."""

    def __init__(self) -> None:
        self._pause_at = time.monotonic() + TIME_SLICE

    async def pace(self) -> None:
        if time.monotonic() >= self._pause_at:
            await asyncio.sleep(0)
            self._pause_at = time.monotonic() + TIME_SLICE


class Signal:
    """Wakes whoever waits, a batch at a time. One waiter's cancellation touches no other."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    def notify(self) -> None:
        if self._waiters:
            waiters, self._waiters = list(reversed(self._waiters)), {}
            _wake(waiters)

    def next(self) -> asyncio.Future[None]:
        """A future for the next `notify`. Lighter than `wait`, which matters to a crowd."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[future] = None
        return future

    async def wait(self, timeout: float = math.inf) -> None:
        """Return at the next `notify`, or after `timeout`."""
        future = self.next()
        loop = future.get_loop()
        timer = loop.call_later(timeout, _wake, [future]) if timeout < math.inf else None
        try:
            await future
        finally:
            self._waiters.pop(future, None)
            if timer:
                timer.cancel()

    async def until(self, condition: Callable[[], object], timeout: float = math.inf) -> bool:
        deadline = now() + timeout
        while not condition():
            remaining = deadline - now()
            if remaining <= 0:
                return False
            await self.wait(remaining)
        return True


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for _ in range(min(WAKE_BATCH, len(waiters))):
        if not (future := waiters.pop()).done():
            future.set_result(None)
    if waiters:
        waiters[0].get_loop().call_soon(_wake, waiters)


class Listener:
    """A signal that is remembered, so that none is lost between two waits."""

    def __init__(self) -> None:
        self.heard = False
        self._signal = Signal()

    def tell(self) -> None:
        self.heard = True
        self._signal.notify()

    async def wait(self, timeout: float = math.inf) -> bool:
        """Wait for a `tell` that no earlier wait has reported. Returns whether there was one."""
        heard = await self._signal.until(lambda: self.heard, timeout)
        self.heard = False
        return heard


class Listeners:
    def __init__(self) -> None:
        self._by_key: dict[str, set[Listener]] = {}

    @contextmanager
    def listen(self, key: str) -> Iterator[Listener]:
        listener = Listener()
        self._by_key.setdefault(key, set()).add(listener)
        try:
            yield listener
        finally:
            self._by_key[key].discard(listener)
            if not self._by_key[key]:
                del self._by_key[key]

    def tell(self, key: str) -> None:
        for listener in self._by_key.get(key, ()):
            listener.tell()

    def tell_all(self) -> None:
        for key in self._by_key:
            self.tell(key)


class Tasks:
    """Background tasks that end with their owner."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def cancel_all(self) -> None:
        while pending := [task for task in self._tasks if not task.done()]:
            self.cancel()
            await asyncio.wait(pending)
