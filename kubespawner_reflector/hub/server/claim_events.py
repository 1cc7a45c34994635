"""The events of volume claims, which say why a pod without a node waits for its storage.

The event reflector has only those of pods, and a second watch would stand for ever. So while a
spawn waits on a claim, we list them now and then, once for all the spawns in a namespace.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field

from ...runtime import shared
from ...watch import Engine, Object, complete_event, in_order
from ..pool import Pool

FIRST_PAUSE, LATER_PAUSE = 5.0, 10.0
# A waiting spawn asks each second.
WANTED_SECONDS = 2.5
_OF_CLAIMS = {"involvedObject.kind": "PersistentVolumeClaim"}


@dataclass
class Listed:
    by_claim: dict[str, list[Object]] = field(default_factory=dict)
    began_at: float = -math.inf

    def about(self, claims: tuple[str, ...]) -> list[Object]:
        return [event for name in claims for event in self.by_claim.get(name, ())]


class ClaimEvents:
    def __init__(self) -> None:
        # Both by namespace.
        self._latest: dict[str, Listed] = {}
        self._wanted_until: dict[str, float] = {}

    def latest(self, events: Engine, namespace: str) -> Listed:
        """Answers at once. Lists follow for as long as anyone keeps asking."""
        self._wanted_until[namespace] = time.monotonic() + WANTED_SECONDS
        if namespace not in self._latest:
            self._latest[namespace] = Listed()
            shared(Pool).start(self._keep_listing(events, namespace))
        return self._latest[namespace]

    async def _keep_listing(self, events: Engine, namespace: str) -> None:
        pause = FIRST_PAUSE
        try:
            while events.is_running and time.monotonic() < self._wanted_until[namespace]:
                began_at = time.monotonic()
                if (found := await events.list_once(namespace, _OF_CLAIMS)) is not None:
                    self._latest[namespace] = Listed(_by_claim(found), began_at)
                await asyncio.sleep(pause)
                pause = LATER_PAUSE
        finally:
            del self._latest[namespace], self._wanted_until[namespace]


def _by_claim(events: list[Object]) -> dict[str, list[Object]]:
    """Of a claim that was made anew, only the new one's."""
    by_uid: dict[object, list[Object]] = defaultdict(list)
    by_name = {}
    for event in in_order(map(complete_event, events)):
        name, uid = (event["involvedObject"].get(key, "") for key in ("name", "uid"))
        by_name[name] = by_uid[name, uid]
        by_name[name].append(event)
    return by_name
