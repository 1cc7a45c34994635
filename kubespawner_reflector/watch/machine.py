"""Every decision to list, watch, retry or repair. It does no IO and reads no clock.

The *cursor* is the resourceVersion up to which the cache is complete. A list sets it and each watch
frame advances it. Others ask what is due and report what happened. Only this file moves the state.

    LISTING --listed--> RESUMING --HTTP 200--> OPEN --stays open--> WATCHING
       ^                    ^                   |                      |
       |                    +------- the watch ends or fails ----------+
       +------------- the server no longer accepts the cursor ---------+

In LISTING there is no usable cursor, so a list is *required*. A user who waits for it is served
by GETs. Any other list is *optional* and runs beside the watch: an audit, a caller's request, or a
repair. A repair begins when a GET disagrees with the cache. The watch gets a moment, then a new
connection, and only then do we list.

The cache is *fresh* from a list until something fails, and again in WATCHING. Once it is known to
be *behind*, only a list makes it fresh. Probes can show that it is behind, or that the API server
has stalled under an open watch: see prober.py.

Events have no watch cache and get no bookmarks, so their cursor would grow old. For each new watch
etcd would replay every write since, and it holds up all writers while it does:
https://github.com/etcd-io/etcd/issues/22264. So shortly before a watch ends we read etcd's revision
and open a *successor* from there, which waits unread. If the old watch stays quiet and ends
cleanly, it has covered that revision: the cursor moves there, and the successor takes over.
"""

from __future__ import annotations

import enum
import math
import random
from dataclasses import dataclass

from .backoff import Backoff
from .failures import NO_ANSWER, Failure, FailureType
from .protocol import is_newer
from .steps import ListReason, ListStep, Policy, Revision, Strategy, WatchEnd, WatchStep

# A watch that is going to fail after its HTTP 200 does so sooner than this.
SETTLE_SECONDS = 0.25
# One failed watch may be the network's fault, but some cursors fail for ever without a 410:
# https://github.com/kubernetes/kubernetes/pull/76675. After this many we blame the cursor.
CURSOR_STRIKES = 3
# A list that keeps outlasting its continue token will never finish in pages.
EXPIRED_PAGE_STRIKES = 2
# The routine gap between two requests does not make the cache stale until it lasts this long.
ROUTINE_GAP = 5.0
# Reflectors that fail together spread their retries, but still catch up within 30 s.
SPREAD_PER_PEER = 0.01
LONGEST_SPREAD = 10.0
LONGEST_REST = 10.0
AUDIT_RETRY = 300.0
# A replay holds up etcd's writers for about 12 ms for each 1,000 writes of 9 kB.
LONGEST_REPLAY = 2000
# No etcd has seen this many writes. Some other stores make their versions from the time.
SMALLEST_TIMESTAMP = 10**12
# The revision is read this long before a watch ends: a share of its lifetime, within bounds.
LEAD_SHARE, SHORTEST_LEAD, LONGEST_LEAD = 0.1, 0.5, 2.0
# Users who arrive in a crowd replace a quiet watch no more often than this.
RENEWAL_SECONDS = 5.0
# In units of `check_seconds`: how long a frame shows that the watch is alive, and the longest that
# this puts off a GET.
ALIVE_CHECKS, PATIENT_CHECKS = 2.5, 10


class State(enum.Enum):
    LISTING = enum.auto()
    RESUMING = enum.auto()
    OPEN = enum.auto()
    WATCHING = enum.auto()


@dataclass
class Peers:
    """The running machines of one kind."""

    count: int = 0
    streams_refused: bool = False


@dataclass
class Repair:
    """A GET has disagreed with the cache."""

    since: float
    #: The version that it showed. None if the object was gone.
    version: str | None
    #: The cursor when we last looked.
    cursor: str | None


