"""List once, then resume; and list again only for a reason."""

import asyncio
import fcntl
import struct
import sys
import termios

import psutil
import pytest

from kubespawner_reflector import (
    ConfigError,
    ReflectorError,
    ResumingEventReflector,
    ResumingReflector,
)
from sandbox import objects
from sandbox.faults import Respond, Rewrite, Stall

from .helpers import LISTS, add_pod, caught_up, counter, key_of, logged, until, watching


async def test_one_list_and_then_only_watches(start_reflector, proxy, cluster, namespace):
    add_pod(cluster, namespace, "listed")
    restarts = counter("watch_restarts_total", kind="pods", reason="timeout")
    reflector = await start_reflector(timeout_seconds=1)
    *_, first = proxy.seen(LISTS)
    last = add_pod(cluster, namespace, "watched")["metadata"]["resourceVersion"]
    await until(lambda: restarts() >= 2 and len(proxy.seen("watch")) >= 3)

    others = [request for request in proxy.seen((*LISTS, "watch")) if request.time > first.time]
    assert "resourceVersion" not in first.params
    assert {request.verb for request in others} == {"watch"}
    assert all(request.params["allowWatchBookmarks"] == "true" for request in others)
    assert int(others[-1].params["resourceVersion"]) >= int(last)
    assert len(reflector.pods) == 2
    assert reflector.is_fresh


async def test_a_bookmark_moves_the_cursor(start_reflector, proxy, cluster, new_namespace):
    await start_reflector(timeout_seconds=4)
    unseen = add_pod(cluster, new_namespace("other"), "unseen")
    await until(lambda: len(proxy.seen("watch")) == 2)
    cursor = proxy.seen("watch")[1].params["resourceVersion"]
    assert int(cursor) >= int(unseen["metadata"]["resourceVersion"])


async def test_resume_after_a_cut(start_reflector, proxy, cluster, namespace):
    doomed = add_pod(cluster, namespace, "doomed")
    reflector = await start_reflector()
    proxy.clear()
    proxy.stall_watches()
    cluster.remove(doomed)
    add_pod(cluster, namespace, "new")
    proxy.cut_watches()
    await caught_up(reflector, cluster, namespace)
    assert [request.verb for request in proxy.seen((*LISTS, "watch"))] == ["watch"]


async def test_request_timeout_never_cuts_a_healthy_watch(start_reflector, proxy):
    on_time = counter("watch_restarts_total", kind="pods", reason="timeout")
    await start_reflector(request_timeout=1, restart_seconds=2, timeout_seconds=300)
    await until(lambda: len(proxy.seen("watch")) == 2)
    assert proxy.seen("watch")[0].params["timeoutSeconds"] == "2"
    assert on_time() == 1


@pytest.mark.own_plane
async def test_events_are_relisted_quietly_after_compaction(
    start_reflector, plane, proxy, cluster, namespace, caplog
):
    pod = add_pod(cluster, namespace, "pod")
    doomed = cluster.create(objects.event(pod, "doomed"))
    reflector = await start_reflector(ResumingEventReflector, list_strategy="paged")
    relists = counter("lists_total", kind="events", reason="expired")
    proxy.stall_watches()
    cluster.remove(doomed)
    for message in ("one", "two"):
        cluster.create(objects.event(pod, message))
    plane.compact()
    proxy.cut_watches()

    await until(relists)
    assert [event["message"] for event in reflector.events] == ["one", "two"]
    assert len(proxy.seen(LISTS)) == 2
    assert logged(caplog) == []


