"""A crowd in trouble on a real JupyterHub: spawns wait on failing claims, and a node's pods die."""

import time
from concurrent.futures import ThreadPoolExecutor

from sandbox import objects
from sandbox.pod_status import set_exited
from sandbox.service import wait_for

from ..cluster import Cluster
from ..hub_process import PLUGIN
from ..real_hub import RealHub
from ..report import Figures, Report, Row, number, percent, progress, seconds, side_by_side
from ..usage import cpu_shares

SERVERS, WAITING, NAMESPACES, DEATHS = 500, 200, 40, 120
SECONDS = 30
CONFIG = """\
c.JupyterHub.concurrent_spawn_limit = 0
c.KubeSpawner.pvc_name_template = "claim-{username}"
claim = {"claimName": "claim-{username}"}
c.KubeSpawner.volumes = [{"name": "home", "persistentVolumeClaim": claim}]
"""
USER_NAMESPACES = "c.KubeSpawner.enable_user_namespaces = True\n"
CLAIMS = "/api/v1/persistentvolumeclaims"
COMPLAINT = "failed to provision volume with StorageClass: rpc error: quota exceeded " * 4

ROWS: list[Row] = [
    (f"{DEATHS} notebooks exit together: deaths handled each second", "rate", number),
    ("Longest stall meanwhile", "death_stall", seconds),
    (f"{WAITING} spawns wait on failing claims: longest stall", "stall", seconds),
    ("Hub CPU meanwhile, of one core", "cpu", percent),
    ("Lists of events in a minute", "lists", number),
    (f"{NAMESPACES} wait, each in its user's namespace: longest stall", "apart_stall", seconds),
    ("Lists of events in a minute", "apart_lists", number),
]


def run(pods: int, length: float) -> Report:
    with Cluster(SERVERS, namespaces=1) as cluster, RealHub(cluster) as hub:
        hub.reset(PLUGIN, CONFIG)
        hub.start_again()
        figures = _end_notebooks(hub, cluster) | _wait(hub, cluster, WAITING, SECONDS * length)
    with Cluster(SERVERS, namespaces=1) as cluster, RealHub(cluster) as hub:
        hub.reset(PLUGIN, CONFIG + USER_NAMESPACES)
        hub.start_again()
        apart = _wait(hub, cluster, NAMESPACES, SECONDS * length)
    results = {PLUGIN: figures | {f"apart_{name}": value for name, value in apart.items()}}
    return Report("crowd", [side_by_side(ROWS, results)], results, cluster.setting)


def _end_notebooks(hub: RealHub, cluster: Cluster) -> Figures:
    """With code 0, as on a node that shuts down. Only an event could explain that."""
    progress(f"  {DEATHS} deaths")
    pods = [cluster.client.get(server.pod_path) for server in hub.servers[:DEATHS]]
    began, log_length = time.monotonic(), len(hub.log())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pod: set_exited(cluster.client, pod, 0), pods))

    def are_all_known() -> bool:
        return hub.log()[log_length:].count("server stopped with exit code") >= DEATHS

    wait_for(are_all_known, "the Hub to hear of every death")
    rate = DEATHS / (time.monotonic() - began)
    wait_for(lambda: hub.servers_known() == SERVERS - DEATHS, "the Hub to forget them")
    return {"rate": rate, "death_stall": hub.longest_stall(since=log_length)}


def _wait(hub: RealHub, cluster: Cluster, spawns: int, duration: float) -> Figures:
    progress(f"  {spawns} spawns")
    for index in range(spawns):
        hub.spawn(f"student{index}")
    wait_for(lambda: len(cluster.client.get(CLAIMS)["items"]) == spawns, "the claims")
    for claim in cluster.client.get(CLAIMS)["items"]:
        claim["kind"] = "PersistentVolumeClaim"
        for reason in ("ExternalProvisioning", "Provisioning", "ProvisioningFailed"):
            cluster.client.create(objects.event(claim, COMPLAINT, reason=reason))
    began, log_length = time.time(), len(hub.log())
    wait_for(lambda: f'{{reason="storage"}} {spawns}' in hub.metrics(), "all to know why")
    figures = cpu_shares({"cpu": hub.pid}, duration)
    lists = [r for r in cluster.audit.between(began) if (r.verb, r.resource) == ("list", "events")]
    per_minute = len(lists) * 60 / (time.time() - began)
    return figures | {"stall": hub.longest_stall(since=log_length), "lists": per_minute}
