"""A live server is never reported stopped."""

import asyncio
import threading

import pytest
from jupyterhub.objects import Server

from kubespawner_reflector.hub.server.monitor import Monitor
from kubespawner_reflector.runtime import shared
from kubespawner_reflector.watch import reads
from kubespawner_reflector.watch.reads import GETS_IN_FLIGHT
from sandbox import objects
from sandbox.faults import Delay, DelayResponse, Hang, Refuse, Respond
from sandbox.kubelet import set_running, set_terminated
from sandbox.pod_status import patch_status, set_exited

from .helpers import (
    LISTS,
    add_pod,
    begin_spawn,
    counter,
    key_for,
    key_of,
    logged,
    polled_as_running,
    run_pod,
    server_of,
    until,
    watching,
)


@pytest.fixture
async def spawner(make_spawner):
    """Its watch is open, and it checks too rarely to mend anything during a test."""
    spawner = make_spawner(reflector={"check_seconds": 600, "request_timeout": 1})
    await watching(await spawner._start_watching_pods())
    return spawner


async def cached_as_running(spawner, cluster):
    pod = run_pod(cluster, spawner)
    await spawner.pod_reflector.wait_for(key_of(pod), spawner.is_pod_running, timeout=20)
    return pod


async def test_an_outage_at_hub_start(make_spawner, proxy, cluster):
    spawner = make_spawner()
    run_pod(cluster, spawner)
    with proxy.outage():
        assert await spawner.poll() is None
    assert await spawner.poll() is None
    await until(lambda: spawner.pod_reflector.pods)
    assert await spawner.poll() is None


async def test_a_first_list_that_hangs(make_spawner, proxy, cluster):
    running, gone = (make_spawner(name, reflector={"request_timeout": 0.5}) for name in "ab")
    run_pod(cluster, running)
    proxy.inject(Hang(), verb=LISTS)
    assert await asyncio.gather(running.poll(), gone.poll()) == [None, 1]


async def test_polls_wait_for_a_long_first_list_that_is_moving(make_spawner, proxy, cluster):
    options = {"request_timeout": 3, "list_strategy": "paged", "page_size": 1}
    spawners = [make_spawner(f"user{i}", reflector=options) for i in range(8)]
    for spawner in spawners:
        run_pod(cluster, spawner)
    proxy.inject(Delay(0.45), verb="list")
    assert set(await asyncio.gather(*(spawner.poll() for spawner in spawners))) == {None}
    assert proxy.seen("get") == []


async def test_a_get_that_nobody_waits_for_any_more_is_dropped(spawner, proxy, monkeypatch):
    monkeypatch.setattr(reads, "QUEUE_SECONDS", 0.05)
    proxy.inject(Hang(), verb="get")
    assert await spawner.poll() is None
    assert not spawner.pod_reflector.engine._reads._queued


async def test_a_pod_that_the_watch_has_not_shown(spawner, proxy, cluster):
    cursor = spawner.pod_reflector.engine._loop.cursor
    found = counter("confirmations_total", kind="pods", outcome="found")
    proxy.stall_watches()
    run_pod(cluster, spawner)
    assert await spawner.poll() is None
    assert found() == 1
    assert spawner.pod_reflector.engine._loop.cursor == cursor


async def test_a_poll_that_finds_the_cache_behind_mends_it(make_spawner, proxy, cluster):
    spawner = make_spawner()
    await watching(await spawner._start_watching_pods())
    proxy.stall_watches()
    run_pod(cluster, spawner)
    assert await spawner.poll() is None
    await until(lambda: spawner.pod_reflector.pods)
    assert len(proxy.seen("list")) == 1


@pytest.mark.parametrize(
    "fault",
    [
        Respond(500),
        Respond(403),
        Respond(404, "<html>no such route</html>"),
        Respond(404),
        Respond(200, {}),
        Refuse(),
        Hang(),
    ],
    ids=str,
)
async def test_only_the_api_servers_own_404_means_gone(spawner, proxy, fault):
    with proxy.inject(fault, verb="get"):
        assert await spawner.poll() is None
    assert await spawner.poll() == 1


async def test_healthy_polls_and_seen_deletions_make_no_request(spawner, proxy, cluster):
    pod = run_pod(cluster, spawner)
    await polled_as_running(spawner)
    proxy.clear()
    assert await spawner.poll() is None
    cluster.remove(pod)
    await until(lambda: not spawner.pod_reflector.pods, timeout=10)  # sooner than any probe
    assert await spawner.poll() == 1
    assert proxy.seen(("get", *LISTS)) == []


