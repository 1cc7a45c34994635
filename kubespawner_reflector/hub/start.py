"""One spawn: create the pod, know it by its uid, wait for it, and say why if it fails."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar, copy_context
from typing import Any

from jupyterhub.utils import maybe_future

from ..errors import ReflectorError
from ..runtime import shared
from ..watch import Absent, Engine, Failure, Object, Status, failure_of, unmet_labels
from . import report
from .causes import refined
from .events import SpawnEvents
from .monitor import Monitor
from .pod_state import Stage
from .reasons import Reason, Why
from .retries import Retries
from .server import Phase, Server
from .upstream import view
from .upstream.spawn_errors import HubAttempt, SpawnFailed, SpawnRefused, SpawnTimedOut

# When the Hub's own start_timeout fires, the user gets an empty message. So we are just ahead.
TIMEOUT_LEAD = 0.5
LOOK_SECONDS = 0.25
# A right that was only just granted, as by a hook, takes a moment to apply.
ATTEMPTS_AT_RIGHTS = 4
RIGHTS_PATIENCE = 1.5

# Marks the tasks that a spawn runs in. Connections inherit it, so it must not lead to the spawner.
_mark: ContextVar[object] = ContextVar("spawn", default=None)


class CannotStart(ReflectorError):
    """Passes through a site's overrides. The Hub gets a SpawnFailed in its place."""

    def __init__(self, why: Why) -> None:
        super().__init__(why.for_user)
        self.why = why


