"""Spawner subclasses that were written for stock KubeSpawner keep working."""

import asyncio
import inspect
from contextlib import suppress

import kubespawner.spawner
import pytest
from kubernetes_asyncio.client import ApiException, V1DeleteOptions
from kubespawner import KubeSpawner
from kubespawner.spawner import PodReflector

from kubespawner_reflector import ReflectorMixin, ResumingPodReflector
from kubespawner_reflector.hub.upstream import waits
from sandbox import objects
from sandbox.faults import Delay, Respond
from sandbox.kubelet import bind, set_running

from .helpers import LISTS, begin_spawn, enabled, key_for, key_of, logged, run_pod, until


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


async def test_a_poll_can_read_its_pod_while_a_hub_starts_onto_a_slow_list(
    make_spawner, cluster, proxy, monkeypatch
):
    class Site(KubeSpawner):
        async def poll(self):
            assert await super().poll() is None
            return self.pod_reflector.pods[key_for(self)]["status"]["podIP"]

    monkeypatch.setattr("kubespawner_reflector.watch.engine.FIRST_LIST_PATIENCE", 0.2)
    proxy.inject(Delay(3), verb=LISTS)
    spawners = [make_spawner("stock", cls=Site), make_spawner("ours", cls=enabled(Site))]
    for spawner in spawners:
        run_pod(cluster, spawner)
    assert await asyncio.gather(*(spawner.poll() for spawner in spawners)) == ["127.0.0.1"] * 2


async def test_the_seam_leaves_a_plain_kubespawner_alone(make_spawner, kubelet, monkeypatch):
    messages, original = [], waits._original

    def spy(check, message, **options):
        messages.append(message)
        return original(check, message, **options)

    monkeypatch.setattr(waits, "_original", spy)
    plain = make_spawner("plain", cls=KubeSpawner)
    await make_spawner(modify_pod_hook=lambda _, pod: _after(plain.start(), pod)).start()
    await plain.stop()
    waited = [m.split(" in ")[0] for m in messages if "did not" in m]
    assert waited == [f"pod {key_for(plain)} did not {verb}" for verb in ("start", "disappear")]
    assert inspect.unwrap(kubespawner.spawner.exponential_backoff) is original


async def _after(future, result):
    await future
    return result


async def test_a_hooks_event_from_before_start_is_on_the_progress_page(make_spawner, cluster):
    spawner = make_spawner()
    await spawner._start_watching_events()
    spawner._spawn_pending, spawner._spawn_future = True, asyncio.Future()
    spawner.clear_state()
    about = objects.pod(spawner.namespace, spawner.pod_name)
    key = key_of(cluster.create(objects.event(about, "From a hook")))
    await until(lambda: key in spawner.event_reflector.resources)
    starting = spawner.start()
    async for step in spawner.progress():
        if "From a hook" in step["message"]:
            set_running(cluster, await until(lambda: cluster.pod(*key_for(spawner).split("/"))))
            break
    assert await starting
