"""A site's class, in a config file, in a real Hub."""

import pytest

from sandbox.kubelet import Kubelet
from sandbox.pod_status import set_terminated
from sandbox.service import wait_for

from .real_hub import pod_of

OVERRIDES_EVERYTHING = """\
import inspect, logging
from kubespawner import KubeSpawner

def override(name, method):
    def call(self, *args, **kwargs):
        self.log.info("The site's %s runs", name)
        return getattr(super(Site, self), name)(*args, **kwargs)

    async def call_and_wait(self, *args, **kwargs):
        return await call(self, *args, **kwargs)

    async def call_and_yield(self):
        async for step in call(self):
            yield step

    if inspect.isasyncgenfunction(method):
        return call_and_yield
    return call_and_wait if inspect.iscoroutinefunction(method) else call

Site = type("Site", (KubeSpawner,), {
    name: override(name, method)
    for cls in KubeSpawner.__mro__[:2]  # it and JupyterHub's Spawner
    for name, method in vars(cls).items()
    if inspect.isfunction(method) and not name.startswith("__") and "log" not in name
})
c.JupyterHub.spawner_class = Site
c.Spawner.poll_interval = 1
"""


@pytest.mark.parametrize("is_stock", [True, False], ids=["stock", "plugin"])
def test_a_class_that_overrides_every_method(make_hub, proxy, cluster, namespace, is_stock):
    def spawn(hub):
        hub.begin("ada")
        assert list(hub.progress("ada"))[-1]["ready"]
        return pod_of(cluster, namespace, "ada")

    with Kubelet(cluster, namespace=namespace):
        first = make_hub(OVERRIDES_EVERYTHING, is_stock=is_stock)
        pod = spawn(first)
        first.stop()

        hub = make_hub(OVERRIDES_EVERYTHING, is_stock=is_stock)
        hub.wait_ready("ada")
        wait_for(lambda: len(hub.lines("The site's poll runs")) > 2, "more polls")
        assert hub.get("/user/ada/").text == "127.0.0.1"
        assert proxy.seen("delete") == []

        set_terminated(cluster, pod, exit_code=3)
        wait_for(lambda: hub.server("ada") is None, "the Hub to hear of the death")
        assert cluster.pods(namespace) == []

        assert spawn(hub)["metadata"]["uid"] != pod["metadata"]["uid"]
        hub.stop_server("ada")
        assert cluster.pods(namespace) == []

    for method in ("start", "progress", "is_pod_running", "load_state", "get_url", "stop"):
        assert hub.lines(f"The site's {method} runs")
    assert "Traceback" not in first.log() + hub.log()
    assert bool(hub.lines("is active.")) is not is_stock
