"""Whether a cache is fresh, and if it is not, since when and why."""

from __future__ import annotations

import math

from .failures import Failure
from .observer import Observer
from .policy import WatchEnd
from .waiting import Signal, now

# The routine gap before a watch does not make the cache stale until it lasts this long.
ROUTINE_GAP = 5.0


class Health:
    def __init__(self, observer: Observer) -> None:
        #: Notified when anything here may have changed.
        self.changed = Signal()
        #: The cache is stale from this time on, which may lie ahead.
        self.stale_at = now()
        self.has_watched = False
        #: What keeps us from watching, if anything does.
        self.failure: Failure | None = None
        self.failed_verb = "list"
        self.failure_count = 0
        self._observer = observer
        # A watch that works makes the cache fresh, unless one of these two holds.
        #: Why a watch that brings nothing may be missing changes.
        self.doubt: str | None = None
        self._is_behind = False

    def mark_stale(self, after: float = 0) -> None:
        self.stale_at = min(self.stale_at, now() + after)
        self.changed.notify()

    def _mark_fresh(self, seconds: float) -> None:
        if not (self._is_behind or self.doubt):
            self.stale_at = now() + seconds
            if seconds == math.inf:
                self._observer.recovered()
        self.changed.notify()

    def failed(self, verb: str, failure: Failure) -> None:
        self.failure, self.failed_verb = failure, verb
        self.failure_count += 1
        self.mark_stale()
        self._observer.failed(verb, failure, stops_watch=True)

    def fell_behind(self) -> None:
        self._is_behind = True
        self.mark_stale()

    def listed(self, is_still_behind: bool, may_have_stalled: bool) -> None:
        self.failure, self._is_behind = None, is_still_behind
        self.doubt = self.doubt if may_have_stalled else None
        self._mark_fresh(ROUTINE_GAP)

    def probed(self, doubt: str | None) -> None:
        self.doubt = doubt
        if doubt:
            self.mark_stale()

    def watch_opened(self) -> None:
        self.has_watched = True
        self.changed.notify()

    def watch_settled(self) -> None:
        self.failure = None
        self._mark_fresh(math.inf)
        if self.doubt:
            self._observer.stalled(self.doubt)

    def moved(self) -> None:
        """A watch that moves the cursor is on a server that has not stalled."""
        if self.doubt:
            self.doubt = None
            self._mark_fresh(math.inf)

    def watch_ended(self, end: WatchEnd) -> None:
        was_dead = end in (WatchEnd.SILENT, WatchEnd.BEHIND)
        self.mark_stale(after=0 if was_dead else ROUTINE_GAP)
        self._observer.watch_ended(end)
