"""The plugin at a tenth of the usual size, at that size, and at ten times it."""

from ..cluster import CHANGES_PER_SECOND, Cluster
from ..hub_process import PLUGIN, USER_NAMESPACES, HubProcess
from ..report import Figures, Report, Row, number, percent, progress, seconds, side_by_side, size
from ..workload import start_and_poll

POLLED_SECONDS = 30
UNPOLLED_SECONDS = 8

ROWS: list[Row] = [
    ("CPU, of one core: nothing happens", "quiet_share", percent),
    (f"CPU: {CHANGES_PER_SECOND} changes a second", "changes_share", percent),
    ("CPU: those changes, and polls", "polled_share", percent),
    ("Events cached", "cached_events", number),
    ("Peak added memory", "peak_memory", size),
    ("The same, for each pod", "memory_per_pod", size),
    ("Longest stall", "stall", seconds),
    ("The Hub's CPU time in it", "stall_cpu", seconds),
    ("Garbage collection in it", "stall_gc", seconds),
    ("Longest stall after the first sync", "steady_stall", seconds),
    ("Stall of launching all polls at once", "launch_stall", seconds),
    ("First sync", "first_sync", seconds),
    ("GETs during it", "sync_gets", number),
    ("GETs after it", "steady_gets", number),
    ("Lists after it", "lists", number),
]


def run(pods: int) -> Report:
    results = {}
    for count in (pods // 10, pods, pods * 10):
        with Cluster(count) as cluster, HubProcess(cluster, PLUGIN, USER_NAMESPACES) as hub:
            results[f"{count:,} pods"] = _measure(cluster, hub)
    return Report("scale", [side_by_side(ROWS, results)], results, f"Up to {cluster.setting}")


def _measure(cluster: Cluster, hub: HubProcess) -> Figures:
    figures = start_and_poll(cluster, hub, POLLED_SECONDS)
    progress("  without polls, then without changes")
    with cluster.churning():
        changes = hub.call("steady", seconds=UNPOLLED_SECONDS, polls=False)
    quiet = hub.call("steady", seconds=UNPOLLED_SECONDS, polls=False)
    return figures | {
        "quiet_share": quiet["cpu"] / UNPOLLED_SECONDS,
        "changes_share": changes["cpu"] / UNPOLLED_SECONDS,
        "polled_share": figures["cpu"] / POLLED_SECONDS,
        "memory_per_pod": figures["peak_memory"] / cluster.pods,
    }