async def test_a_pod_that_only_left_the_selector(spawner, cluster):
    pod = await cached_as_running(spawner, cluster)
    assert await spawner.poll() is None
    cluster.patch(objects.object_path(pod), {"metadata": {"labels": {"component": "other"}}})
    await until(lambda: not spawner.pod_reflector.pods)
    assert await spawner.poll() is None

    set_terminated(cluster, pod, exit_code=3)
    assert await spawner.poll() == 3
    assert cluster.pod(spawner.namespace, spawner.pod_name) is None


async def test_an_earlier_pods_deletion_says_nothing_of_this_one(spawner, proxy, cluster):
    cluster.remove(await cached_as_running(spawner, cluster))
    await until(lambda: not spawner.pod_reflector.pods)
    proxy.stall_watches()
    run_pod(cluster, spawner)
    assert await spawner.poll() is None


async def test_an_earlier_pods_end_does_not_kill_this_one(spawner, proxy, cluster):
    earlier = set_terminated(cluster, run_pod(cluster, spawner), exit_code=3)
    await spawner.pod_reflector.wait_for(
        key_of(earlier), lambda pod: pod and pod["status"]["phase"] == "Failed"
    )
    proxy.stall_watches()
    cluster.remove(earlier)
    run_pod(cluster, spawner)
    assert await spawner.poll() is None
    assert proxy.seen("delete") == []


async def test_an_ended_pod_gives_its_exit_code_and_is_deleted(spawner, cluster):
    pod = await cached_as_running(spawner, cluster)
    assert await spawner.poll() is None
    set_terminated(cluster, pod, exit_code=0)
    await spawner.pod_reflector.wait_for(key_of(pod), lambda p: not spawner.is_pod_running(p))
    assert await spawner.poll() == 0
    assert cluster.pod(spawner.namespace, spawner.pod_name) is None


async def test_a_404_from_before_a_spawn_does_not_condemn_it(spawner, proxy, cluster):
    answer = threading.Event()
    proxy.inject(DelayResponse(answer), verb="get", times=1)
    spawner.pod_reflector.engine._source._timeout = 60
    poll = asyncio.create_task(spawner.poll())
    await until(lambda: proxy.seen("get") and proxy.seen("get")[0].upstream_status)
    proxy.stall_watches()
    starting, pod = await begin_spawn(spawner, cluster)
    answer.set()
    assert await poll is None
    proxy.release_watches()
    set_running(cluster, pod)
    await starting


async def test_a_death_from_before_a_spawn_does_not_condemn_it(spawner, cluster, monkeypatch):
    reads_events, may_go_on = asyncio.Event(), asyncio.Event()

    async def slow_events():
        if not reads_events.is_set():
            reads_events.set()
            await may_go_on.wait()

    monkeypatch.setattr("kubespawner_reflector.hub.server.poll.EVENT_LIST_SECONDS", 60)
    spawner._start_watching_events = slow_events
    old = run_pod(cluster, spawner)
    await polled_as_running(spawner)
    shared(Monitor).remove(server_of(spawner))  # so that ours is the only poll
    set_terminated(cluster, old, 3)
    await spawner.pod_reflector.wait_for(key_of(old), lambda p: not spawner.is_pod_running(p))
    poll = asyncio.create_task(spawner.poll())
    await reads_events.wait()
    cluster.remove(old)
    starting, pod = await begin_spawn(spawner, cluster)
    may_go_on.set()
    assert await poll is None
    set_running(cluster, pod)
    await starting


async def test_polls_of_one_pod_share_a_get_and_do_not_cancel_it(spawner, proxy):
    polls = [asyncio.create_task(spawner.poll()) for _ in range(20)]
    await asyncio.sleep(0)
    polls.pop(0).cancel()
    assert set(await asyncio.gather(*polls)) == {1}
    assert len(proxy.seen("get")) == 1


async def test_many_vanished_servers_are_no_storm(make_spawner, proxy):
    spawners = [make_spawner(f"user{i}") for i in range(120)]
    in_flight = []

    def measure(request):
        in_flight.append(sum(other.status is None for other in proxy.seen("get")))
        return True

    with proxy.inject(Delay(0.02), verb="get", where=measure):
        assert set(await asyncio.gather(*(spawner.poll() for spawner in spawners))) == {1}
    assert len(in_flight) == 120
    assert max(in_flight) <= GETS_IN_FLIGHT

    proxy.clear()
    with proxy.inject(Respond(503), verb="get"):
        assert set(await asyncio.gather(*(spawner.poll() for spawner in spawners))) == {None}
    assert len(proxy.seen("get")) <= 2 * GETS_IN_FLIGHT


