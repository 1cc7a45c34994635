"""Count one kind, run a real reflector of it through one watch, and say what that showed."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

from ...diagnostics.advice import SHORT_AUDIT_SECONDS, SHORT_WATCH_SECONDS
from ...reflector import ResumingReflector
from ...runtime import shared
from ...watch import Failure, FailureType, Observer, Session, WatchEnd
from .cluster import Cluster
from .hub_config import HubConfig
from .report import Report, Status
from .rights import Scope, in_words

# A namespace and a name make the server read one key. Any other selector makes it scan etcd for
# events, which have no watch cache.
_NOTHING = {"metadata.name": "kubespawner-reflector-doctor-no-such-object"}
_WASTEFUL_BELOW = {
    "timeout_seconds": SHORT_WATCH_SECONDS,
    "restart_seconds": SHORT_WATCH_SECONDS,
    "audit_seconds": SHORT_AUDIT_SECONDS,
}


class Trial(Observer):
    def __init__(
        self, cluster: Cluster, hub: HubConfig, scope: Scope, name: str, namespace: str | None
    ) -> None:
        """`namespace` is where the Hub would watch. None is all of them."""
        self._cluster, self._hub, self._scope = cluster, hub, scope
        self._name, self._kind, self._namespace = name, hub.kinds[name], namespace
        self._is_over = asyncio.Event()
        self._stream_failure: Failure | None = None
        self._failure: Failure | None = Failure(FailureType.TIMEOUT, "no answer in time")
        self._end: WatchEnd | None = None
        self._listed_at = self._seconds = 0.0

    async def run(self, lifetime: int) -> None:
        self._count = await self._cluster.count(self._name, self._namespace)
        component = {"component": self._hub.spawner["component_label"]}
        reflector = ResumingReflector(
            kind=self._name,
            namespace=self._scope.namespace,
            labels=self._kind["labels"] | (component if self._name == "pods" else {}),
            fields=self._kind["fields"] | _NOTHING,
            list_strategy="stream",
            timeout_seconds=lifetime,
            request_timeout=self._cluster.timeout,
            observer=self,
        )
        shared(Session).transport.headers.update(self._cluster.headers)
        running = reflector.engine.start()
        with suppress(asyncio.TimeoutError):  # The reflector may be obeying a long Retry-After.
            await asyncio.wait_for(self._is_over.wait(), lifetime + 5 * (self._cluster.timeout + 1))
        self._has_opened = reflector.engine.status.has_watched
        running.cancel()
        await asyncio.wait([running])

    def stream_refused(self, failure: Failure) -> None:
        self._stream_failure = failure

    def listed(self, *_: object, **__: object) -> None:
        self._listed_at = time.monotonic()

    def watch_ended(self, end: WatchEnd) -> None:
        self._end, self._failure, self._seconds = end, None, time.monotonic() - self._listed_at
        self._is_over.set()

    def failed(self, verb: str, failure: Failure, stops_watch: bool) -> None:
        if stops_watch:
            self._failure = failure
            self._is_over.set()

    @property
    def _is_large(self) -> bool:
        threshold: int = self._kind["large_cluster_threshold"]
        return isinstance(self._count, int) and 0 < threshold < self._count

    @property
    def _streams(self) -> bool | None:
        """None if what failed says nothing of the server's support."""
        refusal = self._stream_failure
        is_known = self._listed_at and (not refusal or refusal.blames_request)
        return not refusal if is_known else None

    def report_to(self, report: Report) -> None:
        name, count = self._name, self._count if isinstance(self._count, int) else None
        report.add(f"{name} count", *self._judge_count(), count=count, namespace=self._namespace)
        report.add(f"{name} streaming", *self._judge_streaming(), supported=self._streams)
        report.add(f"{name} watch", *self._judge_watch(), seconds=round(self._seconds, 2))
        if changes := dict(self._changes()):  # Only options, which a stock Hub ignores.
            report.recommend({self._kind.cls.__name__: changes})

    def _judge_count(self) -> tuple[Status, str]:
        count, where = self._count, in_words(self._namespace)
        if isinstance(count, Failure):
            return _severity(count), f"Cannot list in {where} ({count.message})."
        if count is None:
            return "note", f"The server does not say how many there are in {where}."
        if not self._is_large:
            return "ok", f"{count:,} in {where}."
        remedy = 'If the Hub needs few of them, use watch_scope "namespace"'
        if self._namespace:
            remedy = "Give the Hub a namespace of its own, or each user one"
        return "warning", (
            f"{count:,} in {where}, above large_cluster_threshold. Each list makes the API server "
            f"scan them all. {remedy}."
        )

    def _judge_streaming(self) -> tuple[Status, str]:
        if not (failure := self._stream_failure) and self._streams:
            return "ok", "Streaming lists work."
        if not failure or self._streams is None:
            return "warning", "Cannot tell whether streaming lists work, since a list failed."
        # The server's own words for this are long, and sound alarming.
        cause = f"HTTP {failure.code}" if failure.code else "no end marker"
        status: Status = "warning" if self._kind["list_strategy"] == "stream" else "note"
        return status, f"No streaming lists here ({cause}). Plain lists work in their place."

    def _judge_watch(self) -> tuple[Status, str]:
        failure, end, after = self._failure, self._end, f"after {self._seconds:.1f} s"
        if failure and end is WatchEnd.CLOSED:
            return "problem", "A watch closed at once. Look for a gateway that does not pass them."
        if failure:
            what = "opened, then failed" if self._has_opened else "did not open"
            return _severity(failure), f"A watch {what} ({failure.message})."
        if end is WatchEnd.SILENT:
            return "problem", (
                f"A watch had not ended {after}. Look for a proxy that holds back answers, or a "
                "load balancer that drops idle connections."
            )
        if end is WatchEnd.CLOSED:
            return "warning", f"A watch was cut {after}, perhaps by a gateway. That costs no list."
        return "ok", f"A watch opened, and ended {after}."

    def _changes(self) -> Iterator[tuple[str, object]]:
        kind, scope = self._kind, self._scope
        # Every running user's pods are watched, but events only during a spawn, and from etcd.
        needs_few = self._is_large and (self._name == "events" or not scope.per_user)
        # With a namespace here, `auto` would fall back to it, with a warning at each start.
        if scope.has_one_watch(kind["watch_scope"]) and (self._namespace or needs_few):
            yield "watch_scope", "namespace"
        if kind["list_strategy"] == "stream" and self._streams is False:
            yield "list_strategy", "auto"
        if kind["qps"] == 0 and not self._cluster.has_fairness:
            yield "qps", "auto"
        for option, least in _WASTEFUL_BELOW.items():
            if self._is_large and 0 < kind[option] < least:
                yield option, getattr(ResumingReflector, option).default()


def _severity(failure: Failure) -> Status:
    """A healthy cluster sometimes answers 429 or 410, and reflectors take that in their stride."""
    return "warning" if failure.is_routine or failure.type is FailureType.THROTTLED else "problem"
