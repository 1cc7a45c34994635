"""One press of Start: follow its pod, give up on one that is lost, and say why if it fails.

The Hub has its time limits and KubeSpawner has its own, and we explain them afterwards.
An early failure, as by a limit in limits.py, is what KubeSpawner would have raised, only sooner.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, aclosing
from contextvars import ContextVar
from typing import Any, Literal, Protocol

from jupyterhub.utils import maybe_future

from ...pods.fields import joined
from ...pods.reasons import EVENT_MAY_EXPLAIN, Reason, Why
from ...pods.state import PodState, Stage
from ...pods.text import safe_text
from ...runtime import shared
from ...watch import Absent, Engine, Object, Selector, Signal, unmet_labels
from ..pool import Pool
from ..upstream import view, waits
from ..upstream.spawn_errors import (
    FailureCount,
    SpawnTimedOut,
    StillThere,
    is_hubs_timeout,
    why_raised,
    why_site_raised,
)
from .caches import cache_of, look_at_pod, started_pod_cache
from .claim_events import ClaimEvents
from .limits import Limits
from .requests import Retries
from .server import Server
from .spawn_events import EVENT_LAG_SECONDS, SpawnEvents
from .words import message_for_user

LOOK_SECONDS = 0.25
# A site's `is_pod_running` may depend on more than the pod.
RECHECK_SECONDS = 1.0
# A server listens only once it has reached the Hub, so from outside these look the same.
_SILENCE = "its pod runs, but does not answer. It may be slow, or either may not reach the other"

_inside: ContextVar[object] = ContextVar("inside", default=None)


class SpawnListener(Protocol):
    def waits(
        self, stage: Stage | None, is_in_http_check: bool, why: Why | None, pod: PodState | None
    ) -> None:
        """Told often. There is no stage until there is a pod."""

    def heard_of_claim(self, line: str) -> None: ...

    def ended(self, has_succeeded: bool) -> None: ...


class _Lost(Exception):
    """Gets past KubeSpawner's `except TimeoutError`, which would list all pods again."""


