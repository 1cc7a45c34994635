"""Stock, tuned stock and the plugin under one workload."""

from sandbox.kubelet import Kubelet

from ..cluster import Cluster
from ..hub_process import PLUGIN, STOCK, USER_NAMESPACES, HubProcess
from ..plot import plot
from ..report import (
    RESULTS,
    Figures,
    Report,
    Row,
    cells,
    number,
    progress,
    seconds,
    size,
    table,
)

SECONDS = 60
SPAWNS = 64
READY_AFTER = 5

TUNING = {"timeout_seconds": 600, "restart_seconds": 600, "request_timeout": 660}
HUBS = {
    STOCK: (STOCK, USER_NAMESPACES),
    "Stock, tuned": (STOCK, USER_NAMESPACES | {"ResourceReflector": TUNING}),
    PLUGIN: (PLUGIN, USER_NAMESPACES),
}

PLOTTED: list[Row] = [
    ("Lists after the first sync", "lists", number),
    (f"Hub CPU over {SECONDS} s", "cpu", seconds),
    ("Peak added memory", "peak_memory", size),
    ("Longest event-loop stall", "stall", seconds),
    ("One `spawner.events` read", "events_read", seconds),
    ("First sync", "first_sync", seconds),
]
OTHERS: list[Row] = [
    ("Stall of launching all polls at once", "launch_stall", seconds),
    (f"Spawns that succeed, of {SPAWNS} at once", "spawned", number),
    ("Why the others fail", "spawn_errors", ", ".join),
]


def run(pods: int, length: float) -> Report:
    results = {}
    with Cluster(pods) as cluster:
        for name, (spawner, config) in HUBS.items():
            progress(name)
            with HubProcess(cluster, spawner, config) as hub:
                figures = _start_and_poll(cluster, hub, SECONDS * length)
                results[name] = figures | _read_events(hub) | _spawn_at_once(cluster, hub)
            for kind in ("pods", "events"):  # The next Hub finds the same cluster.
                cluster.client.delete(f"/api/v1/namespaces/new/{kind}", gracePeriodSeconds=0)

    rows = [[*cells(row, results), _ratio(row[1], results)] for row in PLOTTED]
    rows += [[*cells(row, results), ""] for row in OTHERS]
    plot(PLOTTED, results, cluster.setting, RESULTS / "compare.png")
    header = ["", *results, "Stock ÷ plugin"]
    return Report("compare", [table(header, rows)], results, cluster.setting)


def _ratio(name: str, results: dict[str, Figures]) -> str:
    stock, plugin = results[STOCK][name], results[PLUGIN][name]
    return f"{number(stock / plugin)}x" if plugin > 0 else ""


def _start_and_poll(cluster: Cluster, hub: HubProcess, duration: float) -> Figures:
    progress(f"  building {cluster.pods:,} spawners")
    hub.call("restore", servers=cluster.pods)
    overhead = hub.call("polling_overhead")
    progress("  first sync")
    sync = hub.call("first_sync")
    progress(f"  {duration:g} s of changes and polls")
    with cluster.churning():
        steady = hub.call("steady", seconds=duration, overhead=overhead)

    cached = hub.call("cached_pods")
    # A Hub that got it wrong would have no claim to its figures.
    if cached != cluster.pods or sync["stopped"] or steady["stopped"]:
        raise RuntimeError(f"The Hub lost pods: {cached=}, {sync=}, {steady=}")
    requests = cluster.audit.between(sync["ended"], steady["ended"])
    return {
        "lists": sum(request.is_list for request in requests),
        "cpu": steady["cpu"],
        "peak_memory": steady["peak_memory"],
        "stall": max(sync["stall"], steady["stall"]),
        "launch_stall": sync["launch_stall"],
        "first_sync": sync["seconds"],
    }


def _read_events(hub: HubProcess) -> Figures:
    reads = hub.call("read_events")
    if not reads["fewest"]:
        raise RuntimeError("A spawner found none of its pod's events")
    return {"events_read": reads["seconds"]}


def _spawn_at_once(cluster: Cluster, hub: HubProcess) -> Figures:
    progress(f"  {SPAWNS} spawns at once")
    cluster.client.create_namespace("new")
    with Kubelet(cluster.client, namespace="new", ready_after=READY_AFTER):
        hub.call("begin_spawns", count=SPAWNS, namespace="new")
        spawns = hub.call("finish_spawns", timeout=120)
    return {"spawned": len(spawns["returned_at"]), "spawn_errors": spawns["errors"]}