@dataclass
class _Watch:
    step: WatchStep
    began: float
    opened: float = math.inf
    interrupted: WatchEnd | None = None
    heard_at: float = -math.inf
    ended: float = math.inf
    #: Whether the server or a gateway ended it without an error.
    ended_cleanly: bool = True

    # The rest is only for kinds without a watch cache.
    #: When to read the revision, and how long before the watch's expected end that is.
    read_at: float = math.inf
    lead: float = 0.0
    #: As read then, unless a frame has come since.
    revision: Revision | None = None
    successor: _Watch | None = None
    #: For how long a successor lay unread before its turn.
    waited: float = 0.0
    #: A user is waiting, so the watch is replaced unless it shows something by then.
    renew_at: float = math.inf

    def plan_successor(self, previous: _Watch) -> None:
        lifetime: float = self.step.lifetime
        if previous.ended_cleanly and previous.interrupted is WatchEnd.CLOSED:
            lifetime = min(lifetime, previous.ended - previous.began)  # a gateway's limit
        self.lead = min(max(LEAD_SHARE * lifetime, SHORTEST_LEAD), LONGEST_LEAD)
        self.read_at = self.began + lifetime - self.lead

    @property
    def covered_revision(self) -> str | None:
        """The revision, if the watch stayed open long enough to deliver every change up to it."""
        # We may have been too busy to notice the end when it came.
        open_until = min(self.ended, self.began + self.step.lifetime)
        time_to_deliver = self.lead / 2
        if self.revision and self.revision.read_at + time_to_deliver <= open_until:
            return self.revision.value
        return None


@dataclass
class _Lists:
    """Why, when and how to list next, and what the last lists have taught us."""

    policy: Policy
    peers: Peers
    required: ListReason = ListReason.INITIAL
    #: A consistent list is wanted that begins no earlier than `wanted_at`.
    wanted: ListReason | None = None
    wanted_at: float = -math.inf
    audit_at: float = math.inf
    rest_until: float = -math.inf
    began: float = -math.inf
    cursor_before: str | None = None
    finished: float = -math.inf
    skip_stream: bool = False
    expired_pages: int = 0

    def strategy_for(self, reason: ListReason) -> Strategy:
        if self.expired_pages >= EXPIRED_PAGE_STRIKES:
            return Strategy.CACHE
        if self.policy.strategy in (Strategy.CACHE, Strategy.PAGED):
            return self.policy.strategy
        if reason not in (ListReason.INITIAL, ListReason.EXPIRED):
            # Watches are in doubt, and a consistent list may read etcd, so keep its replies small.
            return Strategy.PAGED
        if self.peers.streams_refused or self.skip_stream:
            return self.policy.fallback
        return Strategy.STREAM

    def gives_up_streaming(self, step: ListStep, failure: Failure) -> bool:
        # If we named no version, it is the server's watch cache that lags behind etcd.
        is_refused = failure.blames_request or (failure.is_routine and not step.not_older_than)
        self.peers.streams_refused |= is_refused
        # These say nothing of the server's support. A plain list names the missing right.
        self.skip_stream = failure.type in (FailureType.FORBIDDEN, FailureType.TIMEOUT)
        return is_refused or self.skip_stream

    def rest(self, at_least: float, now: float) -> None:
        """Leave a gap as long as the last list took, however urgent the next is.

        Slow lists are a sign of an overloaded server, and back to back they would keep it so.
        """
        self.rest_until = now + max(at_least, min(now - self.began, LONGEST_REST))


