"""What each `list_strategy` asks for, what it costs, and whether it reaches etcd."""

from collections import Counter
from itertools import groupby, product

from prometheus_client.parser import text_string_to_metric_families

from ..cluster import Cluster
from ..hub_process import PLUGIN, USER_NAMESPACES, HubProcess
from ..report import Figures, Report, Row, number, progress, seconds, size, table
from ..seed import etcd_version

KUBERNETES = ["1.29", "1.34"]
STRATEGIES = ["auto", "cache", "paged", "stream"]

METRICS = {
    "etcd_request_duration_seconds_count": "etcd_lists",
    "apiserver_storage_list_fetched_objects_total": "from_etcd",
    "apiserver_cache_list_fetched_objects_total": "from_cache",
}
COLUMNS: list[Row] = [
    ("Kubernetes", "kubernetes", str),
    ("Kind", "kind", str),
    ("Strategy", "strategy", "`{}`".format),
    ("Requests", "requests", str),
    ("Time", "seconds", seconds),
    ("Peak added memory", "peak_memory", size),
    ("etcd range reads", "etcd_lists", number),
    ("Objects read from etcd", "from_etcd", number),
    ("Objects read from the cache", "from_cache", number),
]


def run(pods: int) -> Report:
    results = []
    for kubernetes in KUBERNETES:
        with Cluster(pods, kubernetes) as cluster:
            for kind, strategy in product(["pods", "events"], STRATEGIES):
                progress(f"  {kind}, {strategy}")
                case = {"kubernetes": kubernetes, "kind": kind, "strategy": strategy}
                results.append(case | _measure(cluster, kind, strategy))
    rows = [[show(result[name]) for _, name, show in COLUMNS] for result in results]
    return Report(
        f"strategies-etcd-{etcd_version().rpartition('.')[0]}",
        [table([label for label, _, _ in COLUMNS], rows)],
        {"cases": results},
        cluster.setting.replace(cluster.kubernetes, " and ".join(KUBERNETES)),
    )


def _measure(cluster: Cluster, kind: str, strategy: str) -> Figures:
    # The count of the scope is off, so that every read of etcd is the strategy's own.
    options = {"list_strategy": strategy, "large_cluster_threshold": 0}
    with HubProcess(cluster, PLUGIN, USER_NAMESPACES | {"ResumingReflector": options}) as hub:
        hub.call("restore", servers=1)
        before = _reads(cluster.plane.metrics(), kind)
        load = hub.call("load", kind=kind)
        after = _reads(cluster.plane.metrics(), kind)
    requests = cluster.audit.between(load["began"], load["ended"])
    return {name: after[name] - before[name] for name in METRICS.values()} | {
        "requests": summarise([r.verb for r in requests if r.verb != "watch"]),
        "seconds": load["seconds"],
        "peak_memory": load["peak_memory"],
    }


def summarise(verbs: list[str]) -> str:
    steps = []
    for is_stream, group in groupby(verbs, lambda verb: verb == "stream"):
        count = len(list(group))
        if is_stream:
            steps += ["stream"] * count
        else:
            steps.append("one list" if count == 1 else f"{count} pages")
    return ", ".join(steps).replace("stream,", "stream refused,")


def _reads(metrics: str, kind: str) -> Counter[str]:
    # The labels differ between versions: "pods", "/pods" or "*core.Pod".
    names = {kind, f"/{kind}", f"*core.{kind[:-1].title()}"}
    wanted = "\n".join(line for line in metrics.splitlines() if line.startswith(tuple(METRICS)))
    totals: Counter[str] = Counter()
    for family in text_string_to_metric_families(wanted):
        for name, labels, value, *_ in family.samples:
            if names & set(labels.values()) and labels.get("operation", "list") == "list":
                totals[METRICS[name]] += int(value)
    return totals
