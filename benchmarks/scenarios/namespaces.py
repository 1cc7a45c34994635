"""One watch of pods for each namespace, with one server in each."""

import statistics
import time

from ..audit import Audited, most_at_once
from ..cluster import Cluster
from ..hub_process import PLUGIN, STOCK, USER_NAMESPACES, HubProcess
from ..population import NAMESPACES
from ..report import Figures, Report, Row, number, progress, seconds, side_by_side, size

# Enough to overflow the 100 connections that stock's watches share with all its other requests.
FEW = 150
API_CALLS = 5
RELIST_PATIENCE = 90

# Stock has a reflector for each namespace only without `enable_user_namespaces`.
CONFIGS = {STOCK: {}, PLUGIN: USER_NAMESPACES | {"ResumingReflector": {"watch_scope": "namespace"}}}
ROWS: list[Row] = [
    ("First polls, all at once", "seconds", seconds),
    ("An ordinary API call: median", "call_median", seconds),
    ("The same: worst", "call_worst", seconds),
    ("Peak added memory", "peak_memory", size),
    ("Longest stall", "stall", seconds),
    ("Stall of launching all polls at once", "launch_stall", seconds),
    ("After an API server restart: namespaces relisted", "relists", number),
    ("From the first relist to the last", "relist_spread", seconds),
    ("Most relists in any second", "relist_rate", number),
    ("Most relists in flight", "relists_in_flight", number),
]


def run(pods: int) -> Report:
    results = {}
    few, many = min(pods, FEW), min(pods, NAMESPACES)
    with Cluster(pods) as cluster:
        for spawner, count in [(STOCK, few), (PLUGIN, few), (PLUGIN, many)]:
            progress(name := f"{spawner}, {count:,} namespaces")
            with HubProcess(cluster, spawner, CONFIGS[spawner]) as hub:
                results[name] = _first_polls(hub, count)
                if (spawner, count) == (PLUGIN, many):
                    results[name] |= _restart(cluster, count)
    return Report("namespaces", [side_by_side(ROWS, results)], results, cluster.setting)


def _first_polls(hub: HubProcess, count: int) -> Figures:
    hub.call("restore", servers=count)
    sync = hub.call("first_sync", events=False)
    if sync["stopped"]:
        raise RuntimeError(f"{sync['stopped']} running servers were reported stopped")
    calls = hub.call("time_api_calls", calls=API_CALLS)
    return sync | {"call_median": statistics.median(calls), "call_worst": max(calls)}


def _restart(cluster: Cluster, count: int) -> Figures:
    progress("  restarting the API server")
    began = time.time()
    cluster.plane.restart_apiserver()
    deadline = time.monotonic() + RELIST_PATIENCE
    relists: list[Audited] = []
    while len(relists) < count and time.monotonic() < deadline:
        time.sleep(3)
        relists = [r for r in cluster.audit.between(began) if r.is_list and r.status == 200]
    if not relists:
        return {"relists": 0}
    return {
        "relists": len(relists),
        "relist_spread": relists[-1].began - relists[0].began,
        "relist_rate": most_at_once((r.began, r.began + 1) for r in relists),
        "relists_in_flight": most_at_once((r.began, r.ended) for r in relists),
    }
