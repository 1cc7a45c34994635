"""The overrides that replace parts of KubeSpawner, and so belong beneath those of a site."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from kubespawner import KubeSpawner
from kubespawner.spawner import EventReflector, PodReflector
from traitlets import Type
from traitlets.config import Config

from ..kinds import ResumingEventReflector, ResumingPodReflector
from ..options import Seconds, SecondsFor
from ..reflector import ResumingReflector
from ..runtime import first_time, shared
from ..watch import Object
from . import pool
from .announce import announce, check_labels
from .causes import PATIENCE_NAMES
from .config import LatestResolved, ReflectorClass, resolve
from .monitor import Monitor
from .orphans import Orphans
from .pool import Key, Member, Pool
from .server import Server
from .upstream import workarounds
from .upstream.compatibility import require_compatible_kubespawner

# How long a user waits for a first list that we can do without: any in a stop, events in a spawn.
BRIEF_PATIENCE = 1.0
_NOT_PASSED_ON = ("events", "pod_reflector", "event_reflector", "_start_reflector")


class ReflectorBase(KubeSpawner):  # type: ignore[misc]
    reflectors = pool.reflectors
    api = workarounds.ObservableApi()
    _progress_readers = 0
    _waits_for_deletions = False

    pod_reflector_class = Type(
        ResumingPodReflector,
        klass=ResumingPodReflector,
        help="The reflector of pods: `ResumingPodReflector` or a subclass, or its dotted name.",
    ).tag(config=True)
    event_reflector_class = Type(
        ResumingEventReflector,
        klass=ResumingEventReflector,
        help="The reflector of events: `ResumingEventReflector` or a subclass, or its dotted name.",
    ).tag(config=True)
    fail_spawn_after_seconds = SecondsFor(
        PATIENCE_NAMES,
        help="""
        How long each kind of trouble that may pass can last before the spawn fails, such as
        `{"image_pull": 60}`. The kinds are `image_pull`, `crash_loop`, `missing_config`, `volume`
        and `unschedulable`; Kubernetes' names for them, such as `ImagePullBackOff`, work too. 0
        fails at once. A kind that is left out may last until `start_timeout`.
        """,
    )
    delete_orphans_after_seconds = Seconds(
        0,
        help="""
        Delete a pod of this Hub once no server has claimed it for this long, or two minutes if that
        is longer. 0 never deletes, since such a pod may be someone's live work.
        """,
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_compatible_kubespawner()
        self._lifecycle = Server(self)  # JupyterHub has taken the name `_server`
        self._monitor = shared(Monitor)
        super().__init__(*args, **kwargs)
        classes = {"pods": self.pod_reflector_class, "events": self.event_reflector_class}
        resolved = shared(LatestResolved).resolve(self.config, type(self), **classes)
        self._watch_scopes = {name: kind["watch_scope"] for name, kind in resolved.kinds.items()}
        check_labels(self, resolved.kinds["pods"]["labels"])
        shared(Orphans).register(self._lifecycle)
        if first_time(type(self)):
            announce(self.log, resolved, self.enable_user_namespaces, self.events_enabled)
            self._warn_of_hidden_overrides()

    def _warn_of_hidden_overrides(self) -> None:
        order = type(self).__mro__
        for cls in order[order.index(ReflectorBase) + 1 : order.index(KubeSpawner)]:
            for name in vars(cls).keys() & _NOT_PASSED_ON:
                self.log.warning(
                    "%s.%s is hidden by ReflectorMixin. To keep it, use enable(c) instead.",
                    cls.__name__,
                    name,
                )

    # KubeSpawner reads these from `reflectors`, which a subclass may have redeclared.
    @property
    def pod_reflector(self) -> Any:
        if self._waits_for_deletions and workarounds.is_called_by_stock_stops_wait():
            return workarounds.NO_PODS
        return pool.reflectors.get(self._get_reflector_key("pods"))

    @property
    def event_reflector(self) -> Any:
        key = self._get_reflector_key("events")
        return pool.reflectors.get(key) if self.events_enabled else None

    @property
    def events(self) -> list[Object]:
        """During a spawn, its own events so far. Otherwise all those of the pod's name."""
        server, reflector = self._lifecycle, self.event_reflector
        # The Hub opens the progress stream before it calls `start()`, and reads it after.
        if server.active_spawn or self.pending == "spawn" or self._progress_readers:
            return server.spawn.pod.events.read(reflector) if server.spawn else []
        return reflector.events_about(self.namespace, self.pod_name) if reflector else []

    def _get_reflector_key(self, kind: str) -> Key:
        scope = self._watch_scopes.get(kind)
        if scope == "cluster":
            return kind, None
        if scope == "namespace" or kind in self._lifecycle.pool.narrowed:
            return kind, self.namespace
        key: Key = super()._get_reflector_key(kind)
        return key

    async def _start_reflector(
        self, kind: str, reflector_class: type, replace: bool = False, **kwargs: Any
    ) -> Any:
        """Never raises over the API's state. The cache may be unfilled when this returns."""
        if kind not in self._watch_scopes:  # a site's own kind
            return await super()._start_reflector(kind, reflector_class, replace, **kwargs)
        key, use = (
            self._get_reflector_key(kind),
            partial(self._use_reflector, reflector_class, kwargs),
        )
        needs_relist = replace and self._lifecycle.pool.get(key)
        member = await use(key)
        if key[1] is None and self._watch_scopes[kind] == "auto" and member.was_never_allowed:
            member = self._lifecycle.pool.narrow(member, await use((kind, self.namespace)))
        if needs_relist and member.reflector.engine.status.is_running:
            await member.reflector.relist()
        return member.reflector

    async def _use_reflector(self, asked_for: type, kwargs: dict[str, Any], key: Key) -> Member:
        server, (kind, namespace) = self._lifecycle, key
        if (member := server.pool.get(key)) is None:
            configured = self.pod_reflector_class if kind == "pods" else self.event_reflector_class
            cls = _combine(asked_for, configured)
            options = resolve(self.config, type(self), **{kind: cls}).kinds[kind].options
            scope = {"namespace": namespace or self.namespace, "omit_namespace": namespace is None}
            # No parent: a shared reflector must not keep its first user's spawner alive.
            reflector = cls(config=Config({cls.__name__: options}), log=self.log, **kwargs | scope)
            is_needed = partial(self._monitor.has_servers_in, reflector.engine)
            member = server.pool.add(key, reflector, is_needed, not self.enable_user_namespaces)
            if kind == "pods":
                self._monitor.attach(reflector.engine)
                shared(Orphans).start()

        server.give_priority(member.reflector.engine)
        is_for_progress = kind == "events" and (server.active_spawn or self._progress_readers)
        is_optional = is_for_progress or server.is_stopping
        await member.wait_for_first_list(BRIEF_PATIENCE if is_optional else math.inf)
        return member

    @classmethod
    async def _stop_all_reflectors(cls) -> None:
        await shared(Pool).stop_all()
        await super()._stop_all_reflectors()


def _combine(asked_for: type, configured: ReflectorClass) -> ReflectorClass:
    """A site may pass `_start_reflector` its own subclass of a stock reflector."""
    if asked_for in (PodReflector, EventReflector) or issubclass(configured, asked_for):
        return configured
    if issubclass(asked_for, ResumingReflector):
        return asked_for
    return type(f"Resuming{asked_for.__name__}", (asked_for, configured), {})
