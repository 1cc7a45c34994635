"""Old watch caches, restored backups and idle cursors, with real API servers and etcd."""

import asyncio
import logging

import pytest

from kubespawner_reflector import ResumingEventReflector, ResumingPodReflector
from sandbox import objects
from sandbox.faults import Hang, Reroute, Respond
from sandbox.processes import free_port
from sandbox.service import wait_for
from sandbox.user_server import StubServers

from .helpers import LISTS, add_pod, caught_up, counter, logged, until

KINDS = (ResumingPodReflector, ResumingEventReflector)


@pytest.fixture(scope="module")
def replica(shared_plane):
    with shared_plane.replica() as replica:
        yield replica


def cached_pods(replica, namespace):
    return replica.client.get(f"/api/v1/namespaces/{namespace}/pods", resourceVersion=0)["items"]


@pytest.mark.slow
def test_a_hub_that_restarts_onto_an_old_cache_keeps_its_server(
    make_hub, replica, proxy, kubelet, cluster, namespace
):
    port = free_port()
    config = (
        f"c.KubeSpawner.get_pod_url = None; c.KubeSpawner.port = {port}\n"
        "c.ResumingReflector.request_timeout = 6\n"
        "c.ResumingPodReflector.list_strategy = 'cache'"  # as wherever pods cannot be streamed
    )

    def address(pods):
        return pods and pods[0]["status"].get("podIP")

    def start_server(hub, servers):
        hub.begin("ada")
        servers.listen(wait_for(lambda: address(cluster.pods(namespace)), "an address"), port)
        hub.wait_ready("ada")

    hub = make_hub(config)
    with StubServers() as servers:
        start_server(hub, servers)
    old_address = wait_for(lambda: address(cached_pods(replica, namespace)), "the replica")
    with StubServers() as servers:
        with replica.link_paused():
            hub.stop_server("ada")
            start_server(hub, servers)
            hub.stop()
            (pod,) = cluster.pods(namespace)
            assert address(cached_pods(replica, namespace)) == old_address != address([pod])

            proxy.inject(Reroute(replica.url), verb=(*LISTS, "probe", "watch", "get"))
            hub = make_hub(config)
            wait_for(lambda: hub.lines("Initialized 1 spawners"), "the Hub's check")
            assert hub.server("ada")["ready"]
            assert hub.metric('objects{kind="pods"}') == 0
        wait_for(lambda: hub.metric('objects{kind="pods"}'), "a list")
        assert hub.get("/user/ada/").text == address([pod])
    assert cluster.pods(namespace) == [pod]


@pytest.mark.slow
async def test_the_first_list_does_not_come_from_an_old_cache(
    make_reflector, replica, proxy, cluster, namespace
):
    proxy.inject(Reroute(replica.url), where=lambda request: "resourceVersion" in request.params)
    with replica.link_paused():
        for name in "ab":
            add_pod(cluster, namespace, name)
        reflector = make_reflector()
        await reflector.start()
        assert len(reflector.pods) == 2
    assert {request.params.get("resourceVersion") for request in proxy.seen(LISTS)} == {None}


@pytest.mark.slow
async def test_a_server_that_has_lost_etcd_is_not_called_fresh(
    start_reflector, replica, proxy, caplog
):
    proxy.inject(Reroute(replica.url))
    reflector = await start_reflector(request_timeout=1, timeout_seconds=1)
    proxy.clear()
    with replica.link_paused():
        await until(lambda: logged(caplog, "is open but not moving"))
        assert logged(caplog, "Check each API server's /readyz")
        assert not reflector.is_fresh
    await until(lambda: reflector.is_fresh and logged(caplog, "fresh again", logging.INFO))
    assert proxy.seen(LISTS) == []


def is_for_the_watch_cache(request):
    params = request.params
    return "resourceVersion" in params and params.get("resourceVersionMatch") != "Exact"


@pytest.mark.slow
async def test_a_stalled_watch_cache_is_found_while_other_requests_work(
    start_reflector, replica, proxy, cluster, namespace, caplog, monkeypatch
):
    monkeypatch.setattr("kubespawner_reflector.watch.probes.COUNT_GAP", 0)
    doomed, _ = (add_pod(cluster, namespace, name) for name in "ab")
    await until(lambda: len(cached_pods(replica, namespace)) == 2)
    proxy.inject(Reroute(replica.url), where=is_for_the_watch_cache)
    reflector = await start_reflector(timeout_seconds=2)
    with replica.link_paused():
        cluster.remove(doomed)
        await until(lambda: logged(caplog, "watch cache has stalled"))
        assert not reflector.is_fresh
        assert list(reflector.pods) == [f"{namespace}/b"]
    await until(lambda: reflector.is_fresh)


