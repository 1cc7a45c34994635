"""One log line and one count for each thing that goes wrong with a server."""

from __future__ import annotations

from logging import Logger

from prometheus_client import Counter, Gauge

from ..diagnostics.metrics import metric_name
from .reasons import Reason, Why

DEATHS = Counter(metric_name("server_deaths"), "Servers that ended unasked", ["reason"])
RESTARTS = Counter(
    metric_name("container_restarts"), "Crashes after which the kubelet restarts", ["reason"]
)
SPAWN_FAILURES = Counter(metric_name("spawn_failures"), "Spawns that failed", ["reason"])
ORPHANS = Gauge(metric_name("orphaned_pods"), "This Hub's pods that no server claims")

_EXITS = (Reason.OUT_OF_MEMORY, Reason.CRASHED, Reason.EXITED)
_REMOVALS = (Reason.DELETED, Reason.EVICTED, Reason.PREEMPTED, Reason.NODE_LOST, Reason.REJECTED)

# A series must exist at 0, or Prometheus misses its first increase.
for _counter, _reasons in (
    (DEATHS, (*_REMOVALS, Reason.DEADLINE, *_EXITS, Reason.CRASH_LOOP)),
    (RESTARTS, _EXITS),
    (SPAWN_FAILURES, tuple(Reason)),
):
    for _reason in _reasons:
        _counter.labels(_reason.value)


def died(log: Logger, key: str, why: Why) -> None:
    _report(log, DEATHS, key, "died", why)


def restarting(log: Logger, key: str, why: Why) -> None:
    _report(log, RESTARTS, key, "crashed and is restarting", why)


def failed_to_start(log: Logger, key: str, why: Why) -> None:
    _report(log, SPAWN_FAILURES, key, "failed to start", why)


def _report(log: Logger, counter: Counter, key: str, what: str, why: Why) -> None:
    counter.labels(why.reason.value).inc()
    is_by_others = counter is DEATHS and why.reason is Reason.DELETED
    detail = why.detail or ("not by this Hub" if is_by_others else "the cluster gives no details")
    log.warning("The server in pod %s %s (%s): %s", key, what, why.reason.value, detail)
