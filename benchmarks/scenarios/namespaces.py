"""One watch of pods for each namespace, with one server in each."""

import statistics

from ..cluster import Cluster
from ..hub_process import PLUGIN, SCOPES, STOCK, HubProcess
from ..population import NAMESPACES
from ..report import Figures, Report, Row, progress, seconds, side_by_side, size

# Enough to overflow the 100 connections that stock's watches share with all its other requests.
FEW = 150
API_CALLS = 5

ROWS: list[Row] = [
    ("First polls, all at once", "seconds", seconds),
    ("An ordinary API call: median", "call_median", seconds),
    ("The same: worst", "call_worst", seconds),
    ("Peak added memory", "peak_memory", size),
]


def run(pods: int, length: float) -> Report:
    results = {}
    few, many = min(pods, FEW), min(pods, NAMESPACES)
    with Cluster(pods) as cluster:
        for spawner, count in [(STOCK, few), (PLUGIN, few), (PLUGIN, many)]:
            progress(name := f"{spawner}, {count:,} namespaces")
            with HubProcess(cluster, spawner, SCOPES["namespace"][spawner]) as hub:
                results[name] = _first_polls(hub, count)
    return Report("namespaces", [side_by_side(ROWS, results)], results, cluster.setting)


def _first_polls(hub: HubProcess, count: int) -> Figures:
    hub.call("restore", servers=count)
    sync = hub.call("first_sync", events=False)
    if sync["stopped"]:
        raise RuntimeError(f"{sync['stopped']} running servers were reported stopped")
    calls = hub.call("time_api_calls", calls=API_CALLS)
    return sync | {"call_median": statistics.median(calls), "call_worst": max(calls)}
