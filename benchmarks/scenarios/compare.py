"""Stock, tuned stock and the plugin under one workload, against the project's targets."""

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
    side_by_side,
    size,
    table,
)
from ..workload import start_and_poll

SECONDS = 60
SPAWNS = 64
READY_AFTER = 5

TUNING = {"timeout_seconds": 600, "restart_seconds": 600, "request_timeout": 660}
HUBS = {
    STOCK: (STOCK, USER_NAMESPACES),
    "Stock, tuned": (STOCK, USER_NAMESPACES | {"ResourceReflector": TUNING}),
    PLUGIN: (PLUGIN, USER_NAMESPACES),
}

#: How many times less than stock the plugin must take. None means that it must take nothing.
TARGETS: dict[Row, float | None] = {
    ("Lists after the first sync", "lists", number): None,
    (f"Hub CPU over {SECONDS} s", "cpu", seconds): 15,
    ("Peak added memory", "peak_memory", size): 15,
    ("Longest event-loop stall", "stall", seconds): 100,
    ("One `spawner.events` read", "events_read", seconds): 100,
    ("First sync", "first_sync", seconds): 1.5,
}
DETAILS: list[Row] = [
    ("Bytes received, first sync", "sync_received", size),
    (f"Bytes received over {SECONDS} s", "steady_received", size),
    (f"Actual length of the {SECONDS} s", "steady_seconds", seconds),
    ("Hub CPU, first sync", "sync_cpu", seconds),
    ("Measuring loop's CPU, subtracted", "overhead", seconds),
    ("Longest stall: the Hub's CPU time in it", "stall_cpu", seconds),
    ("Longest stall: garbage collection in it", "stall_gc", seconds),
    ("Longest stall after the first sync", "steady_stall", seconds),
    ("Stall of launching all polls at once", "launch_stall", seconds),
    (f"{SPAWNS} spawns: succeeded", "spawned", number),
    (f"{SPAWNS} spawns: errors", "spawn_errors", lambda errors: ", ".join(errors) or "none"),
    (f"{SPAWNS} spawns: time until all have ended", "spawn_seconds", seconds),
    (f"{SPAWNS} spawns: Hub CPU", "spawn_cpu", seconds),
    (f"{SPAWNS} spawns: longest stall", "spawn_stall", seconds),
    (f"{SPAWNS} spawns: events shown as progress", "spawn_messages", number),
]


def run(pods: int) -> Report:
    results = {}
    with Cluster(pods) as cluster:
        for name, (spawner, config) in HUBS.items():
            progress(name)
            with HubProcess(cluster, spawner, config) as hub:
                figures = start_and_poll(cluster, hub, SECONDS)
                results[name] = figures | _read_events(hub) | _spawn_at_once(cluster, hub)
            for kind in ("pods", "events"):  # The next Hub finds the same cluster.
                cluster.client.delete(f"/api/v1/namespaces/new/{kind}", gracePeriodSeconds=0)

    rows = [cells(row, results) + verdict(row[1], goal, results) for row, goal in TARGETS.items()]
    tables = [
        table(["", *results, "Stock ÷ plugin", "Target", "Result"], rows),
        side_by_side(DETAILS, results),
    ]
    plot(list(TARGETS), results, cluster.setting, RESULTS / "compare.png")
    return Report("compare", tables, results, cluster.setting)


def verdict(name: str, target: float | None, results: dict[str, Figures]) -> list[str]:
    stock, plugin = results[STOCK][name], results[PLUGIN][name]
    is_met = plugin == 0 if target is None else plugin * target <= stock
    return [
        f"{number(stock / plugin)}x" if plugin > 0 else "",
        "0" if target is None else f"{target:g}x",
        "met" if is_met else "**missed**",
    ]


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
    kept = ("seconds", "cpu", "stall", "messages", "errors")
    figures = {f"spawn_{name}": spawns[name] for name in kept}
    return figures | {"spawned": len(spawns["returned_at"])}
