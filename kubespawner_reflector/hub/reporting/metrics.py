"""The metrics of servers. Those of reflectors are in diagnostics/."""

from prometheus_client import Counter, Gauge, Histogram

from ...diagnostics.metrics import metric_name
from ...pods.reasons import KNOWN_CRASHES, WAITING_LINES, Reason
from ..server.server import News

STAGES = ("hub", "scheduling", "volumes_and_network", "init", "image_and_start", "http_check")

DEATHS = Counter(metric_name("server_deaths"), "Servers that ended unasked", ["reason"])
RESTARTS = Counter(
    metric_name("container_restarts"), "Crashes after which the kubelet restarts", ["reason"]
)
SPAWN_FAILURES = Counter(metric_name("spawn_failures"), "Spawns that failed", ["reason"])
STAGE_SECONDS = Histogram(
    metric_name("spawn_stage_seconds"),
    "Where spawns that succeeded spent their time",
    ["stage"],
    buckets=(0.1, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600),
)
WAITING = Gauge(metric_name("waiting_spawns"), "Spawns that are waiting now", ["reason"])

# A series must exist at 0, or Prometheus misses its first increase.
for _reason in Reason:
    DEATHS.labels(_reason.value)
    SPAWN_FAILURES.labels(_reason.value)
for _reason in (
    Reason.OUT_OF_MEMORY,
    Reason.CRASHED,
    Reason.EXITED,
    Reason.NODE_LOST,
    *KNOWN_CRASHES,
):
    RESTARTS.labels(_reason.value)
for _stage in STAGES:
    STAGE_SECONDS.labels(_stage)
for _label in ("hub", "http_check", *(reason.value for reason in WAITING_LINES)):
    WAITING.labels(_label)


def count(news: News) -> None:
    counter = {"died": DEATHS, "crashed": RESTARTS, "failed_to_start": SPAWN_FAILURES}[news.what]
    counter.labels(news.why.reason.value).inc()
