"""Is a server's pod alive? The cache may say yes, but only the API server may say no.

JupyterHub forgets a stopped server without deleting its pod. So the answer is None whenever we
cannot know, and KubeSpawner's own `poll` runs only on a pod that it will read rightly.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from logging import DEBUG, ERROR, INFO

from ...kinds import held_pods, in_order
from ...pods.fields import state_of
from ...pods.reasons import Reason, Why
from ...pods.state import GONE, PodState, Stage
from ...watch import Absent, Answer, Engine, Listener, Object
from ..reporting import journal as report
from ..upstream import view
from .server import Phase, Server

# For the first list of events, if a death needs them.
EVENT_LIST_SECONDS = 5.0

StockPoll = Callable[[], Awaitable[int | None]]


async def poll(server: Server, stock_poll: StockPoll) -> int | None:
    spawner = server.spawner
    if spawner.pending == "check":
        server.begin_check()
    if server.phase is Phase.ENDED and spawner.ready and not server.why_ended:
        server.phase = Phase.RUNNING  # the Hub began to stop it, and gave up
    engine = await server.engine()
    pod = server.cached_pod(engine)
    if pod and not _has_stopped(server, pod):
        return await _poll_live_pod(server, engine, pod, stock_poll)
    with server.pool.creations.listen(server.key) as respawn:
        status = await _poll_if_ended(server, engine, respawn, stock_poll)
        return None if respawn.heard else status  # or the Hub would stop the new server


async def _poll_on(stock_poll: StockPoll, key: str, pod: Object) -> int | None:
    """Have KubeSpawner judge the pod that we did.

    It reads the cache only after `_start_watching_pods`, which a site may have made slow. A crash
    in that time would make it delete a pod that the kubelet is about to restart.
    """
    token = held_pods.set(held := {key: pod})
    try:
        return await stock_poll()
    finally:
        held_pods.reset(token)
        held.clear()  # a task that began meanwhile keeps a copy of the context


def _has_stopped(server: Server, pod: PodState) -> bool:
    """Once someone may be working in the pod, a container that will be restarted is no death."""
    may_be_in_use = server.phase in (Phase.CHECKING, Phase.RUNNING)
    return pod.is_dead or (pod.exit_code is not None and not may_be_in_use)


async def _poll_live_pod(
    server: Server, engine: Engine, pod: PodState, stock_poll: StockPoll
) -> int | None:
    key = server.key
    body = engine.objects[key]
    if not await _is_address_safe(server, engine, pod):
        return None
    is_readable = pod.is_complete or body["status"].get("phase") == "Pending"
    if pod.exit_code is not None or not is_readable:
        return None
    if server.phase in (Phase.CHECKING, Phase.RUNNING):
        _save_new_address(server, pod, body)
    saved = server.spawner.server
    address = saved and (saved.ip, saved.port)
    status = await _poll_on(stock_poll, key, body)
    if saved and (saved.ip, saved.port) != address:
        server.has_moved = True
    if server.has_moved:
        update_route(server)
    return status


def _save_new_address(server: Server, pod: PodState, body: Object) -> None:
    """KubeSpawner's `poll` would commit it. A failure would lose the route, or the server."""
    spawner = server.spawner
    may_differ = view.may_have_other_address(spawner, pod.ip) and spawner.is_pod_running(body)
    if may_differ and view.save_address(spawner, body):
        server.has_moved = True
        server.log(INFO, "Pod %s has a new address, %s", server.key, spawner.server.host)


async def _is_address_safe(server: Server, engine: Engine, cached: PodState) -> bool:
    """KubeSpawner's `poll` saves the cached pod's address, which may be an earlier pod's."""
    if server.awaits_inherited_pod:  # the first list is consistent, and newer than any pod
        server.adopt(cached)
    if (server.uid, server.ip) == (cached.uid, cached.ip):
        return True
    if server.uid != cached.uid and server.phase is not Phase.STARTING:
        server.uid = None  # a GET must then tell which pod is there
    saved = server.spawner.server
    if cached.stage is not Stage.READY or not saved or saved.ip == cached.ip:
        return True
    if isinstance(answer := await engine.confirm(server.key), Absent):
        return False
    server.adopt(server.read(answer))
    return (server.uid, server.ip) == (cached.uid, cached.ip)


