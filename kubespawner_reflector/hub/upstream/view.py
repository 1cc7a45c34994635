"""A typed view of a KubeSpawner. Its private names are read here, and overridden in spawner.py."""

from __future__ import annotations

from copy import copy
from logging import Logger
from typing import Any, Protocol
from urllib.parse import urlparse

from kubernetes_asyncio.client import V1Preconditions
from kubespawner import KubeSpawner

from ...kinds import ResumingEventReflector, ResumingPodReflector
from ...watch import Object


class Spawner(Protocol):
    """The public members that we use."""

    log: Logger
    api: Any
    server: Any
    namespace: str
    pod_name: str
    start_timeout: float
    k8s_api_request_retry_timeout: float
    delete_stopped_pods: bool

    @property
    def pending(self) -> str | None: ...

    @property
    def pod_reflector(self) -> ResumingPodReflector | None: ...

    @property
    def event_reflector(self) -> ResumingEventReflector | None: ...

    def is_pod_running(self, pod: Object) -> bool: ...

    async def stop(self, now: bool = False) -> None: ...


async def watch_pods(spawner: Any) -> ResumingPodReflector:
    """The spawner's pod reflector, started if need be. During an outage it may be unfilled."""
    reflector: ResumingPodReflector = await spawner._start_watching_pods()
    return reflector


def saved_address(spawner: Spawner) -> tuple[str | None, int] | None:
    saved = spawner.server
    return (saved.ip, saved.port) if saved else None


def address_of(spawner: Any, pod: Object) -> tuple[str | None, int]:
    url = urlparse(spawner._get_pod_url(pod))
    return url.hostname, url.port or (443 if url.scheme == "https" else 80)


def only_for_uid(delete_options: Any, uid: str) -> Any:
    """A site may pass a dict, or nothing, in place of the client's model."""
    if delete_options is None or isinstance(delete_options, dict):
        return {**(delete_options or {}), "preconditions": {"uid": uid}}
    options = copy(delete_options)
    options.preconditions = V1Preconditions(uid=uid)
    return options


def pod_labels(spawner: Any) -> dict[str, str]:
    return dict(spawner._build_pod_labels(spawner._expand_all(spawner.extra_labels)))


def is_stock_poll(spawner: Any, poll: Any) -> bool:
    """Does `poll` depend on nothing but the pod's status and the saved address?"""
    return poll.__func__ is KubeSpawner.poll and not spawner.get_pod_url


def forget_finished_start(spawner: Any) -> None:
    """Or the next spawn's `progress()` would take that start for its own, and end at once."""
    if spawner._start_future and spawner._start_future.done():
        spawner._start_future = None
