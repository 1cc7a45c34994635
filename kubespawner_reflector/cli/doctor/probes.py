"""What a count, a streaming list and a watch of one kind show."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from ...watch import Failure, Resource, Selector, Trial, WatchTrial
from .hub_config import Kind
from .server import Server

# A namespace and a name make the server read one key. Any other selector makes it scan etcd for
# events, which have no watch cache.
_NOTHING = Selector({}, {"metadata.name": "kubespawner-reflector-doctor-no-such-object"})


@dataclass
class Findings:
    kind: Kind
    #: Where the Hub would watch. None is all namespaces.
    namespace: str | None
    #: None if the server does not tell.
    count: int | Failure | None = None
    stream_failure: Failure | None = None
    #: None without a list to start from.
    watch: WatchTrial | None = None

    @property
    def is_large(self) -> bool:
        return isinstance(self.count, int) and 0 < self.kind["large_cluster_threshold"] < self.count

    @property
    def streams(self) -> bool | None:
        """None if the failure says nothing of the server's support."""
        if self.stream_failure is None:
            return True
        return False if self.stream_failure.blames_request else None


async def probe(
    server: Server, kind: Kind, namespace: str | None, any_namespace: str, lifetime: int
) -> Findings:
    findings = Findings(kind, namespace)

    def trial(namespace: str | None, selector: Selector) -> Trial:
        root = f"/api/v1/namespaces/{namespace}" if namespace else "/api/v1"
        resource = Resource(kind.name, f"{root}/{kind.name}", selector, kind.cls.object_kind)
        return Trial(server.transport, resource, server.timeout)

    async def count_then_watch() -> None:
        scope = trial(namespace, kind.selector)
        if isinstance(count := await scope.count(), Failure):
            findings.count = count
        else:
            findings.count, version = count
            findings.watch = await scope.watch(version, lifetime)

    streaming = trial(any_namespace, _NOTHING).stream()
    _, findings.stream_failure = await asyncio.gather(count_then_watch(), streaming)
    return findings
