"""The events of one spawn."""

from __future__ import annotations

import time

from ...pods.fields import seconds
from ...pods.text import LONGEST_FOR_USER, safe_text
from ...watch import Engine, Object, in_order

MOST_SHOWN = 250
# Events have a watch of their own, so one may come this long after the change that it explains.
EVENT_LAG_SECONDS = 0.5


def made_safe(event: Object, pod: Object | None) -> Object:
    return event | {"message": safe_text(event["message"], pod, LONGEST_FOR_USER)}


class SpawnEvents:
    def __init__(self, engine: Engine | None, key: str) -> None:
        #: Each as it first was. `progress()` keeps an index into this list, so it only grows.
        self.shown: list[Object] = []
        #: Each as it is now, by its key.
        self._latest: dict[str, Object] = {}
        self._seen: dict[str, str] = engine.about(key) if engine else {}
        # An event's time is in whole seconds.
        self._began = None if engine and engine.status.is_synced else int(time.time())
        self._pod: Object | None = None
        self._of_claims: list[Object] = []

    def notice_pod(self, pods: Engine, key: str, uid: str | None) -> None:
        """Once the spawn's own pod is cached, its events can be told from an earlier one's."""
        cached = pods.version(key)
        is_known = self._pod is not None and self._pod["metadata"]["uid"] == uid
        if cached and cached.uid == uid and not is_known:
            self._pod = pods.objects[key]

    def update(self, engine: Engine, key: str) -> bool:
        """Returns whether there is news."""
        news = {}
        for name, version in engine.about(key).items():
            if self._seen.get(name) != version and self._is_ours(event := engine.objects[name]):
                self._seen[name], news[name] = version, event
        firsts = in_order(event for name, event in news.items() if name not in self._latest)
        room = max(0, MOST_SHOWN - len(self.shown))
        self.shown += [made_safe(event, self._pod) for event in firsts[:room]]
        self._latest |= news
        return bool(news)

    def update_claims(self, events: list[Object]) -> list[str]:
        """Returns a line about each that is new, for the progress page."""
        news = [event for event in events if event not in self._of_claims]
        self._of_claims = events or self._of_claims  # there may be no list yet
        return [
            f"[{event['type']}] Storage {event['involvedObject']['name']}: "
            + safe_text(event["message"], self._pod, LONGEST_FOR_USER)
            for event in news
        ]

    def about(self, uid: str | None) -> list[Object]:
        """For reading the pod. A site may start another, if the first fails."""
        events = self._latest.values()
        own = in_order(e for e in events if e["involvedObject"].get("uid") in (uid, None))
        return own + self._of_claims

    def _is_ours(self, event: Object) -> bool:
        if uid := event["involvedObject"].get("uid"):
            return bool(self._pod and uid == self._pod["metadata"]["uid"])
        # Such as a hook's, from before there was a pod.
        times = (event["metadata"]["creationTimestamp"], event["lastTimestamp"])
        return self._began is None or max(map(seconds, filter(None, times))) >= self._began
