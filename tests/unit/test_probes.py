"""Restores, stalled watch caches and idle events, with default timings in virtual time."""

import asyncio
import math

import pytest

from kubespawner_reflector.watch import FailureType
from kubespawner_reflector.watch.waiting import now

from .simulation import HANG, Cluster, Refusal, in_virtual_time, is_right, watching, within


async def keep_writing(cluster, per_second):
    while True:
        cluster.write_others(per_second // 10 or 1)
        await asyncio.sleep(0.1 if per_second >= 10 else 1 / per_second)


@pytest.mark.parametrize("undone", ["creation", "update", "deletion", "nothing of ours"])
@pytest.mark.parametrize("how", ["restart", "restart and overtake", "watches stay open"])
@in_virtual_time
async def test_a_restore_is_mended_in_every_namespace(undone, how):
    cluster, namespaces = Cluster(), [f"ns{i}" for i in range(20)]
    for namespace in namespaces:
        cluster.write("a", namespace=namespace)
    engines = [cluster.engine(namespace) for namespace in namespaces]
    await asyncio.sleep(30)
    snapshot = len(cluster.writes)
    cluster.write_others(50)
    if undone != "nothing of ours":
        cluster.write("b" if undone == "creation" else "a", undone == "deletion", "ns3")
    await asyncio.sleep(60)  # bookmarks take every cursor past the snapshot

    if how == "watches stay open":
        del cluster.writes[snapshot:]
    else:
        cluster.restore(snapshot)
        cluster.fault = lambda request: Refusal(FailureType.CONNECTION)
        await asyncio.sleep(20)
        cluster.fault = lambda request: None
    cluster.write("a", delete=True, namespace="ns7")
    # If none of our changes was undone, overtaking leaves no sign. That is a documented limit.
    if how == "restart and overtake" and undone != "nothing of ours":
        cluster.write_others(500)
        cluster.write("a", namespace="ns9")
    await within(60, lambda: all(is_right(e, cluster)() and e.status.is_fresh for e in engines))
    await asyncio.sleep(200)
    assert all(len(engine.record.lists) <= 3 and engine.status.is_fresh for engine in engines)


@pytest.mark.parametrize("is_quiet", [False, True])
@in_virtual_time
async def test_only_a_watch_that_brought_nothing_costs_a_probe(is_quiet):
    cluster = Cluster()
    engines = [cluster.engine(f"ns{i}") for i in range(300)]
    engines[-1].run_beside(keep_writing(cluster, 1e-9 if is_quiet else 1))
    await asyncio.sleep(120)
    await engines[0].stop()
    cluster.requests.clear()
    await asyncio.sleep(120)
    counts = [request for request in cluster.seen("probe") if "limit" in request.params]
    assert len(counts) in ((2, 3, 4) if is_quiet else (0,))
    others = len(cluster.seen("probe")) - len(counts)
    assert others == pytest.approx(len(cluster.seen("watch")) if is_quiet else 0, rel=0.01)


@pytest.mark.parametrize("has_new_etcd", [False, True])
@pytest.mark.parametrize("kind", ["pods", "events"])
@in_virtual_time
async def test_a_healthy_quiet_cluster_raises_no_alarm(kind, has_new_etcd):
    cluster = Cluster(kind=kind, has_new_etcd=has_new_etcd)
    cluster.write("a")
    engine = await watching(cluster)
    writing = asyncio.create_task(keep_writing(cluster, 0.2))
    for second in range(2400):
        if second % 400 == 17:
            cluster.write(f"foreign{second}")
        await asyncio.sleep(1)
        assert engine.status.is_fresh
    assert (engine.record.lists, engine.record.stalls) == (["initial"], [])
    writing.cancel()


@in_virtual_time
async def test_a_server_that_has_lost_etcd_is_not_called_fresh():
    cluster = Cluster()
    engine = await watching(cluster)
    cluster.stall()
    cluster.fault = lambda request: None if request.verb == "watch" else HANG
    await within(61, lambda: not engine.status.is_fresh)
    assert not await engine.until(lambda status: status.is_fresh, timeout=300)
    cluster.fault = lambda request: None
    await within(21, lambda: engine.status.is_fresh)
    assert engine.record.lists == ["initial"]


@pytest.mark.parametrize(("has_new_etcd", "gateway"), [(False, 99), (True, 99), (True, 30)])
@pytest.mark.parametrize("change", ["earlier is deleted", "new is added", "latest is updated"])
@in_virtual_time
async def test_a_stalled_watch_cache_is_found_while_etcd_answers(change, has_new_etcd, gateway):
    cluster = Cluster(has_new_etcd=has_new_etcd)
    cluster.gateway_seconds = gateway
    engine = await watching(cluster)
    cluster.write("earlier")
    cluster.write("latest")
    cluster.stall()
    cluster.write(change.split()[0], delete="deleted" in change)
    await within(125, lambda: engine.record.stalls)
    assert is_right(engine, cluster)()
    assert not await engine.until(lambda status: status.is_fresh, timeout=300)
    cluster.write("another")
    await within(60, is_right(engine, cluster))

    cluster.stall(False)
    await within(20, lambda: engine.status.is_fresh)
    await asyncio.sleep(70)
    lists = len(engine.record.lists)
    await asyncio.sleep(600)
    assert len(engine.record.lists) == lists


@pytest.mark.parametrize(
    ("watch_seconds", "gateway_seconds"), [(55, 99), (10, 99), (55, 30), (55, 3)]
)
@in_virtual_time
async def test_etcd_replays_little_for_idle_events_of_ten_namespaces_together(
    watch_seconds, gateway_seconds
):
    cluster = Cluster(kind="events")
    cluster.gateway_seconds = gateway_seconds
    engines = [cluster.engine(f"ns{i}", watch_seconds=watch_seconds) for i in range(10)]
    await asyncio.sleep(60)  # in which they learn the gateway's limit
    writing = asyncio.create_task(keep_writing(cluster, 20))
    await asyncio.sleep(300)
    assert cluster.replayed < len(cluster.writes) / 10
    assert all(engine.record.lists == ["initial"] for engine in engines)
    writing.cancel()


@pytest.mark.parametrize("fault", ["none", "refused", "cut", "dead", "lagging"])
@pytest.mark.parametrize("delay", [0, 0.5, 0.95, 1.05])
@in_virtual_time
async def test_an_event_while_two_watches_are_open_comes_once(fault, delay):
    cluster, heard = Cluster(kind="events"), []
    engine = await watching(cluster, watch_seconds=10)
    engine.on_change(heard.append)
    (first,) = cluster.watches
    cluster.write_others(5)
    cluster.fault = lambda request: (
        Refusal(FailureType.UNAVAILABLE) if (fault, request.verb) == ("refused", "watch") else None
    )
    while len(cluster.seen("watch")) < 2:
        await asyncio.sleep(0.001)
    assert first in cluster.watches
    await asyncio.sleep(0.02)
    cluster.fault = lambda request: None
    first.is_dead, first.is_cut = fault == "dead", fault == "cut"
    first.frames_to_drop = fault == "lagging"  # it ends before it gets to the event
    await asyncio.sleep(delay)
    cluster.write("a")
    await asyncio.sleep(30)
    assert (heard, engine.record.lists) == (["ns/a"], ["initial"])


@pytest.mark.parametrize("options", [{"watch_seconds": 300}, {"request_timeout": 1.5}])
@in_virtual_time
async def test_a_successor_that_waited_long_for_its_turn_is_no_failure(options):
    cluster = Cluster(kind="events")
    cluster.gateway_seconds = 10  # once, as when an API server restarts
    engine = await watching(cluster, **options)
    cluster.gateway_seconds = math.inf
    writing = asyncio.create_task(keep_writing(cluster, 1))
    await asyncio.sleep(700)
    assert engine.record.failures == []
    writing.cancel()


@in_virtual_time
async def test_a_refused_successor_is_counted_and_its_retry_after_obeyed():
    cluster = Cluster(kind="events")
    engine = await watching(cluster)
    cluster.write_others(5)
    refusal = Refusal(FailureType.THROTTLED, retry_after=30)
    cluster.fault = lambda request: refusal if request.verb == "watch" else None
    while len(cluster.seen("watch")) < 2:
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.1)
    cluster.fault = lambda request: None
    cluster.write("a")  # so the successor would not have taken over
    await asyncio.sleep(40)
    _, refused, resumed = cluster.seen("watch")
    assert resumed.time >= refused.time + 30
    assert len(engine.record.failures) == 1


