"""How soon a Hub with default settings notices things, in health and behind a faulty network."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product

from sandbox import objects
from sandbox.fault_proxy import FaultProxy
from sandbox.faults import CloseAfter
from sandbox.kubelet import Kubelet, set_running
from sandbox.objects import Object
from sandbox.service import Service, wait_for

from ..cluster import Cluster
from ..hub_process import PLUGIN, STOCK, HubProcess
from ..report import Figures, Report, Row, number, progress, seconds, side_by_side

#: After how long each pod becomes ready, and later goes away.
DELAYS = {f"jupyter-new{n}": 8 + n / 2 for n in range(21)}
OUTAGE_SECONDS = 75
RECOVERY_PATIENCE = 35
GATEWAY_SECONDS = 25


def _recovery(value: float | None) -> str:
    return f"not within {RECOVERY_PATIENCE} s" if value is None else seconds(value)


ROWS: list[Row] = [
    ("`start()` returns after the pod is ready: median", "start_median", seconds),
    ("The same: worst", "start_worst", seconds),
    ("`stop()` returns after the pod is gone: median", "stop_median", seconds),
    ("The same: worst", "stop_worst", seconds),
    ("`start()` returns after the pod is ready, with a silent watch", "silent", seconds),
    (f"The cache catches up after {OUTAGE_SECONDS} s of 503", "outage", _recovery),
    ("A waiting `start()` returns after that outage", "outage_waiting", _recovery),
    (f"Pod lists in {GATEWAY_SECONDS} s if each watch is closed after 2 s", "relists", number),
]


class Site(Service):
    """A synced Hub with a namespace and a proxy of its own, so that cases can run together."""

    def __init__(self, cluster: Cluster, spawner: str, namespace: str) -> None:
        self.cluster, self.client = cluster, cluster.client
        self.spawner, self.namespace = spawner, namespace

    def _start(self, cleanup: ExitStack) -> None:
        self.client.create_namespace(self.namespace)
        plane = self.cluster.plane
        self.proxy = cleanup.enter_context(FaultProxy(plane.url, plane.ca_file))
        self.hub = cleanup.enter_context(HubProcess(self.cluster, self.spawner, {}, self.proxy.url))
        self.hub.call("restore", servers=1, namespace=self.namespace)
        self.hub.call("first_sync")

    def kubelet(self, ready_after: float | Callable[[Object], float]) -> Kubelet:
        return Kubelet(self.client, namespace=self.namespace, ready_after=ready_after)

    def spawn(self, kubelet: Kubelet, count: int) -> list[float]:
        """How long after its pod was ready each `start()` returned."""
        self.hub.call("begin_spawns", count=count, namespace=self.namespace)
        returned_at = self.hub.call("finish_spawns", timeout=120)["returned_at"]
        if len(returned_at) < count:
            raise RuntimeError(
                f"Only {len(returned_at)} of {count} spawns in {self.namespace} ended"
            )
        return [at - kubelet.ready_at[self.namespace, name] for name, at in returned_at.items()]


def run(pods: int, length: float) -> Report:
    cases = [_healthy, _silent, _outage, _outage_waiting, _gateway]
    results: dict[str, Figures] = {STOCK: {}, PLUGIN: {}}
    threads = len(cases) * len(results)
    with Cluster(pods=0) as cluster, ThreadPoolExecutor(threads) as pool, ExitStack() as stack:
        progress("starting a Hub for each case")
        sites = [
            (case, stack.enter_context(Site(cluster, spawner, f"case-{n}")))
            for n, (case, spawner) in enumerate(product(cases, results))
        ]
        progress(f"running the cases, for {OUTAGE_SECONDS + RECOVERY_PATIENCE} s")
        for site, job in [(site, pool.submit(case, site)) for case, site in sites]:
            results[site.spawner] |= job.result()
    return Report("latency", [side_by_side(ROWS, results)], results, cluster.setting)


def _healthy(site: Site) -> Figures:
    with site.kubelet(lambda pod: DELAYS[pod["metadata"]["name"]]) as kubelet:
        starts = site.spawn(kubelet, len(DELAYS))

    def remove(name: str) -> float:
        time.sleep(DELAYS[name])
        removed_at = time.monotonic()
        site.client.remove(objects.pod(site.namespace, name))
        return removed_at

    # With the kubelet gone, the pods stay terminating until we remove them.
    with ThreadPoolExecutor(len(DELAYS)) as pool:
        removals = {name: pool.submit(remove, name) for name in DELAYS}
        stops = [at - removals[name].result() for name, at in site.hub.call("stop_spawned").items()]
    return {
        "start_median": statistics.median(starts),
        "start_worst": max(starts),
        "stop_median": statistics.median(stops),
        "stop_worst": max(stops),
    }


def _silent(site: Site) -> Figures:
    # Begin on a new watch, so that it does not matter how long this Hub has been up.
    site.proxy.clear()
    site.proxy.end_watches("pods")
    wait_for(lambda: any(r.status for r in site.proxy.seen("watch", "pods")), "a watch")
    site.proxy.stall_watches("pods")
    with site.kubelet(ready_after=1) as kubelet:
        return {"silent": site.spawn(kubelet, 1)[0]}


def _suffer_outage(site: Site, change: Callable[[], object]) -> float:
    """Make a change that the Hub cannot see, and return when the outage ended."""
    with site.proxy.outage():
        change()
        time.sleep(OUTAGE_SECONDS)
        return time.monotonic()


def _outage(site: Site) -> Figures:
    ended = _suffer_outage(site, lambda: site.client.create(objects.pod(site.namespace, "missed")))
    seen_at = site.hub.call(
        "when_cached", key=f"{site.namespace}/missed", timeout=RECOVERY_PATIENCE
    )
    return {"outage": seen_at and seen_at - ended}


def _outage_waiting(site: Site) -> Figures:
    site.hub.call("begin_spawns", count=1, namespace=site.namespace)
    (pod,) = wait_for(lambda: site.client.pods(site.namespace), "the pod")
    time.sleep(1)  # Let the Hub read the answer to its create.
    ended = _suffer_outage(site, lambda: set_running(site.client, pod))
    returned_at = site.hub.call("finish_spawns", timeout=RECOVERY_PATIENCE)["returned_at"]
    return {"outage_waiting": next((at - ended for at in returned_at.values()), None)}


def _gateway(site: Site) -> Figures:
    site.proxy.inject(CloseAfter(2), verb="watch")
    site.proxy.clear()
    site.proxy.end_watches()
    time.sleep(GATEWAY_SECONDS)
    return {"relists": len(site.proxy.seen(("list", "stream"), "pods"))}
