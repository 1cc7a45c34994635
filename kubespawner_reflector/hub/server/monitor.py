"""Tell the Hub at once when a running server dies or moves. Its periodic poll is the safety net."""

from __future__ import annotations

import asyncio
import time
from functools import partial
from logging import ERROR
from weakref import WeakValueDictionary

from ...pods.state import OVERDUE_SECONDS, PodState, Stage
from ...runtime import shared
from ...watch import Engine, Gate, Ticket
from ..pool import Pool
from .caches import cache_of, look_at_events, look_at_pod
from .server import Server
from .words import log

# Each death costs the Hub database writes and a call to its proxy, so a crowd of them takes turns.
# A turn is limited, or a site's slow post-stop hook would hold up the others.
POLLS_AT_ONCE = 4
LONGEST_TURN = 0.5


class Monitor:
    def __init__(self) -> None:
        #: The servers that are running, by their pod's key. The Hub decides how long they live.
        self.servers: WeakValueDictionary[str, Server] = WeakValueDictionary()
        self._pool = shared(Pool)
        self._turns = Gate(POLLS_AT_ONCE)
        self._needs_poll: dict[Server, bool] = {}

    def attach(self, engine: Engine) -> None:
        engine.on_change(partial(self._on_change, engine))

    def has_servers_in(self, engine: Engine) -> bool:
        return any(key in self.servers for key in engine.objects)

    def add(self, server: Server) -> None:
        self.servers[server.key] = server
        if (engine := cache_of(server, "pods")) and engine.status.is_synced:
            self._on_change(engine, server.key)

    def remove(self, server: Server) -> None:
        if self.servers.get(server.key) is server:
            del self.servers[server.key]

    def _on_change(self, engine: Engine, key: str) -> None:
        server = self.servers.get(key)
        if server is None or not server.should_keep_running:
            return
        if server.pod and not server.is_current(engine.version(key)):
            look_at_events(server, server.pod.uid)
        before, pod = server.pod, look_at_pod(server, engine)
        if pod is None or pod.is_dead or _may_have_moved(before, pod):
            if server not in self._needs_poll:
                self._pool.start(self._take_turns(server))
            self._needs_poll[server] = True
        if pod and pod.grace_ends and not pod.is_dead:  # no change will come from a lost node
            delay = max(1, pod.grace_ends + OVERDUE_SECONDS - time.time())
            asyncio.get_running_loop().call_later(delay, self._on_change, engine, key)

    async def _take_turns(self, server: Server) -> None:
        """One poll at a time for each server, and one more if its pod changes meanwhile."""
        while self._needs_poll[server]:
            async with self._turns.enter(Ticket()):
                self._needs_poll[server] = False
                poll = self._pool.start(_poll(server))
                await asyncio.wait([poll], timeout=LONGEST_TURN)
            await poll
        del self._needs_poll[server]


async def _poll(server: Server) -> None:
    if server.should_keep_running:
        try:
            await server.spawner.poll_and_notify()
        except Exception:
            log(
                server,
                ERROR,
                "Cannot tell the Hub of a change in pod %s",
                server.key,
                exc_info=True,
            )


def _may_have_moved(before: PodState | None, pod: PodState) -> bool:
    is_as_before = before and (before.uid, before.ip, before.stage) == (pod.uid, pod.ip, pod.stage)
    return pod.stage is Stage.READY and not is_as_before
