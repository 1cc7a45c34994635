"""What an idle Hub costs the control plane, and another client that writes a lot."""

import os
import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from ..audit import Audited
from ..cluster import Cluster
from ..hub_process import PLUGIN, SCOPES, STOCK, HubProcess
from ..pacing import Call, at_rate, latencies
from ..report import Figures, Report, Row, number, percent, progress, seconds, side_by_side
from ..usage import cpu_shares

# Long enough for each of the plugin's watches to end and resume once.
SECONDS = 60
SETTLE_SECONDS = 2
NAMESPACES = 10
WRITES_PER_SECOND = 150
WRITE_BYTES = 9000
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
# So many that no write waits for another to the same object.
OBJECTS = 100

ROWS: list[Row] = [
    ("API server CPU, of one core", "apiserver", percent),
    ("etcd CPU, of one core", "etcd", percent),
    ("The Hub's lists", "lists", number),
    ("The neighbour's writes", "writes", number),
    ("Writes replayed for the Hub's watches", "replayed", number),
    ("A write takes: median", "median", seconds),
    ("The same: p99", "p99", seconds),
    ("The same: worst", "worst", seconds),
]


def run(pods: int, length: float) -> Report:
    cases = {"No Hub": None} | {
        f"{spawner}, {scope} scope": (spawner, SCOPES[scope][spawner])
        for scope in SCOPES
        for spawner in (STOCK, PLUGIN)
    }
    results = {}
    for name, case in cases.items():
        progress(name)
        with ExitStack() as stack:
            # A new cluster each time, or etcd's history would grow from case to case.
            cluster = stack.enter_context(Cluster(pods))
            for index in range(OBJECTS):
                cluster.client.post(CONFIG_MAPS, {"metadata": {"name": f"object-{index}"}})
            if case:
                hub = stack.enter_context(HubProcess(cluster, *case))
                hub.call("restore", servers=NAMESPACES)
                hub.call("watch_everything")
                # A real Hub does not take its CPU time from the control plane.
                os.setpriority(os.PRIO_PROCESS, hub.pid, 19)
            time.sleep(SETTLE_SECONDS)
            results[name] = _write_for(cluster, SECONDS * length)
    return Report("neighbour", [side_by_side(ROWS, results)], results, cluster.setting)


def _write_for(cluster: Cluster, duration: float) -> Figures:
    def write(count: int) -> int:
        name = f"object-{count % OBJECTS}"
        body = {"metadata": {"name": name}, "data": {"text": str(count).ljust(WRITE_BYTES, "x")}}
        return int(cluster.client.put(f"{CONFIG_MAPS}/{name}", body)["metadata"]["resourceVersion"])

    pids = {"apiserver": cluster.plane.apiserver_pid, "etcd": cluster.plane.etcd_pid}
    began = time.time()
    with at_rate(WRITES_PER_SECOND, write) as writes:
        shares = cpu_shares(pids, duration)
    requests = cluster.audit.between(began, began + duration)
    counts = {
        "lists": sum(request.is_list for request in requests),
        "writes": len(writes),
        "replayed": replayed(requests, writes),
    }
    return shares | counts | latencies(writes)


def replayed(requests: Iterable[Audited], writes: Sequence[Call]) -> int:
    """Events have no watch cache, so etcd reads every write since a new watch's version."""
    ends = sorted(write.ended for write in writes)
    versions = sorted(write.result for write in writes)
    return sum(
        max(0, bisect_right(ends, watch.began) - bisect_right(versions, watch.version))
        for watch in requests
        if (watch.verb, watch.resource) == ("watch", "events") and watch.version
    )
