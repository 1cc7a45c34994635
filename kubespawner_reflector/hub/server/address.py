"""Keep the address that the Hub has saved for a server, and its route, at its pod."""

from __future__ import annotations

from logging import ERROR, INFO

from ...pods.state import PodState, Stage
from ...runtime import shared
from ...watch import Absent, Engine, Object
from ..pool import Pool
from ..upstream import view
from .server import Server
from .words import log


async def may_be_saved(server: Server, pods: Engine, cached: PodState) -> bool:
    """KubeSpawner's `poll` saves the cached pod's address, which may be an earlier pod's."""
    if cached.uid == server.uid:
        return True
    saved = view.saved_address(server.spawner)
    would_change = cached.stage is Stage.READY and saved is not None and saved.ip != cached.ip
    if not would_change:
        return True
    if isinstance(answer := await pods.confirm(server.key), Absent):
        return False
    server.pod_identified(answer["metadata"]["uid"])
    return server.uid == cached.uid


def save_if_new(server: Server, pod: PodState, body: Object) -> view.Address | None:
    """KubeSpawner's `poll` would commit it, and a failure would lose the route or the server.

    Returns the address that was saved until now.
    """
    spawner = server.spawner
    before = view.saved_address(spawner)
    may_differ = before is not None and before.ip != pod.ip and view.may_follow_ip(spawner, before)
    if may_differ and server.may_be_in_use and spawner.is_pod_running(body):
        view.save_address(spawner, body)
    return before


def route_if_changed(server: Server, before: view.Address | None) -> None:
    if before and (after := view.saved_address(server.spawner)) and after != before:
        log(server, INFO, "Pod %s has a new address, %s:%s", server.key, *after)
        server.address_changed()
        update_route(server)


def update_route(server: Server) -> None:
    async def update() -> None:
        try:
            await view.update_route(server.spawner)
        except Exception:
            log(server, ERROR, "Cannot update the route to pod %s", server.key, exc_info=True)

    if server.needs_route:
        server.route_requested()
        shared(Pool).start(update())
