"""How deaths are pushed. What the Hub makes of each real case is in test_replays.py."""

import asyncio
import threading

from kubespawner_reflector.hub.server.monitor import POLLS_AT_ONCE
from sandbox import objects
from sandbox.faults import DelayResponse
from sandbox.kubelet import set_failed

from .helpers import counter, key_of, logged, polled_as_running, run_pod, until


async def adopt(spawner, cluster, on_death):
    """As the Hub does with a running server when it starts."""
    pod = run_pod(cluster, spawner)
    await polled_as_running(spawner)
    spawner.add_poll_callback(on_death, spawner)
    return pod


async def test_a_crowd_of_deaths_takes_turns_and_asks_nothing(
    make_spawner, proxy, cluster, namespace, monkeypatch
):
    monkeypatch.setattr("kubespawner_reflector.hub.server.monitor.LONGEST_TURN", 60)
    told, under_way, release = [], [], asyncio.Event()

    async def on_death(spawner):
        under_way.append(spawner)
        await release.wait()
        told.append([await spawner.poll(), await spawner.poll()])  # as the Hub does

    spawners = [make_spawner(f"user{number}") for number in range(40)]
    for spawner in spawners:
        await adopt(spawner, cluster, on_death)
    deaths = counter("server_deaths_total", reason="deleted")
    cluster.delete(f"/api/v1/namespaces/{namespace}/pods", gracePeriodSeconds=0)
    await until(lambda: not spawner.pod_reflector.pods and len(under_way) >= POLLS_AT_ONCE)
    assert len(under_way) == POLLS_AT_ONCE
    release.set()
    await until(lambda: len(told) == 40 and deaths() >= 40)  # reports follow the poll
    assert told == [[1, 1]] * 40
    assert deaths() == 40
    assert proxy.seen(("get", "delete")) == []


async def test_a_burst_of_changes_is_one_death(make_spawner, proxy, cluster, caplog):
    spawner, told = make_spawner(), []
    pod = await adopt(spawner, cluster, told.append)
    held = proxy.inject(DelayResponse(answer := threading.Event()), verb="get", times=1)
    set_failed(cluster, pod, "Evicted", "No disk")
    await until(lambda: held.hits)
    cluster.patch(objects.object_path(pod), {"metadata": {"labels": {"a": "b"}}})
    await spawner.pod_reflector.wait_for(key_of(pod), lambda p: "a" in p["metadata"]["labels"])
    answer.set()
    await until(lambda: told and logged(caplog, "died"))
    assert len(proxy.seen("delete")) == len(logged(caplog, "died (evicted): Evicted: No disk")) == 1


async def test_a_namespace_with_a_running_server_stays_watched(make_spawner, cluster):
    options = {"watch_scope": "namespace", "idle_seconds": 0.3}
    busy, idle = (make_spawner(n, enable_user_namespaces=True, reflector=options) for n in "ab")
    cluster.create_namespace(busy.namespace)
    pod = await adopt(busy, cluster, (told := []).append)
    await idle.poll()
    await until(lambda: not idle.pod_reflector)
    cluster.remove(pod)
    await until(lambda: told)
