"""What the machines of one kind learn from each other. No IO and no clock, as in the machine."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .failures import Cause, Failure

# When this many GETs fail in a row, those queued behind them would only add to an outage.
GET_STRIKES = 8
GET_PAUSE = 1.0
# One probe that fails may have met an API server that was restarting.
PROBE_STRIKES = 2


@dataclass(frozen=True)
class Reading:
    """etcd's revision, as it was shortly before `at`. None if we could not read it."""

    revision: str | None = None
    at: float = -math.inf


NO_READING = Reading()


@dataclass
class Peers:
    count: int = 0
    streams_refused: bool = False
    #: Retry-After is addressed to the client, so it holds for every namespace.
    paused_until: float = 0.0
    gets_paused_until: float = 0.0
    failed_gets: int = 0
    failed_probes: int = 0
    reading: Reading = NO_READING

    def obey_retry_after(self, failure: Failure, now: float) -> float:
        """Returns how much longer this makes the pause."""
        before = max(self.paused_until, now)
        self.paused_until = max(before, now + (0 if failure.is_routine else failure.retry_after))
        return self.paused_until - before

    def may_get(self, now: float) -> bool:
        return now >= max(self.paused_until, self.gets_paused_until)

    def get_ended(self, failure: Failure | None, now: float) -> None:
        if failure is None:
            self.failed_gets = 0
        elif not failure.needs_operator:  # a missing right may concern one namespace only
            self.failed_gets += 1
            if self.failed_gets >= GET_STRIKES:
                self.gets_paused_until = now + GET_PAUSE

    def probe_ended(self, failure: Failure | None) -> bool:
        """Returns whether the API server seems to have lost etcd."""
        causes = (Cause.TIMEOUT, Cause.TOO_LARGE, Cause.UNAVAILABLE, Cause.INTERNAL)
        self.failed_probes = self.failed_probes + 1 if failure and failure.cause in causes else 0
        return self.failed_probes >= PROBE_STRIKES
