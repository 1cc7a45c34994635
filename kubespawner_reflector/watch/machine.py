"""Every decision about what to request next, and when. It does no IO and reads no clock."""

from __future__ import annotations

import enum
import math
import random
from dataclasses import dataclass

from .backoff import Backoff
from .failures import Cause, Failure

# One failed watch may be the network's fault. This many with no progress blame the cursor.
CURSOR_STRIKES = 3
# A list that keeps outlasting its continue token will never finish in pages.
EXPIRED_PAGE_STRIKES = 2
# The routine gap between two requests does not make the cache stale until it lasts this long.
ROUTINE_GAP = 5.0
# Reflectors that are hit together come back over this many seconds each, up to a limit
# that, with the longest backoff, still has them caught up within 30 s.
SPREAD_PER_PEER = 0.01
LONGEST_SPREAD = 10.0
LONGEST_REST = 10.0
AUDIT_RETRY = 300.0


class Strategy(enum.Enum):
    AUTO = "auto"
    CACHE = "cache"
    PAGED = "paged"
    STREAM = "stream"


class ListReason(enum.Enum):
    INITIAL = "initial"
    EXPIRED = "expired"
    TOO_LARGE = "version_too_large"
    CURSOR_FAILING = "cursor_failing"
    BEHIND = "behind"
    AUDIT = "audit"
    REQUESTED = "requested"


# Without these lists there is no cursor to watch from.
_UNAVOIDABLE = (ListReason.INITIAL, ListReason.EXPIRED, ListReason.TOO_LARGE)


class WatchEnd(enum.Enum):
    TIMEOUT = "timeout"  # it lived its full lifetime
    CLOSED = "closed"  # ended early, cleanly or not
    SILENT = "silent"  # it outlived its lifetime, so the connection is dead
    EXPIRED = "expired"
    ERROR = "error"
    BEHIND = "behind"  # we ended it, because a GET showed what it had not
    RELIST = "relist"  # we ended it, to list


@dataclass(frozen=True)
class Policy:
    strategy: Strategy
    #: CACHE or PAGED: how to list where streaming does not work.
    fallback: Strategy
    watch_seconds: float
    audit_seconds: float
    backoff_initial: float
    backoff_longest: float


@dataclass
class Peers:
    """What the reflectors of one kind have in common."""

    count: int = 0
    streams_refused: bool = False


@dataclass(frozen=True)
class ListStep:
    reason: ListReason
    strategy: Strategy
    #: The oldest acceptable version. None asks for the newest: a consistent list.
    not_older_than: str | None


@dataclass(frozen=True)
class WatchStep:
    cursor: str
    lifetime: int

    @property
    def deadline(self) -> float:
        """How long after it opens a watch that has not ended is dead."""
        return self.lifetime + min(max(self.lifetime / 10, 2), 5)


