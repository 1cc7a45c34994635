"""One warning, spaced reminders and one recovery line for an outage, for all reflectors."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from logging import Logger

FIRST_REMINDER = 60.0
LONGEST_REMINDER = 3600.0


@dataclass
class _Outage:
    began: float
    members: set[Hashable] = field(default_factory=set)
    remind_at: float | None = None  # None until the first warning
    interval: float = FIRST_REMINDER


class OutageLog:
    """Outages are kept apart by `trouble`, so that a lasting 403 does not hide a later 503."""

    def __init__(self) -> None:
        self._outages: dict[Hashable, _Outage] = {}

    def failed(
        self, log: Logger, member: Hashable, trouble: Hashable, what: str, serious: bool, now: float
    ) -> None:
        outage = self._outages.setdefault(trouble, _Outage(now))
        outage.members.add(member)
        if outage.remind_at is None and serious:
            log.warning("%s. The cache is stale; retrying until it works.", what)
        elif outage.remind_at is not None and now >= outage.remind_at:
            log.warning(
                "Still stale after %.0f s, in %d reflector(s). %s.",
                now - outage.began,
                len(outage.members),
                what,
            )
            outage.interval = min(2 * outage.interval, LONGEST_REMINDER)
        else:
            log.debug("%s; retrying.", what)
            return
        outage.remind_at = now + outage.interval

    def ended(self, log: Logger, member: Hashable, recovered: bool, now: float) -> None:
        for trouble, outage in list(self._outages.items()):
            outage.members.discard(member)
            if not outage.members:
                del self._outages[trouble]
                if recovered and outage.remind_at is not None:
                    log.info("The reflector cache is fresh again after %.0f s.", now - outage.began)
