"""Random users and random faults, on a real Hub. `make chaos` runs it for longer.

The rule: no pod that could serve is deleted unless someone asked, and no grace period is cut short.
"""

import random
import threading
import time
from collections import Counter

import pytest
import requests

from sandbox.client import ignoring
from sandbox.faults import Delay, DelayResponse, Respond
from sandbox.pod_status import bind, evict, remove, set_exited, set_restarted, set_running
from sandbox.service import wait_for
from sandbox.user_server import random_pod_ip

from .helpers import LISTS
from .real_hub import AT_POD_IP
from .test_chaos import FAULTS
from .test_orphans import QUICK

HTTP_TIMEOUT = 4
CONFIG = f"""\
{QUICK}
{AT_POD_IP}
c.JupyterHub.allow_named_servers = True
c.JupyterHub.init_spawners_timeout = 1
c.KubeSpawner.pod_name_template = "jupyter-{{username}}-{{unescaped_servername}}"
c.KubeSpawner.delete_orphans_after_seconds = 1
c.KubeSpawner.extra_pod_config = {{"terminationGracePeriodSeconds": 600}}
c.KubeSpawner.start_timeout = 20
c.Spawner.http_timeout = {HTTP_TIMEOUT}
c.Spawner.poll_interval = 1
c.JupyterHub.tornado_settings.update(slow_stop_timeout=0)
c.ResumingReflector.timeout_seconds = 5
"""
SERVERS = [(f"user{number}", name) for number in range(6) for name in ("", "lab")]
SECONDS_BETWEEN_UPHEAVALS = 30
# How long a drained pod's sidecar saves, and how long a crashed container is down.
SAVING_SECONDS, DOWN_SECONDS = 3, 1.5


def server_of(pod):
    return tuple(f"{pod['metadata']['name']}-".split("-")[1:3])


class Node:
    """A kubelet that moves only when it is told to, so that a pod's fate is always known."""

    def __init__(self, cluster, namespace, make_hub):
        self.cluster, self.namespace, self.make_hub = cluster, namespace, make_hub
        #: By uid: when a drained pod may go, and when a crashed container returns.
        self.draining, self.down, self.has_crashed = {}, {}, set()

    def pods(self):
        return self.cluster.pods(self.namespace)

    def serve(self, pod):
        """At a new address. Nothing answers at the old one."""
        if old := pod["status"].get("podIP"):
            self.make_hub.close(old)
        self.make_hub.listen(ip := random_pod_ip())
        set_running(self.cluster, pod, ip)

    def step(self):
        pods = {pod["metadata"]["uid"]: pod for pod in self.pods()}
        for uid in self.draining:
            assert uid in pods, "a draining pod was removed"
            assert pods[uid]["metadata"]["deletionGracePeriodSeconds"] == 600, "a grace was cut"
        for uid, pod in pods.items():
            with ignoring(404, 409, 422):
                if "deletionTimestamp" in pod["metadata"]:
                    if time.monotonic() >= self.draining.get(uid, 0):
                        self.draining.pop(uid, None)
                        remove(self.cluster, pod)
                elif pod["status"]["phase"] == "Pending":
                    self.serve(bind(self.cluster, pod))
                elif time.monotonic() >= self.down.get(uid, float("inf")):
                    del self.down[uid]
                    set_restarted(self.cluster, pod)

    def drain(self, pod):
        evict(self.cluster, pod)
        self.draining[pod["metadata"]["uid"]] = time.monotonic() + SAVING_SECONDS
        set_exited(self.cluster, pod, 0)

    def crash(self, pod):
        if (uid := pod["metadata"]["uid"]) not in self.has_crashed:  # or it would be a loop
            self.has_crashed.add(uid)
            self.down[uid] = time.monotonic() + DOWN_SECONDS
            set_exited(self.cluster, pod, 137, "OOMKilled")

    def move(self, pod):
        if pod["metadata"]["uid"] not in self.down:
            self.serve(pod)


