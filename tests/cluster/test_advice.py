"""What the operator is told."""

import asyncio
import logging
import math

import pytest
from prometheus_client import REGISTRY

from sandbox.faults import Delay, Respond

from .helpers import LISTS, add_pod, counter, logged, until, watching


async def start_watching(make_spawner, **options):
    spawners = [make_spawner(name, reflector=options) for name in "abc"]
    await asyncio.gather(*(spawner.poll() for spawner in spawners))
    await watching(spawners[0].pod_reflector)
    return spawners[0].pod_reflector


async def test_a_small_healthy_hub_gets_one_line(make_spawner, caplog):
    await start_watching(make_spawner, large_cluster_threshold=5000, timeout_seconds=10)
    (line,) = logged(caplog, level=logging.INFO)
    assert "is active. pods: namespace scope, list_strategy=auto, timeout_seconds=10" in line


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["Large cluster: there are 4 pods"]),
        ({"timeout_seconds": 10}, ["Large cluster", "timeout_seconds = 10 reopens each watch 360"]),
        ({"restart_seconds": 10, "muted_advice": ["large_scope"]}, ["restart_seconds = 10"]),
        ({"timeout_seconds": 10, "advice_enabled": "false"}, []),
    ],
)
async def test_the_whole_scope_is_counted(
    make_spawner, cluster, namespace, caplog, options, expected
):
    for i in range(4):
        add_pod(cluster, namespace, f"not-ours-{i}", labels={})
    reflector = await start_watching(make_spawner, large_cluster_threshold=3, **options)
    await reflector.relist()
    await until(lambda: len(logged(caplog)) >= len(expected))
    for warning, text in zip(logged(caplog), expected, strict=True):
        assert text in warning
        assert "muted_advice" in warning


async def test_slow_and_frequent_lists_warn_once_each(make_spawner, proxy, caplog):
    proxy.inject(Delay(0.06), verb="list")
    proxy.inject(Respond(410), verb="watch", times=7)
    await start_watching(make_spawner, slow_list_seconds=0.05, list_strategy="paged")
    assert len(proxy.seen(LISTS)) == 8
    slow, frequent = logged(caplog)
    assert slow.startswith("Slow list: 0 pods")
    assert "were listed 5 times" in frequent


async def test_429s_add_up_over_namespaces_and_warn_once(make_spawner, proxy, caplog):
    for i in range(8):
        throttle = proxy.inject(Respond(429), verb=LISTS, namespace=f"n{i}", times=1)
        await make_spawner(namespace=f"n{i}").poll()
        assert throttle.hits == 1
    assert len(logged(caplog, "answered 429 to 5 requests")) == 1


async def test_gauges_follow_the_cache(make_spawner, proxy, cluster, namespace):
    def gauges():
        names = ("running", "objects", "fresh", "stale_seconds")
        read = REGISTRY.get_sample_value
        return [read(f"jupyterhub_reflector_{name}", {"kind": "pods"}) for name in names]

    received = counter("received_bytes_total", kind="pods")
    reflector = await start_watching(make_spawner)
    add_pod(cluster, namespace, "pod")
    await until(lambda: reflector.pods)
    assert gauges() == [1, 1, 1, 0]
    assert received() > 500
    with proxy.outage():
        await until(lambda: gauges()[2] == 0 and gauges()[3] > 0)
    await reflector.stop()
    assert gauges() == pytest.approx([0, 0, math.nan, math.nan], nan_ok=True)
