"""What a spawn has been waiting for: lines for its user, and figures for its operator."""

from __future__ import annotations

import time
from collections.abc import Callable
from weakref import WeakSet

from ...pods.reasons import WAITING_LINES, Reason, Why
from ...pods.state import PodState, Stage
from ..upstream.view import Names
from .metrics import STAGE_SECONDS, STAGES, WAITING
from .notices import utc_now

# A state that passes sooner than this is not worth a line.
SETTLE_SECONDS = 0.5
ANSWERING_AGAIN = "The cluster is answering again."


under_way: WeakSet[Timeline] = WeakSet()


class Timeline:
    def __init__(self, names: Names, on_end: Callable[[dict[str, float]], None]) -> None:
        now, self._on_end = time.monotonic(), on_end
        self.names, self.began = names, utc_now()
        self.pod: PodState | None = None
        self.why: Why | None = None
        #: What it waits for, as in the metrics.
        self.label = "hub"
        #: For the progress page. It only grows.
        self.lines: list[str] = []
        #: The line that holds now, which is what the page should be showing.
        self.current: str | None = None
        #: By stage. Each moment goes to one, so they add up to what the user waited.
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._stage, self._noted_at = "hub", now
        self._reason: Reason | None = None
        self._reason_since, self._is_in_outage = now, False
        WAITING.labels(self.label).inc()
        under_way.add(self)

    def waits(
        self, stage: Stage | None, is_in_http_check: bool, why: Why | None, pod: PodState | None
    ) -> None:
        self.why, self.pod = why, pod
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
        WAITING.labels(self.label).dec()
        otherwise = "http_check" if stage == "http_check" else "hub"
        self.label = reason.value if reason else otherwise
        WAITING.labels(self.label).inc()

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
        WAITING.labels(self.label).dec()
        under_way.discard(self)
        for stage, seconds in self.seconds.items() if has_succeeded else ():
            STAGE_SECONDS.labels(stage).observe(seconds)
