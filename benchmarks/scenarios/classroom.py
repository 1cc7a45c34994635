"""A class logs in to a real JupyterHub. Then pods die, and the Hub restarts in an outage."""

import time
from collections import Counter

import requests

from sandbox.kubelet import Kubelet
from sandbox.service import wait_for

from ..cluster import Cluster
from ..hub_process import PLUGIN, STOCK
from ..pacing import at_rate, latencies
from ..real_hub import RealHub
from ..report import Figures, Report, Row, number, percent, progress, seconds, side_by_side
from ..usage import cpu_seconds

MOST_SERVERS = 1000
STUDENTS = 300
ARRIVALS_PER_SECOND = 5
READY_AFTER = 5
DEATHS = 10

ROWS: list[Row] = [
    ("Starts that succeed", "started", percent),
    ("From the click until ready: median", "start_median", seconds),
    ("The same: worst", "start_worst", seconds),
    ("Hub CPU for each start", "cpu", seconds),
    ("Requests to Kubernetes for each start", "requests", number),
    ("Longest stall meanwhile", "stall", seconds),
    ("A deleted pod's server leaves the Hub: median", "death_median", seconds),
    ("The same: worst", "death_worst", seconds),
    ("Servers kept through a restart during an outage", "kept", percent),
]


def run(pods: int, length: float) -> Report:
    results, servers = {}, min(pods, MOST_SERVERS)
    for variant in (STOCK, PLUGIN):
        progress(variant)
        with Cluster(servers, namespaces=1) as cluster, RealHub(cluster) as hub:
            hub.reset(variant)
            hub.start_again()
            with hub.reporting_activity():
                figures = _log_in(hub, cluster, round(STUDENTS * length))
                figures |= _delete_pods(hub, cluster)
            results[variant] = figures | _restart_in_outage(hub, cluster)
    return Report("classroom", [side_by_side(ROWS, results)], results, cluster.setting)


def _log_in(hub: RealHub, cluster: Cluster, students: int) -> Figures:
    progress(f"  {students} starts")
    names = [f"student{number}" for number in range(students)]
    hub.api("POST", "users", {"usernames": names})
    with Kubelet(cluster.client, namespace=hub.servers[0].namespace, ready_after=READY_AFTER):
        began, cpu, log_length = time.time(), cpu_seconds(hub.pid), len(hub.log())
        with at_rate(ARRIVALS_PER_SECOND, lambda n: _start(hub, names[n]), students) as starts:
            pass
        cpu, stall = cpu_seconds(hub.pid) - cpu, hub.longest_stall(since=log_length)
    made = Counter(f"{r.verb} {r.resource}" for r in cluster.audit.between(began))
    return _prefixed("start", latencies(starts)) | {
        "started": sum(start.result for start in starts) / students,
        "cpu": cpu / students,
        "requests": made.total() / students,
        "requests_by_kind": made,
        "stall": stall,
    }


def _start(hub: RealHub, name: str) -> bool:
    """Press Start until the Hub has room, and follow the progress page."""
    while True:
        try:
            hub.api("POST", f"users/{name}/server")
            return any(event.get("ready") for event in hub.progress(name))
        except requests.HTTPError as error:
            if error.response.status_code != 429:
                return False
            time.sleep(1)


def _delete_pods(hub: RealHub, cluster: Cluster) -> Figures:
    progress(f"  deleting {DEATHS} pods")

    def delete(number: int) -> None:
        server = hub.servers[number]
        cluster.client.delete(server.pod_path, gracePeriodSeconds=0)
        wait_for(lambda: hub.server(server.user) is None, "the Hub to notice", timeout=120)

    with cluster.churning(spared=DEATHS), at_rate(1, delete, DEATHS) as deaths:
        pass
    return _prefixed("death", latencies(deaths))


def _restart_in_outage(hub: RealHub, cluster: Cluster) -> Figures:
    progress("  restarting with the API server down")
    hub.shut_down()
    before = hub.servers_known()
    cluster.plane.stop_apiserver(kill=True)
    hub.start_again()
    return {"kept": hub.servers_known() / before}


def _prefixed(prefix: str, figures: Figures) -> Figures:
    return {f"{prefix}_{name}": value for name, value in figures.items()}
