"""The plugin in a real JupyterHub."""

import asyncio
import json
import os

import pytest
from jupyterhub.tests.utils import add_user, api_request, async_requests, auth_header
from kubespawner import KubeSpawner
from kubespawner.proxy import KubeIngressProxy
from traitlets.config import Config

from kubespawner_reflector import ResumingReflector
from sandbox.binaries import program
from sandbox.hub import Hub
from sandbox.kubelet import Kubelet
from sandbox.processes import free_port
from sandbox.service import wait_for

from ..conftest import KUBECONFIG
from .helpers import until

pytest_plugins = "jupyterhub-spawners-plugin"

PLUGIN = "c.JupyterHub.spawner_class = 'kubespawner-reflector'\n"
STOCK = "c.JupyterHub.spawner_class = 'kubespawner.KubeSpawner'\n"


@pytest.fixture
def servers(cluster):
    with Kubelet(cluster, run_servers=True):
        yield


@pytest.mark.usefixtures("connect", "servers")
async def test_spawn_progress_and_stop(hub_app, proxy, cluster, namespace, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # the Hub writes its cookie secret here
    monkeypatch.setenv("PATH", str(program("configurable-http-proxy").parent), os.pathsep)
    config = Config()
    config.JupyterHub.spawner_class = "kubespawner-reflector"
    config.JupyterHub.bind_url = f"http://127.0.0.1:{free_port()}/"
    config.JupyterHub.hub_bind_url = f"http://127.0.0.1:{free_port()}/"
    config.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
    config.ConfigurableHTTPProxy.api_url = f"http://127.0.0.1:{free_port()}"
    config.KubeSpawner.namespace = namespace
    config.KubeSpawner.port = free_port()
    app = await hub_app(config)
    user = add_user(app.db, app, name="ada")

    (await api_request(app, "users/ada/server", method="post")).raise_for_status()
    url = f"{app.hub.api_url}/users/ada/server/progress"
    stream = await async_requests.get(url, headers=auth_header(app.db, "admin"))
    steps = [json.loads(line[5:]) for line in stream.text.splitlines() if line.startswith("data:")]
    reasons = [step["raw_event"]["reason"] for step in steps if "raw_event" in step]
    assert reasons == ["Scheduled", "Pulled", "Created", "Started"]
    assert steps[-1]["ready"]

    (await api_request(app, "users/ada/server", method="delete")).raise_for_status()
    await until(lambda: not user.active)
    assert cluster.pods(namespace) == []
    assert len([r for r in proxy.seen("list", "pods") if "labelSelector" in r.params]) <= 1


@pytest.mark.slow
@pytest.mark.usefixtures("connect", "servers")
def test_a_server_outlives_every_kind_of_hub_restart(proxy, cluster, namespace, tmp_path):
    def hub(config, **options):
        return Hub(
            KUBECONFIG, f"c.KubeSpawner.namespace = {namespace!r}\n{config}", tmp_path, **options
        )

    def check_server(running):
        running.wait_ready("ada")
        wait_for(lambda: running.get("/user/ada/api/status").ok, "the server to answer")
        assert [pod["metadata"]["uid"] for pod in cluster.pods(namespace)] == [uid]

    with hub(STOCK) as stock:
        stock.spawn("ada")
        stock.wait_ready("ada")
        uid = cluster.pods(namespace)[0]["metadata"]["uid"]

    with pytest.raises(RuntimeError, match="timeout_seconds must be a number of seconds"):
        hub(PLUGIN + "c.PodReflector.timeout_seconds = 'soon'").start()

    outage = proxy.outage()
    with hub(PLUGIN, env={"JUPYTERHUB_METRICS_PREFIX": "site"}) as plugin:
        check_server(plugin)
        assert 'site_reflector_fresh{kind="pods"} 0.0' in plugin.metrics()
        outage.remove()
        wait_for(lambda: 'reflector_objects{kind="pods"} 1.0' in plugin.metrics(), "the first list")
    assert "Traceback" not in plugin.log()
    assert "Unclosed" not in plugin.log()

    with hub(STOCK) as stock:
        check_server(stock)
        stock.stop_server("ada")
    assert cluster.pods(namespace) == []


async def test_stock_classes_work_beside_the_plugin(make_spawner, namespace, kubelet):
    ours, stock = make_spawner("ours"), make_spawner("stock", cls=KubeSpawner)
    await asyncio.gather(ours.start(), stock.start())
    assert [await ours.poll(), await stock.poll()] == [None, None]
    assert not isinstance(stock.pod_reflector, ResumingReflector)

    ingress = KubeIngressProxy(namespace=namespace, ingress_class_name="any")
    await ingress.add_route("/user/ours/", "http://hub.example:8888", {"user": "ours"})
    assert list(await ingress.get_all_routes()) == ["/user/ours/"]
