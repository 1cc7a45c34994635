"""The admin page of a real JupyterHub on its worst day: every server has a record of trouble."""

import time
from datetime import datetime, timedelta, timezone

from kubespawner_reflector.hub.reporting import record

from ..cluster import Cluster
from ..hub_process import PLUGIN
from ..real_hub import RealHub
from ..report import Report, Row, seconds, side_by_side, size

LOADS, NODES = 5, 100
CONFIG = 'c.JupyterHub.load_roles[0]["users"] = ["boss"]\n'
#: What happened to each server, and how many hours ago.
STORY = [("stopped", 40), ("died", 30), ("stopped", 20), ("crashed", 10), ("failed_to_start", 0)]

ROWS: list[Row] = [
    ("Logging in and loading the page: worst", "load", seconds),
    ("Longest stall meanwhile", "stall", seconds),
    ("The page's size", "size", size),
]


def run(pods: int, length: float) -> Report:
    with Cluster(pods, namespaces=1) as cluster, RealHub(cluster) as hub:
        hub.reset(PLUGIN, CONFIG)
        hub.add_to_states(_record)
        hub.start_again()
        log_length, times = len(hub.log()), []
        with hub.reporting_activity():
            for _ in range(LOADS):
                began = time.monotonic()
                page = hub.page("boss", "admin")
                times.append(time.monotonic() - began)
        if f"Last hour: {pods}" not in page:
            raise RuntimeError("The page does not show every failure")
        figures = {"load": max(times), "stall": hub.longest_stall(log_length), "size": len(page)}
    results = {PLUGIN: figures}
    return Report("admin", [side_by_side(ROWS, results)], results, cluster.setting)


def _record(index: int) -> dict[str, object]:
    kept, node = record.Record(version=1), f"node-{index % NODES}"
    for what, hours_ago in STORY:
        when = datetime.now(timezone.utc) - timedelta(hours=hours_ago)
        kept.add(record.Entry(when, what, "volume", "mount failed " * 25, node, "image"))
    return {record.KEY: record.written(kept)}