def update_route(server: Server) -> None:
    async def update() -> None:
        try:
            await view.update_route(server.spawner)
        except Exception:
            server.log(ERROR, "Cannot update the route to pod %s", server.key, exc_info=True)

    if server.has_moved and server.phase is Phase.RUNNING:
        server.has_moved = False
        server.pool.start(update())


async def _poll_if_ended(
    server: Server, engine: Engine, respawn: Listener, stock_poll: StockPoll
) -> int | None:
    answer = await _confirm(server, engine)
    if answer is Absent.UNKNOWN or respawn.heard:
        return None
    if answer is Absent.GONE:
        report.ended(server, server.why_gone)
        is_cache_right = engine.status.is_synced and server.key not in engine.objects
        return await stock_poll() if is_cache_right else GONE
    if not _has_stopped(server, pod := server.read(answer)):
        return None
    if pod.is_dead or server.spawner.delete_stopped_pods:  # or else it may yet be restarted
        pod = await note_end(server, answer)

    # Someone else's deletion needs no help while its grace period lasts, or once that is 0.
    if pod.is_terminating and not (pod.why and pod.why.reason is Reason.NODE_LOST):
        return pod.exit_code
    is_cached = engine.version(server.key) == (pod.uid, answer["metadata"]["resourceVersion"])
    if is_cached and _would_stock_delete(answer):
        return await stock_poll()
    if server.spawner.delete_stopped_pods:
        await server.spawner.stop(now=True)
    return pod.exit_code


def _would_stock_delete(pod: Object) -> bool:
    containers = pod["status"].get("containerStatuses", ())
    has_exited = any(c["name"] == "notebook" and state_of(c, "terminated") for c in containers)
    return has_exited and pod["status"].get("phase") not in (None, "Pending")


async def _confirm(server: Server, engine: Engine) -> Answer:
    key = server.key
    if engine.status.is_fresh and engine.saw_deleted(key, server.uid):
        return Absent.GONE
    # The Hub asks twice more after a death.
    cached = server.cached_pod(engine)
    if server.why_ended and cached and cached.is_dead and cached.uid == server.uid:
        return engine.objects[key]
    # After a failed spawn its user waits to read why. The stop then goes on in the background.
    if server.phase is Phase.FAILED and server.is_stopping and not engine.status.is_fresh:
        return Absent.UNKNOWN
    return await engine.confirm(key, urgent=server.has_user_waiting)


async def note_end(server: Server, body: Object) -> PodState:
    """Say why a pod has stopped, before anyone deletes it and the evidence with it."""
    pod = server.read(body)
    is_news = server.phase in (Phase.CHECKING, Phase.RUNNING) and server.spawner.events_enabled
    if is_news and pod.why and pod.why.reason in report.NEEDS_EVENTS:
        try:
            await asyncio.wait_for(_read_events(server, pod.uid), EVENT_LIST_SECONDS)
        except Exception as error:  # they only add to the reason, so the poll goes on
            server.log(DEBUG, "Cannot read the events of %s (%s)", server.key, type(error).__name__)
        pod = server.read(body)
    server.pod = pod
    server.adopt(pod)
    report.ended(server, (pod.why if pod.is_dead else pod.last_crash) or Why(Reason.UNKNOWN))
    return pod


async def _read_events(server: Server, uid: str) -> None:
    if server.cache("events"):  # or else a list is about to show the present
        await asyncio.sleep(report.EVENT_SECONDS)
    await view.start_watching(server.spawner, "events")
    if engine := server.cache("events"):  # a site's override may start none
        events = (engine.objects[name] for name in engine.about(server.key))
        server.events = in_order(e for e in events if e["involvedObject"].get("uid") == uid)
