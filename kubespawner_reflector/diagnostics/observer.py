"""Turns what one reflector's engine observes into metrics, log lines and advice."""

from __future__ import annotations

import asyncio
from logging import Logger

from ..runtime import first_time, shared
from ..watch import Engine, Failure, FailureType, Resource, printable
from ..watch.observer import Observer
from ..watch.policy import ListReason, Strategy, WatchEnd
from ..watch.waiting import now
from . import metrics
from .advice import Advisor
from .outages import OutageLog

# Fewer failures in a row than this are a blip, such as one API server of several restarting.
FAILURES_TO_WARN = 3


class Diagnostics(Observer):
    def __init__(self, log: Logger, resource: Resource, advisor: Advisor) -> None:
        self._log = log
        self._resource = resource
        self._kind, self._scope = resource.kind, resource.scope
        self._advisor = advisor
        self._outages = shared(OutageLog)
        self._failures_in_a_row = 0
        self._received = metrics.RECEIVED_BYTES.labels(resource.kind)

    async def follow(self, engine: Engine) -> None:
        """Runs for as long as the engine does."""
        running = metrics.declare(self._kind)
        running.add(engine)
        try:
            if await engine.until(lambda s: s.is_synced) and self._advisor.should_count():
                self._advisor.counted(await engine.count() or 0, self._scope)
            await asyncio.Future()
        finally:
            running.discard(engine)
            self._outages.ended(self._log, self, recovered=False, now=now())

    def received(self, size: int) -> None:
        self._received.inc(size)

    def throttled(self, by: str, seconds: float) -> None:
        metrics.THROTTLED_SECONDS.labels(self._kind, by).inc(seconds)

    def short_of_descriptors(self) -> None:
        if first_time("descriptors"):
            self._log.warning(
                "Watches have reached their half of the Hub's file descriptors, so they take turns "
                "and deaths are noticed late. Raise the hard limit (ulimit -n), or set "
                'c.ResumingReflector.watch_scope = "cluster".'
            )

    def listed(self, reason: ListReason, strategy: Strategy, count: int, seconds: float) -> None:
        metrics.LISTS.labels(self._kind, reason.value).inc()
        metrics.LIST_DURATION.labels(self._kind, reason.value).observe(seconds)
        is_notable = reason in (ListReason.BEHIND, ListReason.CURSOR_FAILING)
        (self._log.info if is_notable else self._log.debug)(
            "Listed %d %s in %s in %.2f s (reason: %s, strategy: %s)",
            count,
            self._kind,
            self._scope,
            seconds,
            reason.value,
            strategy.value,
        )
        self._advisor.listed(reason, strategy, count, seconds, self._scope)

    def stream_refused(self, failure: Failure) -> None:
        self._advisor.stream_refused(failure)

    def stalled(self, why: str) -> None:
        what = (
            f"The watch of {self._kind} in {self._scope} is open but not moving ({why}). Check "
            "each API server's /readyz and log, and restart the one at fault"
        )
        self._outages.failed(self._log, self, "stalled", what, serious=True, now=now())

    def recovered(self) -> None:
        self._failures_in_a_row = 0
        self._outages.ended(self._log, self, recovered=True, now=now())

    def watch_ended(self, end: WatchEnd) -> None:
        metrics.WATCH_RESTARTS.labels(self._kind, end.value).inc()
        self._advisor.review_hub()
        self._log.debug("The watch of %s in %s ended: %s", self._kind, self._scope, end.value)

    def failed(self, verb: str, failure: Failure, stops_watch: bool) -> None:
        metrics.ERRORS.labels(self._kind, failure.status).inc()
        what = self._resource.describe(verb, failure)
        if failure.type is FailureType.THROTTLED:
            self._advisor.throttled()
        if (
            verb == "get"
            and failure.type is FailureType.FORBIDDEN
            and first_time("get", self._kind)
        ):
            self._log.warning("%s. Until then, what is not cached is assumed to exist.", what)
        elif failure.is_routine or not stops_watch:
            self._log.debug("%s", what)
        else:
            self._note_outage(what, failure)

    def _note_outage(self, what: str, failure: Failure) -> None:
        self._failures_in_a_row += 1
        if failure.type in (FailureType.FORBIDDEN, FailureType.REJECTED):
            trouble: object = (failure.type, self._kind)
        else:
            trouble = failure.type is FailureType.NO_DESCRIPTORS
        serious = self._failures_in_a_row >= FAILURES_TO_WARN or failure.type is FailureType.TIMEOUT
        self._outages.failed(self._log, self, trouble, what, serious, now())

    def crashed(self, error: BaseException) -> None:
        if first_time("crash", type(error)):
            self._log.error(
                "Unexpected error while reading %s; retrying. Unless its cause is yours to mend, "
                "as an unreadable token file is, please report this traceback.",
                self._kind,
                exc_info=error,
            )

    def confirmed(self, outcome: str) -> None:
        metrics.CONFIRMATIONS.labels(self._kind, outcome).inc()

    def drifted(self, keys: list[str]) -> None:
        metrics.AUDIT_DRIFT.labels(self._kind).inc(len(keys))
        self._log.warning(
            "An audit found and corrected %d %s in %s that the watch had missed, such as %s. If "
            "this recurs, suspect a gateway that alters streams, or a stalled API server.",
            len(keys),
            self._kind,
            self._scope,
            printable(", ".join(keys[:3])),
        )
