"""A control plane on a copy of the seed, with an audited account for the Hub."""

import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from sandbox.binaries import DEFAULT_KUBERNETES
from sandbox.client import ApiError
from sandbox.control_plane import ControlPlane
from sandbox.objects import Object
from sandbox.processes import scratch_dir
from sandbox.service import Service, wait_for

from .audit import AuditLog
from .population import NAMESPACES, Server
from .report import progress, size
from .seed import etcd_version, seeded_folder

CHANGES_PER_SECOND = 20
HUB_RULES = [
    {
        "apiGroups": [""],
        "resources": ["pods", "events", "namespaces"],
        "verbs": ["get", "list", "watch", "create", "delete"],
    }
]


class Cluster(Service):
    def __init__(self, pods: int, kubernetes: str = DEFAULT_KUBERNETES) -> None:
        self.pods = pods
        self.kubernetes = kubernetes
        self._changes = count()

    def _start(self, cleanup: ExitStack) -> None:
        folder = cleanup.enter_context(scratch_dir("benchmark"))
        if self.pods:
            shutil.copytree(seeded_folder(self.pods, self.kubernetes), folder / "etcd")
        progress(f"starting Kubernetes {self.kubernetes} with {self.pods:,} pods")
        self.audit = AuditLog(folder, "system:serviceaccount:default:hub")
        plane = ControlPlane(self.kubernetes, folder / "etcd", self.audit.flags)
        self.plane = cleanup.enter_context(plane)
        self.client = plane.client
        # Not the administrator, whom Priority and Fairness would exempt.
        self.hub_token = self.client.service_account_token("default", "hub")
        self.client.grant("default", "hub", HUB_RULES)

        self.setting = f"Kubernetes {self.kubernetes}, etcd {etcd_version()}."
        if self.pods:
            wait_for(self._watch_cache_is_filled, "the API server's cache", timeout=600)
            self.setting = f"{self._contents()}; {self.setting}"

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

        namespaces = min(self.pods, NAMESPACES)
        return f"{describe('pods')} and {describe('events')} in {namespaces:,} namespaces"

    @contextmanager
    def churning(self) -> Iterator[list[Future[Object]]]:
        """Change pods at a fixed rate, even while the API server is slow. Gives the writes."""
        writes: list[Future[Object]] = []
        done = threading.Event()

        def schedule() -> None:
            began = time.monotonic()
            while not done.wait(began + len(writes) / CHANGES_PER_SECOND - time.monotonic()):
                writes.append(pool.submit(self._change_pod, next(self._changes)))

        with ThreadPoolExecutor(32) as pool:
            scheduler = pool.submit(schedule)
            try:
                yield writes
            finally:
                done.set()
                scheduler.result()
        for write in writes:
            write.result()

    def _change_pod(self, change: int) -> Object:
        server = Server(change * 7919 % self.pods)  # A prime stride reaches every pod.
        patch = {"metadata": {"annotations": {"example.org/change": str(change)}}}
        return self.client.patch(server.pod_path, patch)
