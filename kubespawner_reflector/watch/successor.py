"""The next watch of events, opened early.

Events have no watch cache and get no bookmarks, so their cursor would grow old. For each new watch
etcd would replay every write since, and it holds up all writers while it does:
https://github.com/etcd-io/etcd/issues/22264. So shortly before a watch ends we read etcd's revision
and open a successor from there, which waits unread. If the old watch stays quiet and runs out, it
has covered that revision: the cursor moves there, and the successor takes over.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from typing import NamedTuple

from .policy import WatchEnd
from .protocol import is_newer
from .source import Source
from .waiting import Tasks, now
from .watches import Watch

# The revision is read this long before a watch ends: a share of its lifetime, within bounds.
LEAD_SHARE, SHORTEST_LEAD, LONGEST_LEAD = 0.1, 0.5, 2.0
# Namespaces share what they read of the revision for this long, which bounds those requests.
SHARING_SECONDS = 0.1


class _Reading(NamedTuple):
    #: None if it could not be read.
    revision: str | None = None
    time: float = -math.inf


class _Latest:
    """Shared by the reflectors of one kind."""

    def __init__(self) -> None:
        self.reading = _Reading()
        self.lock = asyncio.Lock()


class Successor:
    """Leaving its `async with` block closes a watch that has not taken over."""

    def __init__(
        self,
        watch: Watch,
        previous: Watch | None,
        source: Source,
        open_watch: Callable[[str], Watch],
    ) -> None:
        self._watch, self._source, self._open_watch = watch, source, open_watch
        self._lifetime: float = watch.lifetime
        if previous and previous.has_run_out and previous.end is WatchEnd.CLOSED:
            self._lifetime = min(
                watch.lifetime, previous.ended - previous.began
            )  # a gateway's limit
        self._lead = min(max(LEAD_SHARE * self._lifetime, SHORTEST_LEAD), LONGEST_LEAD)
        self._reading = _Reading()
        self._next: Watch | None = None
        self._tasks = Tasks()

    async def __aenter__(self) -> Successor:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.cancel_all()
        if self._next:
            if error := self._next.error:
                self._source.note_failure("watch", error)
            await self._next.close()

    def prepare(self) -> None:
        self._tasks.start(self._open_in_time())

    @property
    def covered_revision(self) -> str | None:
        """Once the old watch has ended: the revision, if it has delivered every change up to it."""
        watch, (revision, read_at) = self._watch, self._reading
        # We may have been too busy to notice the end when it came.
        open_until = min(watch.ended, watch.began + watch.lifetime)
        had_time_to_deliver = read_at + self._lead / 2 <= open_until
        # One that still brings frames may be working through a backlog.
        was_quiet = watch.heard_at < read_at
        is_from_the_past = is_newer(watch.reached, than=revision)  # as after a restore
        if watch.has_run_out and had_time_to_deliver and was_quiet and not is_from_the_past:
            return revision
        return None

    def take_over(self) -> Watch | None:
        if not (self._next and self.covered_revision) or self._next.error:
            return None
        successor, self._next = self._next, None
        return successor

    async def _open_in_time(self) -> None:
        watch = self._watch
        await watch.changed.until(lambda: watch.is_open)
        await asyncio.sleep(max(self._lead, watch.began + self._lifetime - self._lead - now()))
        self._reading = await self._read_revision()
        if self._reading.revision:
            self._next = self._open_watch(self._reading.revision)

    async def _read_revision(self) -> _Reading:
        latest = self._source.shared(_Latest)
        async with latest.lock:
            if latest.reading.time < now() - SHARING_SECONDS:
                try:
                    revision, _ = await self._source.probe(self._source.resource.unused_key)
                    latest.reading = _Reading(revision, now())
                except Exception as error:
                    latest.reading = _Reading(None, now())
                    self._source.note_failure("probe", error)
        return latest.reading