class Spawn:
    def __init__(
        self, server: Server, whole: asyncio.Future[Any], is_hubs: bool, listener: SpawnListener
    ) -> None:
        """It lasts until `whole` is done: the Hub's spawn, or without a Hub, `start()`."""
        pool = shared(Pool)
        server.spawn_began(view.names_of(server.spawner))
        pool.creations.tell(server.key)
        self.is_hubs, self.is_over, self.is_called_off = is_hubs, False, False
        self.events = SpawnEvents(cache_of(server, "events"), server.key)
        self._server, self._listener = server, listener
        self._limits = Limits(server, time.monotonic())
        self._failure_count = FailureCount(server.spawner)
        self._latest_request: Retries | None = None
        #: Where the exception came from that has ended `_start`, if one has.
        self._error_from: Literal["cluster", "hub"] | None = None
        self._is_in_http_check = False
        self._mark = object()  # connections inherit it, so it must not lead to the spawner
        self._changed = Signal()
        self._until_over = ExitStack()
        for job in (self._keep_looking(), self._keep_reading_claims()):
            self._until_over.callback(pool.start(job).cancel)
        whole.add_done_callback(self._settle)

    @property
    def is_inside_start(self) -> bool:
        """Whether the running code is part of `_start`."""
        return _inside.get() is self._mark

    @property
    def was_abandoned_by_hub(self) -> bool:
        """JupyterHub 4 lets `start` go on even then."""
        return self.is_hubs and self.is_called_off

    def give_priority(self, engine: Engine) -> None:
        self._until_over.enter_context(engine.priority())
        if engine.resource.kind == "events":
            self._until_over.enter_context(engine.keep_events_about(self._server.key))

    def waits_for(self, request: Retries) -> None:
        self._latest_request = request

    # The steps

    async def run(self, stock_start: Callable[[], Awaitable[Any]]) -> Any:
        """A site's `start` may call this again, with another image or node."""
        server, mark = self._server, _inside.set(self._mark)
        self._error_from = self._latest_request = None
        if not self.is_called_off:
            server.pod_requested()
        try:
            with waits.replaced(lambda: server.key, appear=self._wait, start=self._wait):
                return await stock_start()
        except _Lost as lost:
            raise self._error(*lost.args) from None
        except StillThere as error:
            raise self._error(self._why_late() or Why(Reason.SLOW, str(error))) from None
        except Exception as error:
            self._error_from = "cluster" if why_raised(error) else "hub"
            raise
        finally:
            _inside.reset(mark)

    async def until_cached(self) -> None:
        """Don't let KubeSpawner, or a site's code, take an earlier pod for the new one."""
        if self._server.uid:
            await self._follow_until(lambda: self._server.own_pod, math.inf)

    async def _wait(self, check: waits.Check, message: str, timeout: float) -> Any:
        server = self._server

        def check_our_pod() -> Any:
            may_see_earlier_pod = server.uid is not None and server.own_pod is None
            return not may_see_earlier_pod and check()

        if result := await self._follow_until(check_our_pod, timeout):
            if server.pod:  # we know its uid already, unless a site has made it with its own client
                server.pod_identified(server.pod.uid)
            return result
        why = await self._why_lost_in_full() or self._why_late()
        raise _Lost(why or Why(Reason.SLOW, message))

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
            pod = self._server.own_pod
            silence = Why(Reason.NO_ANSWER, joined(_SILENCE, pod.warning if pod else ""))
            raise self._error(pod.last_crash if pod and pod.last_crash else silence)
        return answer.result()

    def _error(self, why: Why) -> SpawnTimedOut:
        self._error_from = "cluster"
        return SpawnTimedOut(why, message_for_user(self._server.spawner, why))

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
        following = shared(Pool).start(self._follow(await started_pod_cache(self._server)))
        try:
            return await self._until(check, timeout)
        finally:
            following.cancel()

    async def _follow(self, pods: Engine) -> None:
        """The cache may never show what has become of the pod, but a GET does."""
        server, selector = self._server, pods.resource.selector
        async with aclosing(pods.follow(server.key)) as looks:
            async for _, answer in looks:
                if answer is Absent.GONE:
                    self.look()
                    server.pod_gone()
                elif answer is not Absent.UNKNOWN and (
                    why := _why_unfollowable(server, answer, selector)
                ):
                    server.pod_lost(why)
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
            before, awaited = awaited, server.own_pod.awaited_claims if server.own_pod else ()
            cache = cache_of(server, "events")
            if before and awaited and cache and server.spawner.events_enabled:
                listed = shared(ClaimEvents).latest(cache, server.spawner.namespace)
                for line in self.events.update_claims(listed.about(awaited)):
                    self._listener.heard_of_claim(line)
                server.events_seen(self.events.about(server.uid))
                self.look()
                self._limits.claims_read(as_of=listed.began_at)

    def look(self) -> None:
        """Take in what the caches have."""
        if self.is_over or self.is_called_off:
            return
        server = self._server
        pods, events = cache_of(server, "pods"), cache_of(server, "events")
        if pods:
            self.events.notice_pod(pods, server.key, server.uid)
        if events and self.events.update(events, server.key):
            server.events_seen(self.events.about(server.uid))
        if pods:
            look_at_pod(server, pods)
        why = self._why_waiting()
        self._limits.note(why, time.monotonic())
        self._listener.waits(self._stage, self._is_in_http_check, why, server.own_pod)

    # Questions

    @property
    def _stage(self) -> Stage | None:
        if pod := self._server.own_pod:
            return pod.stage
        return Stage.SCHEDULING if self._server.uid else None

    def _why_waiting(self) -> Why | None:
        server, pods = self._server, cache_of(self._server, "pods")
        held_up_by = self._latest_request.why if self._latest_request else None
        if held_up_by and held_up_by.reason is Reason.OUTAGE:
            return held_up_by
        failure = pods.status.failure if pods else None
        if failure and failure.may_be_outage and not self._is_in_http_check:
            return Why(Reason.OUTAGE, safe_text(failure.message))
        if server.own_pod:
            return held_up_by or server.own_pod.why
        is_name_taken = pods is not None and server.key in pods.objects
        if is_name_taken and server.pod and server.pod.is_terminating:
            return Why(Reason.SLOW, "the previous pod of this name is still being deleted")
        return held_up_by

    def _why_late(self) -> Why | None:
        why = self._why_waiting()
        return why.as_failure if why else None

    def _why_lost(self) -> Why | None:
        server, pods = self._server, cache_of(self._server, "pods")
        if self.is_called_off:
            why_given_up = server.why if self.is_hubs else None
            return why_given_up or Why(Reason.STOPPED)
        if server.why:
            return server.why
        if pods and pods.saw_deleted(server.key, server.uid):
            return server.why_gone
        if pod := server.own_pod:
            has_run_out_of_time = not self._is_in_http_check and self._limits.are_exceeded
            return pod.why if pod.cannot_start or has_run_out_of_time else None
        return None

    async def _why_lost_in_full(self) -> Why | None:
        why = self._why_lost()
        if why is None or why.reason not in EVENT_MAY_EXPLAIN:
            return why
        await asyncio.sleep(EVENT_LAG_SECONDS)
        self.look()
        return self._why_lost() or why

    # The end

    def call_off(self) -> None:
        """Someone is stopping the server. If that is the Hub, the spawn has failed."""
        self.look()
        if self.is_hubs and not self.is_called_off:
            self._server.spawn_given_up(self._why_late())
            if self._is_clusters_fault():
                self._failure_count.suspend()
        self.is_called_off = True
        self._changed.notify()

    def _is_clusters_fault(self) -> bool:
        if self._error_from:
            return self._error_from == "cluster"
        return self._server.why is not None or self._is_in_http_check  # the Hub's time has run out

    def _settle(self, whole: asyncio.Future[Any]) -> None:
        self.look()
        self.is_over = True
        self._until_over.close()
        server, error = self._server, None if whole.cancelled() else whole.exception()
        why = self._explain(error) if error else None
        if self.is_hubs:
            self._failure_count.restore(excused=error if why else None)
        self._listener.ended(has_succeeded=not (error or whole.cancelled()))

        if whole.cancelled():
            self.is_called_off |= self.is_hubs
            server.spawn_cancelled()
        elif error:
            if why and is_hubs_timeout(error):  # which has no words of its own
                error.jupyterhub_message = message_for_user(server.spawner, why)  # type: ignore[attr-defined]
            server.spawn_failed(why or why_site_raised(error))
        else:
            server.spawn_succeeded()

    def _explain(self, error: BaseException) -> Why | None:
        """None if the fault lies in the Hub's own process."""
        if why := why_raised(error):
            return why
        if not isinstance(error, asyncio.TimeoutError) or self._error_from == "hub":
            return None
        return self._server.why if self.is_called_off else self._why_late()


def _why_unfollowable(server: Server, body: Object, selector: Selector) -> Why | None:
    if server.uid is None:
        return None
    if body["metadata"]["uid"] != server.uid:
        return Why(Reason.DELETED, "another pod has taken its name")
    if unmet := unmet_labels(selector.labels, body["metadata"].get("labels") or {}):
        return Why(Reason.UNSELECTED, f"The pod has lost the label {', '.join(unmet)}.")
    # Fields such as spec.nodeName are filled in as the pod starts.
    has_all_its_fields = server.read(body).stage in (Stage.READY, Stage.ENDED)
    if has_all_its_fields and not selector.matches(body):
        fields = selector.params()["fieldSelector"]
        return Why(Reason.UNSELECTED, f"The pod lacks the fields {fields}.")
    return None
