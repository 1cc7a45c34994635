"""One log line and one count for each thing that goes wrong with a server."""

from __future__ import annotations

from logging import WARNING

from prometheus_client import Counter, Gauge

from ..diagnostics.metrics import metric_name
from ..pods.reasons import Reason, Why
from .server import Phase, Server

#: An exit may have had a cause that only an event tells, and events have a watch of their own.
NEEDS_EVENTS = (Reason.EXITED, Reason.CRASHED, Reason.UNKNOWN)
EVENT_SECONDS = 0.5

DEATHS = Counter(metric_name("server_deaths"), "Servers that ended unasked", ["reason"])
RESTARTS = Counter(
    metric_name("container_restarts"), "Crashes after which the kubelet restarts", ["reason"]
)
SPAWN_FAILURES = Counter(metric_name("spawn_failures"), "Spawns that failed", ["reason"])
ORPHANS = Gauge(metric_name("orphaned_pods"), "This Hub's pods that no server claims")

_EXITS = (Reason.OUT_OF_MEMORY, Reason.CRASHED, Reason.EXITED, Reason.NODE_LOST)
_REMOVALS = (Reason.DELETED, Reason.EVICTED, Reason.PREEMPTED, Reason.REJECTED, Reason.DEADLINE)

# A series must exist at 0, or Prometheus misses its first increase.
for _counter, _reasons in (
    (DEATHS, (*_REMOVALS, *_EXITS, Reason.CRASH_LOOP, Reason.NO_ANSWER, Reason.UNKNOWN)),
    (RESTARTS, _EXITS),
    (SPAWN_FAILURES, tuple(Reason)),
):
    for _reason in _reasons:
        _counter.labels(_reason.value)


def ended(server: Server, why: Why) -> None:
    """The server's pod has stopped. During a spawn, that spawn tells of it."""
    if server.phase is Phase.STARTING and not server.uid:  # it has no pod yet
        return
    server.why_ended = server.why_ended or why
    if server.phase in (Phase.CHECKING, Phase.RUNNING):
        was_starting = server.phase is Phase.CHECKING and not server.has_address
        server.phase = Phase.ENDED
        if not was_starting:
            _report(server, DEATHS, "died", why)
        elif why.reason is Reason.DELETED and not server.pod:
            failed_to_start(server, Why(Reason.UNKNOWN, "the Hub was restarted during the spawn"))
        else:
            failed_to_start(server, why)


def stopping(server: Server) -> None:
    """The Hub has begun to stop a server whose spawn is over."""
    if server.phase is Phase.CHECKING:
        ended(server, (server.pod and server.pod.why) or Why(Reason.NO_ANSWER))
    elif server.phase is Phase.CANCELLED:
        server.phase = Phase.FAILED
        failed_to_start(server, Why(Reason.STOPPED))
    elif server.phase is Phase.RUNNING:
        server.phase = Phase.ENDED


def restarting(server: Server, why: Why) -> None:
    _report(server, RESTARTS, "crashed and is restarting", why)


def failed_to_start(server: Server, why: Why) -> None:
    _report(server, SPAWN_FAILURES, "failed to start", why)


def _report(server: Server, counter: Counter, what: str, why: Why) -> None:
    counter.labels(why.reason.value).inc()
    is_by_others = counter is DEATHS and why.reason is Reason.DELETED
    detail = why.detail or ("not by this Hub" if is_by_others else "the cluster gives no details")
    server.log(
        WARNING, "The server in pod %s %s (%s): %s", server.key, what, why.reason.value, detail
    )
