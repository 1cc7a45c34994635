"""Tell of each thing that happens to a server: in the log, the metrics and its record."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from logging import WARNING

from prometheus_client import Counter, Gauge

from ...diagnostics.metrics import metric_name
from ...pods.reasons import Reason, Why
from ...pods.state import PodState
from ..server.server import Phase, Server
from ..upstream import view
from . import event_log, record

#: An exit may have had a cause that only an event tells, and events have a watch of their own.
NEEDS_EVENTS = (Reason.EXITED, Reason.CRASHED, Reason.UNKNOWN)
EVENT_SECONDS = 0.5

DEATHS = Counter(metric_name("server_deaths"), "Servers that ended unasked", ["reason"])
RESTARTS = Counter(
    metric_name("container_restarts"), "Crashes after which the kubelet restarts", ["reason"]
)
SPAWN_FAILURES = Counter(metric_name("spawn_failures"), "Spawns that failed", ["reason"])
ORPHANS = Gauge(metric_name("orphaned_pods"), "This Hub's pods that no server claims")
ORPHANS.set(float("nan"))  # until we have looked

_TROUBLES = {
    "died": (DEATHS, "died"),
    "crashed": (RESTARTS, "crashed and is restarting"),
    "failed_to_start": (SPAWN_FAILURES, "failed to start"),
}
# A series must exist at 0, or Prometheus misses its first increase.
for _reason in Reason:
    DEATHS.labels(_reason.value)
    SPAWN_FAILURES.labels(_reason.value)
for _reason in (Reason.OUT_OF_MEMORY, Reason.CRASHED, Reason.EXITED, Reason.NODE_LOST):
    RESTARTS.labels(_reason.value)


def ended(server: Server, why: Why) -> None:
    """The server's pod has stopped. During a spawn, that spawn tells of it."""
    phase = server.phase
    if phase is not Phase.STARTING or server.uid:  # or else it has no pod yet
        server.why_ended = server.why_ended or why
    if phase not in (Phase.CHECKING, Phase.RUNNING):
        return
    server.phase = Phase.ENDED
    if phase is Phase.CHECKING and record.read(server.record).has_ended_since(server.started):
        return  # the last Hub was stopping it, but did not live to forget it
    if phase is Phase.RUNNING or not server.was_starting:
        tell(server, "died", why)
    else:
        cut_short = Why(Reason.HUB_ERROR, "the Hub was restarted during the spawn")
        tell(server, "failed_to_start", why if server.pod else cut_short)


def stopping(server: Server) -> None:
    """The Hub has begun to stop a server whose spawn is over."""
    if server.phase is Phase.CHECKING:  # it did not pass
        ended(server, (server.pod and server.pod.why) or Why(Reason.NO_ANSWER))
    elif server.phase is Phase.CANCELLED:
        server.phase = Phase.FAILED
        tell(server, "failed_to_start", Why(Reason.STOPPED))
    elif server.phase is Phase.RUNNING:
        server.phase = Phase.ENDED
        tell(server, "stopped", Why(Reason.STOPPED))


def later(function: Callable[..., None], *args: object) -> None:
    """Outside whatever is deciding the server's fate, which it then can neither fail nor delay."""
    asyncio.get_running_loop().call_soon(function, *args, context=Context())


def spawn_ended(server: Server, seconds: dict[str, float]) -> None:
    kept = record.read(server.record)
    kept.last_spawn_seconds = {name: round(spent, 2) for name, spent in seconds.items()}
    kept.notice = ""
    server.save(kept)


def tell(server: Server, what: record.What, why: Why) -> None:
    later(_tell, server, what, why, server.key, server.pod)


def _tell(server: Server, what: record.What, why: Why, key: str, pod: PodState | None) -> None:
    is_crash = why.reason in (Reason.CRASHED, Reason.CRASH_LOOP, Reason.OUT_OF_MEMORY)
    kept = record.read(server.record)
    entry = kept.add(what, why, pod.node if pod else "", pod.last_lines if pod and is_crash else ())
    is_news = what != "crashed" and why.reason is not Reason.STOPPED
    kept.notice = f"{entry.time:%Y-%m-%d %H:%M} UTC: {server.message(why)}" if is_news else ""
    server.save(kept)
    if what not in _TROUBLES:
        return

    counter, verb = _TROUBLES[what]
    counter.labels(entry.reason).inc()
    is_by_others = what == "died" and why.reason is Reason.DELETED
    detail = why.detail or ("not by this Hub" if is_by_others else "the cluster gives no details")
    text = "The server in pod %s %s (%s): %s"
    server.log(WARNING, text, key, verb, entry.reason, detail)
    names = {"username": server.names[0], "servername": server.names[1], "pod": key}
    event = {"action": what, "reason": entry.reason, "details": why.detail, "node": entry.node}
    if log := view.hub_setting(server.spawner, "eventlog"):
        event_log.emit(log, event | names)
