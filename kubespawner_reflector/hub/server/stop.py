"""Run KubeSpawner's `stop`: wake it when the pod has gone, and keep nobody waiting needlessly."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from ...runtime import shared
from ...watch import Absent, Engine
from ..pool import Pool
from ..upstream import waits
from ..upstream.spawn_errors import StillThere
from .caches import started_pod_cache
from .deletion import Deletion, Deletions
from .server import Phase, Server

# A user sees why their spawn failed only when its stop is over, and the Hub hears of a death only
# when the poll is. A finalizer can make either take for ever.
BRIEFLY, A_WHILE = 0.5, 5.0


async def stop(
    server: Server,
    deletions: Deletions,
    stock_stop: Callable[[], Awaitable[None]],
    may_leave_early: bool,
) -> None:
    """Without `may_leave_early`, a site's code follows, which may count on the pod having gone."""

    async def see_through() -> None:
        with waits.replaced(lambda: server.key, go=partial(_wait_until_gone, server, deletion)):
            await stock_stop()

    patience = _patience(server, may_leave_early)
    with deletions.expecting() as deletion:
        server.stop_called()
        stopping = asyncio.create_task(see_through())
        try:
            # Only a deletion goes on without us. Before it, a site's code may take any time.
            either: list[asyncio.Future[Any]] = [stopping, deletion]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([stopping], timeout=patience)
            if not stopping.done():
                if may_leave_early:
                    return
                if _must_not_wait(server, deletion.result()):
                    raise StillThere(f"Could not delete pod {server.key} yet")
            await stopping
        finally:
            server.stop_returned()
            stopping.cancel()


def _patience(server: Server, may_leave_early: bool) -> float | None:
    """How long to wait for a pod that lingers. None is as long as KubeSpawner would."""
    if server.phase is Phase.ABANDONED:  # a site's code gets the time that a pod usually takes
        return BRIEFLY if may_leave_early else A_WHILE
    if server.phase is Phase.FAILED and server.spawner.pending == "stop":
        has_made_a_pod = server.uid is not None
        return A_WHILE if has_made_a_pod else BRIEFLY
    return BRIEFLY if server.has_lost_pod else None


def _must_not_wait(server: Server, deletion: Deletion) -> bool:
    holds_up_all_users = server.phase is Phase.ABANDONED
    hides_an_outage = server.phase is Phase.FAILED and deletion.is_in_outage
    return holds_up_all_users or hides_an_outage


async def _wait_until_gone(
    server: Server, deletion: asyncio.Future[Deletion], _: waits.Check, message: str, timeout: float
) -> bool:
    """Wait until the pod has gone and left the cache, or a newer one has its name."""
    pods, key = await started_pod_cache(server), server.key
    uid = (deletion.result().uid if deletion.done() else None) or server.uid
    with shared(Pool).creations.listen(key) as respawn:
        absence_is_proof = uid is None or await _is_absence_proof(pods, key, uid)
        async with aclosing(pods.follow(key, timeout)) as looks:
            async for cached, answer in looks:
                if cached or answer is Absent.GONE:
                    absence_is_proof = True
                has_gone = absence_is_proof and cached is None
                found_uid = None if isinstance(answer, Absent) else answer["metadata"]["uid"]
                is_replaced = None not in (uid, found_uid) and found_uid != uid
                if has_gone or is_replaced or respawn.heard:
                    return True
    raise StillThere(message)


async def _is_absence_proof(pods: Engine, key: str, uid: str) -> bool:
    """A cache that never had the pod says nothing about its end."""
    if key in pods.objects or pods.saw_deleted(key, uid):
        return True
    answer = await pods.confirm(key, urgent=True)
    # Without the right to GET, a fresh cache is the best that we have.
    return answer is Absent.GONE or (answer is Absent.UNKNOWN and pods.status.is_fresh)
