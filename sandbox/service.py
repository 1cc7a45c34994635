"""What the sandbox's parts share: a lifecycle, waiting, and a private event loop."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from typing import Any, TypeVar

T = TypeVar("T")
S = TypeVar("S", bound="Service")


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}")
        time.sleep(0.05)
    return value


class Service:
    """Something to start and stop, by hand or with `with`. A failed start undoes itself."""

    _cleanup: ExitStack | None = None

    def _start(self, cleanup: ExitStack) -> None:
        """Start, and leave on `cleanup` whatever stopping takes."""
        raise NotImplementedError

    def start(self: S) -> S:
        if self._cleanup is None:
            with ExitStack() as cleanup:
                self._start(cleanup)
                self._cleanup = cleanup.pop_all()
        return self

    def stop(self) -> None:
        cleanup, self._cleanup = self._cleanup, None
        if cleanup is not None:
            cleanup.close()

    def __enter__(self: S) -> S:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


class LoopThread(Service):
    """An event loop in its own thread, which callers can neither block nor cancel by accident."""

    def __init__(self, name: str) -> None:
        self._name = name

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _start(self, cleanup: ExitStack) -> None:
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, name=self._name, daemon=True)
        thread.start()
        cleanup.callback(self._loop.close)
        cleanup.callback(thread.join)
        cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        cleanup.callback(lambda: self.run(self._wind_down()))

    async def _wind_down(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._loop.shutdown_asyncgens()
        await self._loop.shutdown_default_executor()