@pytest.mark.slow
@pytest.mark.own_plane
async def test_the_api_server_is_killed_and_then_terminated(
    start_reflector, plane, proxy, cluster, namespace
):
    reflector = await start_reflector()
    for kill in (True, False):
        relists = counter("lists_total", kind="pods", reason="expired")
        proxy.clear()
        proxy.stall_watches()
        add_pod(cluster, namespace, f"missed-{kill}".lower())
        cursor = reflector.engine._loop.cursor
        await asyncio.to_thread(plane.restart_apiserver, kill)
        proxy.cut_watches()
        await caught_up(reflector, cluster, namespace)
        await watching(reflector)
        assert relists() == 1
        relist = proxy.seen(LISTS)[-1].params
        assert (relist["resourceVersion"], relist["resourceVersionMatch"]) == (
            cursor,
            "NotOlderThan",
        )


async def test_readers_keep_the_old_cache_until_a_relist_is_whole(
    start_reflector, proxy, cluster, namespace
):
    old = [add_pod(cluster, namespace, f"old-{i}") for i in range(2)]
    reflector = await start_reflector(list_strategy="paged", page_size=1)
    proxy.stall_watches()
    cluster.remove(old[0])
    add_pod(cluster, namespace, "new")
    last_page = proxy.inject(Stall(), where=lambda request: "continue" in request.params)
    proxy.inject(Respond(410), verb="watch", times=1)
    proxy.cut_watches()

    await until(lambda: last_page.hits)
    assert set(reflector.pods) == {key_of(pod) for pod in old}
    assert not reflector.is_fresh
    await until(lambda: proxy.seen("list")[-1].status)
    proxy.release_watches()
    await caught_up(reflector, cluster, namespace)


async def test_a_version_too_large_leads_to_a_consistent_list(start_reflector, proxy):
    await start_reflector(list_strategy="cache")
    relists = counter("lists_total", kind="pods", reason="version_too_large")
    proxy.inject(Respond(410), verb="watch", times=1)
    proxy.inject(Rewrite({"resourceVersion": 10**9}), verb="list", times=1)
    proxy.cut_watches()
    await until(relists)
    _, refused, consistent = proxy.seen("list")
    assert refused.status == 504
    assert "resourceVersion" not in consistent.params


async def test_an_audit_counts_what_was_lost(start_reflector, proxy, cluster, namespace, caplog):
    changed, deleted = (add_pod(cluster, namespace, name) for name in ("changed", "deleted"))
    reflector = await start_reflector(audit_seconds=3)
    drift = counter("audit_drift_total", kind="pods")
    proxy.drop_frames(4)  # a deletion takes two
    cluster.patch(objects.object_path(changed), {"metadata": {"labels": {"a": "b"}}})
    cluster.remove(deleted)
    add_pod(cluster, namespace, "added")
    add_pod(cluster, namespace, "seen")

    await until(drift)
    assert drift() == 3
    await caught_up(reflector, cluster, namespace)
    assert "resourceVersion" not in proxy.seen("list")[-1].params
    (warning,) = logged(caplog, "An audit found and corrected 3 pods")
    assert "suspect a gateway" in warning


async def test_an_audit_does_not_count_what_is_merely_recent(
    start_reflector, proxy, cluster, namespace
):
    deleted = add_pod(cluster, namespace, "deleted")
    drift = counter("audit_drift_total", kind="pods")
    audits = counter("lists_total", kind="pods", reason="audit")
    reflector = await start_reflector(audit_seconds=1.2)
    proxy.stall_watches()
    cluster.remove(deleted)
    add_pod(cluster, namespace, "added")
    await until(audits)
    await watching(reflector)
    assert set(reflector.pods) == {f"{namespace}/added"}
    assert drift() == 0


async def test_subscribers_hear_of_watched_and_relisted_changes(
    start_reflector, proxy, cluster, namespace
):
    reflector = await start_reflector()
    with reflector.subscribe() as changes, reflector.subscribe():  # the second never reads
        pod = add_pod(cluster, namespace, "a")
        cluster.patch(objects.object_path(pod), {"metadata": {"labels": {"a": "b"}}})
        heard = [await anext(changes) for _ in range(2)]
        proxy.inject(Stall(), verb="watch")  # one may open in the rest between two lists
        proxy.stall_watches()
        cluster.remove(pod)
        add_pod(cluster, namespace, "b")
        await reflector.relist()
        heard += [await anext(changes) for _ in range(2)]
        await reflector.stop()
        assert [change async for change in changes] == []
    assert [(change.type, change.object["metadata"]["name"]) for change in heard] == [
        ("added", "a"),
        ("updated", "a"),
        ("deleted", "a"),
        ("added", "b"),
    ]


