"""What a spawn has been waiting for: lines for its user, and figures for its operator."""

from __future__ import annotations

from ..pods.reasons import WAITING_LINES, Reason

# A state that passes sooner than this is not worth a line.
SETTLE_SECONDS = 0.5
ANSWERING_AGAIN = "The cluster is answering again."


class Timeline:
    def __init__(self, now: float) -> None:
        #: For the progress page. It only grows.
        self.lines: list[str] = []
        self._reason: Reason | None = None
        self._since, self._is_in_outage = now, False

    def tell_once(self, line: str) -> None:
        if line not in self.lines:
            self.lines.append(line)

    def note(self, reason: Reason | None, now: float) -> None:
        if reason is not self._reason:
            self._reason, self._since = reason, now
        is_outage = reason is Reason.OUTAGE
        if self._is_in_outage and not is_outage:
            self._is_in_outage = False
            self.lines.append(ANSWERING_AGAIN)
        if reason in WAITING_LINES and now - self._since >= SETTLE_SECONDS:
            # A pod in trouble goes round the same few states, so each is told once.
            line = WAITING_LINES[reason]
            if line not in self.lines or (is_outage and not self._is_in_outage):
                self.lines.append(line)
            self._is_in_outage = is_outage