class Spawn:
    def __init__(self, server: Server) -> None:
        self.events = SpawnEvents()
        self.ready_pod: Object | None = None
        #: Whether a request to create the pod may have taken effect.
        self.may_have_pod = False
        self.retries = Retries(server, RIGHTS_PATIENCE, is_urgent=True)
        self._server = server
        self._spawner = server.spawner
        self._attempt = HubAttempt(server.spawner)
        self._began, self._hub_timeout = time.monotonic(), server.spawner.start_timeout
        self._mark = object()
        self._secrets: list[str] = []

    @property
    def is_caller(self) -> bool:
        """Whether the running code is part of this spawn."""
        return _mark.get() is self._mark

    @property
    def outage(self) -> Failure | None:
        """Why the spawn cannot go on, if that is for want of the API server."""
        reflector = self._spawner.pod_reflector
        failure = reflector.engine.status.failure if reflector else None
        is_out = failure and not (failure.is_routine or failure.needs_operator)
        return self.retries.outage or (failure if is_out else None)

    # Supervision

    def run(self, start: Callable[[], Any]) -> asyncio.Task[Any]:
        context = copy_context()
        context.run(_mark.set, self._mark)
        self._work: asyncio.Future[Any] = context.run(lambda: maybe_future(start()))
        self._work.add_done_callback(self._finish)
        self._server.spawn = self
        self._server.enter(Phase.STARTING)
        supervisor = asyncio.create_task(self._supervise())
        supervisor.add_done_callback(lambda _: self._work.cancel())
        return supervisor

    async def abandon(self) -> None:
        self._work.cancel()
        await asyncio.wait([self._work])

    def explain_late_failure(self, why: Why) -> None:
        """For a pod that was ready, and went down before the Hub's HTTP check had passed."""
        log, key = self._spawner.log, self._server.key
        self._attempt.explain(why.for_user, False, lambda: report.failed_to_start(log, key, why))

    def _finish(self, work: asyncio.Future[Any]) -> None:
        if self._server.active_spawn is not self:
            return
        if work.cancelled() or work.exception():
            self._server.enter(Phase.FAILED)
        else:
            self.ready_pod = None
            self._server.enter(Phase.RUNNING)
            shared(Monitor).add(self._server)

    async def _supervise(self) -> Any:
        try:
            why = await self._wait_for_work()
        except asyncio.CancelledError:
            if self._seconds_left <= 0:  # the loop was so busy that the Hub's timeout came first
                self._report(self._why_late())
            raise
        if why:
            message = self._report(why)
            await self.abandon()
            raise SpawnTimedOut(message)
        if self._work.cancelled():
            raise SpawnFailed(self._report(Why(Reason.STOPPED)))
        error = self._work.exception()
        if isinstance(error, CannotStart):
            raise SpawnFailed(self._report(error.why))
        if error and error is self.retries.refusal:
            raise SpawnRefused(self._report(self._why_refused(error)), error)
        # KubeSpawner's own wait, in a site's copy of it, ends up to a tenth early.
        is_late = self._seconds_left <= self._timeout / 10
        if isinstance(error, asyncio.TimeoutError) and is_late and (why := self._why_waiting()):
            raise SpawnTimedOut(self._report(why))
        if error:  # such as from a site's hook. The Hub logs it and counts it
            report.SPAWN_FAILURES.labels(Reason.UNKNOWN.value).inc()
        return self._work.result()

    @property
    def _timeout(self) -> float:
        # A profile may change the option once the Hub has read it.
        return min(self._hub_timeout, self._spawner.start_timeout)

    @property
    def _seconds_left(self) -> float:
        lead = min(TIMEOUT_LEAD, self._timeout / 10)
        return self._began + self._timeout - lead - time.monotonic()

    async def _wait_for_work(self) -> Why | None:
        """Returns why to give up, if the work does not end in time."""
        since: dict[Reason, float] = {}
        while True:
            await asyncio.wait([self._work], timeout=max(0, min(self._seconds_left, LOOK_SECONDS)))
            # An older Hub answers its own timeout with a stop, which cancels the work.
            if self._seconds_left <= 0 and (self._work.cancelled() or not self._work.done()):
                return self._why_late()
            if self._work.done():
                return None
            limits = view.spawn_limits(self._spawner)
            if limits and (why := self._why_waiting()):
                now = time.monotonic()
                since = {why.reason: since.get(why.reason, now)}
                if now - since[why.reason] >= limits.get(why.reason.value, math.inf):
                    return why
            else:
                since = {}

    def _why_late(self) -> Why:
        unexplained = f"pod {self._server.key} did not start in {self._timeout} seconds"
        return self._why_waiting() or Why(Reason.UNKNOWN, unexplained)

    def _why_waiting(self) -> Why | None:
        if outage := self.outage:
            return Why(Reason.OUTAGE, outage.message)
        reflector = self._spawner.pod_reflector
        pod = self._server.cached_pod(reflector.engine) if reflector else None
        if pod is None or pod.uid != self._server.uid or pod.stage is Stage.READY:
            return None
        return self._refined(pod.why)

    def _refined(self, why: Why | None) -> Why | None:
        return refined(why, self.events.read(self._spawner.event_reflector))

    def _why_refused(self, refusal: Any) -> Why:
        # A message about an invalid field, or from a webhook, may quote the manifest.
        for secret in self._secrets:
            if isinstance(refusal.body, bytes):
                refusal.body = refusal.body.replace(secret.encode(), b"[hidden]")
            elif refusal.body:
                refusal.body = refusal.body.replace(secret, "[hidden]")
        message = failure.message if (failure := failure_of(refusal)) else ""
        return Why(Reason.QUOTA if "quota" in message else Reason.REFUSED, message)

    def _report(self, why: Why) -> str:
        report.failed_to_start(self._spawner.log, self._server.key, why)
        self._attempt.explain(why.for_user, counts=why.reason is Reason.UNKNOWN)
        return why.for_user

    # The pod

    async def create_pod(self, pod: Any, create: Callable[[], Awaitable[bool]]) -> bool:
        """Run KubeSpawner's `create`, and wait until the cache has this pod, not an earlier one."""
        server, key = self._server, self._server.key
        engine = await self._usable_pod_engine()
        if unmet := unmet_labels(engine.resource.selector.labels, pod.metadata.labels or {}):
            raise _unselected(
                f"Pod {key} would lack the label {', '.join(unmet)}, so the pod reflector would "
                "never see it. Add that to c.KubeSpawner.extra_labels, or correct "
                "c.ResumingPodReflector.labels."
            )
        if events := self._spawner.event_reflector:
            server.while_busy.enter_context(events.engine.keep_events_about(key))
        self.events.before_pod(events, key)
        self._secrets = view.secrets_in(pod)
        server.pool.creations.tell(key)

        server.uid, self.may_have_pod = None, True
        try:
            await self.retries.run(create)
        finally:
            self.may_have_pod = not self.retries.was_only_refused
        engine.note_write(key)
        if (reply := self.retries.reply) and reply.metadata:
            uid, created = reply.metadata.uid, f"{reply.metadata.creation_timestamp:%FT%TZ}"
        elif isinstance(answer := await engine.confirm(key, urgent=True), dict):
            # A subclass has created it without `self.api`.
            uid, created = answer["metadata"]["uid"], answer["metadata"]["creationTimestamp"]
        else:
            return False  # KubeSpawner tries again, and replaces the pod if there is one
        server.uid = uid
        self.events.follow_pod(key, uid, created)
        await self._wait_for_pod(lambda pod: True)
        return True

    async def wait_until_ready(self) -> bool:
        def is_ready(pod: Object) -> bool:
            state = self._server.read(pod)
            if state.is_terminating or state.stage in (Stage.ENDED, Stage.HOPELESS):
                raise self._lost(state.why)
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
        raise CannotStart(Why(Reason.REFUSED, reflector.engine.status.problem or ""))

    async def _wait_for_pod(self, condition: Callable[[Object], bool]) -> Object:
        """Wait until the cache has our own pod, and `condition` holds."""
        key, uid = self._server.key, self._server.uid
        engine = (await view.watch_pods(self._spawner)).engine
        async with aclosing(engine.follow(key)) as looks:
            async for cached, answer in looks:
                if cached and cached["metadata"]["uid"] == uid and condition(cached):
                    return cached
                if answer is Absent.GONE or engine.saw_deleted(key, uid):
                    raise self._lost(self._server.why_gone)
                if not isinstance(answer, Absent):
                    self._require_visible(answer, engine)
        raise ReflectorError("The pod reflector was stopped.")

    def _require_visible(self, pod: Object, engine: Engine) -> None:
        """A GET has found a pod of our name. Can the cache ever show it as ours?"""
        state, selector = self._server.read(pod), engine.resource.selector
        if state.uid != self._server.uid:
            raise self._lost(Why(Reason.DELETED, "another pod has taken its name"))
        if unmet := unmet_labels(selector.labels, pod["metadata"].get("labels") or {}):
            raise _unselected(f"The pod has lost the label {', '.join(unmet)}.")
        # Fields such as spec.nodeName are filled in as the pod starts.
        if state.stage is not Stage.STARTING and not selector.matches(pod):
            raise _unselected(f"The pod lacks the fields {selector.params()['fieldSelector']}.")

    def _lost(self, why: Why | None) -> CannotStart:
        return CannotStart(self._refined(why) or Why(Reason.UNKNOWN))


def _unselected(detail: str) -> CannotStart:
    return CannotStart(Why(Reason.UNSELECTED, detail))


async def spawn_request(
    server: Server, request: Callable[[], Awaitable[Any]], is_question: bool = False
) -> Any:
    spawn = server.active_spawn
    return await (spawn.retries.run(request, is_question) if spawn else request())


async def _proves_usable(engine: Engine) -> bool:
    """Wait until it has tried a watch, or is refused anew. While lists hang, GETs will do."""
    failures = engine.status.failure_count

    def is_decided(status: Status) -> bool:
        if status.refusal:
            return status.failure_count > failures
        return status.has_watched or status.failure is not None

    await engine.until(is_decided, RIGHTS_PATIENCE)
    return not engine.status.refusal
