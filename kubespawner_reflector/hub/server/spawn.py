"""One press of Start: follow its pod, give up on one that is lost, and say why if it fails.

There is no clock here. The Hub has its time limits and KubeSpawner has its own, and we explain
them afterwards. An early failure is what KubeSpawner would have raised, only sooner.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, aclosing
from contextvars import ContextVar
from typing import Any

from jupyterhub.utils import maybe_future

from ...pods.reasons import LIMITED_BY, Reason, Why
from ...pods.starting import may_hide_work
from ...pods.state import PodState, Stage
from ...pods.text import safe_text
from ...runtime import shared
from ...watch import Absent, Answer, Engine, Object, Signal, unmet_labels
from ..reporting import journal as report
from ..reporting.timeline import STAGES, Timeline
from ..upstream import waits
from ..upstream.spawn_errors import (
    FailureCount,
    SpawnTimedOut,
    StillThere,
    is_hubs_timeout,
    why_raised,
)
from .claim_events import ClaimEvents
from .server import Phase, Server
from .spawn_events import SpawnEvents

LOOK_SECONDS = 0.25
# A site's `is_pod_running` may depend on more than the pod.
RECHECK_SECONDS = 1.0

_inside: ContextVar[object] = ContextVar("inside", default=None)


class _Lost(Exception):
    """Gets past KubeSpawner's `except TimeoutError`, which would list all pods again."""