async def test_a_quiet_cluster_raises_no_alarm(start_reflector, proxy, cluster, namespace, caplog):
    add_pod(cluster, namespace, "pod")
    reflectors = [await start_reflector(cls, timeout_seconds=1) for cls in KINDS]
    proxy.clear()
    for round in range(1, 5):
        write_another_kind(cluster, namespace)
        await until(lambda round=round: len(proxy.seen("watch", "pods")) > round)
        assert all(reflector.is_fresh for reflector in reflectors)
    assert proxy.seen(LISTS) == []
    assert logged(caplog) == []


def write_another_kind(cluster, namespace):
    body = {"metadata": {"generateName": "other-"}}
    written = cluster.post(f"/api/v1/namespaces/{namespace}/configmaps", body)
    return int(written["metadata"]["resourceVersion"])


@pytest.mark.slow
@pytest.mark.own_plane
async def test_a_restore_is_found_with_nobody_waiting(
    start_reflector, plane, proxy, cluster, namespace
):
    pods = [add_pod(cluster, namespace, name) for name in "ab"]
    reflector = await start_reflector()
    for is_overtaken in (False, True):
        snapshot = await asyncio.to_thread(plane.snapshot)
        for _ in range(60):
            write_another_kind(cluster, namespace)
        cursor = int(add_pod(cluster, namespace, "undone")["metadata"]["resourceVersion"])
        await caught_up(reflector, cluster, namespace)
        relists = counter("lists_total", kind="pods", reason="behind")
        with proxy.outage():
            await asyncio.to_thread(plane.restore, snapshot)
            cluster.remove(pods.pop())
            while is_overtaken and write_another_kind(cluster, namespace) <= cursor:
                pass
        await caught_up(reflector, cluster, namespace)
        await until(lambda: reflector.is_fresh)
        assert await until(relists) == 1


async def test_the_cursor_of_idle_events_keeps_up_with_etcd(
    start_reflector, proxy, cluster, namespace
):
    reflector = await start_reflector(ResumingEventReflector, timeout_seconds=2)
    revision = write_another_kind(cluster, namespace)

    def has_overlapping_successor():
        watches = [watch for watch in proxy.seen("watch") if watch.open]
        return len(watches) == 2 and int(watches[1].params["resourceVersion"]) >= revision

    await until(has_overlapping_successor)
    await until(lambda: int(reflector.engine._loop.cursor) >= revision)
    cluster.create(objects.event(objects.pod(namespace, "pod"), "message"))
    await until(lambda: reflector.resources)
    assert len(proxy.seen(LISTS)) == 1


async def test_a_spawn_replaces_a_dead_watch_of_events(make_spawner, proxy, cluster, namespace):
    spawner = make_spawner(reflector={"timeout_seconds": 600})
    events = await spawner._start_watching_events()
    await until(lambda: proxy.seen("watch", "events"))
    proxy.stall_watches("events")
    cluster.create(objects.event(objects.pod(namespace, "other"), "missed"))
    starting = spawner.start()
    await until(lambda: events.resources)
    starting.cancel()
    assert len(proxy.seen(LISTS, "events")) == 1


async def test_streams_that_end_in_a_504_are_given_up(start_reflector, proxy):
    status = '{"code":504,"details":{"causes":[{"reason":"ResourceVersionTooLarge"}]}}'
    proxy.inject(Respond(200, f'{{"type":"ERROR","object":{status}}}\n'), verb="stream")
    await start_reflector()
    assert [request.verb for request in proxy.seen(LISTS)] == ["stream", "list"]


@pytest.mark.parametrize("reason", ["audit", "expired", "initial"])
async def test_a_server_starts_and_stops_while_lists_hang(
    make_spawner, kubelet, proxy, cluster, namespace, reason
):
    options = {"request_timeout": 600, "audit_seconds": 1 if reason == "audit" else 0}
    spawner = make_spawner(reflector=options)
    if reason != "initial":
        await spawner._start_watching_pods()
    hang = proxy.inject(Hang(), verb=LISTS, resource="pods")
    if reason == "expired":
        proxy.inject(Respond(410), verb="watch", resource="pods", times=1)
        proxy.cut_watches()
    await until(lambda: hang.hits or reason == "initial")

    await spawner.start()
    assert await spawner.poll() is None
    await spawner.stop()
    assert cluster.pods(namespace) == []
    assert proxy.seen(LISTS, "pods")[-1].status is None  # it still hangs
