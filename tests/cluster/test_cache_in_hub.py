"""What the caches share with the rest of a real Hub: descriptors, credentials and metrics."""

import json
import math
import resource

import psutil
import pytest
import yaml

from sandbox.faults import Respond
from sandbox.service import wait_for

from .helpers import add_pod, read_rights

MANY_NAMESPACES = """
import asyncio, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 256))

async def watch_many_namespaces(spawner):
    for number in range(300):
        await kubespawner_reflector.ResumingPodReflector(namespace=f"n{number}").start()

c.Spawner.pre_spawn_hook = watch_many_namespaces
"""

RENEW_TOKEN = """
import asyncio
from kubernetes_asyncio import client, config

async def keep_token_fresh(spawner):
    loader = await config.load_kube_config(client_configuration=client.Configuration())
    credentials = spawner.api.api_client.configuration
    spawner.renewal = asyncio.create_task(config.refresh_token(loader, credentials, 0.1))

c.Spawner.pre_spawn_hook = keep_token_fresh
"""


@pytest.mark.slow
def test_watches_leave_the_hub_half_of_its_descriptors(make_hub, kubelet, proxy):
    hub = make_hub(MANY_NAMESPACES)
    hub.begin("ada")
    hub.wait_ready("ada", timeout=30)

    assert psutil.Process(hub.pid).rlimit(resource.RLIMIT_NOFILE) == (256, 256)
    assert 100 < sum(watch.open for watch in proxy.seen("watch")) <= 128
    assert hub.metric('running{kind="pods"}') == 301
    hub.stop_server("ada")
    assert len(hub.lines("file descriptors")) == 1
    assert not hub.lines("Too many open files")


@pytest.mark.slow  # and the oldest kubernetes_asyncio renews no exec plugin's token
def test_a_token_that_the_site_renews_is_used(
    make_hub, kubelet, plane, proxy, cluster, namespace, tmp_path
):
    def issue(token):
        status = {"token": token, "expirationTimestamp": "2000-01-01T00:00:00Z"}
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        (tmp_path / "next").write_text(json.dumps(credential))
        (tmp_path / "next").replace(tmp_path / "credential")

    version, kubeconfig = "client.authentication.k8s.io/v1", tmp_path / "kubeconfig"
    plugin = {"apiVersion": version, "command": "cat", "args": [str(tmp_path / "credential")]}
    content = yaml.safe_load(kubeconfig.read_text())
    content["users"][0]["user"] = {"exec": plugin}
    kubeconfig.write_text(yaml.safe_dump(content))
    issue(plane.token)
    hub = make_hub(RENEW_TOKEN)
    hub.begin("ada")
    hub.wait_ready("ada")

    cluster.grant(namespace, "hub", read_rights("pods", "events"), namespace)
    issue(cluster.service_account_token(namespace, "hub"))
    proxy.inject(Respond(401), where=lambda r: plane.token in r.headers["Authorization"])
    proxy.cut_watches()
    add_pod(cluster, namespace, "later")
    wait_for(lambda: hub.metric('objects{kind="pods"}') == 2, "the watch to resume", timeout=20)


def test_no_gauge_calls_a_kind_fresh_before_it_is_watched(make_hub, kubelet):
    hub = make_hub()
    assert math.isnan(hub.metric('fresh{kind="events"}'))
    assert math.isnan(hub.metric('stale_seconds{kind="events"}'))
    hub.begin("ada")
    wait_for(lambda: hub.metric('fresh{kind="events"}') == 1, "a list of events")
