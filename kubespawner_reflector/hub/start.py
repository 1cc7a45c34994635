"""One spawn: run KubeSpawner's `start` under a time limit, and say why if it fails."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from typing import Any

from jupyterhub.utils import maybe_future

from ..runtime import shared
from ..watch import Failure
from . import report
from .monitor import Monitor
from .new_pod import CannotStart, NewPod
from .pod_state import Stage
from .reasons import Reason, Why
from .server import Phase, Server
from .setbacks import is_outage
from .upstream import view
from .upstream.spawn_errors import HubAttempt, SpawnFailed, SpawnRefused, SpawnTimedOut

# When the Hub's own start_timeout fires, the user gets an empty message. So we are just ahead.
TIMEOUT_LEAD = 0.5
LOOK_SECONDS = 0.25

# Marks the tasks that a spawn runs in. Connections inherit it, so it must not lead to the spawner.
_mark: ContextVar[object] = ContextVar("spawn", default=None)


class Spawn:
    def __init__(self, server: Server) -> None:
        self.pod = NewPod(server)
        #: Until the server has answered the Hub, the end of its pod is a failed spawn, not a death.
        self.awaits_http_check = False
        self._server = server
        self._spawner = server.spawner
        self._attempt = HubAttempt(server.spawner)
        self._began, self._hub_timeout = time.monotonic(), server.spawner.start_timeout
        self._mark = object()

    @property
    def is_caller(self) -> bool:
        """Whether the running code is part of this spawn."""
        return _mark.get() is self._mark

    @property
    def outage(self) -> Failure | None:
        """Why the spawn cannot go on, if that is for want of the API server."""
        reflector = self._spawner.pod_reflector
        failure = reflector.engine.status.failure if reflector else None
        is_out = failure and is_outage(failure) and not failure.is_routine
        return self.pod.retries.outage or (failure if is_out else None)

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

    def _finish(self, work: asyncio.Future[Any]) -> None:
        if self._server.active_spawn is not self:
            return
        if work.cancelled() or work.exception():
            self._server.enter(Phase.FAILED)
        else:
            self.pod.when_ready = None
            self._server.enter(Phase.RUNNING)
            shared(Monitor).add(self._server)
            self._attempt.wrap_http_check(self._supervise_http_check)

    async def _supervise(self) -> Any:
        try:
            why = await self._wait_for_work()
        except asyncio.CancelledError:
            if self._seconds_left <= 0:  # the loop was so busy that the Hub's timeout came first
                self._report(self._why_late())
            elif why := self._why_waiting():  # a subclass's `start` may have used up some time
                self._report_if_hub_gives_up(why)
            raise
        if why:
            message = self._report(why)
            await self.abandon()
            raise SpawnTimedOut(message)
        if self._work.cancelled():
            why = self._why_waiting() if self._spawner.pending == "stop" else None
            raise SpawnFailed(self._report(why or Why(Reason.STOPPED)))
        error = self._work.exception()
        if isinstance(error, CannotStart):
            raise SpawnFailed(self._report(error.why))
        if error and error is self.pod.retries.refusal:
            raise SpawnRefused(self._report(self.pod.why_refused(error)), error)
        # KubeSpawner's own wait, in a site's copy of it, ends up to a tenth early.
        is_late = self._seconds_left <= self._timeout / 10
        if isinstance(error, asyncio.TimeoutError) and is_late and (why := self._why_waiting()):
            raise SpawnTimedOut(self._report(why))
        if error:  # such as from a site's hook. The Hub logs it and counts it
            report.SPAWN_FAILURES.labels(Reason.UNKNOWN.value).inc()
        return self._work.result()

    async def _supervise_http_check(self, check: Awaitable[Any]) -> Any:
        """The Hub would go on waiting for an answer from a pod that is lost."""
        server, answer, lost = self._server, asyncio.ensure_future(check), None
        self.awaits_http_check = True
        try:
            while not (answer.done() or (lost := self._why_lost())):
                await asyncio.wait([answer], timeout=LOOK_SECONDS)
        finally:
            self.awaits_http_check = False
            answer.cancel()
        if lost or answer.exception():
            if server.phase is Phase.RUNNING:
                server.enter(Phase.FAILED)
            silence = Why(Reason.UNKNOWN, "its pod runs, but does not answer the Hub")
            crash = server.pod and server.pod.last_crash
            message = self._report(server.why_ended or lost or crash or silence)
            if lost:
                raise SpawnFailed(message)
        return answer.result()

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
        if pod and pod.uid != self._server.uid and pod.is_terminating:
            return Why(Reason.SLOW, "the previous pod of this name is still being deleted")
        if pod is None or pod.uid != self._server.uid or pod.stage is Stage.READY:
            return None
        return self.pod.refined_by_events(pod.why)

    def _why_lost(self) -> Why | None:
        server, reflector = self._server, self._spawner.pod_reflector
        pod = server.cached_pod(reflector.engine) if reflector else None
        if pod and pod.uid == server.uid:
            return pod.why if pod.is_terminating or pod.stage is Stage.ENDED else None
        is_gone = reflector and reflector.engine.saw_deleted(server.key, server.uid)
        return server.why_gone if is_gone or server.phase is Phase.ENDED else None

    def _report_if_hub_gives_up(self, why: Why) -> None:
        log, key = self._spawner.log, self._server.key
        self._attempt.explain(why.for_user, False, lambda: report.failed_to_start(log, key, why))

    def _report(self, why: Why) -> str:
        report.failed_to_start(self._spawner.log, self._server.key, why)
        self._attempt.explain(why.for_user, counts=why.reason is Reason.UNKNOWN)
        return why.for_user


async def spawn_request(
    server: Server, request: Callable[[], Awaitable[Any]], is_question: bool = False
) -> Any:
    spawn = server.active_spawn
    return await (spawn.pod.retries.run(request, is_question) if spawn else request())
