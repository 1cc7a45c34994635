"""The events of one spawn. `progress()` keeps an index into this list, so it only grows."""

from __future__ import annotations

from ..kinds import ResumingEventReflector, in_order
from ..watch import Object


class SpawnEvents:
    def __init__(self) -> None:
        self._events: list[Object] = []
        self._taken: set[str] = set()
        self._earlier: dict[str, str] = {}
        self._key: str | None = None
        self._uid = ""
        self._created = ""

    def before_pod(self, reflector: ResumingEventReflector | None, key: str) -> None:
        """Note what an earlier pod of this name left behind."""
        self._earlier = reflector.engine.about(key) if reflector else {}

    def follow_pod(self, key: str, uid: str, created: str) -> None:
        self._key, self._uid, self._created = key, uid, created

    def read(self, reflector: ResumingEventReflector | None) -> list[Object]:
        if reflector and self._key and len(self._events) < reflector.max_events_per_pod:
            unseen = {
                name: reflector.resources[name]
                for name, version in reflector.engine.about(self._key).items()
                if name not in self._taken and version != self._earlier.get(name)
            }
            ours = {name: event for name, event in unseen.items() if self._is_ours(name, event)}
            self._taken.update(ours)
            self._events += in_order(ours.values())
        return list(self._events)

    def _is_ours(self, name: str, event: Object) -> bool:
        if uid := event["involvedObject"].get("uid"):
            return bool(uid == self._uid)
        # Without a uid: it has recurred since, or is no older than the pod by the server's clock.
        return name in self._earlier or event["metadata"]["creationTimestamp"] >= self._created
