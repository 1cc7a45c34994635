"""Deletions that are under way, as a server's saved state holds them for the next Hub."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

import msgspec

from ...pods.fields import seconds
from ...watch import Object

KEY = "kubespawner_reflector_deleting"


class Order(msgspec.Struct, frozen=True):
    """A pod that we were told to delete."""

    key: str
    #: None if we had never seen the pod, as when the Hub has started during an outage.
    uid: str | None
    time: datetime
    grace_seconds: int | None

    def predates(self, pod: Object) -> bool:
        return self.time.timestamp() < seconds(pod["metadata"]["creationTimestamp"])


class _Saved(msgspec.Struct):
    version: Literal[1]
    pods: list[Order]


def read(state: Object) -> list[Order]:
    """What we cannot read, as from a later release, is no ground for a deletion."""
    try:
        return msgspec.convert(state.get(KEY), _Saved).pods
    except msgspec.ValidationError:
        return []


def with_orders(state: Object, orders: Iterable[Order]) -> dict[str, Any]:
    saved = _Saved(version=1, pods=list(orders))
    others = {key: value for key, value in state.items() if key != KEY}
    return others | {KEY: msgspec.json.decode(msgspec.json.encode(saved))} if saved.pods else others


def without(order: Order, state: Object) -> dict[str, Any]:
    return with_orders(state, (other for other in read(state) if other.time != order.time))
