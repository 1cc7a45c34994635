"""The workload that `compare` and `scale` share: a Hub starts, then polls while pods change."""

from .cluster import Cluster
from .hub_process import HubProcess
from .report import Figures, progress


def start_and_poll(cluster: Cluster, hub: HubProcess, seconds: float) -> Figures:
    progress(f"  building {cluster.pods:,} spawners")
    hub.call("restore", servers=cluster.pods)
    overhead = hub.call("polling_overhead")
    progress("  first sync")
    sync = hub.call("first_sync")
    progress(f"  {seconds:g} s of changes and polls")
    with cluster.churning() as writes:
        steady = hub.call("steady", seconds=seconds, overhead=overhead)

    cached = hub.call("cached")
    # A Hub that got it wrong would have no claim to its figures.
    if cached["pods"] != cluster.pods or sync["stopped"] or steady["stopped"]:
        raise RuntimeError(f"The Hub lost pods: {cached=}, {sync=}, {steady=}")
    worst = max(sync, steady, key=lambda phase: phase["stall"])
    requests = cluster.audit.between(sync["ended"], steady["ended"])
    return {
        "lists": sum(request.is_list for request in requests),
        "cpu": steady["cpu"],
        "overhead": overhead * seconds,
        "steady_seconds": steady["seconds"],
        "changes": len(writes),
        "peak_memory": steady["peak_memory"],
        "stall": worst["stall"],
        "stall_cpu": worst["stall_cpu"],
        "stall_gc": worst["stall_gc"],
        "steady_stall": steady["stall"],
        "launch_stall": sync["launch_stall"],
        "first_sync": sync["seconds"],
        "sync_cpu": sync["cpu"],
        "sync_received": sync["received"],
        "steady_received": steady["received"],
        "cached_events": cached["events"],
        "steady_gets": sum(request.verb == "get" for request in requests),
        "sync_gets": sum(
            request.verb == "get" for request in cluster.audit.between(sync["began"], sync["ended"])
        ),
    }
