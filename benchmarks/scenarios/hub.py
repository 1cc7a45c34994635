"""A real JupyterHub process with running servers: at rest, restarted, and in an outage."""

import time

from sandbox.processes import scratch_dir
from sandbox.service import wait_for
from sandbox.user_server import StubServers

from ..cluster import Cluster
from ..hub_process import PLUGIN, STOCK
from ..pacing import at_rate, latencies
from ..population import Server
from ..real_hub import PORT, RealHub
from ..report import Figures, Report, Row, percent, progress, seconds, side_by_side, size
from ..usage import allow_many_sockets, cpu_shares, resident_memory

MOST_SERVERS = 2000
# Two rounds of polls, and one check of the proxy's routes.
SECONDS = 60
SETTLE_SECONDS = 5
PROBES_PER_SECOND = 10
DEATHS = 10
# JupyterHub's own default, so that no update falls within the measurement. The chart has 60.
RARE_UPDATES = "c.JupyterHub.last_activity_interval = 300"

SPAWNER_CLASSES = {STOCK: "kubespawner.KubeSpawner", PLUGIN: "kubespawner-reflector"}
ROWS: list[Row] = [
    ("Idle CPU, of one core", "cpu", percent),
    ("`/hub/health`: p99", "p99", seconds),
    ("`/hub/health`: worst", "worst", seconds),
    ("Between activity updates: idle CPU", "quiet_cpu", percent),
    ("The same: `/hub/health`, p99", "quiet_p99", seconds),
    ("The same: `/hub/health`, worst", "quiet_worst", seconds),
    ("Memory of the whole Hub", "memory", size),
    ("A deleted pod's server leaves the Hub: median", "death_median", seconds),
    ("The same: worst", "death_worst", seconds),
    ("Restart, until every server is checked", "restart", seconds),
    ("Servers kept through a restart during an outage", "kept", percent),
]


def run(pods: int, length: float) -> Report:
    servers = [Server(index, namespaces=1) for index in range(min(pods, MOST_SERVERS))]
    results = {}
    allow_many_sockets()
    with StubServers() as stubs:
        for server in servers:
            stubs.listen(server.ip, PORT)
        for name, spawner_class in SPAWNER_CLASSES.items():
            progress(name)
            with Cluster(len(servers), namespaces=1) as cluster, scratch_dir("hub") as folder:
                kubeconfig = cluster.write_hub_kubeconfig(folder)
                with RealHub(kubeconfig, spawner_class, servers) as hub:
                    progress(f"  adding {len(servers):,} servers")
                    hub.shut_down()
                    hub.add_servers()
                    results[name] = _measure(hub, cluster, servers, SECONDS * length)
    return Report("hub", [side_by_side(ROWS, results)], results, cluster.setting)


def _measure(hub: RealHub, cluster: Cluster, servers: list[Server], duration: float) -> Figures:
    figures = _restart(hub) | _rest(hub, duration)
    hub.shut_down()
    hub.add_config(RARE_UPDATES)
    _restart(hub)
    figures |= _prefixed("quiet", _rest(hub, duration))
    if (known := hub.servers_known()) != len(servers):
        raise RuntimeError(f"The Hub kept only {known} servers, with no outage")
    figures |= _prefixed("death", _delete_pods(hub, cluster, servers))
    return figures | _restart_in_outage(hub, cluster)


def _prefixed(prefix: str, figures: Figures) -> Figures:
    return {f"{prefix}_{name}": value for name, value in figures.items()}


def _restart(hub: RealHub) -> Figures:
    progress("  restarting")
    began = time.monotonic()
    hub.start_again()
    return {"restart": time.monotonic() - began}


def _rest(hub: RealHub, duration: float) -> Figures:
    progress(f"  {duration:g} s at rest")
    time.sleep(SETTLE_SECONDS)
    with at_rate(PROBES_PER_SECOND, lambda _: hub.check_health()) as probes:
        share = cpu_shares({"cpu": hub.pid}, duration)
    return share | latencies(probes) | {"memory": resident_memory(hub.pid)}


def _delete_pods(hub: RealHub, cluster: Cluster, servers: list[Server]) -> Figures:
    progress(f"  deleting {DEATHS} pods")

    def delete(number: int) -> None:
        server = servers[number]
        cluster.client.delete(server.pod_path, gracePeriodSeconds=0)
        wait_for(lambda: hub.server(server.user) is None, "the Hub to notice", timeout=120)

    with at_rate(1, delete) as deaths:
        time.sleep(DEATHS - 0.5)
    return latencies(deaths)


def _restart_in_outage(hub: RealHub, cluster: Cluster) -> Figures:
    progress("  restarting with the API server down")
    hub.shut_down()
    before = hub.servers_known()
    cluster.plane.stop_apiserver(kill=True)
    hub.start_again()
    return {"kept": hub.servers_known() / before}
