"""When the engine lists, watches and retries, with default timings in virtual time."""

import asyncio
from collections import Counter
from itertools import pairwise

import pytest

from kubespawner_reflector.watch import Backoff, probes
from kubespawner_reflector.watch import FailureType as T
from kubespawner_reflector.watch.policy import Strategy
from kubespawner_reflector.watch.waiting import now

from .samples import frame, obj
from .simulation import HANG, LISTS, Cluster, Refusal, in_virtual_time, watching, within

AUTO, CACHE, PAGED, STREAM = Strategy


def fail_next(cluster, verbs, *faults):
    """Each fault is for one more request with one of these verbs."""
    left = list(faults)
    cluster.fault = lambda request: left.pop(0) if left and request.verb in verbs else None


def shape(request):
    """How a list was asked for: its strategy, and the oldest version that it accepts."""
    strategy = PAGED if "limit" in request.params else CACHE
    return STREAM if request.verb == "stream" else strategy, request.params.get("resourceVersion")


def gaps(requests):
    return [after.time - before.time for before, after in pairwise(requests)]


@pytest.mark.parametrize(
    ("fault", "end", "after_one", "after_three"),
    [
        (b"", "closed", None, "cursor_failing"),
        (frame("ERROR", {"code": 410}), "expired", "expired", "expired"),
        (Refusal(T.TOO_LARGE), "error", "version_too_large", "version_too_large"),
        (frame("ERROR", {"code": 500}), "error", None, "cursor_failing"),
        (Refusal(T.INTERNAL), "error", None, "cursor_failing"),
        (b"garbage\n", "error", None, "cursor_failing"),
        (frame("ERROR", {"code": 429}), "error", None, None),
        (Refusal(T.UNAVAILABLE), "error", None, None),
        (Refusal(T.CONNECTION), "error", None, None),
        (Refusal(T.FORBIDDEN), "error", None, None),
        (Refusal(T.UNAUTHORIZED), "error", None, None),
        (HANG, "error", None, None),
    ],
)
@in_virtual_time
async def test_which_failed_watches_cause_a_list(fault, end, after_one, after_three):
    for times, expected in ((1, after_one), (3, after_three)):
        cluster = Cluster()
        fail_next(cluster, ["watch"], *[fault] * times)
        engine = cluster.engine()
        await asyncio.sleep(300)
        assert engine.record.ends[: times + 1] == [end] * times + ["timeout"]
        assert set(engine.record.lists[1:]) == ({expected} if expected else set())
        assert engine.status.is_fresh


@in_virtual_time
async def test_a_cursor_that_moves_is_not_blamed():
    cluster = Cluster()
    engine = await watching(cluster)
    cluster.write_others(50)
    error = frame("ERROR", {"code": 500})
    fail_next(
        cluster, ["watch"], *(frame("BOOKMARK", obj(version=v)) + error for v in range(8, 20))
    )
    cluster.cut_watches()
    await within(200, lambda: len(cluster.seen("watch")) == 14)
    assert cluster.seen("watch")[-1].params["resourceVersion"] == "19"
    assert engine.record.lists == ["initial"]


@pytest.mark.parametrize(
    ("strategy", "first", "after_expiry", "consistent"),
    [
        (AUTO, (STREAM, None), (STREAM, "1"), PAGED),
        (STREAM, (STREAM, None), (STREAM, "1"), PAGED),
        (CACHE, (CACHE, None), (CACHE, "1"), CACHE),
        (PAGED, (PAGED, None), (PAGED, None), PAGED),
    ],
)
@in_virtual_time
async def test_what_each_list_asks_for(strategy, first, after_expiry, consistent):
    cluster = Cluster()
    fail_next(cluster, ["watch"], Refusal(T.EXPIRED))
    await (await watching(cluster, strategy=strategy)).relist()
    assert list(map(shape, cluster.seen(*LISTS))) == [first, after_expiry, (consistent, None)]


@pytest.mark.parametrize(
    ("fault", "falls_back", "is_remembered"),
    [
        (Refusal(T.REJECTED), True, True),
        (Refusal(T.INTERNAL, in_body=True), True, True),
        (Refusal(T.TIMEOUT, in_body=True), True, True),
        (Refusal(T.TOO_LARGE, in_body=True), True, True),
        (Refusal(T.FORBIDDEN), True, False),
        (Refusal(T.TIMEOUT), True, False),
        (Refusal(T.UNAVAILABLE), False, False),
        (Refusal(T.THROTTLED, in_body=True), False, False),
    ],
)
@in_virtual_time
async def test_when_streaming_is_given_up(fault, falls_back, is_remembered):
    cluster = Cluster()
    fail_next(cluster, ["stream"], fault)
    await watching(cluster)
    await watching(cluster, namespace="other")
    _, retried, next_reflector = (shape(request)[0] for request in cluster.seen(*LISTS))
    assert retried is (CACHE if falls_back else STREAM)
    assert next_reflector is (CACHE if is_remembered else STREAM)


@in_virtual_time
async def test_a_version_that_is_too_large_is_dropped():
    cluster = Cluster()
    engine = await watching(cluster, strategy=CACHE)
    fail_next(cluster, ["watch", "list"], Refusal(T.EXPIRED), Refusal(T.TOO_LARGE))
    cluster.cut_watches()
    await asyncio.sleep(10)
    assert list(map(shape, cluster.seen("list")))[1:] == [(CACHE, "1"), (CACHE, None)]
    assert engine.record.lists == ["initial", "version_too_large"]


@in_virtual_time
async def test_pages_that_keep_expiring_become_one_reply():
    cluster = Cluster()
    cluster.fault = lambda request: Refusal(T.EXPIRED) if "limit" in request.params else None
    await watching(cluster, strategy=PAGED)
    assert [shape(request)[0] for request in cluster.seen("list")] == [PAGED, PAGED, CACHE]


