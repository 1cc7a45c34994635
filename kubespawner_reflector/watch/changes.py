"""Telling others what changed, without ever waiting for them."""

from __future__ import annotations

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .packer import Entry
from .protocol import Object
from .waiting import Listeners, Signal

# A subscriber that is further behind than this gets one net change for each object.
BACKLOG = 1000


Decode = Callable[[Entry], Object]


class Delta(NamedTuple):
    key: str
    old: Entry | None
    new: Entry | None


@dataclass(frozen=True)
class Change:
    type: Literal["added", "updated", "deleted"]
    key: str
    #: The object as it now is, or for a deletion as it last was.
    object: Object


class Subscription:
    """An async iterator of changes. Use it in a `with` block, or close it."""

    def __init__(self, decode: Decode, on_close: Callable[[Subscription], None]) -> None:
        self._decode = decode
        self._on_close = on_close
        self._queue: deque[Delta] = deque()
        # An object that comes and goes cancels out, so this is bounded by the cache's size.
        self._merged: OrderedDict[str, Delta] = OrderedDict()
        self._arrived = Signal()
        self._closed = False

    def push(self, delta: Delta) -> None:
        if not self._merged and len(self._queue) < BACKLOG:
            self._queue.append(delta)
        else:
            old = self._merged.get(delta.key, delta).old
            if old or delta.new:
                self._merged[delta.key] = Delta(delta.key, old, delta.new)
            else:
                del self._merged[delta.key]
        self._arrived.notify()

    def __aiter__(self) -> Subscription:
        return self

    async def __anext__(self) -> Change:
        await asyncio.sleep(0)  # working through a backlog must not hold up the watch
        await self._arrived.until(lambda: self._queue or self._merged or self._closed)
        if self._closed:
            raise StopAsyncIteration
        key, old, new = self._queue.popleft() if self._queue else self._merged.popitem(False)[1]
        if old and new and old.uid != new.uid:  # another object has taken the name
            self._queue.appendleft(Delta(key, None, new))
            new = None
        if new:
            return Change("updated" if old else "added", key, self._decode(new))
        assert old
        return Change("deleted", key, self._decode(old))

    def close(self) -> None:
        self._closed = True
        self._queue.clear()
        self._merged.clear()
        self._on_close(self)
        self._arrived.notify()

    def __enter__(self) -> Subscription:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Changes:
    def __init__(self) -> None:
        self._subscriptions: set[Subscription] = set()
        self._listeners = Listeners()
        self.listen = self._listeners.listen
        self.callbacks: list[Callable[[str], None]] = []

    @property
    def has_subscribers(self) -> bool:
        return bool(self._subscriptions)

    def subscribe(self, decode: Decode) -> Subscription:
        subscription = Subscription(decode, self._subscriptions.discard)
        self._subscriptions.add(subscription)
        return subscription

    def publish(self, delta: Delta) -> None:
        self._listeners.tell(delta.key)
        for subscription in self._subscriptions:
            subscription.push(delta)
        for callback in self.callbacks:
            callback(delta.key)

    def close(self) -> None:
        for subscription in list(self._subscriptions):
            subscription.close()
        self._listeners.tell_all()
