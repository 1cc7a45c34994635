"""Delete a pod and see it gone.

JupyterHub forgets a server even if `stop()` raises. So the deletion runs in a task of its own,
which outlives the stop if it must. It names the pod's uid, so that it can hit no later pod, and it
never shortens a grace period that is under way, in which a sidecar may be saving the user's work.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from logging import ERROR, INFO, WARNING

from ...pods.reasons import Reason
from ...pods.state import read_pod
from ...watch import Absent, Failure, FailureType, Listener, Object, RequestFailed
from ..reporting import journal as report
from ..upstream import api, database, waits
from ..upstream.spawn_errors import StillThere, why_raised
from .orders import Order, without
from .requests import NO_RIGHTS, Retries, users_patience
from .server import Phase, Server

# A user sees why their spawn failed only when its stop is over, and the Hub hears of a death only
# when the poll is. A finalizer can make either take for ever.
HURRY_AFTER_FAILURE, HURRY = 5.0, 0.5

_UNREADABLE = Failure(FailureType.TIMEOUT, "the pod cannot be read")

#: KubeSpawner's request, given the preconditions and a timeout.
Send = Callable[[Object, int], Awaitable[bool]]


async def stop(
    server: Server, stock_stop: Callable[[], Awaitable[None]], may_leave_early: bool
) -> None:
    async def see_through() -> None:
        with waits.replaced(lambda: server.key, go=partial(_wait_until_gone, server)):
            await stock_stop()

    hurry = HURRY if server.why_ended else None
    if server.phase is Phase.FAILED and server.spawner.pending == "stop":
        hurry = HURRY_AFTER_FAILURE if server.uid else HURRY
    holds_up_hub = server.was_starting and server.phase is Phase.ENDED  # it has failed its check
    if holds_up_hub and not may_leave_early:
        hurry = HURRY_AFTER_FAILURE
    server.stops_under_way += 1
    stopping, deletion_began = asyncio.create_task(see_through()), server.deletion_began.next()
    try:
        # Only a deletion goes on without us. Before it, a site's code may take any time.
        await asyncio.wait([stopping, deletion_began], return_when=asyncio.FIRST_COMPLETED)
        if hurry and not (await asyncio.wait([stopping], timeout=hurry))[0]:
            if may_leave_early:
                return
            if holds_up_hub or (server.phase is Phase.FAILED and _is_in_outage(server)):
                raise StillThere(f"Could not delete pod {server.key} yet")
        await stopping
    finally:
        server.stops_under_way -= 1
        stopping.cancel()


def _is_in_outage(server: Server) -> bool:
    return server.held_up_by is not None and server.held_up_by.reason is Reason.OUTAGE


class Deletion:
    def __init__(
        self, server: Server, order: Order, send: Send, is_resumed: bool, timeout: int
    ) -> None:
        self._server, self._order, self._send = server, order, send
        key = self._key = order.key
        #: None until we have found the pod, if the order names none.
        self._uid = order.uid
        self._trusts_cache, self._is_resumed, self._is_late = True, is_resumed, is_resumed
        server.orders.append(order)
        retry_seconds = server.spawner.k8s_api_request_retry_timeout
        self._patience = max(server.spawner.start_timeout, retry_seconds)
        self._retries = Retries(server, key=key, patience=self._patience_with)
        self._task = server.pool.start(self._run(timeout))
        if key == server.key:
            server.deletion_began.notify()

    def _patience_with(self, failure: Failure) -> float:
        if failure.type in NO_RIGHTS:
            return self._server.spawner.k8s_api_request_retry_timeout
        # Whoever asked may be gone by then, but the pod must go.
        return math.inf if users_patience(failure) else 0

    async def accepted(self) -> bool:
        """Raises if the API server refuses it, or has not accepted it in time."""
        retry_seconds = self._server.spawner.k8s_api_request_retry_timeout
        try:
            await asyncio.wait([self._task], timeout=retry_seconds)
            if self._retries.why is None or self._retries.why.reason is Reason.OUTAGE:
                await asyncio.wait([self._task], timeout=self._patience - retry_seconds)
        finally:
            self._is_late = not self._task.done()
        if self._is_late:
            raise StillThere(self._delay_message())
        self._task.result()
        return True

    def _delay_message(self) -> str:
        why = self._retries.why.detail if self._retries.why else "its grace period is not over"
        return (
            f"Could not delete pod {self._key} yet ({why}). It may still be running, and will be "
            "deleted as soon as that is possible."
        )

    async def _run(self, timeout: int) -> None:
        log, loop = self._server.log, asyncio.get_running_loop()
        warning = loop.call_later(self._patience, lambda: log(WARNING, "%s", self._delay_message()))
        try:
            with self._server.pool.creations.listen(self._key) as respawn:
                while not await self._retries.run(partial(self._attempt, respawn), timeout):
                    pass
        except Exception as error:
            # The Hub may not log what `stop()` raises.
            why = raised.detail if (raised := why_raised(error)) else type(error).__name__
            log(ERROR, "Gave up deleting pod %s (%s). Delete it by hand.", self._key, why)
            if not self._is_late:
                raise
        else:
            self._finish()
            if self._is_resumed or loop.time() >= warning.when():
                log(INFO, "Deleted pod %s, now that the API server allows it.", self._key)
        finally:
            warning.cancel()

    def _finish(self) -> None:
        """Only once it has worked. Otherwise the order stays in the state, for a later try."""
        order = self._order
        self._server.orders.remove(order)
        if self._is_late:  # so the Hub may have saved it
            report.later(
                database.edit_state,
                self._server.spawner,
                self._server.names,
                order,
                partial(without, order),
            )

    async def _attempt(self, respawn: Listener, timeout: int) -> bool:
        engine = await self._server.engine()
        pod, preconditions = engine.objects.get(self._key), {}
        if pod and pod["metadata"]["uid"] == self._uid and self._trusts_cache:
            # The cache may not have heard yet that someone has begun to delete it.
            preconditions["resourceVersion"] = pod["metadata"]["resourceVersion"]
        elif (answer := await engine.confirm(self._key, urgent=True)) is Absent.GONE:
            return True
        elif answer is not Absent.UNKNOWN:
            pod = answer
        elif not engine.status.is_fresh:  # or else we may only lack the right to GET
            raise RequestFailed(engine.status.failure or _UNREADABLE)

        if self._uid is None:
            if respawn.heard:  # that spawn deals with any earlier pod itself
                return True
            if pod and self._is_resumed and self._order.predates(pod):  # as in a restored database
                return True
            self._uid = pod["metadata"]["uid"] if pod else None
        if self._key == self._server.key:
            self._server.deleted_uid = self._uid
        if pod and pod["metadata"]["uid"] != self._uid:
            return True
        if pod and (grace := read_pod(pod, time.time()).spared_until - time.time()) > 0:
            self._trusts_cache = False
            # A cache that differs may already have had the change that we would wait for.
            is_cached = engine.version(self._key) == (self._uid, pod["metadata"]["resourceVersion"])
            async with aclosing(engine.follow(self._key, grace if is_cached else 1)) as looks:
                for _ in ("now", "at its next change"):
                    await anext(looks, None)
            return False
        return await self._send_once(preconditions | {"uid": self._uid}, timeout)

    async def _send_once(self, preconditions: Object, timeout: int) -> bool:
        try:
            return await self._send(preconditions, timeout)
        except (api.Withheld, *api.REQUEST_ERRORS) as raised:
            error = raised.error if isinstance(raised, api.Withheld) else raised
            if "precondition" not in str(api.status_of(error).get("message")).lower():
                raise
            self._trusts_cache = False
            return "resourceVersion" not in preconditions  # if only the uid is wrong, it has gone


async def _wait_until_gone(server: Server, _: waits.Check, message: str, timeout: float) -> bool:
    """Wait until the pod has gone and left the cache, or a newer one has its name."""
    engine, key, uid = await server.engine(), server.key, server.deleted_uid or server.uid
    with server.pool.creations.listen(key) as respawn:
        # A cache that never had the pod says nothing about its end.
        is_shown = not uid or key in engine.objects or engine.saw_deleted(key, uid)
        if not is_shown:
            first = await engine.confirm(key, urgent=True)
            # Without the right to GET, a fresh cache is the best that we have.
            is_shown = first is Absent.GONE or (first is Absent.UNKNOWN and engine.status.is_fresh)
        async with aclosing(engine.follow(key, timeout)) as looks:
            async for cached, answer in looks:
                is_replaced = not isinstance(answer, Absent) and answer["metadata"]["uid"] != uid
                is_shown = is_shown or cached is not None or answer is Absent.GONE
                if (is_shown and not cached) or (uid and is_replaced) or respawn.heard:
                    return True
    raise StillThere(message)
