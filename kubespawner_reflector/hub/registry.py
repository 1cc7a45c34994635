"""The reflectors that all spawners share: started on demand, and stopped when unused."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

from ..errors import ReflectorError
from ..reflector import ResumingReflector
from ..watch.session import PerLoop
from ..watch.waiting import Tasks

#: A kind, and a namespace or None for all of them. KubeSpawner's own keys have this shape.
Key = tuple[str, str | None]

#: Published as the spawner's `reflectors`. The stock dict is left to stock spawners.
reflectors: dict[Key, ResumingReflector] = {}


class Registry:
    def __init__(self) -> None:
        #: Kinds whose `auto` scope has fallen back to one watch for each namespace.
        self.narrowed: set[str] = set()
        self._tasks = Tasks()
        self._hosted: dict[Key, Hosted] = {}
        for key, reflector in list(reflectors.items()):
            if reflector.first_load_future.get_loop().is_closed():
                del reflectors[key]

    def get(self, key: Key) -> Hosted | None:
        hosted = self._hosted.get(key)
        # Someone may have stopped the reflector, or removed it from `reflectors`.
        if hosted and hosted.is_alive and reflectors.get(key) is hosted.reflector:
            return hosted
        return None

    def use(self, key: Key, create: Callable[[], ResumingReflector], keep_last: bool) -> Hosted:
        """With `keep_last`, a kind's only reflector never idles out: it is the Hub's own."""
        hosted = self.get(key)
        if hosted is None:
            self.retire(key)
            hosted = self._hosted[key] = Hosted(create())
            reflectors[key] = hosted.reflector
            hosted.task = self._tasks.start(self._host(key, hosted, keep_last))
            hosted.task.add_done_callback(lambda _: self._drop(key, hosted))
        hosted.used_at = time.monotonic()
        return hosted

    def retire(self, key: Key) -> None:
        if hosted := self._hosted.get(key):
            self._drop(key, hosted)
            hosted.task.cancel()

    async def stop_all(self) -> None:
        self.narrowed.clear()
        await self._tasks.cancel_all()

    def _drop(self, key: Key, hosted: Hosted) -> None:
        if self._hosted.get(key) is hosted:
            del self._hosted[key]
        if reflectors.get(key) is hosted.reflector:
            del reflectors[key]
        hosted.reflector._driver.progress.notify()

    async def _host(self, key: Key, hosted: Hosted, keep_last: bool) -> None:
        reflector = hosted.reflector
        starting = self._tasks.start(_start(reflector))
        idle_seconds = (key[1] and reflector.idle_seconds) or math.inf
        try:
            while hosted.is_alive:
                is_last = keep_last and reflector._driver.source.shared.peers.count <= 1
                if reflector._driver.is_in_use or is_last:
                    hosted.used_at = time.monotonic()
                remaining = hosted.used_at + idle_seconds - time.monotonic()
                if remaining <= 0:
                    break
                await asyncio.wait(
                    [reflector.watch_task or starting],
                    timeout=remaining if remaining < math.inf else None,
                )
                if starting.done() and not reflector._is_running:
                    break
        finally:
            self._drop(key, hosted)
            starting.cancel()
            await reflector.stop()


async def _start(reflector: ResumingReflector) -> None:
    # After a refusal it keeps trying, and tells whoever needs it.
    with contextlib.suppress(ReflectorError):
        await reflector.start()


class Hosted:
    task: asyncio.Task[None]

    def __init__(self, reflector: ResumingReflector) -> None:
        self.reflector = reflector
        self.created_at = self.used_at = time.monotonic()

    @property
    def is_alive(self) -> bool:
        watch_task = self.reflector.watch_task
        return not (self.task.done() or (watch_task and watch_task.done()))

    async def until(self, condition: Callable[[], object], timeout: float) -> None:
        await self.reflector._driver.progress.until(
            lambda: condition() or not self.is_alive, timeout
        )


registries = PerLoop(Registry)
