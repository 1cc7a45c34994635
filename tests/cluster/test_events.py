"""What users see on the progress page."""

import asyncio
import json

import pytest

from kubespawner_reflector import ResumingEventReflector
from sandbox import objects
from sandbox.kubelet import set_running

from .helpers import add_pod, begin_spawn, logged, until

NO_TIMES = {"firstTimestamp": None, "lastTimestamp": None}


def messages(events):
    return [event["message"] for event in events]


def post(cluster, pod, message, **options):
    return cluster.create(objects.event(pod, message, **options))


def record_decodes(reflector, monkeypatch):
    view, decoded = reflector.resources, []
    decode = view._decode
    monkeypatch.setattr(view, "_decode", lambda entry: decoded.append(entry) or decode(entry))
    return decoded


def without_uid(pod):
    return {"metadata": {key: pod["metadata"][key] for key in ("namespace", "name")}}


class Progress:
    """Reads the progress stream as the Hub does, from before `start()` is called."""

    def __init__(self, spawner):
        self.events = []
        self.task = asyncio.create_task(self._read(spawner))

    async def _read(self, spawner):
        async for step in spawner.progress():
            if "raw_event" in step:
                self.events.append(json.loads(json.dumps(step))["raw_event"])


async def test_users_with_the_same_pod_name_see_only_their_own(make_spawner, cluster):
    options = {"enable_user_namespaces": True, "pod_name_template": "jupyter"}
    spawners = {name: make_spawner(name, **options) for name in ("ada", "bob")}
    for name, spawner in spawners.items():
        cluster.create_namespace(spawner.namespace)
        post(cluster, add_pod(cluster, spawner.namespace, "jupyter"), name)
    for name, spawner in spawners.items():
        await spawner._start_watching_events()
        assert messages(spawner.events) == [name]


async def test_a_read_decodes_only_that_pods_events_in_time_order(
    make_spawner, cluster, namespace, monkeypatch
):
    spawner = make_spawner()
    pod = objects.pod(namespace, spawner.pod_name)
    post(cluster, pod, "second", lastTimestamp="2026-01-01T00:00:02Z")
    post(cluster, pod, "first", lastTimestamp="2026-01-01T00:00:01Z")
    post(cluster, objects.pod(namespace, "other"), "other")
    decoded = record_decodes(await spawner._start_watching_events(), monkeypatch)
    assert messages(spawner.events) == ["first", "second"]
    assert len(decoded) == 2


async def test_a_read_decodes_the_pod_once_for_all_its_events(
    make_spawner, cluster, namespace, monkeypatch
):
    spawner = make_spawner()
    pod = add_pod(cluster, namespace, spawner.pod_name)
    for message in ("first", "second", "third"):
        post(cluster, pod, message)
    await spawner._start_watching_events()
    decoded = record_decodes(await spawner._start_watching_pods(), monkeypatch)
    assert len(spawner.events) == 3
    assert len(decoded) == 1


async def test_a_series_takes_its_place_by_when_it_last_occurred(make_spawner, cluster, namespace):
    spawner = make_spawner()
    pod = objects.pod(namespace, spawner.pod_name)
    series = {"count": 2, "lastObservedTime": "2026-01-01T00:00:03.000000Z"}
    post(cluster, pod, "repeated", lastTimestamp="2026-01-01T00:00:01Z", series=series)
    post(cluster, pod, "once", lastTimestamp="2026-01-01T00:00:02Z")
    await spawner._start_watching_events()
    assert messages(spawner.events) == ["once", "repeated"]


async def test_incomplete_and_repeated_events_show_once(make_spawner, cluster, namespace):
    post(cluster, objects.pod(namespace, "other"), "timeless", **NO_TIMES)
    spawner = make_spawner()
    progress = Progress(spawner)
    starting, pod = await begin_spawn(spawner, cluster)
    repeated = post(cluster, pod, "Pulling")
    post(cluster, pod, None, type=None, reason="Wordless", **NO_TIMES)
    await until(lambda: len(progress.events) == 2)

    later = {"count": 2, "lastTimestamp": "2099-01-01T00:00:00Z"}
    cluster.patch(objects.object_path(repeated), later)
    post(cluster, pod, "Slow clock", lastTimestamp="2001-01-01T00:00:00Z")
    await until(lambda: len(spawner.events) == 3)
    set_running(cluster, pod)
    await asyncio.gather(starting, progress.task)
    assert messages(progress.events) == ["Pulling", "Wordless", "Slow clock"]
    assert len(spawner.event_reflector.events) == 4


