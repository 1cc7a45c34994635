"""What a spawn has been waiting for: lines for its user, and figures for its operator."""

import time
from collections.abc import Callable

from ...pods.reasons import WAITING_LINES, Reason, Why
from ...pods.state import Stage
from .metrics import STAGE_SECONDS, STAGES, WAITING

# A state that passes sooner than this is not worth a line.
SETTLE_SECONDS = 0.5
ANSWERING_AGAIN = "The cluster is answering again."


class Timeline:
    def __init__(self, on_end: Callable[[dict[str, float]], None]) -> None:
        now, self._on_end = time.monotonic(), on_end
        #: For the progress page. It only grows.
        self.lines: list[str] = []
        #: The line that holds now, which is what the page should be showing.
        self.current: str | None = None
        #: By stage. Each moment goes to one, so they add up to what the user waited.
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._stage, self._noted_at = "hub", now
        self._reason: Reason | None = None
        self._reason_since, self._is_in_outage = now, False
        self._counted_in = WAITING.labels("hub")
        self._counted_in.inc()

    def waits(self, stage: Stage | None, is_in_http_check: bool, why: Why | None) -> None:
        name = "http_check" if is_in_http_check else stage.value if stage else "hub"
        # Once the pod is ready, the wait is for a site's code.
        self._note(name if name in STAGES else "hub", why.reason if why else None, time.monotonic())

    def _note(self, stage: str, reason: Reason | None, now: float) -> None:
        self.seconds[self._stage] += now - self._noted_at
        self._stage, self._noted_at = stage, now
        # For its user, the Hub's check is one more wait for the server to be ready.
        told = reason or (Reason.NOT_READY if stage == "http_check" else None)
        if told is not self._reason:
            self._reason, self._reason_since = told, now
        self._counted_in.dec()
        otherwise = "http_check" if stage == "http_check" else "hub"
        self._counted_in = WAITING.labels(reason.value if reason else otherwise)
        self._counted_in.inc()

        if self._is_in_outage and told is not Reason.OUTAGE:
            self._is_in_outage, self.current = False, ANSWERING_AGAIN
            self.lines.append(ANSWERING_AGAIN)
        if told in WAITING_LINES and now - self._reason_since >= SETTLE_SECONDS:
            self.current = WAITING_LINES[told]
            if told is Reason.OUTAGE and not self._is_in_outage:
                self._is_in_outage = True
                self.lines.append(self.current)
            self._tell_once(self.current)

    def heard_of_claim(self, line: str) -> None:
        self._tell_once(line)

    def _tell_once(self, line: str) -> None:
        """A pod in trouble goes round the same few states."""
        if line not in self.lines:
            self.lines.append(line)

    def ended(self, has_succeeded: bool) -> None:
        self._on_end(self.seconds)
        self._counted_in.dec()
        for stage, seconds in self.seconds.items() if has_succeeded else ():
            STAGE_SECONDS.labels(stage).observe(seconds)
