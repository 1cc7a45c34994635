"""Random users and random faults, on a real Hub. `make chaos` runs it for longer."""

import random
import time
from collections import Counter

import pytest
import requests

from sandbox.service import wait_for

from .test_chaos import FAULTS
from .test_orphans import QUICK

CONFIG = f"""\
{QUICK}
c.JupyterHub.allow_named_servers = True
c.KubeSpawner.pod_name_template = "jupyter-{{username}}-{{unescaped_servername}}"
c.KubeSpawner.delete_orphans_after_seconds = 1
c.KubeSpawner.start_timeout = 10
c.Spawner.http_timeout = 5
c.Spawner.poll_interval = 2
c.JupyterHub.tornado_settings.update(slow_stop_timeout=0)
c.ResumingReflector.request_timeout = 2
c.ResumingReflector.timeout_seconds = 5
"""
SERVERS = [(f"user{number}", name) for number in range(6) for name in ("", "lab")]
SECONDS_BETWEEN_UPHEAVALS = 30


class Chaos:
    def __init__(self, make_hub, plane, proxy, namespace, rng):
        self.make_hub, self.plane, self.proxy, self.namespace = make_hub, plane, proxy, namespace
        self.rng, self.tally = rng, Counter()
        self.hub = make_hub(CONFIG)
        #: Servers that were started and not since asked to stop, with their pod's uid once ready.
        self.wanted = {}

    def call(self, method, path):
        try:
            self.hub.api(method, path)
        except requests.HTTPError:  # such as for a stop while the server is starting
            return False
        return True

    def act(self):
        user, name = server = self.rng.choice(SERVERS)
        path = f"users/{user}/servers/{name}"
        action = self.rng.choices(["start", "stop", "start and stop", "delete user"], [8, 3, 2, 1])[
            0
        ]
        if action == "delete user":
            self.wanted = {other: uid for other, uid in self.wanted.items() if other[0] != user}
            self.tally[action] += self.call("DELETE", f"users/{user}")
        if "start" in action:
            self.call("POST", f"users/{user}")
            if self.call("POST", path):
                self.tally["start"] += 1
                self.wanted[server] = None
        if "stop" in action:
            self.wanted.pop(server, None)
            self.tally[action] += self.call("DELETE", path)

    def disturb(self):
        self.tally["faults"] += 1
        verb = self.rng.choice(["list", "watch", "get", "create", "delete", None])
        self.proxy.inject(self.rng.choice(FAULTS), verb=verb, times=self.rng.randint(1, 3))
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

    def kill_hub(self):
        self.tally["Hub kills"] += 1
        self.require_clean_log()
        self.hub.kill()
        self.hub = self.make_hub(CONFIG)

    def require_clean_log(self):
        assert self.hub.running
        for text in ("consecutive spawn failures", "assuming that it runs", "never retrieved"):
            assert self.hub.lines(text) == []

    def observe(self):
        """The Hub's servers, and the uids of the pods that are not terminating."""
        servers = {
            (user["name"], name): server
            for user in self.hub.api("GET", "users")
            for name, server in user["servers"].items()
        }
        live = {
            tuple(f"{pod['metadata']['name']}-".split("-")[1:3]): pod["metadata"]["uid"]
            for pod in self.plane.client.pods(self.namespace)
            if "deletionTimestamp" not in pod["metadata"]
        }
        return servers, live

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
        servers, live = self.observe()
        return set(servers) == set(live) and all(server["ready"] for server in servers.values())


@pytest.mark.slow
@pytest.mark.own_plane
@pytest.mark.usefixtures("kubelet")
def test_hub_chaos(pytestconfig, make_hub, plane, proxy, namespace):
    seed, seconds = map(pytestconfig.getoption, ["--chaos-seed", "--chaos-seconds"])
    chaos = Chaos(make_hub, plane, proxy, namespace, random.Random(seed))
    rounds = max(3, round(seconds / SECONDS_BETWEEN_UPHEAVALS))
    for number in range(rounds):
        if number:
            (chaos.kill_hub if number % 2 else chaos.restart_apiserver)()
        deadline = time.monotonic() + seconds / rounds
        while time.monotonic() < deadline:
            chaos.rng.choice([chaos.act, chaos.act, chaos.disturb])()
            chaos.require_no_loss()
            time.sleep(chaos.rng.uniform(0, 0.2))

    proxy.heal()
    proxy.release_watches()
    chaos.hub.begin("last")  # A Hub watches pods only once it has made a spawner.
    wait_for(chaos.agrees, "the Hub and the cluster to agree, with nobody pending", timeout=90)
    chaos.require_no_loss()
    chaos.require_clean_log()
    print(f"\nseed {seed}, {seconds:g} s: {dict(chaos.tally)}")
    assert chaos.tally["start"]
