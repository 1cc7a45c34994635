"""Runs the machine's steps on asyncio. The only writer of the store."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .attempt import WatchAttempt
from .audit import Audit
from .changes import Changes
from .failures import Cause, Failure, RequestFailed
from .gate import Ticket
from .machine import ListReason, ListStep, Machine, WatchEnd
from .observer import Observer
from .protocol import Bookmark, Changed
from .source import Source
from .store import Staging, Store
from .waiting import Pacer, Signal, Tasks

# A watch that is going to fail after its 200 does so sooner than this.
SETTLE_SECONDS = 0.25


class Driver:
    def __init__(self, machine: Machine, source: Source, store: Store, observer: Observer) -> None:
        self.machine = machine
        self.source = source
        self.store = store
        self.changes = Changes(store)
        self.tasks = Tasks()
        #: Notified when any of the facts below may have changed.
        self.progress = Signal()
        self.is_running = False
        self.failure_count = 0
        self.failed_verb = "list"
        self.list_count = 0
        #: When the latest request of each sort that succeeded was sent.
        self.watched_as_of = -math.inf
        self.consistent_as_of = -math.inf

        self._observer = observer
        self._ticket = Ticket()
        self._waiting_users = 0
        self._reschedule = Signal()
        self._watch: WatchAttempt | None = None
        self._consistent_list_began = -math.inf

    @property
    def has_synced(self) -> bool:
        return self.machine.cursor is not None

    @property
    def has_watched(self) -> bool:
        return self.watched_as_of > -math.inf

    @property
    def is_in_use(self) -> bool:
        return bool(self._waiting_users or self.changes.has_subscribers)

    @contextmanager
    def hurry(self) -> Iterator[None]:
        """Someone is waiting on the cache: retry sooner, and go to the front of each queue."""
        self._waiting_users += 1
        self._ticket.make_urgent()
        self._reschedule.notify()
        try:
            yield
        finally:
            self._waiting_users -= 1
            self._ticket.urgent = self._waiting_users > 0

    def reconnect(self, as_of: float) -> None:
        """End the watch, unless it was requested after `as_of`."""
        if self._watch and self._watch.sent_at < as_of:
            self._watch.interrupt(WatchEnd.BEHIND)

    def relist(self, reason: ListReason, as_of: float) -> None:
        """Ask for a consistent list, unless one began after `as_of`."""
        if self._consistent_list_began < as_of:
            self.machine.request_list(reason, time.monotonic())
            if self._watch:  # if the list must wait, the next watch ends in time for it
                self._watch.interrupt(WatchEnd.RELIST)

    async def run(self) -> None:
        """List and watch until cancelled."""
        session, kind = self.source.session, self.source.resource.kind
        session.join(kind)
        self.is_running = True
        try:
            while True:
                while (wait := self.machine.ready_at(self._ticket.urgent) - time.monotonic()) > 0:
                    await self._reschedule.wait(wait)
                if self.machine.wants_list(time.monotonic()):
                    await self._run_list()
                else:
                    await self._run_watch()
                self.progress.notify()
        finally:
            self.is_running = False
            self.machine.mark_stale(time.monotonic())
            self.progress.notify()
            self.changes.close()
            self.store.release_quota()
            try:
                await self.tasks.cancel_all()
            finally:
                await session.leave(kind)

    async def _run_list(self) -> None:
        staging = Staging(self.store)
        await self.source.shared.wait_out_pause()
        async with self.source.shared.lists.enter(self._ticket):
            # Chosen only now, to profit from what those ahead in the queue found out.
            began = time.monotonic()
            step = self.machine.begin_list(began)
            if step.not_older_than is None:
                self._consistent_list_began = began
            try:
                version = await self.source.list(step, staging, self._ticket)
            except Exception as error:
                self._consistent_list_began = self.consistent_as_of
                failure = self._failure_of(error)
                if self.machine.list_failed(step, failure, time.monotonic()):
                    self.failure_count += 1
                    self.failed_verb = "list"
                    self._observer.failed("list", failure)
                else:
                    self._observer.stream_refused(failure)
                return
        await self._adopt(step, staging, version, began)

    async def _adopt(self, step: ListStep, staging: Staging, version: str, began: float) -> None:
        audit = None
        if step.reason is ListReason.AUDIT and self.machine.cursor:
            audit = Audit(self.machine.cursor, self.store.table.is_partial)
        differences = self.store.replace(staging)
        now = time.monotonic()
        self.machine.listed(version, now)
        self.list_count += 1
        if step.not_older_than is None:
            self.consistent_as_of = began
        self._observer.listed(step, len(staging.table.entries), now - began)

        pacer = Pacer()
        for delta in differences:
            if delta:
                self.changes.publish([delta])
                if audit and (delta.new or not staging.table.is_partial):
                    audit.note(delta)
            await pacer.pace()
        if audit and (keys := await audit.drift(self.source, version, self._ticket)):
            self._observer.drifted(keys)

    async def _run_watch(self) -> None:
        await self.source.admit(self._ticket)
        if self.machine.wants_list(time.monotonic()):
            return  # asked for while we queued
        step = self.machine.begin_watch(time.monotonic())
        watch = self._watch = WatchAttempt()

        def opened() -> None:
            watch.cancel_timers()
            watch.after(step.deadline, watch.interrupt, WatchEnd.SILENT)
            watch.after(SETTLE_SECONDS, self._watch_settled)
            watch.is_open = True
            self.watched_as_of = watch.sent_at
            self.progress.notify()

        watch.task = self.tasks.start(self.source.watch(step, opened, self._apply))
        watch.after(self.source.request_timeout, watch.interrupt, WatchEnd.SILENT)
        try:
            await asyncio.wait([watch.task])
        finally:
            self._watch = None
            watch.cancel_timers()

        error = None if watch.task.cancelled() else watch.task.exception()
        end, failure = watch.outcome(self._failure_of(error) if error else None, step.lifetime)
        failure = self.machine.watch_ended(end, failure, time.monotonic())
        self._observer.watch_ended(end)
        if failure:
            self.failure_count += 1
            self.failed_verb = "watch"
            self._observer.failed("watch", failure)

    def _watch_settled(self) -> None:
        self.machine.watch_settled()
        if self.machine.stale_seconds(time.monotonic()) is None:
            self._observer.recovered()
        self.progress.notify()

    def _apply(self, frame: Changed | Bookmark) -> None:
        if isinstance(frame, Changed):
            write = self.store.delete if frame.type == "DELETED" else self.store.put
            self.changes.publish(write(frame.item, time.monotonic()))
        self.machine.advance(frame.resource_version)

    def _failure_of(self, error: BaseException) -> Failure:
        if isinstance(error, RequestFailed):
            return error.failure
        if not isinstance(error, Exception):
            raise error
        # Such as an unreadable token file. Whatever it is, a frozen cache would be worse.
        self._observer.crashed(error)
        return Failure(Cause.INTERNAL, f"unexpected {type(error).__name__}")