class Machine:
    def __init__(self, policy: Policy, peers: Peers, rng: random.Random, now: float) -> None:
        self.policy = policy
        self.state = State.LISTING
        self.cursor: str | None = None
        #: What keeps us from watching, if anything does.
        self.failure: Failure | None = None
        #: When the latest consistent list that succeeded began.
        self.consistent_as_of = -math.inf

        self._peers = peers
        self._rng = rng
        self._lists = _Lists(policy, peers)
        self._watch = _Watch(WatchStep("", 0), began=-math.inf)
        self._backoff = Backoff(policy.backoff_initial, policy.backoff_longest, rng)
        #: When the next watch or required list may begin, by whether a user is waiting.
        self._retry_at = {True: now, False: now}
        self._cursor_strikes = 0
        self._renewed_at = -math.inf
        self._stale_at = now
        self._stalled_since = math.inf
        self._has_moved_since_probe = False
        self._unheard_audit_at = math.inf

    def started(self) -> None:
        self._peers.count += 1

    def stopped(self, now: float) -> None:
        self._peers.count -= 1
        self._interrupt(WatchEnd.CLOSED)
        self._watch.ended_cleanly = False
        self._mark_stale(now)

    # Freshness

    def stale_seconds(self, now: float) -> float | None:
        """How long the cache has been stale, or None while it is fresh."""
        stale_at = min(self._stale_at, self._stalled_since)
        return now - stale_at if now >= stale_at else None

    @property
    def has_open_watch(self) -> bool:
        return self.state in (State.OPEN, State.WATCHING)

    @property
    def is_stalled(self) -> bool:
        return self._stalled_since < math.inf

    @property
    def is_behind(self) -> bool:
        return self._lists.wanted is ListReason.BEHIND

    @property
    def needs_list(self) -> bool:
        """Whether nothing but a list can bring the cache up to date."""
        return self.state is State.LISTING or self.is_behind

    def probed(self, is_stalled: bool, now: float) -> None:
        """The verdict is on the server that answered. A watch that moves is on a better one."""
        is_stalled = is_stalled and not self._has_moved_since_probe
        self._stalled_since = min(self._stalled_since, now) if is_stalled else math.inf
        self._has_moved_since_probe = False

    def audit_unless_heard(self, by: float) -> None:
        """Audit with the first watch that begins after that time, unless the cursor moves."""
        self._unheard_audit_at = min(self._unheard_audit_at, by)

    def _mark_stale(self, since: float) -> None:
        self._stale_at = min(self._stale_at, since)

    def _mark_fresh(self, until: float) -> None:
        if not self.is_behind:
            self._stale_at = until

    # Lists

    def list_at(self, urgent: bool) -> float:
        lists = self._lists
        if self.state is State.LISTING:
            return max(self._retry_at[urgent], lists.rest_until)
        # An audit judges the watch, so it waits for a new one, whose connection is not dead.
        is_due = lists.wanted or self._watch.began >= lists.audit_at
        return lists.rest_until if is_due else math.inf

    def request_list(self, reason: ListReason, as_of: float) -> None:
        """Ask for a consistent list, unless one has begun since `as_of`."""
        lists = self._lists
        if self.consistent_as_of < as_of:
            lists.wanted = lists.wanted if self.is_behind else reason
            lists.wanted_at = max(lists.wanted_at, as_of)
            if reason is ListReason.BEHIND:
                self._mark_stale(as_of)

    def begin_list(self, now: float) -> ListStep:
        lists = self._lists
        lists.began, lists.cursor_before = now, self.cursor
        reason = lists.required if self.state is State.LISTING else ListReason.AUDIT
        if lists.wanted and self.cursor is not None:
            reason = lists.wanted
        strategy = lists.strategy_for(reason)
        # Only a relist may come from the watch cache. With no cursor to hold it to, a lagging cache
        # could bring back a user's earlier pod: https://github.com/kubernetes/kubernetes/pull/60478
        # And together with a limit, a version would mean "exactly that one".
        is_cached = reason is ListReason.EXPIRED and strategy is not Strategy.PAGED
        return ListStep(reason, strategy, self.cursor if is_cached else None, self.policy.page_size)

    def has_passed(self, version: str) -> bool:
        """Has the watch gone on from before a list's version to after it, while that list ran?"""
        started_before = is_newer(version, than=self._lists.cursor_before)
        is_unbroken = started_before or version == self._lists.cursor_before
        return is_unbroken and bool(self.cursor and is_newer(self.cursor, than=version))

    def listed(self, step: ListStep, version: str, now: float) -> None:
        lists = self._lists
        if not self.has_passed(version):
            self.cursor = version
        self._interrupt(WatchEnd.RELIST)
        self.state, self.failure, self._cursor_strikes = State.RESUMING, None, 0
        if step.not_older_than is None:
            self.consistent_as_of = lists.began
            if lists.began >= lists.wanted_at:
                lists.wanted = None
        lists.finished, lists.skip_stream, lists.expired_pages = now, False, 0
        lists.rest(0, now)
        self._watch.ended_cleanly = True  # the cursor is as new as it can be
        self._unheard_audit_at = math.inf
        self._mark_fresh(until=now + ROUTINE_GAP)
        self._schedule_audit(self.policy.audit_seconds, now)

    def list_failed(self, step: ListStep, failure: Failure, now: float) -> bool:
        """Returns False if this only showed that we must list without streaming."""
        lists = self._lists
        if step.strategy is Strategy.STREAM and lists.gives_up_streaming(step, failure):
            return False
        if failure.type is FailureType.EXPIRED and step.strategy is Strategy.PAGED:
            lists.expired_pages += 1
        elif failure.is_routine and step.not_older_than:
            # A quiet watch cache may never reach the cursor, so the next list names no version:
            # https://github.com/kubernetes/kubernetes/issues/107133
            lists.required = ListReason.TOO_LARGE

        if self.state is State.LISTING:
            delay = self._back_off(failure, now)
            if not (failure.needs_operator or failure.type is FailureType.CONNECTION):
                # A waiting user skips the backoff, and on a busy Hub someone is always waiting.
                lists.rest(delay / 3, now)
        else:
            lists.rest(self._backoff.next_delay(now), now)
            self._schedule_audit(min(self.policy.audit_seconds, AUDIT_RETRY), now)
            if lists.wanted is ListReason.CURSOR_FAILING:  # so it was not the cursor that failed
                lists.wanted, self._cursor_strikes = None, 0
        return True

    def _schedule_audit(self, interval: float, now: float) -> None:
        self._lists.audit_at = now + (interval or math.inf) * self._rng.uniform(0.8, 1.2)

    # Watches

    def watch_at(self, urgent: bool) -> float:
        return math.inf if self.state is State.LISTING else self._retry_at[urgent]

    def begin_watch(self, now: float) -> WatchStep:
        assert self.cursor is not None
        self._switch_to(self._new_watch(self.cursor, now))
        return self._watch.step

    def _new_watch(self, cursor: str, now: float) -> _Watch:
        lists = self._lists
        if now >= self._unheard_audit_at:
            lists.audit_at, self._unheard_audit_at = min(lists.audit_at, now), math.inf
        lifetime = self.policy.watch_seconds * self._rng.uniform(0.9, 1.0)
        if now < lists.audit_at:
            lifetime = min(lifetime, lists.audit_at - now)
        return _Watch(WatchStep(cursor, max(1, math.ceil(lifetime))), now)

    def _switch_to(self, watch: _Watch) -> None:
        if not self.policy.has_watch_cache:
            watch.plan_successor(self._watch)
        self._watch = watch

    @property
    def _earliest_next_watch(self) -> float:
        """A gateway that ends each watch quickly must not make us spin."""
        return self._watch.began + 2 * self._backoff.initial

    def watch_opened(self, now: float) -> None:
        if not self._watch.interrupted:
            self.state, self._watch.opened = State.OPEN, now

    def advance(self, version: str, now: float) -> None:
        self._watch.heard_at = now
        if version != self.cursor:
            self.cursor = version
            self._has_moved_since_probe, self._unheard_audit_at = True, math.inf
        # The watch is alive, and may be working through a backlog.
        self._watch.renew_at, self._watch.revision = math.inf, None

    def review_watch(self, now: float) -> float | None:
        """When to look at the watch again, or None if it must be ended now."""
        watch = self._watch
        if self.state is State.OPEN:
            if now < watch.opened + SETTLE_SECONDS:
                return watch.opened + SETTLE_SECONDS
            self.state, self.failure = State.WATCHING, None
            self._mark_fresh(until=math.inf)
        deadline = watch.began + watch.waited + self.policy.request_timeout
        if self.state is State.WATCHING:
            deadline = watch.opened + watch.step.deadline
        if now >= deadline:
            self._interrupt(WatchEnd.SILENT)
        elif self.state is State.WATCHING:
            if now >= watch.renew_at:
                self._renewed_at = now
                self._interrupt(WatchEnd.QUIET)
            deadline = min(deadline, watch.renew_at, watch.read_at)
        return None if watch.interrupted else deadline

    def _interrupt(self, why: WatchEnd) -> None:
        self._watch.interrupted = self._watch.interrupted or why
        if self.state is not State.LISTING:
            self.state = State.RESUMING

    def watch_ended(self, failure: Failure | None, now: float) -> tuple[WatchEnd, Failure | None]:
        """Returns how it ended, and the failure that this amounts to, if any."""
        watch, has_error = self._watch, failure is not None
        end, failure = self._read_ending(failure, now)
        ran_out = not (has_error or failure or watch.interrupted)
        watch.ended, watch.ended_cleanly = now, ran_out or end is WatchEnd.RELIST
        if ran_out and (covered := watch.covered_revision) and is_newer(covered, self.cursor):
            self.cursor = covered
        self._interrupt(end)
        is_healthy = failure is None and end in (WatchEnd.TIMEOUT, WatchEnd.CLOSED)
        if is_healthy or self.cursor != watch.step.cursor:
            self._cursor_strikes = 0
        if failure:
            self._blame_cursor(failure, now)
            self._back_off(failure, now)
            return end, failure
        self._mark_stale(now if end in (WatchEnd.SILENT, WatchEnd.BEHIND) else now + ROUTINE_GAP)
        if end is WatchEnd.CLOSED:
            earliest = self._earliest_next_watch
            self._retry_at = {True: earliest, False: max(earliest, now + self._spread())}
        return end, None

    def _read_ending(self, failure: Failure | None, now: float) -> tuple[WatchEnd, Failure | None]:
        watch = self._watch
        was_open = watch.opened <= now
        if watch.interrupted is WatchEnd.SILENT and not was_open:
            return WatchEnd.ERROR, NO_ANSWER
        if watch.interrupted:
            return watch.interrupted, None
        if failure and not (was_open and failure.type is FailureType.CONNECTION):
            return (
                WatchEnd.EXPIRED if failure.type is FailureType.EXPIRED else WatchEnd.ERROR,
                failure,
            )
        if not failure and now - watch.began >= watch.step.lifetime:
            return WatchEnd.TIMEOUT, None
        if self.state is State.WATCHING or self.cursor != watch.step.cursor:
            return WatchEnd.CLOSED, None
        return WatchEnd.CLOSED, Failure(
            FailureType.MALFORMED, "the watch closed at once", in_body=True
        )

    def _blame_cursor(self, failure: Failure, now: float) -> None:
        if failure.is_routine:
            self.state = State.LISTING
            expired = failure.type is FailureType.EXPIRED
            self._lists.required = ListReason.EXPIRED if expired else ListReason.TOO_LARGE
        elif failure.blames_request:
            self._cursor_strikes += 1
            if self._cursor_strikes >= CURSOR_STRIKES and not self._lists.wanted:
                self.request_list(ListReason.CURSOR_FAILING, now)

    def _back_off(self, failure: Failure, now: float) -> float:
        self.failure = failure
        self._mark_stale(now)
        delay = self._backoff.next_delay(now)
        urgent_delay = min(delay, self._backoff.initial * self._rng.uniform(1, 2))
        now += failure.retry_after
        self._retry_at = {True: now + urgent_delay, False: now + max(delay, self._spread())}
        return delay

    def _spread(self) -> float:
        return self._rng.uniform(0, min(self._peers.count * SPREAD_PER_PEER, LONGEST_SPREAD))

    # Watches of kinds without a watch cache

    @property
    def wants_revision_first(self) -> bool:
        """Whether to read etcd's revision before the next watch, and report to `weigh_replay`."""
        watch = self._watch
        is_stuck = self.cursor == watch.step.cursor and self._lists.finished < watch.began
        return not self.policy.has_watch_cache and (is_stuck or not watch.ended_cleanly)

    def weigh_replay(self, revision: str | None) -> None:
        """List instead of resuming, if etcd would have too much to replay."""
        revision, cursor = revision or "", self.cursor or ""
        counts_writes = is_newer(revision, than=cursor) and int(revision) < SMALLEST_TIMESTAMP
        if counts_writes and int(revision) - int(cursor) > LONGEST_REPLAY:
            self.state, self._lists.required = State.LISTING, ListReason.EXPIRED

    def begin_revision_read(self, now: float) -> bool:
        """Whether it is time to read the revision, and report to `revision_read`."""
        is_due = self.state is State.WATCHING and now >= self._watch.read_at
        if is_due:
            self._watch.read_at = math.inf
        return is_due

    def revision_read(self, revision: Revision) -> None:
        self._watch.revision = revision

    def begin_successor(self, now: float) -> WatchStep | None:
        watch = self._watch
        if not (watch.revision and watch.revision.value) or now < self._earliest_next_watch:
            return None
        watch.successor = self._new_watch(watch.revision.value, now)
        return watch.successor.step

    def successor_failed(self) -> None:
        self._watch.successor = None

    def hand_over(self, now: float) -> bool:
        """Once a watch has ended: whether its successor goes on from here."""
        watch, successor = self._watch, self._watch.successor
        ran_out = watch.ended_cleanly and watch.interrupted in (WatchEnd.TIMEOUT, WatchEnd.CLOSED)
        if not (successor and ran_out and successor.step.cursor == self.cursor):
            return False
        successor.waited = now - successor.began
        self._switch_to(successor)
        return True

    def user_arrived(self, now: float) -> None:
        """No GET can show that events are missing, so replace a quiet watch in case it is dead."""
        if not self.policy.has_watch_cache:
            renew_at = max(now + self.policy.check_seconds / 2, self._renewed_at + RENEWAL_SECONDS)
            self._watch.renew_at = min(self._watch.renew_at, renew_at)

    # Repairs

    def trusts_watch_until(self, quiet_since: float, waiting_users: int) -> float:
        """Until when a user's object needs no GET, because the watch brings other changes.

        A watch that is alive may still lag or lose a frame. So the users share one GET for each
        `check_seconds`, and a crowd costs little more than one of them.
        """
        if self.needs_list or not self.has_open_watch:
            return -math.inf
        check = self.policy.check_seconds
        alive_until = self._watch.heard_at + ALIVE_CHECKS * check
        return min(alive_until, quiet_since + min(waiting_users, PATIENT_CHECKS) * check)

    def review_repair(self, repair: Repair, now: float) -> float | None:
        """Take a repair's next step. Returns when to look again, or None if no more can be done."""
        grace, watch = self.policy.check_seconds, self._watch
        # First, the change may just be on its way.
        if now < repair.since + grace / 2:
            return repair.since + grace / 2
        if self.state is State.LISTING or self._lists.finished > repair.since:
            return None  # the watch is not to blame for what a list took time to bring

        # Next, the connection may be dead. A new one gets a trial, from when it opens.
        if watch.began < repair.since:
            self._interrupt(WatchEnd.BEHIND)
        reopened = math.inf if watch.began < repair.since else watch.opened
        if now < (trial_ends := min(reopened, repair.since + 3 * grace) + grace):
            return min(trial_ends, now + grace)

        # Last, we list, unless the watch is still working through a backlog towards the change.
        is_short = not repair.version or is_newer(repair.version, self.cursor) is not False
        is_catching_up, repair.cursor = is_short and self.cursor != repair.cursor, self.cursor
        if is_catching_up and now < repair.since + 8 * grace:
            return now + grace
        if not (self.failure and self.failure.type is FailureType.THROTTLED):
            self.request_list(ListReason.BEHIND, repair.since)
        return None
