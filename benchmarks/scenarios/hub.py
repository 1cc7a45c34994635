"""A real JupyterHub process with thousands of running servers: restarted, and at rest."""

from ..cluster import Cluster
from ..pacing import latencies
from ..real_hub import REPORT_SECONDS, VARIANTS, RealHub
from ..report import Figures, Report, Row, percent, progress, seconds, side_by_side, size
from ..usage import cpu_shares, resident_memory

# The heap, and so each full collection of garbage, grows until every server has reported once.
SECONDS = REPORT_SECONDS + 60

ROWS: list[Row] = [
    ("Longest stall once started", "stall", seconds),
    ("An activity report takes: p99", "p99", seconds),
    ("Idle CPU, of one core", "cpu", percent),
    ("Memory", "memory", size),
    ("Restart, until every server is checked", "restart", seconds),
    ("CPU to restart", "restart_cpu", seconds),
    ("Servers kept through the restart", "kept", percent),
]


def run(pods: int, length: float) -> Report:
    tables, figures = [], {}
    for servers in (pods // 2, pods):
        results = figures[servers] = dict.fromkeys(VARIANTS)
        with Cluster(servers, namespaces=1) as cluster, RealHub(cluster) as hub:
            # They share the cluster, so stock goes last: it may delete pods as it starts.
            for variant in reversed(VARIANTS):
                progress(variant)
                results[variant] = _measure(hub, variant, SECONDS * length)
        tables.append(side_by_side(ROWS, results, title=f"{servers:,} servers"))
    return Report("hub", tables, figures, cluster.setting)


def _measure(hub: RealHub, variant: str, duration: float) -> Figures:
    hub.reset(variant)
    figures = hub.start_again()
    progress(f"  {duration:g} s at rest")
    log_length = len(hub.log())
    with hub.reporting_activity() as reports:
        figures |= cpu_shares({"cpu": hub.pid}, duration)
    kept = hub.servers_known() / len(hub.servers)
    if kept == 1 and (statuses := {report.result for report in reports}) != {200}:
        raise RuntimeError(f"Activity reports were answered with {statuses}")
    memory = resident_memory(hub.pid)
    stall = hub.longest_stall(since=log_length)
    return figures | latencies(reports) | {"stall": stall, "memory": memory, "kept": kept}
