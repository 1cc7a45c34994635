"""One spawn: create the pod, know it by its uid, and wait for it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar, copy_context
from typing import Any

from jupyterhub.utils import maybe_future

from ..errors import ReflectorError
from ..watch import Absent, Engine, Object, Status, printable, unmet_labels
from .events import SpawnEvents
from .pod_state import Stage, read_pod
from .retries import Retries
from .server import Phase, Server
from .upstream import view

# A right that was only just granted, as by a hook, takes a moment to apply.
ATTEMPTS_AT_RIGHTS = 4
# The event that explains a failure comes by another watch, and may be a moment late.
EXPLANATION_PATIENCE = 0.2
WARNINGS_SHOWN = 3
REFUSAL_PATIENCE = 1.5

# Marks the tasks that a spawn runs in. Reflectors inherit it, so it must not lead to the spawner.
_mark: ContextVar[object] = ContextVar("spawn", default=None)


class PodLost(ReflectorError):
    """The pod will never be ready."""


class Spawn:
    def __init__(self, server: Server) -> None:
        self.events = SpawnEvents()
        self.ready_pod: Object | None = None
        #: Whether a request to create the pod may have taken effect.
        self.may_have_pod = False
        self.retries = Retries(server, REFUSAL_PATIENCE, is_urgent=True)
        self._server = server
        self._spawner = server.spawner
        self._mark = object()

    @property
    def is_caller(self) -> bool:
        """Whether the running code is part of this spawn."""
        return _mark.get() is self._mark

    def run(self, start: Callable[[], Any]) -> asyncio.Task[Any]:
        context = copy_context()
        context.run(_mark.set, self._mark)
        self._work: asyncio.Future[Any] = context.run(lambda: maybe_future(start()))
        self._work.add_done_callback(self._finish)
        self._server.spawn = self
        self._server.enter(Phase.STARTING)
        supervisor = asyncio.create_task(self._supervise(self._spawner.start_timeout))
        supervisor.add_done_callback(lambda _: self._work.cancel())
        return supervisor

    def _finish(self, work: asyncio.Future[Any]) -> None:
        if self._server.active_spawn is self:
            has_failed = work.cancelled() or work.exception()
            self._server.enter(Phase.FAILED if has_failed else Phase.RUNNING)

    async def _supervise(self, timeout: float) -> Any:
        await asyncio.wait([self._work], timeout=timeout)
        if not self._work.done():
            await self.abandon()
            raise asyncio.TimeoutError(
                f"pod {self._server.key} did not start in {timeout} seconds!"
            )
        if self._work.cancelled():
            raise ReflectorError("The server was stopped while starting.")
        return self._work.result()

    async def abandon(self) -> None:
        self._work.cancel()
        await asyncio.wait([self._work])

    async def create_pod(self, pod: Any, create: Callable[[], Awaitable[bool]]) -> bool:
        """Run KubeSpawner's `create`, and wait until the cache has this pod, not an earlier one."""
        server, key = self._server, self._server.key
        engine = await self._usable_pod_engine()
        if unmet := unmet_labels(engine.resource.selector.labels, pod.metadata.labels or {}):
            raise ReflectorError(
                f"Pod {key} would lack the label {', '.join(unmet)}, so the pod reflector would "
                "never see it. Add that to c.KubeSpawner.extra_labels, or correct "
                "c.ResumingPodReflector.labels."
            )
        if events := self._spawner.event_reflector:
            server.while_busy.enter_context(events.engine.keep_events_about(key))
        self.events.before_pod(events, key)
        server.pool.creations.tell(key)

        self.may_have_pod = True
        try:
            await self.retries.run(create)
        finally:
            self.may_have_pod = not self.retries.was_only_refused
        engine.note_write(key)
        if reply := self.retries.reply:
            uid, created = reply.metadata.uid, f"{reply.metadata.creation_timestamp:%FT%TZ}"
        elif isinstance(answer := await engine.confirm(key, urgent=True), dict):
            # A subclass has created it without `self.api`.
            uid, created = answer["metadata"]["uid"], answer["metadata"]["creationTimestamp"]
        else:
            raise ReflectorError(f"Cannot read pod {key} after creating it.")
        server.uid = uid
        self.events.follow_pod(key, uid, created)
        await self._wait_for_pod(lambda pod: True)
        return True

    async def wait_until_ready(self) -> bool:
        def is_ready(pod: Object) -> bool:
            _require_viable(pod)
            return self._spawner.is_pod_running(pod)

        self.ready_pod = await self._wait_for_pod(is_ready)
        return True

    async def _usable_pod_engine(self) -> Engine:
        """Don't create a pod that we could not follow."""
        for _ in range(ATTEMPTS_AT_RIGHTS):
            # Each call may fall back to the namespace's own reflector.
            reflector = await view.watch_pods(self._spawner)
            if await _proves_usable(reflector.engine) and reflector is self._spawner.pod_reflector:
                return reflector.engine
        raise ReflectorError(f"{reflector.engine.status.problem or 'Cannot follow the pod'}.")

    async def _wait_for_pod(self, condition: Callable[[Object], bool]) -> Object:
        """Wait until the cache has our own pod, and `condition` holds."""
        key, uid = self._server.key, self._server.uid
        engine = (await view.watch_pods(self._spawner)).engine
        try:
            async with aclosing(engine.follow(key)) as looks:
                async for cached, answer in looks:
                    if cached and cached["metadata"]["uid"] == uid and condition(cached):
                        return cached
                    if answer is Absent.GONE or engine.saw_deleted(key, uid):
                        raise PodLost("was deleted")
                    if not isinstance(answer, Absent):
                        _require_visible(answer, uid, engine)
        except PodLost as lost:
            raise ReflectorError(f"Pod {key} {lost} while starting.{await self._why()}") from None
        raise ReflectorError("The pod reflector was stopped.")

    async def _why(self) -> str:
        if self._spawner.event_reflector:
            await asyncio.sleep(EXPLANATION_PATIENCE)
        events = self.events.read(self._spawner.event_reflector)
        warnings = dict.fromkeys(printable(e["message"]) for e in events if e["type"] == "Warning")
        return f" Its warnings: {'; '.join(list(warnings)[-WARNINGS_SHOWN:])}" if warnings else ""


