"""Is a server's pod alive? The cache may say yes, but only the API server may say no.

JupyterHub forgets a stopped server without deleting its pod, and while it starts up it takes an
exception for "stopped". So the answer is None whenever we cannot know.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from ..runtime import first_time
from ..watch import Absent, Answer, Engine, Listener, Object, Version
from . import report
from .pod_state import PodState
from .reasons import Why
from .server import Phase, Server
from .stop import waiting_at_most
from .upstream import view

# How long a poll waits for an ended pod to be deleted. A finalizer can make that take for ever.
DELETION_PATIENCE = 0.5

#: KubeSpawner's `poll`, or a site's.
UpstreamPoll = Callable[[], Awaitable[int | None]]


async def poll(server: Server, upstream_poll: UpstreamPoll) -> int | None:
    if server.active_spawn or (server.last_poll and server.last_poll == _inputs(server)):
        return None
    with server.pool.creations.listen(server.key) as respawn:
        attempt = _Poll(server, upstream_poll, respawn)
        try:
            status = await attempt.run()
        except Exception as error:
            if attempt.has_ended:  # a site may raise on purpose, and now that can do no harm
                raise
            log = server.spawner.log
            say = log.error if first_time("poll", type(error)) else log.debug
            say("Cannot poll %s, so assuming that it runs", server.key, exc_info=error)
            return None
        return None if attempt.is_outdated else status


def _inputs(server: Server) -> object:
    reflector = server.spawner.pod_reflector
    return reflector and server.cached_pod(reflector.engine), view.saved_address(server.spawner)


def _version_of(pod: Object) -> Version:
    return Version(pod["metadata"]["uid"], pod["metadata"]["resourceVersion"])


class _Poll:
    def __init__(self, server: Server, upstream_poll: UpstreamPoll, respawn: Listener) -> None:
        self.has_ended = False
        self._server = server
        self._spawner = server.spawner
        self._key = server.key
        self._upstream_poll = upstream_poll
        self._respawn = respawn

    @property
    def is_outdated(self) -> bool:
        """Whether a new spawn has begun meanwhile."""
        return self._respawn.heard or self._server.active_spawn is not None

    async def run(self) -> int | None:
        server, engine = self._server, (await view.watch_pods(self._spawner)).engine
        version, cached = engine.version(self._key), server.cached_pod(engine)
        if cached and cached.exit_code is None:
            stops, status = server.stop_count, await self._poll_live_pod(engine, cached)
            # A site's poll may stop the server itself, or answer from a cache that has since moved.
            if status is None or server.stop_count > stops or engine.version(self._key) == version:
                return status
        elif self._has_reported_end(cached):
            return server.exit_code
        return await self._poll_if_ended(engine)

    def _has_reported_end(self, cached: PodState | None) -> bool:
        """Whether an earlier poll has found this pod ended, and no other has taken its place."""
        is_same = cached is None or (cached.is_dead and cached.uid == self._server.uid)
        return self._server.exit_code is not None and is_same

    async def _poll_if_ended(self, engine: Engine) -> int | None:
        server, answer = self._server, await self._confirm(engine)
        if answer is Absent.UNKNOWN or self.is_outdated:
            return None
        was_running = server.phase is Phase.RUNNING
        is_death = was_running and not (server.spawn and server.spawn.awaits_http_check)
        if isinstance(answer, Absent):
            why: Why | None = server.why_gone
            polling = self._upstream_poll()
        elif (pod := server.read(answer)).exit_code is not None:
            why = pod.why if pod.is_dead else pod.last_crash
            polling = self._poll_ended_pod(pod, engine.version(self._key) == _version_of(answer))
        else:
            return None

        self.has_ended, server.why_ended = True, server.why_ended or why
        with waiting_at_most(DELETION_PATIENCE):
            status = await polling
        if status is None:  # a site's poll lets it recover
            server.why_ended = None
        elif server.exit_code is None and not self.is_outdated:
            if is_death and why:
                report.died(self._spawner.log, self._key, why)
            server.exit_code = status if server.uid or was_running else None
            server.enter(Phase.ENDED)
        return status

    async def _poll_live_pod(self, engine: Engine, cached: PodState) -> int | None:
        server, inputs = self._server, _inputs(self._server)
        if server.phase in (Phase.UNKNOWN, Phase.ENDED):
            server.enter(Phase.RUNNING)
        if not (cached.is_readable_by_poll and await self._is_address_safe(engine, cached)):
            return None
        if server.cached_pod(engine) != cached:  # it changed while we asked
            return None
        address = view.saved_address(self._spawner)
        status = await self._upstream_poll()
        if view.saved_address(self._spawner) != address and server.has_poll_callback:
            server.pool.start(view.update_route(self._spawner))
        is_repeatable = status is None and view.is_stock_poll(self._spawner, self._upstream_poll)
        server.last_poll = inputs if is_repeatable else None
        return status

    async def _is_address_safe(self, engine: Engine, cached: PodState) -> bool:
        """KubeSpawner's `poll()` saves the cached pod's address, which may be an earlier pod's.

        If the Hub then finds no server there, it deletes the pod.
        """
        spawner, pod = self._spawner, engine.objects[self._key]
        if self._server.uid != cached.uid:  # a GET must then tell which pod is there
            self._server.uid = None
        if not spawner.is_pod_running(pod):
            return True
        if not spawner.server or view.saved_address(spawner) == view.address_of(spawner, pod):
            if self._server.predates_cache:  # or else a lagging cache may show an earlier pod
                self._server.uid = cached.uid
            return True
        answer = await engine.confirm(self._key)
        if isinstance(answer, Absent) or self.is_outdated:
            return False
        actual = self._server.read(answer)
        self._server.uid = actual.uid
        return (actual.uid, actual.ip) == (cached.uid, cached.ip)

    async def _confirm(self, engine: Engine) -> Answer:
        server = self._server
        if engine.status.is_fresh and engine.saw_deleted(self._key, server.uid):
            return Absent.GONE
        if server.phase is Phase.FAILED and server.is_stopping and server.spawn:
            # The user is waiting to read why, and the API server may be away. After UNKNOWN, the
            # Hub calls `stop()`, which finds out in the background.
            cached = engine.objects.get(self._key)
            if cached and cached["metadata"]["uid"] == server.uid:
                return cached
            return Absent.UNKNOWN if cached or server.spawn.pod.may_exist else Absent.GONE
        return await engine.confirm(self._key)

    async def _poll_ended_pod(self, pod: PodState, is_cached: bool) -> int | None:
        server, status = self._server, None
        server.uid, stops = pod.uid, server.stop_count
        if is_cached and pod.is_readable_by_poll:
            status = await self._upstream_poll()
            if status is None and not pod.is_dead:  # a site's poll lets it recover
                return None
        # KubeSpawner deletes only a pod whose notebook the cache shows as terminated.
        if self._spawner.delete_stopped_pods and server.stop_count == stops:
            await self._spawner.stop(now=True)
        return pod.exit_code if status is None else status
