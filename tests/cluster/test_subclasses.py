"""Spawner subclasses that were written for stock KubeSpawner keep working."""

import asyncio
from contextlib import suppress

import pytest
from kubernetes_asyncio.client import ApiException, V1DeleteOptions
from kubespawner import KubeSpawner
from kubespawner.spawner import PodReflector
from traitlets.config import Config

from kubespawner_reflector import ReflectorMixin, ResumingPodReflector, enable
from sandbox.faults import Respond
from sandbox.kubelet import bind, set_running

from .helpers import LISTS, begin_spawn, logged, run_pod, until


def enabled(cls):
    c = Config({"JupyterHub": {"spawner_class": cls}})
    enable(c)
    return c.JupyterHub.spawner_class


async def test_a_poll_that_trusts_the_cache_is_guarded(make_spawner, proxy, cluster):
    class Site(KubeSpawner):
        async def poll(self):
            await self._start_watching_pods()
            return None if f"{self.namespace}/{self.pod_name}" in self.pod_reflector.pods else 1

    spawner = make_spawner(cls=enabled(Site))
    run_pod(cluster, spawner)
    proxy.inject(Respond(503), verb=LISTS)
    assert await spawner.poll() is None


async def test_work_after_the_create_request_precedes_the_wait(make_spawner, cluster):
    done = asyncio.Event()

    class Site(KubeSpawner):
        async def _make_create_pod_request(self, pod, request_timeout):
            created = await super()._make_create_pod_request(pod, request_timeout)
            done.set()
            return created

    starting, pod = await begin_spawn(make_spawner(cls=enabled(Site)), cluster)
    await until(done.is_set)
    assert not starting.done()
    set_running(cluster, pod)
    await starting


async def test_other_overrides_still_apply(make_spawner, kubelet):
    class Site(KubeSpawner):
        reflectors = {}  # noqa: RUF012

        def _build_pod_labels(self, extra_labels):
            return super()._build_pod_labels({"course": self.user_options["course"]})

        async def _make_create_pod_request(self, pod, request_timeout):
            await KubeSpawner._make_create_pod_request(plain, pod, request_timeout)
            return True

        async def start(self):
            return await super().start()

        @property
        def events(self):
            return [event for event in super().events if event["reason"] == "Pulled"]

    spawner = make_spawner(cls=enabled(Site), reflector={"labels": {"course": "physics"}})
    plain = make_spawner(cls=KubeSpawner)  # creates the pod through a client that is not ours
    spawner.user_options = {"course": "physics"}
    await spawner.start()
    await until(lambda: spawner.events)
    assert [event["reason"] for event in spawner.events] == ["Pulled"]
    await spawner.stop()


async def test_a_sites_reflector_classes_are_used(make_spawner):
    class Configured(ResumingPodReflector):
        pass

    class WrittenForStock(PodReflector):
        pass

    class Site(KubeSpawner):
        async def _start_watching_pods(self, replace=False):
            return await self._start_reflector("pods", WrittenForStock, replace=replace)

    spawner = make_spawner(
        cls=type("Mixed", (Site, ReflectorMixin), {}), pod_reflector_class=Configured
    )
    assert await spawner.poll() == 1
    assert isinstance(spawner.pod_reflector, Configured)
    assert isinstance(spawner.pod_reflector, WrittenForStock)


async def test_a_reflector_override_that_is_ignored_gets_one_warning(make_reflector, caplog):
    class Site(ResumingPodReflector):
        async def _watch_and_update(self):
            pass

    for cls in (ResumingPodReflector, Site, Site):
        make_reflector(cls)
    (warning,) = logged(caplog)
    assert "Site._watch_and_update is never called" in warning


async def test_a_sites_own_wait_loop_runs(make_spawner, cluster):
    looks = []

    class Site(KubeSpawner):
        async def _start(self):
            await self._start_watching_pods()
            await self._make_create_pod_request(await self.get_pod_manifest(), 10)
            key = f"{self.namespace}/{self.pod_name}"
            while True:
                looks.append(self.is_pod_running(pod := self.pod_reflector.pods[key]))
                if looks[-1]:
                    return self._get_pod_url(pod)
                await asyncio.sleep(0.01)

    starting, pod = await begin_spawn(make_spawner(cls=enabled(Site)), cluster)
    await until(lambda: len(looks) > 2)
    set_running(cluster, pod, ip="127.0.0.5")
    assert await starting == "http://127.0.0.5:8888"
    assert set(looks) == {False, True}


async def test_a_sites_own_stop_need_not_wait_for_the_pod(make_spawner, cluster):
    class Site(KubeSpawner):
        async def stop(self, now=False):
            await self._make_delete_pod_request(self.pod_name, V1DeleteOptions(), 30, 10)

    spawner = make_spawner(cls=enabled(Site), start_timeout=5)
    bind(cluster, run_pod(cluster, spawner))
    await spawner.stop()
    assert "deletionTimestamp" in cluster.pod(spawner.namespace, spawner.pod_name)["metadata"]


@pytest.mark.parametrize("fails", [False, True])
async def test_a_sites_further_requests_are_its_own_affair(make_spawner, proxy, kubelet, fails):
    class Site(KubeSpawner):
        async def _make_create_pod_request(self, pod, request_timeout):
            created = await super()._make_create_pod_request(pod, request_timeout)
            with suppress(ApiException):
                await self.api.create_namespaced_config_map(
                    self.namespace, {"metadata": {"name": "a"}}
                )
            return created

    if fails:
        proxy.inject(Respond(500), resource="configmaps")
    assert await make_spawner(cls=enabled(Site), start_timeout=10).start()
    assert len(proxy.seen("create", "pods")) == 1


async def test_a_sites_poll_may_stop_the_server_itself(make_spawner, cluster):
    class Site(KubeSpawner):
        async def poll(self):
            assert await super().poll() is None
            await self.stop()
            return 9

    spawner = make_spawner(cls=enabled(Site))
    run_pod(cluster, spawner)
    assert await spawner.poll() == 9
