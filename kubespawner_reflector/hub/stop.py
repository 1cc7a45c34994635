"""Delete a pod and see it gone.

JupyterHub forgets a server even if `stop()` raises, so giving up early would leave the pod behind.
"""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from ..kinds import ResumingPodReflector
from ..watch import Absent, Backoff, Cause, Listener, failure_of
from .server import Server
from .upstream import view


class Superseded(Exception):
    """A new spawn has taken over the pod's name, and deals with any old pod itself."""


async def stop(server: Server, upstream_stop: Callable[[], Awaitable[None]]) -> None:
    if server.is_inside_spawn:  # it is clearing away a pod, and goes on afterwards
        await upstream_stop()
        return
    if spawn := server.active_spawn:  # or it could yet create its pod
        await spawn.abandon()
    with server.stopping(), suppress(Superseded):
        await upstream_stop()


async def delete_pod(
    server: Server, key: str, delete: Callable[[], Awaitable[bool]], until_gone: bool
) -> bool:
    with server.pool.creations.listen(key) as respawn:
        await Deletion(server, key, delete, respawn).run(until_gone)
    return True


class Deletion:
    def __init__(
        self, server: Server, key: str, delete: Callable[[], Awaitable[bool]], respawn: Listener
    ) -> None:
        self._server = server
        self._spawner = server.spawner
        self._key = key
        self._delete = delete
        self._respawn = respawn

    async def run(self, until_gone: bool) -> None:
        reflector = await view.watch_pods(self._spawner)
        cached = reflector.engine.version(self._key)
        uid = cached.uid if cached else self._server.uid
        await self._send(reflector)
        deadline = time.monotonic() + self._spawner.start_timeout
        while until_gone and not await self._is_gone(reflector, uid, deadline):
            await self._send(reflector)

    async def _send(self, reflector: ResumingPodReflector) -> None:
        short = self._spawner.k8s_api_request_retry_timeout
        patience = max(self._spawner.start_timeout, short)
        began = time.monotonic()
        backoff = Backoff(
            reflector.backoff_initial_seconds, reflector.backoff_max_seconds / 3, random.Random()
        )
        while True:
            self._require_current()
            try:
                if await self._delete():
                    return
                why, retry_after = "no answer in time", 0.0
            except Exception as error:
                failure = failure_of(error)
                if failure is None or failure.cause is Cause.REJECTED:
                    raise
                # An API server that is starting refuses everyone for a moment.
                if failure.needs_operator and time.monotonic() - began >= short:
                    raise
                why, retry_after = failure.message, failure.retry_after
            now = time.monotonic()
            if now + retry_after >= began + patience:
                raise asyncio.TimeoutError(
                    f"Could not delete pod {self._key} in {patience} seconds ({why}). It may still "
                    "be running, until it is deleted by hand or its server is next started."
                )
            await asyncio.sleep(retry_after + backoff.next_delay(now))

    async def _is_gone(
        self, reflector: ResumingPodReflector, uid: str | None, deadline: float
    ) -> bool:
        """False if the pod proves not to be terminating: a gateway's 404 passes for success."""
        key = self._key
        reflector.engine.note_write(key)
        # A cache that never had the pod says nothing about its end.
        needs_proof = key not in reflector.pods and not reflector.engine.saw_deleted(key, uid)
        if needs_proof:
            first = await reflector.engine.confirm(key, urgent=True)
            # Without the right to GET, a fresh cache is the best that we have.
            if first is Absent.GONE or (first is Absent.UNKNOWN and reflector.is_fresh):
                needs_proof = False
        async with aclosing(reflector.engine.follow(key, deadline - time.monotonic())) as looks:
            async for cached, answer in looks:
                self._require_current()
                if cached or answer is Absent.GONE:
                    needs_proof = False
                if not isinstance(answer, Absent):
                    metadata = answer["metadata"]
                    if "deletionTimestamp" not in metadata and uid in (None, metadata["uid"]):
                        return False
                if not cached and not needs_proof:
                    return True
        timeout = self._spawner.start_timeout
        raise asyncio.TimeoutError(f"pod {key} did not disappear in {timeout} seconds!")

    def _require_current(self) -> None:
        if self._respawn.heard:
            raise Superseded
