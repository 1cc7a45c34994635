"""See one of KubeSpawner's requests through an outage. The caller sets the time limit."""

from __future__ import annotations

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ..watch import Backoff, Cause, Failure, Ticket, failure_of
from .server import Server
from .upstream.workarounds import observed_request

FIRST_DELAY, LONGEST_DELAY = 0.25, 5.0
# An API server that is starting answers 401 or 403 to everyone until it has loaded its roles.
STARTUP_SECONDS = 10.0


class Retries:
    def __init__(self, server: Server, refusal_patience: float, is_urgent: bool) -> None:
        """A 401 or 403 is retried for `refusal_patience`: a new right takes a moment to apply."""
        #: Why the request under way has not been answered.
        self.outage: Failure | None = None
        #: The exception of the last request that was refused.
        self.refusal: BaseException | None = None
        #: Whether the last request was refused, and no attempt at it can have taken effect.
        self.was_only_refused = False
        #: The API server's reply to the last request, if it went through `spawner.api`.
        self.reply: Any = None
        self._server = server
        self._refusal_patience = refusal_patience
        self._is_urgent = is_urgent

    async def run(self, attempt: Callable[[], Awaitable[Any]], is_question: bool = False) -> Any:
        """Unless it is the answer to a question, False is KubeSpawner's word for "try again".

        We do that here, since KubeSpawner's own time for it may have passed during an outage.
        """
        backoff = Backoff(FIRST_DELAY, LONGEST_DELAY, random.Random())
        refused_at, met_outage, is_retry = math.inf, False, False
        self.was_only_refused = False
        while True:
            with observed_request(self._server.spawner, is_retry) as request:
                try:
                    result, error = await attempt(), None
                except Exception as raised:
                    if failure_of(raised) is None:
                        raise
                    result, error = False, raised
            is_done = error is None and (result is not False or is_question)
            # KubeSpawner keeps some errors to itself.
            cause = error or request.error
            failure = failure_of(cause) if cause else None
            now = time.monotonic()

            self.outage = failure if failure and _is_outage(failure) else None
            if self.outage:
                refused_at, met_outage = math.inf, True
            elif is_done:
                self.reply = request.reply
                return result
            elif cause and failure and (error or failure.code not in (404, 409)):
                refused_at = min(refused_at, now)
                patience = max(self._refusal_patience, STARTUP_SECONDS * met_outage)
                if not _is_about_rights(failure) or now - refused_at >= patience:
                    self.refusal, self.was_only_refused = cause, not met_outage
                    raise cause

            is_retry = True
            await asyncio.sleep(backoff.next_delay(now) + (failure.retry_after if failure else 0))
            async with self._server.pool.retries.enter(Ticket(self._is_urgent)):
                pass


def _is_outage(failure: Failure) -> bool:
    if failure.code == 404:
        return failure.missing_name is None  # the API server's own 404 names what is missing
    # A webhook chooses its own status, and one that is down gives 500.
    return not failure.needs_operator and "webhook" not in failure.message


def _is_about_rights(failure: Failure) -> bool:
    is_policy = "quota" in failure.message or "webhook" in failure.message
    return failure.cause in (Cause.UNAUTHORIZED, Cause.FORBIDDEN) and not is_policy
