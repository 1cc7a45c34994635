"""What a spawn has been waiting for: lines for its user, and figures for its operator."""

from prometheus_client import Gauge, Histogram

from ...diagnostics.metrics import metric_name
from ...pods.reasons import WAITING_LINES, Reason

# A state that passes sooner than this is not worth a line.
SETTLE_SECONDS = 0.5
ANSWERING_AGAIN = "The cluster is answering again."

STAGES = ("hub", "scheduling", "volumes_and_network", "init", "image_and_start", "http_check")
STAGE_SECONDS = Histogram(
    metric_name("spawn_stage_seconds"),
    "Where spawns that succeeded spent their time",
    ["stage"],
    buckets=(0.1, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600),
)
WAITING = Gauge(metric_name("waiting_spawns"), "Spawns that are waiting now", ["reason"])
for _stage in STAGES:
    STAGE_SECONDS.labels(_stage)
for _label in ("hub", "http_check", *(reason.value for reason in WAITING_LINES)):
    WAITING.labels(_label)


class Timeline:
    def __init__(self, now: float) -> None:
        #: For the progress page. It only grows.
        self.lines: list[str] = []
        #: By stage. Each moment goes to one, so they add up to what the user waited.
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._stage, self._noted_at = "hub", now
        self._reason: Reason | None = None
        self._reason_since, self._is_in_outage = now, False
        self._counted_in = WAITING.labels("hub")
        self._counted_in.inc()

    def note(self, stage: str, reason: Reason | None, now: float) -> None:
        self.seconds[self._stage] += now - self._noted_at
        self._stage, self._noted_at = stage, now
        if reason is not self._reason:
            self._reason, self._reason_since = reason, now
        self._counted_in.dec()
        otherwise = "http_check" if stage == "http_check" else "hub"
        self._counted_in = WAITING.labels(reason.value if reason else otherwise)
        self._counted_in.inc()

        if self._is_in_outage and reason is not Reason.OUTAGE:
            self._is_in_outage = False
            self.lines.append(ANSWERING_AGAIN)
        if reason in WAITING_LINES and now - self._reason_since >= SETTLE_SECONDS:
            if reason is Reason.OUTAGE and not self._is_in_outage:
                self._is_in_outage = True
                self.lines.append(WAITING_LINES[reason])
            self.tell_once(WAITING_LINES[reason])

    def tell_once(self, line: str) -> None:
        """A pod in trouble goes round the same few states."""
        if line not in self.lines:
            self.lines.append(line)

    def end(self, has_succeeded: bool) -> None:
        self._counted_in.dec()
        for stage, seconds in self.seconds.items() if has_succeeded else ():
            STAGE_SECONDS.labels(stage).observe(seconds)
