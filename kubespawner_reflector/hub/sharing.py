"""Where a spawner gets its reflectors."""

from __future__ import annotations

import math
import time
from typing import Any

from kubespawner import KubeSpawner
from kubespawner.spawner import EventReflector, PodReflector
from traitlets import Type
from traitlets.config import Config

from .. import __about__
from ..kinds import ResumingEventReflector, ResumingPodReflector
from ..reflector import ResumingReflector
from ..runtime import first_time, shared
from ..watch import Cause, unmet_labels
from . import pool as registry
from .config import ReflectorClass, resolve
from .pool import Hosted, Key, Registry
from .upstream.compatibility import require_compatible_kubespawner


class SharedReflectors(KubeSpawner):  # type: ignore[misc]
    reflectors = registry.reflectors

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

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_compatible_kubespawner()
        super().__init__(*args, **kwargs)
        self._registry = shared(Registry)
        classes = {"pods": self.pod_reflector_class, "events": self.event_reflector_class}
        resolved = resolve(self.config, type(self), **classes)
        self._kinds = resolved.kinds
        self._watch_scopes = {name: kind["watch_scope"] for name, kind in self._kinds.items()}
        for warning in resolved.warnings:
            if first_time(warning):
                self.log.warning("%s", warning)
        if first_time("active"):
            self._announce()

    def _announce(self) -> None:
        def summary(kind: str) -> str:
            if kind == "events" and not self.events_enabled:
                return "events: off"
            scope = "namespace" if self._get_reflector_key(kind)[1] else "cluster"
            usual = ("list_strategy", "timeout_seconds", "audit_seconds")
            shown = {name: self._kinds[kind][name] for name in usual}
            # A site's own options may hold secrets.
            ours = ResumingEventReflector.class_trait_names(config=True)
            shown |= {
                name: value for name, value in self._kinds[kind].options.items() if name in ours
            }
            return f"{kind}: {scope} scope, " + ", ".join(f"{k}={v}" for k, v in shown.items())

        self.log.info(
            "kubespawner-reflector %s is active. %s; %s.",
            __about__.version,
            summary("pods"),
            summary("events"),
        )
        if labels := self._kinds["pods"]["labels"]:
            self._check_labels(labels)

    def _check_labels(self, labels: dict[str, str]) -> None:
        """Only warns, since a hook or a profile may still add the labels."""
        try:
            own = self._build_pod_labels(self._expand_all(self.extra_labels))
        except Exception:  # a site's labels may need what only a spawn has
            return
        if unmet := unmet_labels(labels, own):
            self.log.warning(
                "The pod reflector's labels (%s) would not match this Hub's own pods, so spawns "
                "will fail. Add them to c.KubeSpawner.extra_labels, or correct "
                "c.ResumingPodReflector.labels.",
                ", ".join(unmet),
            )

    # KubeSpawner reads these from `reflectors`, which a subclass may have redeclared.
    @property
    def pod_reflector(self) -> Any:
        return registry.reflectors.get(self._get_reflector_key("pods"))

    @property
    def event_reflector(self) -> Any:
        key = self._get_reflector_key("events")
        return registry.reflectors.get(key) if self.events_enabled else None

    def _get_reflector_key(self, kind: str) -> Key:
        scope = self._watch_scopes.get(kind)
        if scope == "cluster":
            return kind, None
        if scope == "namespace" or kind in self._registry.narrowed:
            return kind, self.namespace
        key: Key = super()._get_reflector_key(kind)
        return key

    async def _start_reflector(
        self, kind: str, reflector_class: type, replace: bool = False, **kwargs: Any
    ) -> Any:
        """Never raises over the API's state. The cache may be unfilled when this returns."""
        if kind not in self._watch_scopes:  # a site's own kind
            return await super()._start_reflector(kind, reflector_class, replace, **kwargs)
        key = self._get_reflector_key(kind)
        is_new = replace and self._registry.get(key) is None
        hosted = await self._use_reflector(key, reflector_class, kwargs)

        may_narrow = key[1] is None and self._watch_scopes[kind] == "auto"
        if may_narrow and _was_never_allowed(hosted.reflector):
            hosted = await self._narrow_scope(hosted, reflector_class, kwargs)
        if replace and not is_new and hosted.reflector.engine.status.is_running:
            await hosted.reflector.relist()
        return hosted.reflector

    async def _use_reflector(self, key: Key, asked_for: type, kwargs: dict[str, Any]) -> Hosted:
        hosted = self._registry.use(
            key,
            lambda: self._create_reflector(key, asked_for, kwargs),
            keep_last=not self.enable_user_namespaces,
        )
        await self._wait_for_reflector(hosted)
        return hosted

    async def _wait_for_reflector(self, hosted: Hosted, patience: float = math.inf) -> None:
        """Wait for the outcome of the first list. Later callers do not wait again."""
        if hosted.is_warming_up and (left := hosted.created_at + patience - time.monotonic()) > 0:
            await hosted.warmed_up.wait(left)

    def _create_reflector(
        self, key: Key, asked_for: type, kwargs: dict[str, Any]
    ) -> ResumingReflector:
        kind, namespace = key
        cls = _combine(asked_for, self._kinds[kind].cls)
        # No parent: a shared reflector must not keep its first user's spawner alive.
        config = Config(
            {cls.__name__: resolve(self.config, type(self), **{kind: cls}).kinds[kind].options}
        )
        scope = {"namespace": namespace or self.namespace, "omit_namespace": namespace is None}
        return cls(config=config, log=self.log, **kwargs | scope)

    async def _narrow_scope(self, wide: Hosted, asked_for: type, kwargs: dict[str, Any]) -> Hosted:
        """Fall back for good only if a namespace works, since a 403 for everything may pass."""
        kind, refusal = wide.reflector.kind, wide.reflector.engine.status.refusal
        narrow = await self._use_reflector((kind, self.namespace), asked_for, kwargs)
        if narrow.reflector.engine.status.is_synced and kind not in self._registry.narrowed:
            if not _was_never_allowed(wide.reflector):
                return wide
            self._registry.narrowed.add(kind)
            self._registry.retire((kind, None))
            self.log.warning(
                "Falling back to one watch of %s for each namespace. To choose that, set "
                'c.%s.watch_scope = "namespace". Otherwise: %s.',
                kind,
                type(narrow.reflector).__name__,
                refusal,
            )
        return narrow

    @classmethod
    async def _stop_all_reflectors(cls) -> None:
        await shared(Registry).stop_all()
        await super()._stop_all_reflectors()


def _was_never_allowed(reflector: ResumingReflector) -> bool:
    status = reflector.engine.status
    return bool(
        not status.has_watched and status.failure and status.failure.cause is Cause.FORBIDDEN
    )


def _combine(asked_for: type, configured: ReflectorClass) -> ReflectorClass:
    """A site may pass `_start_reflector` its own subclass of a stock reflector."""
    if asked_for in (PodReflector, EventReflector) or issubclass(configured, asked_for):
        return configured
    if issubclass(asked_for, ResumingReflector):
        return asked_for
    return type(f"Resuming{asked_for.__name__}", (asked_for, configured), {})
