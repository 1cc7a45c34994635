"""Is a server's pod alive? The cache may say yes, but only the API server may say no.

JupyterHub forgets a stopped server without deleting its pod, and while it starts up it takes an
exception for "stopped". So the answer is None whenever we cannot know.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from ..runtime import first_time
from ..watch import Absent, Engine, Listener
from .pod_state import PodState
from .server import Phase, Server
from .upstream import view

#: KubeSpawner's `poll`, or a site's.
Poll = Callable[[], Awaitable[int | None]]


async def poll(server: Server, upstream_poll: Poll) -> int | None:
    try:
        if server.active_spawn or (server.last_poll and server.last_poll == _inputs(server)):
            return None
        engine = (await view.watch_pods(server.spawner)).engine
        with server.pool.creations.listen(server.key) as respawn:
            status = await _poll_pod(server, engine, upstream_poll, respawn)
        return None if respawn.heard or server.active_spawn else status
    except Exception as error:
        log = server.spawner.log
        report = log.error if first_time("poll", type(error)) else log.debug
        report("Cannot poll %s, so assuming that it runs", server.key, exc_info=error)
        return None


def _inputs(server: Server) -> object:
    reflector = server.spawner.pod_reflector
    return reflector and server.cached_pod(reflector.engine), view.saved_address(server.spawner)


async def _poll_pod(
    server: Server, engine: Engine, upstream_poll: Poll, respawn: Listener
) -> int | None:
    key, spawner, status = server.key, server.spawner, None
    version = engine.version(key)
    if (cached := server.cached_pod(engine)) and cached.exit_code is None:
        if server.phase in (Phase.UNKNOWN, Phase.ENDED):
            server.enter(Phase.RUNNING)
        if not (cached.is_readable_by_poll and await _is_address_safe(server, engine, cached)):
            return None
        inputs = _inputs(server)
        status = await upstream_poll()
        server.last_poll = (
            inputs if status is None and view.is_stock_poll(spawner, upstream_poll) else None
        )
        # A site's poll may have awaited something, and the cache moved meanwhile.
        if status is None or engine.version(key) == version:
            return status

    is_known_gone = engine.status.is_fresh and engine.saw_deleted(key, server.uid)
    answer = Absent.GONE if is_known_gone else await engine.confirm(key)
    if isinstance(answer, Absent):
        return await upstream_poll() if answer is Absent.GONE and not respawn.heard else None
    pod = server.read(answer)
    if pod.exit_code is None or respawn.heard:
        return None
    is_cached = engine.version(key) == (pod.uid, answer["metadata"]["resourceVersion"])
    if is_cached and pod.is_readable_by_poll:
        status = await upstream_poll()
        return pod.exit_code if status is None and pod.is_dead else status
    if spawner.delete_stopped_pods:
        await spawner.stop(now=True)  # as KubeSpawner would, had the cache shown it
    return pod.exit_code


async def _is_address_safe(server: Server, engine: Engine, cached: PodState) -> bool:
    """KubeSpawner's `poll()` saves the cached pod's address, which may be an earlier pod's.

    If the Hub then finds no server there, it deletes the pod.
    """
    spawner, pod = server.spawner, engine.objects[server.key]
    if not spawner.is_pod_running(pod):
        return True
    if not spawner.server or view.saved_address(spawner) == view.address_of(spawner, pod):
        server.uid = cached.uid
        return True
    answer = await engine.confirm(server.key)
    if isinstance(answer, Absent) or server.active_spawn:
        return False
    actual = server.read(answer)
    server.uid = actual.uid
    return (actual.uid, actual.ip) == (cached.uid, cached.ip)
