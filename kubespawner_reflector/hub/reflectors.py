"""Give a spawner the shared reflector of a kind, started if need be."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from kubespawner.spawner import EventReflector, PodReflector
from traitlets.config import Config

from ..reflector import ResumingReflector
from ..runtime import shared
from ..watch import Absent, Engine
from .config import ReflectorClass, resolve
from .extras.orphans import Orphans
from .pool import Key, Member, Pool
from .server.monitor import Monitor
from .server.server import Phase, Server
from .upstream import view

# How long a user waits for a first list that we can do without: any in a stop, events in a spawn.
BRIEF_PATIENCE = 1.0


async def start_reflector(
    server: Server,
    kind: str,
    asked_for: type,
    options: dict[str, Any],
    *,
    may_fall_back: bool,
    give_priority: Callable[[Engine], None] | None,
) -> ResumingReflector:
    """Never raises over the API's state. In an outage, the cache may be unfilled afterwards."""

    async def use(key: Key) -> Member:
        member = shared(Pool).get(key) or _add(server, key, asked_for, options)
        if give_priority:
            give_priority(member.reflector.engine)
        is_optional = server.is_stopping or (kind == "events" and server.phase is Phase.STARTING)
        await member.wait_for_first_list(BRIEF_PATIENCE if is_optional else math.inf)
        return member

    member = await use(key := view.reflector_key(server.spawner, kind))
    if key[1] is None and may_fall_back and member.was_never_allowed:
        member = shared(Pool).narrow(member, await use((kind, server.spawner.namespace)))
    engine = member.reflector.engine
    if kind == "pods" and not server.has_user_waiting:
        await _until_cache_knows(engine, server.key)
    return member.reflector


async def _until_cache_knows(engine: Engine, key: str) -> None:
    """A site's code may read its pod from the cache, since stock would wait for a slow list."""
    while engine.status.is_running and not (engine.status.is_synced or key in engine.objects):
        # An urgent answer goes into a cache that waits for a list.
        if await engine.confirm(key, urgent=True) is not Absent.UNKNOWN or engine.status.failure:
            return
        await engine.until(lambda status: status.is_synced or status.failure, BRIEF_PATIENCE)


def _add(server: Server, key: Key, asked_for: type, given: dict[str, Any]) -> Member:
    spawner: Any = server.spawner
    (kind, namespace), monitor = key, shared(Monitor)
    configured = spawner.pod_reflector_class if kind == "pods" else spawner.event_reflector_class
    cls = _combine(asked_for, configured)
    options = resolve(spawner.config, type(spawner), **{kind: cls}).kinds[kind].options
    scope = {"namespace": namespace or spawner.namespace, "omit_namespace": namespace is None}
    # No parent: a shared reflector must not keep its first user's spawner alive.
    reflector = cls(config=Config({cls.__name__: options}), log=spawner.log, **given | scope)
    is_needed = partial(monitor.has_servers_in, reflector.engine)
    member = shared(Pool).add(key, reflector, is_needed, not spawner.enable_user_namespaces)
    if kind == "pods":
        monitor.attach(reflector.engine)
        shared(Orphans).start()
    return member


def _combine(asked_for: type, configured: ReflectorClass) -> ReflectorClass:
    """A site may pass `_start_reflector` its own subclass of a stock reflector."""
    if asked_for in (PodReflector, EventReflector) or issubclass(configured, asked_for):
        return configured
    if issubclass(asked_for, ResumingReflector):
        return asked_for
    return type(f"Resuming{asked_for.__name__}", (asked_for, configured), {})
