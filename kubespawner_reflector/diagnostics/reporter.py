"""Turns what one reflector's engine observes into metrics, log lines and advice."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from logging import Logger

from ..runtime import first_time, shared
from ..watch.driver import Driver
from ..watch.failures import Cause, Failure, RequestFailed, printable
from ..watch.machine import ListReason, ListStep, WatchEnd
from . import metrics
from .advice import Advisor
from .outages import OutageLog

# Fewer failures in a row than this are a blip, such as one API server of several restarting.
FAILURES_TO_WARN = 3


class Reporter:
    def __init__(self, log: Logger, kind: str, scope: str, advisor: Advisor) -> None:
        self._log = log
        self._kind = kind
        self._scope = scope
        self._advisor = advisor
        self._outages = shared(OutageLog)
        self._failures_in_a_row = 0
        self._received = metrics.RECEIVED_BYTES.labels(kind)
        self._uncounted: Driver | None = None

    @contextmanager
    def following(self, driver: Driver) -> Iterator[None]:
        running = metrics.running_drivers(self._kind)
        running.add(driver)
        self._uncounted = driver
        try:
            yield
        finally:
            running.discard(driver)
            self._outages.ended(self._log, self, recovered=False, now=time.monotonic())

    def describe(self, verb: str, failure: Failure) -> str:
        what = f"Cannot {verb} {self._kind} in {self._scope} ({failure.message})"
        if failure.cause is Cause.FORBIDDEN:
            return (
                f"{what}. Grant the Hub's service account the verb {verb!r} on {self._kind} there"
            )
        if failure.cause is Cause.NO_DESCRIPTORS:
            return (
                f"{what}. Each watch holds one: raise the limit (ulimit -n), or set "
                'c.ResumingReflector.watch_scope = "cluster"'
            )
        return what

    def received(self, size: int) -> None:
        self._received.inc(size)
        # The first bytes show that the server is up and that we have rights.
        if driver := self._uncounted:
            self._uncounted = None
            if self._advisor.should_count():
                driver.tasks.start(self._count_scope(driver))

    async def _count_scope(self, driver: Driver) -> None:
        try:
            count = await driver.source.count()
        except RequestFailed as error:
            self._log.debug("Cannot count %s: %s", self._kind, error)
        else:
            self._advisor.counted(count or 0, self._scope)

    def throttled(self, by: str, seconds: float) -> None:
        metrics.THROTTLED_SECONDS.labels(self._kind, by).inc(seconds)

    def listed(self, step: ListStep, count: int, seconds: float) -> None:
        metrics.LISTS.labels(self._kind, step.reason.value).inc()
        metrics.LIST_DURATION.labels(self._kind, step.reason.value).observe(seconds)
        is_notable = step.reason in (ListReason.BEHIND, ListReason.CURSOR_FAILING)
        (self._log.info if is_notable else self._log.debug)(
            "Listed %d %s in %s in %.2f s (reason: %s, strategy: %s)",
            count,
            self._kind,
            self._scope,
            seconds,
            step.reason.value,
            step.strategy.value,
        )
        self._advisor.listed(step, count, seconds, self._scope)

    def stream_refused(self, failure: Failure) -> None:
        self._advisor.stream_refused(failure)

    def recovered(self) -> None:
        self._failures_in_a_row = 0
        self._outages.ended(self._log, self, recovered=True, now=time.monotonic())

    def watch_ended(self, end: WatchEnd) -> None:
        metrics.WATCH_RESTARTS.labels(self._kind, end.value).inc()
        self._log.debug("The watch of %s in %s ended: %s", self._kind, self._scope, end.value)

    def failed(self, verb: str, failure: Failure) -> None:
        metrics.ERRORS.labels(self._kind, failure.status).inc()
        what = self.describe(verb, failure)
        if failure.cause is Cause.THROTTLED:
            self._advisor.throttled()
        if verb == "get" and failure.cause is Cause.FORBIDDEN and first_time("get", self._kind):
            self._log.warning("%s. Until then, what is not cached is assumed to exist.", what)
        elif verb == "get" or failure.is_routine:
            self._log.debug("%s", what)
        else:
            self._note_outage(what, failure)

    def _note_outage(self, what: str, failure: Failure) -> None:
        self._failures_in_a_row += 1
        if failure.cause in (Cause.FORBIDDEN, Cause.REJECTED):
            trouble: object = (failure.cause, self._kind)
        else:
            trouble = failure.cause is Cause.NO_DESCRIPTORS
        serious = self._failures_in_a_row >= FAILURES_TO_WARN or failure.cause is Cause.TIMEOUT
        self._outages.failed(self._log, self, trouble, what, serious, time.monotonic())

    def crashed(self, error: Exception) -> None:
        if first_time("crash", type(error)):
            self._log.error("Unexpected error while reading %s", self._kind, exc_info=error)

    def confirmed(self, outcome: str) -> None:
        metrics.CONFIRMATIONS.labels(self._kind, outcome).inc()

    def drifted(self, keys: list[str]) -> None:
        metrics.AUDIT_DRIFT.labels(self._kind).inc(len(keys))
        self._log.warning(
            "An audit found and corrected %d %s in %s that the watch had missed, such as %s",
            len(keys),
            self._kind,
            self._scope,
            printable(", ".join(keys[:3])),
        )
