"""Delete a pod and see it gone.

JupyterHub forgets a server even if `stop()` raises. So the deletion runs in a task of its own,
which outlives the stop if it must, and it names the pod's uid, so that it can hit no later pod.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar

from ..watch import Absent, Engine, Listener, failure_of
from .retries import Retries
from .server import Phase, Server
from .upstream import view

# A user sees why their spawn failed only when its stop is over.
PATIENCE_AFTER_FAILURE = 5.0
PATIENCE_WITHOUT_POD = 0.5

#: Sends the request for the pod with this uid.
Send = Callable[[str], Awaitable[bool]]

_patience: ContextVar[float | None] = ContextVar("patience", default=None)


@contextmanager
def waiting_at_most(seconds: float | None) -> Iterator[None]:
    """A stop in this block returns after `seconds`, and its deletion goes on."""
    token = _patience.set(_patience.get() or seconds)
    try:
        yield
    finally:
        _patience.reset(token)


async def stop(server: Server, upstream_stop: Callable[[], Awaitable[None]]) -> None:
    if server.is_inside_spawn:  # it is clearing away a pod, and goes on afterwards
        await upstream_stop()
        return
    if spawn := server.active_spawn:  # or it could yet create its pod
        await spawn.abandon()
    limit = None
    if server.phase is Phase.FAILED and server.is_stopping:
        limit = PATIENCE_AFTER_FAILURE if server.uid else PATIENCE_WITHOUT_POD
    with waiting_at_most(limit), server.stopping():
        await upstream_stop()


async def delete_pod(server: Server, key: str, send: Send, until_gone: bool) -> bool:
    """Raises if it takes too long, unless the caller has set a limit with `waiting_at_most`."""
    limit, deadline = _patience.get(), math.inf
    with server.pool.creations.listen(key) as respawn:
        while True:
            deletion = Deletion(server, key, send)
            is_accepted = await deletion.wait(limit or deletion.patience)
            if not (is_accepted or limit):
                raise asyncio.TimeoutError(deletion.delay_message())
            if not (is_accepted and until_gone):
                return True

            timeout = limit or server.spawner.start_timeout
            deadline = min(deadline, time.monotonic() + timeout)
            engine = (await view.watch_pods(server.spawner)).engine
            if await _see_gone(engine, key, deletion.uid, respawn, deadline - time.monotonic()):
                return True
            if time.monotonic() >= deadline or not engine.status.is_running:
                if limit:
                    return True
                raise asyncio.TimeoutError(f"pod {key} did not disappear in {timeout} seconds!")


class Deletion:
    def __init__(self, server: Server, key: str, send: Send) -> None:
        #: None until a GET has found the pod, if the server knows of none.
        self.uid = server.uid
        self.patience = max(
            server.spawner.start_timeout, server.spawner.k8s_api_request_retry_timeout
        )
        self._server = server
        self._key = key
        self._send = send
        self._log = server.spawner.log
        self._is_late = False
        self._retries = Retries(server, is_for_spawn=False)
        self._task = server.pool.start(self._run())

    async def wait(self, timeout: float) -> bool:
        """Whether the API server has accepted it in time. Raises if it has refused."""
        try:
            await asyncio.wait([self._task], timeout=timeout)
        finally:
            self._is_late = not self._task.done()
        if not self._is_late:
            self._task.result()
        return not self._is_late

    def delay_message(self) -> str:
        outage = self._retries.outage
        return (
            f"Could not delete pod {self._key} in {self.patience:g} seconds "
            f"({outage.message if outage else 'no answer'}). It may still be running, and will be "
            "deleted when the API server answers."
        )

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        warning = loop.call_later(
            self.patience, lambda: self._log.warning("%s", self.delay_message())
        )
        try:
            with self._server.pool.creations.listen(self._key) as respawn:
                await self._retries.run(lambda: self._attempt(respawn))
        except Exception as error:
            # The Hub may not log what `stop()` raises.
            why = failure.message if (failure := failure_of(error)) else type(error).__name__
            self._log.error("Gave up deleting pod %s (%s). Delete it by hand.", self._key, why)
            if not self._is_late:
                raise
        else:
            if loop.time() >= warning.when():
                self._log.info("Deleted pod %s, now that the API server answers.", self._key)
        finally:
            warning.cancel()

    async def _attempt(self, respawn: Listener) -> bool:
        if self.uid is None:
            engine = (await view.watch_pods(self._server.spawner)).engine
            answer = await engine.confirm(self._key, urgent=True)
            if respawn.heard:  # that spawn deals with any earlier pod itself
                return True
            if answer is Absent.UNKNOWN and engine.status.is_fresh and self._key in engine.objects:
                answer = engine.objects[self._key]
            if isinstance(answer, Absent):
                return answer is Absent.GONE
            self.uid = answer["metadata"]["uid"]
        try:
            return await self._send(self.uid)
        except Exception as error:
            if (failure := failure_of(error)) and failure.code == 409:  # it is another pod by now
                return True
            raise


async def _see_gone(
    engine: Engine, key: str, uid: str | None, respawn: Listener, timeout: float
) -> bool:
    """Wait until the pod has gone and left the cache, or a newer one has its name.

    False if the time is up, or the pod proves not to be terminating, as after a gateway's answer.
    """
    # A cache that never had the pod says nothing about its end.
    needs_proof = bool(uid) and key not in engine.objects and not engine.saw_deleted(key, uid)
    if needs_proof:
        first = await engine.confirm(key, urgent=True)
        # Without the right to GET, a fresh cache is the best that we have.
        if first is Absent.GONE or (first is Absent.UNKNOWN and engine.status.is_fresh):
            needs_proof = False
    async with aclosing(engine.follow(key, timeout)) as looks:
        async for cached, answer in looks:
            is_replaced = not isinstance(answer, Absent) and answer["metadata"]["uid"] != uid
            if is_replaced or respawn.heard:
                return True
            if not isinstance(answer, Absent) and "deletionTimestamp" not in answer["metadata"]:
                return False
            if cached or answer is Absent.GONE:
                needs_proof = False
            if not cached and not needs_proof:
                return True
    return False
