"""A real Hub process with Zero to JupyterHub's defaults, behind the fault proxy."""

import json
import re
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import quote

import pytest

from sandbox import objects
from sandbox.client import write_kubeconfig
from sandbox.hub import Hub
from sandbox.pod_status import bind, patch_status, set_running
from sandbox.processes import free_port
from sandbox.service import wait_for
from sandbox.user_server import StubServers

CONFIG = """\
import socket
import kubespawner_reflector

c.JupyterHub.concurrent_spawn_limit = 64
c.Spawner.consecutive_failure_limit = 5
c.KubeSpawner.start_timeout = 300
c.KubeSpawner.storage_pvc_ensure = True
c.KubeSpawner.storage_capacity = "1Gi"
c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"

STUB_PORT = {stub_port}
c.KubeSpawner.namespace = {namespace!r}
c.KubeSpawner.get_pod_url = lambda spawner, pod: "http://127.0.0.1:{stub_port}"
socket.gethostname = lambda: "127.0.0.1"  # A Hub that was killed in mid-spawn dials this.

def apply_options(spawner):
    for name, value in spawner.user_options.items():
        setattr(spawner, name, value)

c.Spawner.pre_spawn_hook = apply_options
{extra}
"""
#: For `make_hub`: the Hub dials each pod's own IP, where `make_hub.listen` puts a stub.
AT_POD_IP = "c.KubeSpawner.port = STUB_PORT\nc.KubeSpawner.get_pod_url = None"
#: For `make_hub`: a site overrides `stop`, so that it must wait until the pod has gone.
OWN_STOP = """
from kubespawner import KubeSpawner

class Site(KubeSpawner):
    async def stop(self, now=False):
        await super().stop(now)

c.JupyterHub.spawner_class = Site
"""


def pod_of(cluster, namespace, user):
    return wait_for(lambda: cluster.pod(namespace, f"jupyter-{user}"), f"{user}'s pod")


def start(hub, cluster, namespace, user, **options):
    """Start a server with no kubelet, and return its pod."""
    hub.begin(user, **options)
    pod = set_running(cluster, bind(cluster, pod_of(cluster, namespace, user)))
    hub.wait_ready(user)
    return pod


def show_notebook(cluster, pod, state, last=None):
    notebook = {"name": "notebook", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    statuses = [notebook | {"state": state, "lastState": last or {}}]
    patch_status(cluster, pod, podIP="127.0.0.1", containerStatuses=statuses)


def post_event(cluster, pod, reason, message="", **fields):
    event = objects.event(pod, message or reason, reason=reason, **fields)
    event["involvedObject"]["fieldPath"] = "spec.containers{notebook}"
    return cluster.create(event)


def fill_quota(cluster, namespace, pods):
    """Returns the quota, once it leaves room for this many pods."""
    metadata = {"namespace": namespace, "name": "physics"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"pods": str(pods)}}}
    quota = cluster.create(quota | {"metadata": metadata})
    usage = {"status": {"hard": {"pods": str(pods)}, "used": {"pods": "0"}}}
    return cluster.patch(f"{objects.object_path(quota)}/status", usage)  # as its controller would


class ChartHub(Hub):
    def begin(self, user, **options):
        """Press Start. `options` are set on the spawner."""
        if self.get(f"/hub/api/users/{quote(user)}").status_code == 404:
            self.api("POST", f"users/{quote(user)}")
        self.api("POST", f"users/{quote(user)}/server", options)

    def failure(self, user):
        """Wait for a spawn to fail, and return what its user reads."""
        wait_for(lambda: self.server(user) is None, f"{user}'s spawn to fail")
        *_, last = self.progress(user)
        assert last["failed"]
        return last["message"]

    def lines(self, text):
        return [line for line in self.log().splitlines() if text in line]

    def metric(self, series):
        pattern = rf"^jupyterhub_reflector_{re.escape(series)} (.*)"
        return float(re.search(pattern, self.metrics(), re.MULTILINE)[1])

    @contextmanager
    def database(self):
        path = self.directory / "jupyterhub.sqlite"
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
            yield connection

    @contextmanager
    def locked_database(self):
        with self.database() as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield

    def saved_states(self):
        """By user, as the database has them."""
        query = "SELECT users.name, spawners.state FROM spawners JOIN users ON users.id = user_id"
        with self.database() as connection:
            return {user: json.loads(state or "{}") for user, state in connection.execute(query)}

    def kill(self):
        self._hub.kill()
        self.stop()


@pytest.fixture
def make_hub(plane, proxy, namespace, tmp_path):
    """Hubs with the same `name` share a database. One stub answers for all their servers."""
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", proxy.url, plane.token)
    with ExitStack() as stack:
        stubs, stub_port = stack.enter_context(StubServers()), free_port()
        stubs.listen("127.0.0.1", stub_port)

        def make(extra="", name="hub", is_stock=False):
            config = CONFIG.format(namespace=namespace, stub_port=stub_port, extra=extra)
            if not is_stock:
                config += "kubespawner_reflector.enable(c)\n"
            return stack.enter_context(ChartHub(kubeconfig, config, tmp_path / name))

        make.stubs, make.listen = stubs, lambda ip: stubs.listen(ip, stub_port)
        make.close = lambda ip: stubs.close(ip, stub_port)
        yield make