async def spawn_request(
    server: Server, request: Callable[[], Awaitable[Any]], is_question: bool = False
) -> Any:
    spawn = server.active_spawn
    return await (spawn.retries.run(request, is_question) if spawn else request())


async def _proves_usable(engine: Engine) -> bool:
    """Wait until it has listed and tried a watch, or is refused anew. An outage is waited out."""
    failures = engine.status.failure_count

    def is_usable(status: Status) -> bool:
        has_tried_watching = status.has_watched or status.failure is not None
        return status.is_synced and has_tried_watching and not status.refusal

    await engine.until(lambda s: is_usable(s) or (s.refusal and s.failure_count > failures))
    return is_usable(engine.status)


def _require_viable(pod: Object) -> None:
    state = read_pod(pod, time.time())
    if state.is_terminating:
        raise PodLost("was deleted")
    if state.stage is Stage.ENDED:
        raise PodLost(f"ended ({state.why.detail})" if state.why else "ended")


def _require_visible(pod: Object, uid: str | None, engine: Engine) -> None:
    """A GET has found a pod of our name. Can the cache ever show it as ours?"""
    state, selector = read_pod(pod, time.time()), engine.resource.selector
    if state.uid != uid:
        raise PodLost("was replaced by another of the same name")
    if unmet := unmet_labels(selector.labels, pod["metadata"].get("labels") or {}):
        raise PodLost(f"lost the label {', '.join(unmet)}")
    # Fields such as spec.nodeName are filled in as the pod starts.
    if state.stage is not Stage.STARTING and not selector.matches(pod):
        raise PodLost(f"did not match the fields {selector.params()['fieldSelector']}")