class Chaos:
    def __init__(self, make_hub, plane, proxy, namespace, rng):
        self.make_hub, self.plane, self.proxy = make_hub, plane, proxy
        self.rng, self.tally, self.node = rng, Counter(), Node(plane.client, namespace, make_hub)
        self.hub = make_hub(CONFIG)
        #: Servers that were started and not since asked to stop, with their pod's uid once we
        #: know that it could serve.
        self.wanted = {}

    def call(self, method, path):
        try:
            self.hub.api(method, path)
        except requests.HTTPError:  # such as for a stop while the server is starting
            return False
        return True

    def start(self, server):
        self.call("POST", f"users/{server[0]}")
        if self.call("POST", "users/{}/servers/{}".format(*server)):
            self.tally["start"] += 1
            self.wanted[server] = None

    def act(self):
        user, name = server = self.rng.choice(SERVERS)
        (action,) = self.rng.choices(["start", "stop", "start and stop", "delete"], [8, 3, 2, 1])
        if action == "delete":
            self.wanted = {other: uid for other, uid in self.wanted.items() if other[0] != user}
            self.tally["delete user"] += self.call("DELETE", f"users/{user}")
        if "start" in action:
            self.start(server)
        if "stop" in action:
            self.wanted.pop(server, None)
            self.tally[action] += self.call("DELETE", f"users/{user}/servers/{name}")

    def upset_a_pod(self):
        if pods := [p for p in self.node.pods() if p["metadata"]["uid"] in self.wanted.values()]:
            pod, action = self.rng.choice(pods), self.rng.choice(["drain", "crash", "move"])
            self.tally[action] += 1
            if action == "drain":
                del self.wanted[server_of(pod)]
            getattr(self.node, action)(pod)

    def disturb(self):
        self.tally["faults"] += 1
        verb = self.rng.choice([LISTS, "watch", "get", "create", "delete", None])
        late = DelayResponse(answer := threading.Event())
        timer = threading.Timer(self.rng.uniform(2, 5), answer.set)
        timer.daemon = True
        timer.start()
        fault = self.rng.choice([*FAULTS, late, late])
        self.proxy.inject(fault, verb=verb, times=self.rng.randint(1, 3))
        proxy = self.proxy
        self.rng.choice(
            [proxy.cut_watches, proxy.stall_watches, proxy.release_watches, proxy.heal]
        )()

    def restart_apiserver(self):
        self.tally["API server restarts"] += 1
        self.plane.stop_apiserver(kill=self.rng.random() < 0.5)
        for _ in range(10):
            self.act()
        self.plane.start_apiserver()

    def restart_hub(self):
        """In mid-spawn, and onto an API server that is slower than the Hub's own check."""
        self.proxy.heal()
        self.proxy.release_watches()
        servers, live = self.observe()
        idle = [server for server in SERVERS if server not in {*servers, *live}]
        for server in idle[:3]:
            self.start(server)
        time.sleep(1)
        self.require_clean_log()
        how = self.rng.choice(["kill", "stop"])
        self.tally[f"Hub {how}s"] += 1
        getattr(self.hub, how)()

        self.node.step()
        for pod in self.node.pods():
            server, uid = server_of(pod), pod["metadata"]["uid"]
            if server in idle[:3] and "deletionTimestamp" not in pod["metadata"]:
                self.wanted[server] = uid
            elif self.wanted.get(server) == uid and self.rng.random() < 0.5:
                self.node.move(pod)
        slow = [
            self.proxy.inject(Delay(2 * HTTP_TIMEOUT), verb=LISTS),
            self.proxy.inject(self.rng.choice([Delay(2.5), Delay(6), Respond(503)]), verb="get"),
        ]
        self.hub = self.make_hub(CONFIG)
        self.run_for(3 * HTTP_TIMEOUT, [lambda: None])
        for rule in slow:
            rule.remove()

    def run_for(self, seconds, moves):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.rng.choice(moves)()
            self.node.step()
            self.require_no_loss()
            time.sleep(self.rng.uniform(0, 0.2))

    def require_clean_log(self):
        assert self.hub.running
        for text in ("consecutive spawn failures", "Cannot save", "never retrieved"):
            assert self.hub.lines(text) == []

    def observe(self):
        """The Hub's servers, and the uids of the pods that are not terminating."""
        servers = {
            (user["name"], name): server
            for user in self.hub.api("GET", "users")
            for name, server in user["servers"].items()
        }
        live = [pod for pod in self.node.pods() if "deletionTimestamp" not in pod["metadata"]]
        return servers, {server_of(pod): pod["metadata"]["uid"] for pod in live}

    def require_no_loss(self):
        servers, live = self.observe()
        for server, uid in self.wanted.items():
            if uid:
                assert live.get(server) == uid, f"the pod of {server} was deleted unasked"
                assert server in servers, f"the Hub forgot {server}"
            elif servers.get(server, {}).get("ready") and server in live:
                self.wanted[server] = live[server]
                self.tally["seen ready"] += 1

    def agrees(self):
        self.node.step()
        servers, live = self.observe()
        return set(servers) == set(live) and all(server["ready"] for server in servers.values())


@pytest.mark.slow
@pytest.mark.own_plane
def test_hub_chaos(pytestconfig, make_hub, plane, proxy, namespace):
    seed, seconds = map(pytestconfig.getoption, ["--chaos-seed", "--chaos-seconds"])
    chaos = Chaos(make_hub, plane, proxy, namespace, random.Random(seed))
    rounds = max(3, round(seconds / SECONDS_BETWEEN_UPHEAVALS))
    for number in range(rounds):
        if number:
            (chaos.restart_hub if number % 2 else chaos.restart_apiserver)()
        chaos.run_for(seconds / rounds, [*[chaos.act] * 4, *[chaos.disturb] * 2, chaos.upset_a_pod])

    proxy.heal()
    proxy.release_watches()
    wait_for(chaos.agrees, "the Hub and the cluster to agree, with nobody pending", timeout=90)
    chaos.require_no_loss()
    chaos.require_clean_log()
    print(f"\nseed {seed}, {seconds:g} s: {dict(chaos.tally)}")
    assert chaos.tally["start"]