async def test_a_changed_url_is_noticed(spawner, cluster):
    await cached_as_running(spawner, cluster)
    spawner.server = Server(ip="127.0.0.1", port=8888)
    assert await spawner.poll() is None
    spawner.server.ip = "127.0.0.9"
    await spawner.poll()
    assert spawner.server.ip == "127.0.0.1"


async def test_a_running_pod_without_container_statuses(spawner, cluster):
    pod = add_pod(cluster, spawner.namespace, spawner.pod_name)
    cluster.patch(f"{objects.object_path(pod)}/status", {"status": {"phase": "Running"}})
    await spawner.pod_reflector.wait_for(key_of(pod), lambda p: p and "Run" in p["status"]["phase"])
    assert await spawner.poll() is None


@pytest.mark.parametrize("get_works", [True, False])
async def test_an_earlier_pods_address_is_not_saved(spawner, proxy, cluster, get_works):
    earlier = await cached_as_running(spawner, cluster)
    proxy.stall_watches()
    cluster.remove(earlier)
    set_running(cluster, add_pod(cluster, spawner.namespace, spawner.pod_name), ip="127.0.0.6")
    spawner.server = Server(ip="127.0.0.6", port=8888)
    if not get_works:
        proxy.inject(Respond(503), verb="get")
    assert await spawner.poll() is None
    assert spawner.server.ip == "127.0.0.6"
    assert server_of(spawner).uid != earlier["metadata"]["uid"]


async def test_a_later_spawner_does_not_take_an_earlier_pod_for_its_own(
    spawner, make_spawner, proxy, cluster
):
    earlier = await cached_as_running(spawner, cluster)
    later = make_spawner(reflector={"check_seconds": 600})
    assert await later.poll() is None
    cluster.remove(earlier)
    await until(lambda: not spawner.pod_reflector.pods)
    proxy.stall_watches()
    run_pod(cluster, later)
    assert await later.poll() is None


async def test_a_poll_does_not_join_a_get_that_was_sent_before_it(spawner, proxy, cluster):
    proxy.inject(DelayResponse(answer := threading.Event()), verb="get", times=1)
    earlier = asyncio.create_task(spawner.pod_reflector.engine.confirm(key_for(spawner)))
    await until(lambda: proxy.seen("get") and proxy.seen("get")[0].upstream_status)
    proxy.stall_watches()
    run_pod(cluster, spawner)
    poll = asyncio.create_task(spawner.poll())
    await asyncio.sleep(0)
    answer.set()
    assert await poll is None
    await earlier


async def test_a_server_is_still_protected_after_a_stop_that_failed(make_spawner, proxy, cluster):
    spawner = make_spawner()
    pod = run_pod(cluster, spawner)
    spawner.server = Server(ip="127.0.0.1", port=8888)
    await polled_as_running(spawner)
    spawner._stop_pending = True
    assert await spawner.poll() is None
    spawner._stop_pending = False  # as when the proxy refuses to drop its route
    set_exited(cluster, pod, 137)
    await spawner.pod_reflector.wait_for(key_of(pod), lambda p: not spawner.is_pod_running(p))
    assert await spawner.poll() is None
    assert proxy.seen("delete") == []


async def test_a_sites_early_poll_callback_invents_no_death(make_spawner, caplog):
    spawner = make_spawner()
    spawner.add_poll_callback(print)
    assert await spawner.poll() == 1
    assert logged(caplog, "died") == []


async def test_a_poll_that_deletes_nothing_fails_no_spawn(make_spawner, cluster):
    spawner = make_spawner(delete_stopped_pods=False)
    starting, pod = await begin_spawn(spawner, cluster)
    notebook = {"name": "notebook", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    crashed = [notebook | {"state": {"terminated": {"exitCode": 3}}}]
    patch_status(cluster, pod, phase="Running", containerStatuses=crashed)
    await spawner.pod_reflector.wait_for(
        key_of(pod), lambda p: p and "terminated" in str(p["status"])
    )
    assert await spawner.poll() == 3
    set_running(cluster, pod)
    assert await starting