async def test_wait_for_ends_by_timeout_by_stop_or_despite_a_silent_watch(
    start_reflector, proxy, cluster, namespace
):
    reflector = await start_reflector()
    with pytest.raises(asyncio.TimeoutError):
        await reflector.wait_for(f"{namespace}/a", bool, timeout=0.01)
    with pytest.raises(ValueError, match="can never be cached"):
        await reflector.wait_for("elsewhere/a", bool, timeout=1)
    proxy.stall_watches()
    add_pod(cluster, namespace, "a")
    assert (await reflector.wait_for(f"{namespace}/a", bool, timeout=20))["kind"] == "Pod"

    waiting = asyncio.create_task(reflector.wait_for(f"{namespace}/b", bool))
    await reflector.stop()
    with pytest.raises(ReflectorError, match="not running"):
        await waiting


async def test_an_impatient_waiter_does_not_spoil_the_first_load(make_reflector):
    reflector = make_reflector()
    reflector.first_load_future.cancel()
    await reflector.start()
    await until(lambda: not reflector.first_load_future.cancelled())
    assert await reflector.first_load_future is None


@pytest.mark.parametrize(
    "how", [{"api_version": "v1"}, {"list_method_name": "list_namespaced_config_map"}]
)
async def test_any_kind(start_reflector, cluster, namespace, how):
    reflector = await start_reflector(ResumingReflector, kind="configmaps", **how)
    cluster.post(f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": {"name": "a"}})
    assert (await reflector.wait_for(f"{namespace}/a", bool, timeout=20))["kind"] == "ConfigMap"


async def test_a_kind_without_namespaces(start_reflector, namespace):
    options = {"kind": "namespaces", "api_version": "v1", "omit_namespace": True}
    reflector = await start_reflector(ResumingReflector, **options)
    assert (await reflector.engine.confirm(namespace))["metadata"]["name"] == namespace
    assert namespace in reflector.resources


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "widgets"}, "set api_version"),
        ({"kind": "pods", "namespace": None}, "a namespace"),
    ],
)
async def test_an_unusable_kind_is_refused(make_reflector, options, message):
    with pytest.raises(ConfigError, match=message):
        make_reflector(ResumingReflector, **options)


def unread_bytes(proxy):
    """What waits in the kernel, on our connections to the proxy."""
    return sum(
        struct.unpack("i", fcntl.ioctl(connection.fd, termios.FIONREAD, bytes(4)))[0]
        for connection in psutil.Process().net_connections()
        if connection.raddr and proxy.url.endswith(f":{connection.raddr.port}")
    )


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the socket is read meanwhile")
async def test_a_busy_watch_is_left_unread_unless_someone_waits(
    start_reflector, proxy, cluster, namespace, monkeypatch
):
    async def add_and_see(*names):
        for name in names:
            add_pod(cluster, namespace, name)
            await caught_up(reflector, cluster, namespace)

    # So that a pause outlasts the test.
    monkeypatch.setattr("kubespawner_reflector.watch.watches.LONGEST_PAUSE", 100)
    reflector = await start_reflector(check_seconds=800)
    await add_and_see("a", "b")
    add_pod(cluster, namespace, "unread")
    await until(lambda: unread_bytes(proxy))
    await asyncio.sleep(0.1)  # in which a loop that was woken would read it
    assert unread_bytes(proxy)
    assert len(reflector.pods) == 2
    with reflector.engine.priority():
        await add_and_see("c", "d", "e")
