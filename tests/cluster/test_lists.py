"""List strategies, and politeness towards the API server."""

import asyncio
import time

import pytest

from kubespawner_reflector import ResumingEventReflector, ResumingPodReflector
from kubespawner_reflector.watch import lists, session
from sandbox import objects
from sandbox.faults import Respond, Rewrite, Stall, StripHeader

from .helpers import LISTS, add_pod, counter, logged, until

KINDS = {"pods": ResumingPodReflector, "events": ResumingEventReflector}


@pytest.mark.slow
@pytest.mark.parametrize(
    "version",
    [pytest.param(v, marks=pytest.mark.own_plane(kubernetes=v)) for v in ("1.29", "1.34")],
)
async def test_every_strategy_on_old_and_new_kubernetes(
    start_reflector, proxy, cluster, namespace, version
):
    for i in range(5):
        cluster.create(objects.event(add_pod(cluster, namespace, f"p{i}"), "message"))
    requests = {}
    for kind, cls in KINDS.items():
        for strategy in ("cache", "paged", "stream", "auto"):
            proxy.clear()
            reflector = await start_reflector(cls, list_strategy=strategy, page_size=2)
            assert len(reflector.resources) == 5
            requests[kind, strategy] = [request.verb for request in proxy.seen(LISTS)]

    for kind, fallback in (("pods", ["list"]), ("events", ["list"] * 3)):
        assert requests[kind, "cache"] == ["list"]
        assert requests[kind, "paged"] == ["list"] * 3
        # A refusal is remembered. Whether 1.34 streams pods depends on its etcd.
        outcome = (requests[kind, "stream"], requests[kind, "auto"])
        streamed, refused = (["stream"], ["stream"]), (["stream", *fallback], fallback)
        expected = {"pods": [streamed, refused], "events": [streamed]}[kind]
        assert outcome in ([refused] if version == "1.29" else expected)


NO_MARKER = Rewrite({"sendInitialEvents": "false"})


@pytest.mark.parametrize("fault", [NO_MARKER, Respond(200, b""), Respond(422)], ids=str)
async def test_a_stream_without_an_end_falls_back(
    start_reflector, proxy, cluster, namespace, caplog, fault
):
    cluster.create(objects.event(objects.pod(namespace, "pod"), "message"))
    proxy.inject(fault, verb="stream")
    for _ in range(2):
        reflector = await start_reflector(
            ResumingEventReflector, list_strategy="stream", request_timeout=1
        )
        assert len(reflector.resources) == 1
    assert [request.verb for request in proxy.seen(LISTS)] == ["stream", "list", "list"]
    assert len(logged(caplog)) == len(logged(caplog, "falls back to 'paged'")) == 1


async def test_a_trickle_of_new_objects_does_not_keep_such_a_stream_alive(
    make_reflector, proxy, cluster, namespace
):
    proxy.inject(NO_MARKER, verb="stream")
    reflector = make_reflector(ResumingEventReflector, list_strategy="auto", request_timeout=1)
    starting = asyncio.create_task(reflector.start())
    for _ in range(50):
        cluster.create(objects.event(objects.pod(namespace, "pod"), "message"))
        if (await asyncio.wait([starting], timeout=0.2))[0]:
            break
    assert starting.done()


async def test_lists_in_flight_are_bounded_and_a_waiting_user_goes_first(make_reflector, proxy):
    stall = proxy.inject(Stall(), verb=LISTS, times=lists.LISTS_IN_FLIGHT)
    reflectors = [make_reflector(namespace=f"queued-{i}") for i in range(30)]
    starting = asyncio.gather(*(reflector.start() for reflector in reflectors))
    await until(lambda: sum(r.status == 200 for r in proxy.seen(LISTS)) == stall.times)
    await make_reflector(ResumingEventReflector).start()  # another kind is not held up
    assert len(proxy.seen(LISTS, "pods")) == lists.LISTS_IN_FLIGHT

    waiting = asyncio.create_task(reflectors[-1].wait_for("queued-29/pod", lambda pod: not pod))
    await asyncio.sleep(0)
    proxy.release_watches()
    await asyncio.gather(starting, waiting)
    second_round = proxy.seen(LISTS, "pods")[stall.times : 3 * stall.times]
    assert "queued-29" in [request.namespace for request in second_round]


async def test_a_reflector_that_is_not_running_limits_nobody(make_reflector, start_reflector):
    make_reflector(qps=0.01)
    held_back = counter("throttled_seconds_total", kind="pods", by="budget")
    await start_reflector()
    assert held_back() < 1


@pytest.mark.parametrize(
    ("options", "server_throttles", "is_limited"),
    [
        ({}, True, False),
        ({}, False, True),
        ({"qps": 10, "burst": 2}, True, True),
        ({"qps": 0}, False, False),
    ],
)
async def test_the_request_budget(
    make_reflector, proxy, monkeypatch, options, server_throttles, is_limited
):
    monkeypatch.setattr(session, "AUTO_QPS", 10)
    monkeypatch.setattr(session, "AUTO_BURST", 2)
    if not server_throttles:
        proxy.inject(StripHeader("X-Kubernetes-PF"))
    pods, events = (make_reflector(cls, **options) for cls in KINDS.values())
    began = time.monotonic()
    await pods.start()
    await events.start()
    held_back = counter("throttled_seconds_total", kind="pods", by="budget")
    await asyncio.gather(*(pods.engine.confirm(f"{pods.namespace}/p{i}") for i in range(8)))

    assert (held_back() > 0.5) is is_limited
    if is_limited:
        assert len(proxy.requests) <= 2 + 1 + 10 * (time.monotonic() - began)