class Machine:
    """The driver asks `ready_at` and `wants_list`, begins that step, and reports how it went."""

    def __init__(self, policy: Policy, peers: Peers, rng: random.Random, now: float) -> None:
        self._policy = policy
        self._peers = peers
        self._rng = rng
        self._backoff = Backoff(policy.backoff_initial, policy.backoff_longest, rng)

        self.cursor: str | None = None
        #: The latest failure, until a request succeeds.
        self.failure: Failure | None = None
        self._stale_at = now

        self._owed: ListReason | None = ListReason.INITIAL
        self._requested: ListReason | None = None
        self._audit_at = math.inf
        self._due_at = self._not_before = now

        self._list_began = now
        self._list_not_before = now
        self._skip_stream = False
        self._expired_pages = 0

        self._watch_began = now
        self._watch_cursor: str | None = None
        self._watch_settled = False
        self._cursor_strikes = 0

    def stale_seconds(self, now: float) -> float | None:
        """How long the cache has been stale, or None while it is fresh."""
        return now - self._stale_at if now >= self._stale_at else None

    def wants_list(self, now: float) -> bool:
        return self._owed is not None or now >= self._optional_list_at

    @property
    def _optional_list_at(self) -> float:
        """Until then the cursor may well work, so we watch."""
        return min(self._audit_at, self._list_not_before if self._requested else math.inf)

    @property
    def has_list_pending(self) -> bool:
        """Is one under way, or waiting for its time?"""
        return bool(self._owed or self._requested)

    def ready_at(self, urgent: bool) -> float:
        """When the next step may begin. Someone who waits skips the backoff, not Retry-After."""
        earliest = max(self._not_before, self._list_not_before if self._owed else 0)
        return earliest if urgent else max(earliest, self._due_at)

    def request_list(self, reason: ListReason, now: float) -> None:
        self._requested = reason
        if reason is ListReason.BEHIND:
            self.mark_stale(now)

    def mark_stale(self, since: float) -> None:
        self._stale_at = min(self._stale_at, since)

    def _mark_fresh(self, until: float) -> None:
        if self._requested is not ListReason.BEHIND:
            self._stale_at = until

    # Lists

    def begin_list(self, now: float) -> ListStep:
        if self._requested and self.cursor is not None:
            self._owed = self._requested
        self._requested = None
        reason = self._owed = self._owed or ListReason.AUDIT
        self._list_began = now

        strategy = self._choose_strategy(reason)
        not_older_than = None
        # With a limit, version "0" ignores it and any other version means "exactly that one".
        if strategy is not Strategy.PAGED and reason is ListReason.EXPIRED:
            not_older_than = self.cursor
        elif strategy is Strategy.CACHE and reason is ListReason.INITIAL:
            not_older_than = "0"
        return ListStep(reason, strategy, not_older_than)

    def _choose_strategy(self, reason: ListReason) -> Strategy:
        chosen = self._policy.strategy
        if self._expired_pages >= EXPIRED_PAGE_STRIKES:
            return Strategy.CACHE
        if chosen in (Strategy.CACHE, Strategy.PAGED):
            return chosen
        if reason not in (ListReason.INITIAL, ListReason.EXPIRED):
            # Watches are in doubt, and a consistent list may read etcd, so keep its replies small.
            return Strategy.PAGED
        if self._peers.streams_refused or self._skip_stream:
            return self._policy.fallback
        return Strategy.STREAM

    def listed(self, version: str, now: float) -> None:
        self.cursor = version
        self.failure = self._owed = None
        self._skip_stream = False
        self._expired_pages = self._cursor_strikes = 0
        self._mark_fresh(until=now + ROUTINE_GAP)
        self._rest_lists(0, now)
        self._schedule_audit(self._policy.audit_seconds, now)

    def list_failed(self, step: ListStep, failure: Failure, now: float) -> bool:
        """Returns False if this only showed that we must list in another way."""
        if step.strategy is Strategy.STREAM and self._gives_up_streaming(failure):
            return False

        if failure.cause is Cause.EXPIRED and step.strategy is Strategy.PAGED:
            self._expired_pages += 1
        elif failure.is_routine and step.not_older_than and self.cursor:
            self._owed = ListReason.TOO_LARGE
        elif step.reason not in _UNAVOIDABLE:
            self._postpone(step.reason, failure, now)
            return True
        delay = self._back_off(failure, now)
        if not (failure.needs_operator or failure.cause is Cause.CONNECTION):
            # It may have cost the server dearly, and on a busy Hub someone is always waiting.
            self._rest_lists(delay / 3, now)
        return True

    def _postpone(self, reason: ListReason, failure: Failure, now: float) -> None:
        self._owed = None
        self._not_before = now + failure.retry_after
        self._cursor_strikes = 0
        self._schedule_audit(min(self._policy.audit_seconds, AUDIT_RETRY), now)
        self._rest_lists(self._backoff.next_delay(now), now)
        if reason in (ListReason.BEHIND, ListReason.REQUESTED):
            self._requested = self._requested or reason

    def _rest_lists(self, at_least: float, now: float) -> None:
        """However urgent things get, the server rests for as long as it worked."""
        self._list_not_before = now + max(at_least, min(now - self._list_began, LONGEST_REST))

    def _gives_up_streaming(self, failure: Failure) -> bool:
        if failure.is_routine or failure.cause is Cause.THROTTLED:
            return False
        if failure.in_body or failure.cause in (Cause.REJECTED, Cause.INTERNAL):
            self._peers.streams_refused = True
            return True
        # These say nothing of the server's support. A plain list names the missing right.
        self._skip_stream = failure.cause in (Cause.FORBIDDEN, Cause.TIMEOUT)
        return self._skip_stream

    def _schedule_audit(self, interval: float, now: float) -> None:
        self._audit_at = now + interval * self._rng.uniform(0.8, 1.2) if interval else math.inf

    # Watches

    def begin_watch(self, now: float) -> WatchStep:
        assert self.cursor is not None
        self._watch_began, self._watch_cursor = now, self.cursor
        self._watch_settled = False
        lifetime = self._policy.watch_seconds * self._rng.uniform(0.9, 1.0)
        lifetime = min(lifetime, self._optional_list_at - now)
        return WatchStep(self.cursor, max(1, math.ceil(lifetime)))

    def advance(self, version: str) -> None:
        self.cursor = version

    def watch_settled(self) -> None:
        """The watch has stayed open, so it is not one of those that get a 200 and then fail."""
        self._watch_settled = True
        self.failure = None
        self._mark_fresh(until=math.inf)

    def watch_ended(self, end: WatchEnd, failure: Failure | None, now: float) -> Failure | None:
        """Returns the failure that this amounts to, if any."""
        progressed = self.cursor != self._watch_cursor
        if progressed:
            self._cursor_strikes = 0
        if end is WatchEnd.CLOSED and not (progressed or self._watch_settled):
            failure = Failure(Cause.MALFORMED, "the watch closed at once", in_body=True)

        if failure is None:
            self._resume(end, now)
            return None
        if failure.is_routine:
            expired = failure.cause is Cause.EXPIRED
            self._owed = ListReason.EXPIRED if expired else ListReason.TOO_LARGE
        elif _may_be_the_cursor(failure):
            self._cursor_strikes += 1
            if self._cursor_strikes >= CURSOR_STRIKES:
                self._owed = ListReason.CURSOR_FAILING
        self._back_off(failure, now)
        return failure

    def _resume(self, end: WatchEnd, now: float) -> None:
        if end in (WatchEnd.TIMEOUT, WatchEnd.CLOSED):
            self._cursor_strikes = 0
        self.mark_stale(now if end in (WatchEnd.SILENT, WatchEnd.BEHIND) else now + ROUTINE_GAP)
        if end is WatchEnd.CLOSED:
            # Or a gateway that ends each watch quickly would spin us.
            self._not_before = self._watch_began + 2 * self._backoff.initial
            self._due_at = now + self._spread()

    def _back_off(self, failure: Failure, now: float) -> float:
        self.failure = failure
        self.mark_stale(now)
        delay = self._backoff.next_delay(now)
        hurried = min(delay, self._backoff.initial * self._rng.uniform(1, 2))
        self._not_before = now + failure.retry_after + hurried
        self._due_at = now + failure.retry_after + max(delay, self._spread())
        return delay

    def _spread(self) -> float:
        return self._rng.uniform(0, min(self._peers.count * SPREAD_PER_PEER, LONGEST_SPREAD))


def _may_be_the_cursor(failure: Failure) -> bool:
    """Could a list cure this? An outage, throttling or a missing right is cured by none."""
    if failure.cause is Cause.THROTTLED:
        return False
    return failure.in_body or failure.cause in (Cause.INTERNAL, Cause.REJECTED)
