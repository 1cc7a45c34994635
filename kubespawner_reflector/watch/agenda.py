"""Why and when to list next."""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .policy import ListReason
from .waiting import now

# Slow lists are a sign of an overloaded server, and back to back they would keep it so. We rest as
# long as the last one took, up to this.
LONGEST_REST = 10.0
AUDIT_RETRY = 300.0


class Agenda:
    def __init__(self, audit_seconds: float) -> None:
        #: Why we cannot watch until we have listed.
        self.before_watching: ListReason | None = ListReason.INITIAL
        #: Why we want a consistent list, though we can watch while it is not to be had.
        self.when_possible: ListReason | None = None
        #: The latest list shows every change that was made before this time.
        self.consistent_as_of = -math.inf
        self._audit_seconds = audit_seconds or math.inf
        self._wanted_at = self._rest_until = -math.inf
        self._audit_at = math.inf
        self._is_listing = False

    @property
    def next_list_at(self) -> float:
        return self._rest_until if self.when_possible else max(self._audit_at, self._rest_until)

    @property
    def has_list_due(self) -> bool:
        return self.before_watching is not None or now() >= self.next_list_at

    @property
    def is_only_for_audit(self) -> bool:
        return not (self.before_watching or self.when_possible)

    @property
    def holds_up_watch(self) -> bool:
        """Whether no watch will bring a change until a list has ended."""
        return self.before_watching is not None or self._is_listing

    def require(self, reason: ListReason) -> None:
        self.before_watching = reason

    def want(self, reason: ListReason) -> None:
        """A list that is under way began too early to count."""
        self._wanted_at = now()
        if self.when_possible is not ListReason.BEHIND:
            self.when_possible = reason

    def audit_in(self, seconds: float) -> None:
        self._audit_at = min(self._audit_at, now() + seconds)

    @asynccontextmanager
    async def listing(self) -> AsyncIterator[ListReason]:
        await asyncio.sleep(self._rest_until - now())
        began, self._is_listing = now(), True
        try:
            if self.before_watching is ListReason.INITIAL:
                yield ListReason.INITIAL
            else:
                yield self.when_possible or self.before_watching or ListReason.AUDIT
        finally:
            self._is_listing = False
            self._rest_until = now() + min(now() - began, LONGEST_REST)

    def listed(self, consistent_as_of: float) -> None:
        self.before_watching = None
        self.consistent_as_of = max(self.consistent_as_of, consistent_as_of)
        if self.consistent_as_of >= self._wanted_at:
            self.when_possible = None
        self._audit_at = now() + self._audit_seconds * random.uniform(0.8, 1.2)

    def postpone(self, seconds: float) -> None:
        """A list that was not required has failed, or would have to queue."""
        self._rest_until = max(self._rest_until, now() + seconds)
        self._audit_at = now() + min(self._audit_seconds, AUDIT_RETRY) * random.uniform(0.9, 1.1)
        if self.when_possible is ListReason.CURSOR_FAILING:  # so it was not the cursor that failed
            self.when_possible = None
