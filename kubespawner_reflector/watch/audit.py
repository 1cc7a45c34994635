"""Tell what the watch lost from what merely happened after its cursor."""

from __future__ import annotations

from .failures import RequestFailed
from .gate import Ticket
from .machine import WatchStep
from .protocol import Bookmark, Changed, is_newer
from .source import Source
from .store import Delta


class Audit:
    def __init__(self, cursor: str, cache_was_partial: bool) -> None:
        self._cursor = cursor
        self._cache_was_partial = cache_was_partial
        self._missed: list[str] = []
        self._vanished: set[str] = set()

    def note(self, delta: Delta) -> None:
        if delta.new is None:
            self._vanished.add(delta.key)
        elif is_newer(delta.new.resource_version, than=self._cursor) is False and (
            delta.old or not self._cache_was_partial
        ):
            self._missed.append(delta.key)

    async def drift(self, source: Source, list_version: str, ticket: Ticket) -> list[str]:
        """The keys of the objects about which the cache was wrong."""
        if self._vanished and is_newer(list_version, than=self._cursor) is not False:
            await self._excuse_recent_deletions(source, ticket)
        return [*self._missed, *self._vanished]

    async def _excuse_recent_deletions(self, source: Source, ticket: Ticket) -> None:
        # A list does not say when an object went, so replay what followed the cursor.
        def excuse(frame: Changed | Bookmark) -> None:
            if isinstance(frame, Changed) and frame.type == "DELETED":
                self._vanished.discard(frame.item.key)

        replay = WatchStep(self._cursor, lifetime=1)
        await source.admit(ticket)
        try:
            await source.watch(replay, lambda: None, excuse, total=replay.deadline)
        except RequestFailed:
            self._vanished.clear()  # unproven