@pytest.mark.parametrize(("audit_seconds", "audits"), [(0, [0]), (100, [8, 9, 10, 11, 12])])
@in_virtual_time
async def test_audits_can_be_off_and_do_not_wait_for_a_long_watch(audit_seconds, audits):
    engine = await watching(Cluster(), audit_seconds=audit_seconds, watch_seconds=9999)
    await asyncio.sleep(1000)
    assert engine.record.lists.count("audit") in audits


@pytest.mark.parametrize(("fault", "seconds"), [(8, 16), (HANG, 34)], ids=["is slow", "fails"])
@in_virtual_time
async def test_we_watch_while_the_server_rests_from_a_list(fault, seconds):
    cluster = Cluster()
    engine = await watching(cluster, request_timeout=8.5)
    fail_next(cluster, ["list"], fault)
    for _ in range(2):
        engine.run_beside(engine.relist())
        await asyncio.sleep(1)
    await asyncio.sleep(10)
    assert cluster.watches
    await asyncio.sleep(30)
    (gap,) = gaps(cluster.seen("list"))
    assert seconds <= gap <= seconds + 3


@in_virtual_time
async def test_failing_lists_slow_down_even_while_a_user_waits():
    cluster = Cluster()
    cluster.fault = lambda request: Refusal(T.UNAVAILABLE)
    with cluster.engine().priority():
        await asyncio.sleep(60)
    assert 2.5 <= gaps(cluster.requests)[-1] <= 5.1


@in_virtual_time
async def test_watches_that_close_quickly_are_not_reopened_at_full_speed():
    cluster = Cluster()
    cluster.gateway_seconds = 0.5
    with cluster.engine().priority():
        await asyncio.sleep(20)
    assert min(gaps(cluster.seen("watch"))) >= 1


@pytest.mark.parametrize("seconds", [0.2, 1, 10, 55, 300, 86400])
@in_virtual_time
async def test_a_watch_that_outlives_its_time_is_dead(seconds):
    cluster = Cluster()
    engine = cluster.engine(watch_seconds=seconds, audit_seconds=0)
    await engine.until(lambda status: status.has_watched)
    cluster.kill_watches()
    await engine.until(lambda status: engine.record.ends)
    watch = cluster.seen("watch")[0]
    lifetime = int(watch.params["timeoutSeconds"])
    assert 0.9 * seconds <= lifetime <= max(seconds, 1)
    assert 2 <= now() - watch.time - lifetime <= 5.1
    assert engine.record.ends == ["silent"]


@pytest.mark.parametrize("seed", range(5))
@in_virtual_time
async def test_retries_never_end_and_a_waiting_user_skips_all_but_retry_after(seed):
    cluster = Cluster(seed)
    engine = await watching(cluster, audit_seconds=0)
    cluster.fault = lambda request: Refusal(T.UNAVAILABLE)
    cluster.cut_watches()
    cluster.requests.clear()
    await asyncio.sleep(3000)
    assert 7.5 <= gaps(cluster.seen("watch"))[-1] <= max(gaps(cluster.seen("watch"))) <= 15.1
    with engine.priority():
        cluster.requests.clear()
        await asyncio.sleep(100)
        assert max(gaps(cluster.requests)) <= 1.1
        cluster.fault = lambda request: Refusal(T.THROTTLED, retry_after=40)
        await asyncio.sleep(100)
        assert gaps(cluster.requests)[-1] >= 40


@in_virtual_time
async def test_a_thousand_reflectors_spread_their_retries():
    cluster = Cluster()
    engines = [cluster.engine(f"ns{i}") for i in range(1000)]
    await within(30, lambda: len(cluster.watches) == len(engines))
    await asyncio.sleep(1)
    cluster.requests.clear()
    cluster.cut_watches()
    await asyncio.sleep(11)
    per_second = Counter(int(request.time) for request in cluster.seen("watch"))
    assert per_second.total() == len(engines)
    assert max(per_second.values()) < 150


@in_virtual_time
async def test_freshness():
    cluster = Cluster()
    cluster.fault = lambda request: 3 if request.verb in LISTS else None
    engine = cluster.engine()
    await asyncio.sleep(2)
    assert engine.status.stale_seconds == pytest.approx(2)
    await engine.until(lambda status: status.is_fresh)
    assert not await engine.until(lambda status: not status.is_fresh, timeout=200)

    # A watch that opens and then fails at once ends no outage.
    fail_next(cluster, ["watch"], *[frame("ERROR", {"code": 429})] * 100)
    cluster.cut_watches()
    await asyncio.sleep(20)
    assert engine.status.stale_seconds == pytest.approx(20, abs=1)


def test_backoff_resets_only_after_two_quiet_minutes():
    backoff = Backoff(1, 16)
    assert all(c / 2 <= backoff.next_delay(0) <= c for c in (1, 2, 4, 8, 16, 16))
    assert backoff.next_delay(100) >= 8
    assert backoff.next_delay(240) <= 1


@pytest.mark.parametrize(("are_timestamps", "lists"), [(False, ["expired"]), (True, [])])
@in_virtual_time
async def test_a_gap_between_timestamps_is_no_count_of_writes(are_timestamps, lists, monkeypatch):
    if are_timestamps:
        monkeypatch.setattr(probes, "SMALLEST_TIMESTAMP", 1000)
    cluster = Cluster(kind="events")
    engine = await watching(cluster)
    cluster.write_others(5000)
    cluster.cut_watches()
    await asyncio.sleep(10)
    assert engine.record.lists == ["initial", *lists]