@in_virtual_time
async def test_a_watch_that_did_not_end_cleanly_covers_nothing():
    cluster = Cluster(kind="events")
    engine = await watching(cluster)
    cluster.kill_watches()
    cluster.write("unseen")
    cluster.write_others(5)
    await within(61, is_right(engine, cluster))
    assert engine.record.lists == ["initial"]


@pytest.mark.parametrize(("writes", "lists"), [(100, []), (15_000, ["expired"])])
@in_virtual_time
async def test_a_spawn_gets_its_events_after_a_dead_connection(writes, lists):
    cluster = Cluster(kind="events")
    engine = await watching(cluster)
    cluster.kill_watches()
    cluster.write_others(writes)
    with engine.priority():
        cluster.write("scheduled")
        await within(2.2, is_right(engine, cluster))
    assert engine.record.lists == ["initial", *lists]
    assert cluster.replayed <= 101


@in_virtual_time
async def test_a_spawn_keeps_a_watch_that_delivers():
    cluster = Cluster(kind="events")
    engine = await watching(cluster)
    with engine.priority():
        cluster.write("scheduled")
        await asyncio.sleep(30)
    assert len(cluster.seen("watch")) == 1


@in_virtual_time
async def test_a_slow_count_is_seldom_repeated_and_leaves_the_cache_fresh():
    def is_count(request):
        return request.verb == "probe" and "fieldSelector" not in request.params

    cluster = Cluster()
    cluster.write("a")
    engine = await watching(cluster)
    cluster.fault = lambda request: HANG if is_count(request) else None
    for _ in range(600):
        await asyncio.sleep(1)
        assert engine.status.is_fresh
    assert 1 <= sum(map(is_count, cluster.requests)) <= 4


