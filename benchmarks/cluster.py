"""A control plane on a copy of the seed, with an audited account for the Hub."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from sandbox.binaries import DEFAULT_KUBERNETES
from sandbox.client import ApiError, write_kubeconfig
from sandbox.control_plane import ControlPlane
from sandbox.objects import Object
from sandbox.processes import scratch_dir
from sandbox.service import Service, wait_for

from .audit import AuditLog
from .pacing import at_rate
from .population import NAMESPACES, Server
from .report import progress, size
from .seed import etcd_version, seeded_folder

CHANGES_PER_SECOND = 20
HUB_RULES = [
    {
        "apiGroups": [""],
        "resources": ["pods", "events", "namespaces", "persistentvolumeclaims"],
        "verbs": ["get", "list", "watch", "create", "delete"],
    }
]


class Cluster(Service):
    def __init__(self, pods: int, namespaces: int = NAMESPACES) -> None:
        self.pods = pods
        self.namespaces = namespaces
        self._changes = count()

    def _start(self, cleanup: ExitStack) -> None:
        self.folder = folder = cleanup.enter_context(scratch_dir("benchmark"))
        if self.pods:
            shutil.copytree(seeded_folder(self.pods, self.namespaces), folder / "etcd")
        progress(f"  starting Kubernetes with {self.pods:,} pods")
        self.audit = AuditLog(folder, "system:serviceaccount:default:hub")
        plane = ControlPlane(data_dir=folder / "etcd", apiserver_flags=self.audit.flags)
        self.plane = cleanup.enter_context(plane)
        self.client = plane.client
        # Not the administrator, whom Priority and Fairness would exempt.
        self._hub_token = self.client.service_account_token("default", "hub")
        self.client.grant("default", "hub", HUB_RULES)

        self.setting = f"Kubernetes {DEFAULT_KUBERNETES}, etcd {etcd_version()}."
        if self.pods:
            wait_for(self._watch_cache_is_filled, "the API server's cache", timeout=600)
            self.setting = f"{self._contents()}; {self.setting}"

    def write_hub_kubeconfig(self, folder: Path, url: str | None = None) -> Path:
        """Without a `url` it leads straight to the API server."""
        url = url or self.plane.url
        return write_kubeconfig(folder / "kubeconfig", url, self._hub_token, self.plane.ca_file)

    def _watch_cache_is_filled(self) -> bool:
        with suppress(ApiError):
            self.client.get("/api/v1/pods", resourceVersion=0, labelSelector="absent")
            return True
        return False

    def _contents(self) -> str:
        def describe(kind: str) -> str:
            page = self.client.get(f"/api/v1/{kind}", limit=1)
            total = page["metadata"]["remainingItemCount"] + 1
            path = "/api/v1/namespaces/{namespace}/{0}/{name}"
            sample = self.client.text(path.format(kind, **page["items"][0]["metadata"]))
            return f"{total:,} {kind} of {size(len(sample))}"

        namespaces = min(self.pods, self.namespaces)
        where = f"{namespaces:,} namespaces" if namespaces > 1 else "one namespace"
        return f"{describe('pods')} and {describe('events')} in {where}"

    @contextmanager
    def churning(self, spared: int = 0) -> Iterator[None]:
        """Keep changing the pods, except the first `spared`."""

        def change_pod(_: int) -> Object:
            change = next(self._changes)
            # A prime stride reaches every pod.
            server = Server(spared + change * 7919 % (self.pods - spared), self.namespaces)
            patch = {"metadata": {"annotations": {"example.org/change": str(change)}}}
            return self.client.patch(server.pod_path, patch)

        with at_rate(CHANGES_PER_SECOND, change_pod):
            yield
