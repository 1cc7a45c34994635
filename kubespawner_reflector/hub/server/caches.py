"""The caches that one server's pod and events are in."""

from __future__ import annotations

from ...pods.endings import ABOUT_ENDINGS
from ...pods.state import PodState
from ...runtime import shared
from ...watch import Engine, Object, in_order
from ..pool import Pool, reflectors
from ..upstream import view
from .server import Server


def cache_of(server: Server, kind: str) -> Engine | None:
    reflector = reflectors.get(view.reflector_key(server.spawner, kind))
    return reflector.engine if reflector else None


async def started_pod_cache(server: Server) -> Engine:
    """During an outage it may be unfilled."""
    spawner, pool = server.spawner, shared(Pool)
    if reflector := pool.working(view.reflector_key(spawner, "pods")):
        return reflector.engine
    await view.start_watching(spawner, "pods")
    member = pool.get(view.reflector_key(spawner, "pods"))
    if member and member.was_never_allowed:  # so we are trying the namespace's own
        member = pool.get(("pods", spawner.namespace)) or member
    if member:
        return member.reflector.engine
    # A site's override has started none.
    engine: Engine = (await view.start_usual_pod_reflector(spawner)).engine
    return engine


def look_at_pod(server: Server, pods: Engine, decoded: Object | None = None) -> PodState | None:
    """Show the server its cached pod, if there is one. It is decoded only if that could be news.

    `decoded` is that pod, if the caller has just read it.
    """
    key = server.key
    if (version := pods.version(key)) is None:
        return None
    if not server.is_current(version):
        server.pod_seen(decoded or pods.objects[key])
    return server.pod


def look_at_events(server: Server, uid: str | None) -> None:
    """Show a running server those cached events of its pod that could explain an ending."""
    if cache := cache_of(server, "events"):
        events = (cache.objects[name] for name in cache.about(server.key))
        own = (event for event in events if event["involvedObject"].get("uid") == uid)
        server.events_seen(in_order(e for e in own if e.get("reason") in ABOUT_ENDINGS))
