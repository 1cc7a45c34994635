"""Carries out the machine's lists and watches on asyncio. The only writer of the store."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from .ahead import ReadAhead
from .changes import Changes
from .evidence import Evidence, KeyVersion
from .failures import Failure, FailureType, RequestFailed
from .gate import Gate, Ticket
from .machine import Machine, State
from .observer import Observer
from .protocol import Changed, Frame, is_newer
from .source import Source
from .steps import ListReason, ListStep, Revision, WatchEnd
from .store import Staging, Store
from .waiting import Listener, Pacer, Signal, Tasks, now

# For each kind, so that event lists that hang cannot keep pods from being listed.
LISTS_IN_FLIGHT = 4
# Namespaces share what they read of etcd's revision for this long, which bounds those requests.
REVISION_SECONDS = 0.1
# A busy watch is left unread for this share of `check_seconds`, well short of starting a repair.
PAUSE_SHARE, LONGEST_PAUSE = 1 / 8, 0.25


class _Shared:
    """By the drivers of one kind."""

    def __init__(self) -> None:
        self.lists = Gate(LISTS_IN_FLIGHT)
        self.revision = Revision()
        self.reading_revision = asyncio.Lock()
        self.probe_wanted = Listener()


class Driver:
    def __init__(self, machine: Machine, source: Source, store: Store, observer: Observer) -> None:
        self.machine = machine
        self.source = source
        self.store = store
        self.observer = observer
        self.shared = source.shared(_Shared)
        self.evidence = Evidence()
        self.changes = Changes(store)
        self.tasks = Tasks()
        #: Notified when the engine's status may have changed.
        self.progress = Signal()
        #: Notified when the machine's plans may have changed.
        self.replan = Signal()
        self.waiting_users = 0
        self.has_watched = False
        self.failure_count = 0
        self.failed_verb = "list"

        self._list_ticket, self._watch_ticket = Ticket(), Ticket()
        #: While a list runs, the watch's latest frame for each key.
        self._frames: dict[str, Changed] | None = None
        self._is_publishing_list = False
        self._read_ahead = ReadAhead()
        self._read_dry_at = -math.inf
        self._user_arrived = Signal()

    @contextmanager
    def priority(self) -> Iterator[None]:
        self.waiting_users += 1
        self._list_ticket.make_urgent()
        self._watch_ticket.make_urgent()
        self._user_arrived.notify()
        self.machine.user_arrived(now())
        self.replan.notify()
        try:
            yield
        finally:
            self.waiting_users -= 1
            self._list_ticket.urgent = self._watch_ticket.urgent = self.waiting_users > 0

    async def run(self) -> None:
        """List and watch until cancelled."""
        async with self.source.session.running(self.machine.policy):
            self.machine.started()
            self.tasks.start(self._repeat(self._list, self.machine.list_at))
            try:
                await self._repeat(self._watch, self._watch_at)
            finally:
                self.machine.stopped(now())
                self.evidence.outage()
                self.changes.close()
                self.store.release_quota()
                await self.tasks.cancel_all()

    async def _repeat(
        self, step: Callable[[], Awaitable[None]], due_at: Callable[[bool], float]
    ) -> None:
        while True:
            while (wait := due_at(self.waiting_users > 0) - now()) > 0:
                await self.replan.wait(wait)
            try:
                await step()
            except Exception as error:  # whatever it is, a frozen cache would be worse
                self.observer.crashed(error)
                await asyncio.sleep(self.machine.policy.backoff_longest)
            self.replan.notify()
            self.progress.notify()

    def _failure_of(self, error: BaseException) -> Failure:
        if not isinstance(error, RequestFailed):  # such as an unreadable token file
            self.observer.crashed(error)
            return Failure(FailureType.INTERNAL, f"unexpected {type(error).__name__}")
        self.source.obey_retry_after(error.failure)
        return error.failure

    def failed_beside_watch(self, verb: str, error: BaseException) -> Failure:
        self.observer.failed(verb, failure := self._failure_of(error), stops_watch=False)
        return failure

    def _report(self, verb: str, failure: Failure) -> None:
        if failure is self.machine.failure:
            self.failure_count += 1
            self.failed_verb = verb
        self.observer.failed(verb, failure, stops_watch=failure is self.machine.failure)

    def probed(self, stall: Failure | None) -> None:
        was_fresh = self.machine.stale_seconds(now()) is None
        self.machine.probed(stall is not None, now())
        is_fresh = self.machine.stale_seconds(now()) is None
        if stall and not is_fresh and self.machine.state is State.WATCHING:
            self.observer.stalled(stall)
        elif is_fresh and not was_fresh:
            self.observer.recovered()
        if is_fresh != was_fresh:
            self.progress.notify()

    def read_ahead(self, answer: Changed, asked_at: float) -> None:
        self._read_ahead[answer.item.key] = answer, asked_at
        self._write(answer)

    def _write(self, frame: Changed) -> None:
        write = self.store.delete if frame.type == "DELETED" else self.store.put
        self.changes.publish(write(frame.item, now()))

    # Lists

    async def _list(self) -> None:
        machine, staging = self.machine, Staging(self.store)
        await self.source.wait_out_pause()
        try:
            async with self.shared.lists.enter(self._list_ticket):
                # Chosen only now, to profit from what those ahead in the queue found out.
                began, self._frames = now(), {}
                step = machine.begin_list(began)
                try:
                    version = await self.source.list(step, staging, self._list_ticket)
                except Exception as error:
                    if machine.list_failed(step, failure := self._failure_of(error), now()):
                        self._report("list", failure)
                    else:
                        self.observer.stream_refused(failure)
                    return
            seconds = now() - began
            is_audit = step.reason is ListReason.AUDIT and await self._watch_catches_up(version)
            # Add what came after the list's version, or the cache would go backwards.
            consistent_as_of = -math.inf if step.not_older_than else began
            self._read_ahead.add_to(staging, version, consistent_as_of, now())
            if machine.has_passed(version):
                for frame in self._frames.values():
                    if is_newer(frame.resource_version, than=version):
                        staging.apply(frame, now())
        finally:
            self._frames = None
        await self._adopt(step, staging, version, is_audit)
        self.observer.listed(step, len(staging.table.entries), seconds)

    async def count(self, timeout: float) -> tuple[int | None, str | None]:
        await self.source.admit(Ticket())
        try:
            return await self.source.count(timeout)
        except Exception as error:
            self.failed_beside_watch("count", error)
            return None, None

    async def _watch_catches_up(self, version: str) -> bool:
        """Wait for the watch to deliver what a list has. What it lacks after that, it has lost."""
        cursor = self.machine.cursor
        await asyncio.sleep(self.machine.policy.check_seconds)
        is_lagging = self.machine.cursor != cursor and is_newer(version, self.machine.cursor)
        return self.machine.state is State.WATCHING and not is_lagging

    async def _adopt(self, step: ListStep, staging: Staging, version: str, is_audit: bool) -> None:
        evidence, was_partial, missed = self.evidence, self.store.table.is_partial, []
        judges_watch = is_audit or step.reason is ListReason.BEHIND
        differences = self.store.replace(staging)
        self.machine.listed(step, version, now())
        evidence.listed(was_behind=step.reason is ListReason.BEHIND)
        self.replan.notify()
        # A large list is published in slices. The next watch waits, to keep changes in order.
        self._is_publishing_list, pacer = True, Pacer()
        try:
            for delta in differences:
                if delta:
                    self.changes.publish([delta])
                    evidence.corrected(delta.key, delta.new.resource_version if delta.new else None)
                    # What we dropped ourselves, to stay within a cap, is not the watch's fault.
                    was_dropped = not delta.old and was_partial
                    is_dropped = not delta.new and staging.table.is_partial
                    if judges_watch and not (was_dropped or is_dropped):
                        missed.append(delta.key)
                await pacer.pace()
        finally:
            self._is_publishing_list = False
        if missed and is_audit:
            self.observer.drifted(missed)
        if missed and self.machine.policy.has_watch_cache:
            evidence.missed = KeyVersion(missed[0], version)

    # Watches

    def _watch_at(self, urgent: bool) -> float:
        return math.inf if self._is_publishing_list else self.machine.watch_at(urgent)

    async def _watch(self) -> None:
        machine, source = self.machine, self.source
        if source.session.watches.is_full:
            self.observer.short_of_descriptors()
        async with source.session.watches.enter(self._watch_ticket):
            if machine.wants_revision_first:
                machine.weigh_replay((await self._read_revision()).value)
            await source.admit(self._watch_ticket)
            if self._watch_at(urgent=True) > now():  # a list has come first
                return
            watch = source.watch(machine.begin_watch(now()), self._opened, self._apply, self._pause)
            successor = await self._supervise(self.tasks.start(watch))
        while successor:
            successor = await self._supervise(successor)

    async def _supervise(self, request: asyncio.Task[None]) -> asyncio.Task[None] | None:
        """See a watch to its end. Returns its successor, if that takes over."""
        machine, successor, turn = self.machine, None, asyncio.Event()
        request.add_done_callback(lambda _: self.replan.notify())
        self.replan.notify()
        state = machine.state
        while not request.done() and (review_at := machine.review_watch(now())) is not None:
            if state is not machine.state:
                state = machine.state
                self.progress.notify()
                if state is State.WATCHING and machine.stale_seconds(now()) is None:
                    self.observer.recovered()
            if machine.begin_revision_read(now()):
                successor = self.tasks.start(self._succeed(turn))
            await self.replan.wait(review_at - now())
        request.cancel()
        await asyncio.wait([request])

        error = None if request.cancelled() else request.exception()
        end, failure = machine.watch_ended(self._failure_of(error) if error else None, now())
        self.observer.watch_ended(end)
        if failure or end is WatchEnd.SILENT:
            self.evidence.outage()
        if failure:
            self._report("watch", failure)
        if machine.hand_over(now()):
            turn.set()
            return successor
        if successor:
            successor.cancel()
        return None

    async def _succeed(self, turn: asyncio.Event) -> None:
        self.machine.revision_read(await self._read_revision())
        async with self.source.session.watches.enter(Ticket()):
            await self.source.admit(Ticket())
            if not (step := self.machine.begin_successor(now())):
                return
            try:
                await self.source.watch(step, self._opened, self._apply, self._pause, turn)
            except Exception as error:
                if turn.is_set():  # it is the watch now, and is supervised as one
                    raise
                self.machine.successor_failed()
                self.failed_beside_watch("watch", error)

    async def _read_revision(self) -> Revision:
        """Read etcd's revision, unless another namespace has just done so, or tried to."""
        shared = self.shared
        async with shared.reading_revision:
            if shared.revision.read_at < now() - REVISION_SECONDS:
                await self.source.admit(Ticket(urgent=True))
                try:
                    shared.revision = Revision((await self.source.probe(None))[0], now())
                except Exception as error:
                    shared.revision = Revision(None, now())
                    self.failed_beside_watch("probe", error)
        return shared.revision

    def _opened(self) -> None:
        # The first probe is for later ones to compare with. After an outage, look for a restore.
        if self.evidence.wants_probe or not self.has_watched:
            self.shared.probe_wanted.tell()
        self.has_watched = True
        self.machine.watch_opened(now())
        self.replan.notify()

    def _pause(self) -> Awaitable[None] | None:
        """Being woken for each frame costs as much as reading it, so a busy watch gathers a few."""
        seconds = min(PAUSE_SHARE * self.machine.policy.check_seconds, LONGEST_PAUSE)
        is_busy, self._read_dry_at = now() - self._read_dry_at < 2 * seconds, now()
        return self._user_arrived.wait(seconds) if is_busy and not self.waiting_users else None

    def _apply(self, frame: Frame) -> None:
        if self.machine.state is State.RESUMING:  # the machine has given this watch up
            return
        if isinstance(frame, Changed):
            key = frame.item.key
            if not (key in self._read_ahead and self._read_ahead.outdates(frame)):
                self._write(frame)
                if self._frames is not None:
                    self._frames[key] = frame
        self.evidence.watched(frame)
        self.machine.advance(frame.resource_version, now())