async def test_a_respawn_shows_only_its_own_events(make_spawner, cluster, namespace):
    spawner = make_spawner()
    previous = add_pod(cluster, namespace, spawner.pod_name)
    old = [post(cluster, about, "old") for about in (previous, previous, without_uid(previous))]
    cluster.remove(previous)

    for _ in range(2):  # after a Hub restart, and again with the same spawner
        progress = Progress(spawner)
        await spawner._start_watching_events()
        await asyncio.sleep(0)
        starting, pod = await begin_spawn(spawner, cluster)
        post(cluster, previous, "old, but late")
        first = post(cluster, pod, "one")
        post(cluster, without_uid(pod), "two")
        await until(lambda progress=progress: len(progress.events) >= 2)
        cluster.remove(first)
        cluster.remove(old.pop(0))
        post(cluster, pod, "three")
        await until(lambda: "three" in messages(spawner.events))
        set_running(cluster, pod)
        await asyncio.gather(starting, progress.task)
        assert messages(progress.events) == ["one", "two", "three"]
        await spawner.stop()
    assert "old" in messages(spawner.events)


async def test_a_flood_neither_grows_the_cache_nor_pushes_out_a_spawn(
    make_spawner, cluster, namespace, caplog
):
    spawner = make_spawner(reflector={"max_events": 20, "max_events_per_pod": 5})
    starting, pod = await begin_spawn(spawner, cluster)
    post(cluster, pod, "mine")
    for i in range(60):
        post(cluster, objects.pod(namespace, f"other-{i // 2}"), "flood")
    for i in range(8):
        post(cluster, objects.pod(namespace, "noisy"), f"noise {i}")
    reflector = spawner.event_reflector
    await until(lambda: "noise 7" in messages(reflector.events))

    assert len(reflector.resources) <= 20
    assert len(reflector.events_about(namespace, "noisy")) == 5
    assert messages(spawner.events) == ["mine"]
    assert [len(logged(caplog, f"cap of {cap},")) for cap in (20, 5)] == [1, 1]
    set_running(cluster, pod)
    await starting


@pytest.mark.parametrize("timestamp", [None, "2099-01-01T00:00:00Z"])
async def test_events_expire_by_our_own_clock(make_spawner, cluster, namespace, timestamp):
    spawner = make_spawner(reflector={"event_ttl_seconds": 0.5})
    post(cluster, objects.pod(namespace, spawner.pod_name), "old", lastTimestamp=timestamp)
    await spawner._start_watching_events()
    assert messages(spawner.events) == ["old"]
    await until(lambda: spawner.events == [])


@pytest.mark.parametrize("scope", ["cluster", "namespace"])
async def test_a_flood_costs_no_other_namespace_its_events(
    start_reflector, cluster, namespace, new_namespace, scope
):
    noisy, options = new_namespace("noisy"), {"max_events": 20, "watch_scope": scope}
    quiet = loud = await start_reflector(ResumingEventReflector, **options)
    if scope == "namespace":
        loud = await start_reflector(ResumingEventReflector, namespace=noisy, **options)
    post(cluster, objects.pod(namespace, "pod"), "before")
    for i in range(40):
        post(cluster, objects.pod(noisy, f"pod-{i}"), f"flood {i}")
    await until(lambda: "flood 39" in messages(loud.events))
    for message in ("after", "last"):
        post(cluster, objects.pod(namespace, "pod"), message)
    await until(lambda: len(quiet.events_about(namespace, "pod")) == 3)
    assert len({*quiet.resources, *loud.resources}) <= 20
