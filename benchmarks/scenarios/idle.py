"""What a Hub costs the control plane while nothing changes."""

import time

import psutil

from ..cluster import Cluster
from ..hub_process import PLUGIN, STOCK, USER_NAMESPACES, HubProcess
from ..report import Figures, Report, Row, number, percent, progress, side_by_side

SECONDS = 40
# For the work of a start, or of a first sync, to die down.
SETTLE_SECONDS = 5

ROWS: list[Row] = [
    ("API server CPU, of one core", "apiserver", percent),
    ("etcd CPU, of one core", "etcd", percent),
    (f"Lists in {SECONDS} s", "lists", number),
]


def run(pods: int) -> Report:
    with Cluster(pods) as cluster:
        progress(f"No Hub, for {SECONDS} s")
        results = {"No Hub": _observe(cluster)}
        # Stock is last, as the garbage of its lists would be collected on the next one's time.
        for spawner in (PLUGIN, STOCK):
            progress(f"{spawner}, for {SECONDS} s")
            with HubProcess(cluster, spawner, USER_NAMESPACES) as hub:
                hub.call("restore", servers=1)  # Polls make no requests, so one will do.
                hub.call("first_sync")
                results[spawner] = _observe(cluster)
    return Report("idle", [side_by_side(ROWS, results)], results, cluster.setting)


def _observe(cluster: Cluster) -> Figures:
    pids = {"apiserver": cluster.plane.apiserver_pid, "etcd": cluster.plane.etcd_pid}
    time.sleep(SETTLE_SECONDS)
    began, before = time.time(), {name: _cpu(pid) for name, pid in pids.items()}
    time.sleep(SECONDS)
    shares = {name: (_cpu(pid) - before[name]) / SECONDS for name, pid in pids.items()}
    return shares | {"lists": sum(request.is_list for request in cluster.audit.between(began))}


def _cpu(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
