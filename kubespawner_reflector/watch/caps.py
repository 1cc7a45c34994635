"""The caps on events: for each pod, and for all namespaces together."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol
from weakref import WeakSet

from .packer import Entry

# An entry counts once more for each of these that it fills, so that a count also bounds memory.
BYTES_PER_UNIT = 2048
# Finding a namespace's oldest entries takes a scan, so each scan serves a batch: a share of them.
EVICTED_SHARE, LARGEST_EVICTION = 0.05, 256


class Capped(Protocol):
    entries: dict[str, Entry]
    by_subject: dict[str, tuple[str, ...]]
    weights: Counter[str]

    def drop(self, key: str) -> None: ...


class Room:
    """What the running stores of one kind take together."""

    def __init__(self, pinned: Counter[str] | None = None) -> None:
        # Weak, or the store of each list would stay until the next full garbage collection.
        self.stores: WeakSet[Capped] = WeakSet()
        self.used = 0
        #: Subjects whose entries do not make way for those of others.
        self.pinned: Counter[str] = Counter() if pinned is None else pinned

    def join(self, store: Capped) -> None:
        self.stores.add(store)
        self.used += store.weights.total()

    def leave(self, store: Capped) -> None:
        """A store that is not running keeps its entries, but takes no room from the others."""
        self.stores.remove(store)
        self.used -= store.weights.total()

    def weigh(self, store: Capped, weight: int) -> None:
        if store in self.stores:
            self.used += weight

    @contextmanager
    def pin(self, subject: str) -> Iterator[None]:
        self.pinned[subject] += 1
        try:
            yield
        finally:
            self.pinned[subject] -= 1
            if not self.pinned[subject]:
                del self.pinned[subject]

    def make_way(self) -> bool:
        """Drop the oldest entries of the namespace that takes most, so that a flood hurts no other.

        Returns False if all are pinned.
        """
        shares = [(w, space, store) for store in self.stores for space, w in store.weights.items()]
        for weight, namespace, store in sorted(shares, key=lambda share: -share[0]):
            prefix = f"{namespace}/"
            oldest = (
                key
                for key, entry in store.entries.items()
                if key.startswith(prefix) and entry.subject not in self.pinned
            )
            if batch := list(
                islice(oldest, min(1 + int(EVICTED_SHARE * weight), LARGEST_EVICTION))
            ):
                for key in batch:
                    store.drop(key)
                return True
        return False


@dataclass(frozen=True)
class Caps:
    per_subject: float = math.inf
    total: float = math.inf
    room: Room = field(default_factory=Room)
    #: Called with "per_subject" or "total" when that cap costs an entry.
    on_reached: Callable[[str], None] = lambda cap: None

    def enforce(self, store: Capped, subject: str | None) -> None:
        """After an entry about `subject` has come."""
        if subject is not None and len(store.by_subject[subject]) > self.per_subject:
            store.drop(store.by_subject[subject][0])
            self.on_reached("per_subject")
        while self.room.used > self.total and self.room.make_way():
            self.on_reached("total")