class OneLaggingNamespace(Cluster):
    lags_until = 0

    async def _watch(self, namespace, request):
        async for frame in super()._watch(namespace, request):
            if namespace == "ns0" and b"BOOKMARK" not in frame:
                await asyncio.sleep(max(0, self.lags_until - now()))
            yield frame


@in_virtual_time
async def test_one_lagging_watch_does_not_relist_the_other_namespaces():
    cluster = OneLaggingNamespace()
    cluster.write("a", namespace="ns0")
    engines = [cluster.engine(f"ns{i}") for i in range(20)]
    await asyncio.sleep(30)
    await asyncio.sleep(cluster.watches[0].time + 49 - now())  # just before the watch ends
    cluster.lags_until = now() + 8
    cluster.write("a", namespace="ns0")
    await asyncio.sleep(60)
    assert [len(engine.record.lists) for engine in engines[1:]] == [1] * 19


@in_virtual_time
async def test_replay_stays_bounded_when_readings_come_too_late_to_move_the_cursor():
    cluster = Cluster(kind="events")
    await watching(cluster)
    cluster.fault = lambda request: 1.2 if request.verb == "probe" else None
    writing = asyncio.create_task(keep_writing(cluster, 100))
    await asyncio.sleep(300)
    writing.cancel()
    assert cluster.replayed < len(cluster.writes) / 10


@pytest.mark.parametrize("fault", [HANG, Refusal(FailureType.THROTTLED)], ids=["hang", "429"])
@in_virtual_time
async def test_probes_that_fail_do_not_stop_the_watch(fault):
    cluster = Cluster()
    engine = await watching(cluster)
    cluster.fault = lambda request: fault if request.verb == "probe" else None
    await within(70, lambda: engine.record.stalls)
    cluster.write("a")
    await within(6, lambda: is_right(engine, cluster)() and engine.status.is_fresh)


@in_virtual_time
async def test_a_field_that_the_json_leaves_out_evicts_nothing():
    cluster = Cluster()
    cluster.write("a")
    engine = await watching(cluster, fields={"spec.hostNetwork": "false"})
    await engine.confirm("ns/a")
    await asyncio.sleep(300)
    assert (list(engine.objects), engine.record.lists) == (["ns/a"], ["initial"])