class Spawn:
    def __init__(self, server: Server, whole: asyncio.Future[Any], is_hubs: bool) -> None:
        """It lasts until `whole` is done: the Hub's spawn, or without a Hub, `start()`."""
        server.reset(Phase.STARTING)
        server.learn_names()
        server.pool.creations.tell(server.key)
        self.is_hubs, self.is_over, self.is_called_off = is_hubs, False, False
        self.events = SpawnEvents(server.cache("events"), server.key)
        #: What it waits for, or was waiting for when it was called off.
        self.why: Why | None = None
        self._server = server
        self._failure_count = FailureCount(server.spawner)
        self._is_hubs_fault = self._is_in_http_check = False
        self._mark = object()  # connections inherit it, so it must not lead to the spawner
        self._changed = Signal()
        self._until_over = ExitStack()
        self._looked_at = time.monotonic()
        self.timeline = Timeline(self._looked_at)
        self._begin_attempt()
        for job in (self._keep_looking(), self._keep_reading_claims()):
            self._until_over.callback(server.pool.start(job).cancel)
        whole.add_done_callback(self._settle)

    def _begin_attempt(self) -> None:
        """A site's `start` may try again, with another image or node."""
        self._pod: PodState | None = None
        self._body: Object | None = None
        self._why_missing: Why | None = None
        self._seconds_in_trouble: dict[str, float] = defaultdict(float)

    @property
    def is_caller(self) -> bool:
        """Whether the running code is part of `_start`."""
        return _inside.get() is self._mark

    def give_priority(self, engine: Engine) -> None:
        self._until_over.enter_context(engine.priority())
        if engine.resource.kind == "events":
            self._until_over.enter_context(engine.keep_events_about(self._server.key))

    # The steps

    async def run(self, stock_start: Callable[[], Awaitable[Any]]) -> Any:
        server, mark = self._server, _inside.set(self._mark)
        server.uid = server.why_ended = server.held_up_by = None
        self._begin_attempt()
        try:
            with waits.replaced(lambda: server.key, appear=self._wait, start=self._wait):
                return await stock_start()
        except _Lost as lost:
            raise self._error(*lost.args) from None
        except StillThere as error:
            raise self._error(self.why or Why(Reason.SLOW, str(error))) from None
        except Exception as error:
            self._is_hubs_fault = why_raised(error) is None
            raise
        finally:
            _inside.reset(mark)

    async def until_cached(self) -> None:
        """Don't let KubeSpawner, or a site's code, take an earlier pod for the new one."""
        if self._server.uid:
            await self._follow_until(lambda: self._pod, math.inf)

    async def _wait(self, check: waits.Check, message: str, timeout: float) -> Any:
        def check_our_pod() -> Any:
            return (self._pod or not self._server.uid) and check()

        if result := await self._follow_until(check_our_pod, timeout):
            if self._server.pod:
                self._server.adopt(self._server.pod)
            return result
        raise _Lost(await self._why_lost_in_full() or self.why or Why(Reason.SLOW, message))

    async def watch_http_check(self, check: Callable[[], Awaitable[Any]]) -> Any:
        """The Hub would go on waiting for an answer from a pod that is lost."""
        self._is_in_http_check, answer = True, asyncio.ensure_future(check())
        answer.add_done_callback(lambda _: self._changed.notify())
        try:
            if not await self._until(answer.done, math.inf):
                raise self._error(await self._why_lost_in_full() or Why(Reason.UNKNOWN))
        finally:
            answer.cancel()
        if isinstance(answer.exception(), asyncio.TimeoutError):
            silence = Why(Reason.NO_ANSWER, "its pod runs, but does not answer the Hub")
            raise self._error((self._pod and self._pod.last_crash) or silence)
        return answer.result()

    def _error(self, why: Why) -> SpawnTimedOut:
        return SpawnTimedOut(why, self._server.give_up(why))

    # Waiting

    async def _until(self, check: waits.Check, timeout: float) -> Any:
        """Returns None if the time is up, or the pod is lost."""
        deadline = time.monotonic() + timeout
        while True:
            self.look()
            if self._why_lost():
                return None
            if (result := await maybe_future(check())) or time.monotonic() >= deadline:
                return result
            await self._changed.wait(min(RECHECK_SECONDS, deadline - time.monotonic()))

    async def _follow_until(self, check: waits.Check, timeout: float) -> Any:
        following = self._server.pool.start(self._follow(await self._server.engine()))
        try:
            return await self._until(check, timeout)
        finally:
            following.cancel()

    async def _follow(self, engine: Engine) -> None:
        async with aclosing(engine.follow(self._server.key)) as looks:
            async for _, answer in looks:
                self._why_missing = self._why_missing or self._why_unseen(answer, engine)
                self._changed.notify()

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            self.look()
            if self._why_lost():
                self._changed.notify()

    async def _keep_reading_claims(self) -> None:
        server = self._server
        awaited: tuple[str, ...] = ()
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            # Most pods get their node at once, so ask only about a wait that we see twice.
            before, awaited = awaited, self._pod.awaited_claims if self._pod else ()
            if before and awaited and server.spawner.events_enabled:
                events = await shared(ClaimEvents).about(server, awaited)
                for line in self.events.update_claims(events):
                    self.timeline.tell_once(line)
                server.events = self.events.about(server.uid)

    # Looking

    def look(self) -> None:
        if self.is_over or self.is_called_off:
            return
        server, now = self._server, time.monotonic()
        if self.why and self.why.reason in LIMITED_BY:
            self._seconds_in_trouble[LIMITED_BY[self.why.reason]] += now - self._looked_at
        self._looked_at = now

        if self._pod and self._pod.uid != server.uid:
            self._begin_attempt()
        pods, events = server.cache(), server.cache("events")
        version = pods and pods.version(server.key)
        is_cached = pods and version and version.uid == server.uid
        if pods and is_cached and not self._pod:
            self._body = pods.objects[server.key]
        if events and self.events.update(events, server.key, self._body):
            server.events = self.events.about(server.uid)
        pod = server.cached_pod(pods) if pods else None
        if pod and is_cached:
            if self._pod and pod.stage is not self._pod.stage:
                self._seconds_in_trouble.clear()
            self._pod = pod
        self.why = self._why_waiting(pods, pod)
        self.timeline.note(self._stage, self.why.reason if self.why else None, now)

    @property
    def _stage(self) -> str:
        if self._is_in_http_check or not self._server.uid:
            return "http_check" if self._is_in_http_check else "hub"
        stage = self._pod.stage if self._pod else Stage.SCHEDULING
        return stage.value if stage.value in STAGES else "hub"  # a site's code after the wait

    def _why_waiting(self, pods: Engine | None, cached: PodState | None) -> Why | None:
        failure, held_up_by = pods and pods.status.failure, self._server.held_up_by
        if held_up_by and held_up_by.reason is Reason.OUTAGE:
            return held_up_by
        if failure and failure.may_be_outage and not self._is_in_http_check:
            return Why(Reason.OUTAGE, safe_text(failure.message))
        if cached and cached.is_terminating and not self._pod:
            return Why(Reason.SLOW, "the previous pod of this name is still being deleted")
        return held_up_by or (self._pod.why if self._pod else None)

    def _why_unseen(self, answer: Answer, engine: Engine) -> Why | None:
        """What a GET says of a pod that the cache may never show."""
        server, selector = self._server, engine.resource.selector
        if answer is Absent.UNKNOWN or not server.uid:
            return None
        if answer is Absent.GONE:
            return server.why_gone
        if answer["metadata"]["uid"] != server.uid:
            return Why(Reason.DELETED, "another pod has taken its name")
        if unmet := unmet_labels(selector.labels, answer["metadata"].get("labels") or {}):
            return Why(Reason.UNSELECTED, f"The pod has lost the label {', '.join(unmet)}.")
        # Fields such as spec.nodeName are filled in as the pod starts.
        if server.read(answer).stage in (Stage.READY, Stage.ENDED) and not selector.matches(answer):
            fields = selector.params()["fieldSelector"]
            return Why(Reason.UNSELECTED, f"The pod lacks the fields {fields}.")
        return None

    def _why_lost(self) -> Why | None:
        server, pods = self._server, self._server.cache()
        if self.is_called_off:
            return self.why if self.is_hubs and self.why else Why(Reason.STOPPED)
        if server.why_ended:
            return server.why_ended
        if pods and pods.saw_deleted(server.key, server.uid):
            return server.why_gone
        if self._pod and (self._pod.cannot_start or self._is_over_limit()):
            return self._pod.why
        return self._why_missing

    async def _why_lost_in_full(self) -> Why | None:
        if (why := self._why_lost()) and why.reason in report.NEEDS_EVENTS:
            await asyncio.sleep(report.EVENT_SECONDS)
            self.look()
        return why and (self._why_lost() or why)

    def _is_over_limit(self) -> bool:
        server, name = self._server, self.why and LIMITED_BY.get(self.why.reason)
        if not name or self._is_in_http_check:
            return False
        # A profile's overrides change a dict in place, which skips the trait's checks.
        server.spawner.fail_spawn_after_seconds = server.spawner.fail_spawn_after_seconds
        limit = server.spawner.fail_spawn_after_seconds.get(name, math.inf)
        if self._seconds_in_trouble[name] < limit:
            return False
        pods, events = server.cache(), server.cache("events")
        pod = pods.objects.get(server.key) if pods else None
        return bool(pod and ((events and events.status.is_fresh) or not may_hide_work(pod)))

    # The end

    def call_off(self) -> None:
        """Someone is stopping the server. If that is the Hub, the spawn has failed."""
        self.look()
        if self.is_hubs and not self.is_called_off:
            self._server.phase = Phase.FAILED
            if not self._is_hubs_fault and (self.why or self._is_in_http_check):
                self._failure_count.suspend()
        self.is_called_off = True
        self._changed.notify()

    def _settle(self, whole: asyncio.Future[Any]) -> None:
        self.look()
        self.is_over = True
        self._until_over.close()
        server, error = self._server, None if whole.cancelled() else whole.exception()
        self.is_called_off |= self.is_hubs and whole.cancelled()
        self._body, server.events = None, ()
        self.timeline.end(has_succeeded=not (error or whole.cancelled()))
        report.later(report.spawn_ended, server, self.timeline.seconds)
        why = why_raised(error)
        if isinstance(error, asyncio.TimeoutError) and not self._is_hubs_fault:
            why = why or self.why
        if self.is_hubs:
            self._failure_count.restore(excused=error if why else None)
        if error:
            if why and is_hubs_timeout(error):
                error.jupyterhub_message = server.message(why)  # type: ignore[attr-defined]
            report.tell(
                server, "failed_to_start", why or Why(Reason.HUB_ERROR, type(error).__name__)
            )
        if whole.cancelled():
            server.phase = Phase.CANCELLED
        elif server.phase is Phase.STARTING:
            server.phase = Phase.FAILED if error else Phase.UNKNOWN
