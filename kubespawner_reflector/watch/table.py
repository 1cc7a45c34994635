"""Compact entries by key, indexed by subject, within optional limits."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import msgspec

# An entry counts once more for each of these that it fills, so that a count also bounds memory.
BYTES_PER_UNIT = 2048
# Finding a dict's oldest key gets slow as keys are removed, so the search serves a batch.
LARGEST_EVICTION = 256


class Entry(msgspec.Struct, gc=False):
    """One cached object. The garbage collector ignores these, which keeps its pauses short."""

    uid: str
    resource_version: str
    #: After an etcd restore, a resourceVersion can come round again with other content.
    checksum: int
    subject: str | None
    changed_at: float
    weight: int
    body: bytes
    is_packed: bool = False

    @property
    def content(self) -> tuple[str, int]:
        return self.resource_version, self.checksum


@dataclass
class Quota:
    """The use of a limit that several stores share."""

    used: int = 0
    #: Subjects whose entries are not evicted to make room for those of others.
    pinned: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def pin(self, subject: str) -> Iterator[None]:
        self.pinned[subject] += 1
        try:
            yield
        finally:
            self.pinned[subject] -= 1
            if not self.pinned[subject]:
                del self.pinned[subject]


@dataclass(frozen=True)
class Limits:
    per_subject: float = math.inf
    total: float = math.inf
    quota: Quota = field(default_factory=Quota)
    #: Called with "per_subject" or "total" when that limit costs an entry.
    on_reached: Callable[[str], None] = lambda limit: None


class Table:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.entries: dict[str, Entry] = {}  # least recently changed first
        self.by_subject: dict[str, tuple[str, ...]] = {}
        self.weight = 0
        #: Whether we dropped something that the server still has.
        self.is_partial = False

    def put(self, key: str, entry: Entry) -> Entry | None:
        old = self.remove(key)
        self.entries[key] = entry
        self.weight += entry.weight
        if entry.subject is not None:
            self.by_subject[entry.subject] = (*self.by_subject.get(entry.subject, ()), key)
        return old

    def remove(self, key: str) -> Entry | None:
        entry = self.entries.pop(key, None)
        if entry is None:
            return None
        self.weight -= entry.weight
        if entry.subject is not None:
            others = tuple(other for other in self.by_subject.pop(entry.subject) if other != key)
            if others:
                self.by_subject[entry.subject] = others
        return entry

    def trim(self, subject: str | None, used_elsewhere: int) -> list[tuple[str, Entry]]:
        """Evict the oldest entries, after a put for `subject`, until the limits hold."""
        limits = self._limits
        evicted = []
        if subject is not None and len(self.by_subject[subject]) > limits.per_subject:
            evicted.append(self._evict(self.by_subject[subject][0], "per_subject"))
        while self.weight + used_elsewhere > limits.total:
            pinned = limits.quota.pinned
            unpinned = (key for key, entry in self.entries.items() if entry.subject not in pinned)
            batch = list(islice(unpinned, min(1 + len(self.entries) // 100, LARGEST_EVICTION)))
            if not batch:
                break
            evicted += [self._evict(key, "total") for key in batch]
        return evicted

    def _evict(self, key: str, limit: str) -> tuple[str, Entry]:
        entry = self.entries[key]
        self.remove(key)
        self.is_partial = True
        self._limits.on_reached(limit)
        return key, entry
