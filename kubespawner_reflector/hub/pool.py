"""The reflectors that all spawners share: started on demand, and stopped when unused."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

from ..errors import ReflectorError
from ..reflector import ResumingReflector
from ..watch import FailureType, Gate, Listeners, Signal, Tasks

T = TypeVar("T")

RETRIES_PER_SECOND = 10

#: A kind, and a namespace or None for all of them. KubeSpawner's own keys have this shape.
Key = tuple[str, str | None]

#: Published as the spawner's `reflectors`, which KubeSpawner makes an attribute of the class.
reflectors: dict[Key, ResumingReflector] = {}


class Pool:
    def __init__(self) -> None:
        #: Kinds whose `auto` scope has fallen back to one watch for each namespace.
        self.narrowed: set[str] = set()
        #: Told just before a spawn creates a pod, which voids what was decided about its name.
        self.creations = Listeners()
        #: Requests that failed queue here, so that a returning API server meets no stampede.
        self.retries = Gate(rate=RETRIES_PER_SECOND, burst=RETRIES_PER_SECOND / 2)
        self._tasks = Tasks()
        self._members: dict[Key, Member] = {}
        for key, reflector in list(reflectors.items()):
            if reflector.first_load_future.get_loop().is_closed():
                del reflectors[key]

    def start(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a job until the pool stops, as no part of the caller's spawn or request."""
        return Context().run(self._tasks.start, job)

    def get(self, key: Key) -> Member | None:
        """Asking for a reflector keeps it from going idle."""
        member = self._members.get(key)
        # Someone may have stopped the reflector, or removed it from `reflectors`.
        if member and member.is_alive and reflectors.get(key) is member.reflector:
            member.used_at = time.monotonic()
            return member
        return None

    def working(self, key: Key) -> ResumingReflector | None:
        """The reflector, if nobody need wait for it. Every poll asks this twice."""
        member = self.get(key)
        return member.reflector if member and member.reflector.engine.is_working else None

    def add(
        self, key: Key, reflector: ResumingReflector, has_users: Callable[[], bool], keep_last: bool
    ) -> Member:
        """With `keep_last`, a kind's only reflector never goes idle: it is the Hub's own."""

        def is_needed() -> bool:
            return (keep_last and sum(k[0] == key[0] for k in self._members) == 1) or has_users()

        self.retire(key)
        member = self._members[key] = Member(reflector, self, is_needed)
        reflectors[key] = reflector
        member.task.add_done_callback(lambda _: self._drop(key, member))
        return member

    def narrow(self, wide: Member, narrow: Member) -> Member:
        """Choose between a forbidden cluster-wide reflector and that of one namespace.

        The fallback lasts only if the namespace works, since a 403 for everything may pass.
        """
        reflector, kind = narrow.reflector, narrow.reflector.kind
        if reflector.engine.status.is_synced and kind not in self.narrowed:
            if not wide.was_never_allowed:
                return wide
            reflector.log.warning(
                "Falling back to one watch of %s for each namespace. To choose that, set "
                'c.%s.watch_scope = "namespace". Otherwise: %s, and restart the Hub.',
                kind,
                type(reflector).__name__,
                wide.reflector.engine.status.refusal,
            )
            self.narrowed.add(kind)
            self.retire((kind, None))
        return narrow

    async def stop_all(self) -> None:
        self.narrowed.clear()
        await self._tasks.cancel_all()

    def retire(self, key: Key) -> None:
        if member := self._members.get(key):
            self._drop(key, member)
            member.task.cancel()

    def _drop(self, key: Key, member: Member) -> None:
        if self._members.get(key) is member:
            del self._members[key]
        if reflectors.get(key) is member.reflector:
            del reflectors[key]


class Member:
    """One reflector in the pool."""

    def __init__(
        self, reflector: ResumingReflector, pool: Pool, is_needed: Callable[[], bool]
    ) -> None:
        self.reflector = reflector
        self._created_at = self.used_at = time.monotonic()
        self._is_leaving = False
        self._starting = pool.start(self._start())
        self._first_list = pool.start(reflector.engine.until_first_list())
        # A starting Hub has thousands of polls waiting, and a Signal wakes them in batches.
        self._first_list_ended = Signal()
        self._first_list.add_done_callback(lambda _: self._first_list_ended.notify())
        self.task = pool.start(self._run_until_idle(is_needed))

    @property
    def is_alive(self) -> bool:
        is_running = self.reflector.engine.is_running
        return not self._is_leaving and (is_running or not self._starting.done())

    @property
    def was_never_allowed(self) -> bool:
        status = self.reflector.engine.status
        is_forbidden = status.failure is not None and status.failure.type is FailureType.FORBIDDEN
        return is_forbidden and not status.has_watched

    def first_list(self) -> asyncio.Future[None] | None:
        """A future for when the first list has ended, failed or stalled. None after that."""
        return None if self._first_list.done() else self._first_list_ended.next()

    async def wait_for_first_list(self, patience: float) -> None:
        """`patience` runs from the reflector's start, so later callers do not wait again."""
        left = self._created_at + patience - time.monotonic()
        if left > 0 and not self._first_list.done():
            await self._first_list_ended.wait(left)

    async def _start(self) -> None:
        # After a refusal it keeps trying, and tells whoever needs it.
        with contextlib.suppress(ReflectorError):
            await self.reflector.start()

    async def _run_until_idle(self, is_needed: Callable[[], bool]) -> None:
        reflector, engine = self.reflector, self.reflector.engine
        idle_seconds = math.inf if reflector.omit_namespace else reflector.idle_seconds or math.inf
        try:
            while self.is_alive:
                if engine.is_in_use or not self._first_list.done() or is_needed():
                    self.used_at = time.monotonic()
                if (remaining := self.used_at + idle_seconds - time.monotonic()) <= 0:
                    break
                await engine.until(lambda status: not self.is_alive, remaining)
        finally:
            self._is_leaving = True
            self._starting.cancel()
            await reflector.stop()
