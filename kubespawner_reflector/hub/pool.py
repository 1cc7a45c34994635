"""The reflectors that all spawners share: started on demand, and stopped when unused."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable

from ..errors import ReflectorError
from ..reflector import ResumingReflector
from ..watch import Listeners, Signal, Tasks

#: A kind, and a namespace or None for all of them. KubeSpawner's own keys have this shape.
Key = tuple[str, str | None]

#: Published as the spawner's `reflectors`. The stock dict is left to stock spawners.
reflectors: dict[Key, ResumingReflector] = {}


class Registry:
    def __init__(self) -> None:
        #: Kinds whose `auto` scope has fallen back to one watch for each namespace.
        self.narrowed: set[str] = set()
        #: Told just before a spawn creates a pod, which voids what was decided about its name.
        self.creations = Listeners()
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
            hosted = self._hosted[key] = Hosted(create(), self._tasks, keep_last)
            reflectors[key] = hosted.reflector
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


class Hosted:
    """Runs a reflector until it goes unused."""

    def __init__(self, reflector: ResumingReflector, tasks: Tasks, keep_last: bool) -> None:
        self.reflector = reflector
        self.created_at = self.used_at = time.monotonic()
        #: True until the first list has ended, failed or stalled. `warmed_up` is then notified.
        self.is_warming_up = True
        self.warmed_up = Signal()
        self._is_leaving = False
        self._starting = tasks.start(self._start())
        tasks.start(reflector.engine.until_first_list()).add_done_callback(self._end_warm_up)
        self.task = tasks.start(self._stay_while_used(keep_last))

    @property
    def is_alive(self) -> bool:
        is_running = self.reflector.engine.status.is_running
        return not self._is_leaving and (is_running or not self._starting.done())

    async def _start(self) -> None:
        # After a refusal it keeps trying, and tells whoever needs it.
        with contextlib.suppress(ReflectorError):
            await self.reflector.start()

    def _end_warm_up(self, task: object) -> None:
        self.is_warming_up = False
        self.warmed_up.notify()

    async def _stay_while_used(self, keep_last: bool) -> None:
        reflector, engine = self.reflector, self.reflector.engine
        idle_seconds = math.inf if reflector.omit_namespace else reflector.idle_seconds or math.inf
        try:
            while self.is_alive:
                is_kept = keep_last and sum(kind == reflector.kind for kind, _ in reflectors) <= 1
                if is_kept or engine.is_in_use or self.is_warming_up:
                    self.used_at = time.monotonic()
                if (remaining := self.used_at + idle_seconds - time.monotonic()) <= 0:
                    break
                await engine.until(lambda _: False, remaining)
        finally:
            self._is_leaving = True
            self._starting.cancel()
            await reflector.stop()
