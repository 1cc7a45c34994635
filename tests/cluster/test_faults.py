"""The reflector outlives whatever the control plane and the network do."""

import asyncio
import datetime
import json
import logging
import os
import resource

import psutil
import pytest
from kubernetes_asyncio.config import incluster_config

from kubespawner_reflector import ReflectorError, ResumingEventReflector
from sandbox import objects
from sandbox.faults import CloseAfter, CutAfter, Hang, Prepend, Refuse, Respond

from .helpers import LISTS, add_pod, caught_up, counter, logged, read_rights, until, watching


def frame(type, obj):
    return json.dumps({"type": type, "object": obj}).encode() + b"\n"


async def test_a_long_outage_takes_one_warning_and_no_relist(
    start_reflector, proxy, cluster, namespace, caplog
):
    add_pod(cluster, namespace, "before")
    reflector = await start_reflector(backoff_max_seconds=0.05)
    events = await start_reflector(ResumingEventReflector)
    errors = counter("errors_total", kind="pods", status="503")
    proxy.clear()
    with proxy.outage():
        add_pod(cluster, namespace, "during")
        await until(lambda: errors() > 20)  # stock gives up at the ninth
        assert list(reflector.pods) == [f"{namespace}/before"]
        assert not reflector.is_fresh
        assert reflector.stale_seconds > 0
    await caught_up(reflector, cluster, namespace)
    await until(lambda: reflector.is_fresh and events.is_fresh)

    assert proxy.seen(LISTS, "pods") == []
    warning, recovery = logged(caplog, level=logging.INFO)
    assert "HTTP 503" in warning
    assert "fresh again" in recovery
    assert not any(record.exc_info for record in caplog.records)


async def test_quiet_events_are_fresh_again_after_one_failed_probe(
    start_reflector, proxy, monkeypatch
):
    monkeypatch.setattr("kubespawner_reflector.watch.loop.DOUBTED_WATCH_SECONDS", 2)
    events = await start_reflector(ResumingEventReflector)
    refused = proxy.inject(Respond(503), verb="probe", times=1)
    proxy.cut_watches()
    await until(lambda: refused.hits and not events.is_fresh)
    await until(lambda: events.is_fresh, timeout=12)


async def test_someone_waiting_cuts_the_backoff_short(start_reflector, proxy, cluster, namespace):
    reflector = await start_reflector(backoff_initial_seconds=0.01, backoff_max_seconds=9999)
    for _ in range(20):
        reflector.engine._loop._backoff.next_delay(asyncio.get_running_loop().time())
    with proxy.outage() as outage:
        await until(lambda: outage.hits)
        add_pod(cluster, namespace, "pod")
    assert await reflector.wait_for(f"{namespace}/pod", bool, timeout=20)


async def test_retry_after_is_obeyed_even_while_someone_waits(start_reflector, proxy, namespace):
    reflector = await start_reflector(check_seconds=0.05)
    held_back = counter("throttled_seconds_total", kind="pods", by="server")
    verbs = ("watch", "get")
    fault = Respond(429, "Too many requests", {"Retry-After": "1"})
    throttle = proxy.inject(fault, verb=verbs, times=2)
    proxy.clear()
    proxy.cut_watches()
    await until(held_back)
    waiting = asyncio.create_task(reflector.wait_for(f"{namespace}/never", bool))
    await until(lambda: throttle.hits == 2 and reflector.is_fresh)
    waiting.cancel()

    requests = proxy.seen(verbs)
    first, second = (
        [request for request in requests if 0 < request.time - refused.time < 1]
        for refused in requests
        if refused.status == 429
    )
    assert first == []
    assert len(second) <= 1  # a watch and a GET may have left together when the first pause ended
    assert proxy.seen(LISTS) == []


async def test_a_gateway_that_closes_watches_causes_no_relist(
    start_reflector, proxy, cluster, namespace, caplog
):
    proxy.inject(CloseAfter(0.6), verb="watch")
    reflector = await start_reflector()
    proxy.clear()
    await until(lambda: len(proxy.seen("watch")) > 3)
    add_pod(cluster, namespace, "pod")
    await caught_up(reflector, cluster, namespace)
    assert proxy.seen(LISTS) == []
    assert logged(caplog) == []


async def test_a_silent_watch_is_found_by_its_deadline(start_reflector, proxy, cluster, namespace):
    silent = counter("watch_restarts_total", kind="pods", reason="silent")
    reflector = await start_reflector(timeout_seconds=1)
    proxy.stall_watches()
    add_pod(cluster, namespace, "pod")
    await caught_up(reflector, cluster, namespace)
    assert silent() == 1


STATUS_500 = {"kind": "Status", "code": 500, "message": "etcd event received with PrevKv=nil"}
SECRET = {"kind": "Secret", "metadata": {"name": "hunter2", "resourceVersion": "1"}}
BAD_ANSWERS = {
    "hang": Hang(),
    "reset": Refuse(),
    "cut": CutAfter(300),
    "html-502": Respond(502, b"<html>Bearer hunter2 \xff</html>"),
    "html-200": Respond(200, "<html>hunter2</html>\n"),
    "empty-200": Respond(200, b""),
    "json-200": Respond(200, {}),
    "false-gzip": Respond(200, b"hunter2", {"Content-Encoding": "gzip"}),
    "bad-retry-after": Respond(429, b"", {"Retry-After": "soon"}),
    "binary": Prepend(b"\x00\xff hunter2\n"),
    "unknown-type": Prepend(frame("RENAMED", {})),
    "other-kind": Prepend(frame("ADDED", SECRET)),
    "odd-error": Prepend(frame("ERROR", "hunter2")),
}


@pytest.mark.parametrize("fault", BAD_ANSWERS.values(), ids=BAD_ANSWERS)
async def test_bad_answers_to_lists_and_watches(
    make_reflector, proxy, cluster, namespace, caplog, fault
):
    add_pod(cluster, namespace, "listed")
    reflector = make_reflector(request_timeout=0.5)
    rules = [proxy.inject(fault, verb=LISTS, times=2)]
    await reflector.start()
    assert list(reflector.pods) == [f"{namespace}/listed"]

    await watching(reflector)
    proxy.clear()
    proxy.stall_watches()
    add_pod(cluster, namespace, "watched")
    rules.append(proxy.inject(fault, verb="watch", times=2))
    proxy.cut_watches()
    await caught_up(reflector, cluster, namespace)
    assert [rule.hits for rule in rules] == [2, 2]
    assert proxy.seen(LISTS) == []
    assert "hunter2" not in caplog.text
    assert logged(caplog, level=logging.ERROR) == []


@pytest.mark.parametrize(
    "fault", [Respond(200, frame("ERROR", STATUS_500)), Respond(200, b""), Respond(500)]
)
async def test_a_cursor_that_never_works_again(start_reflector, proxy, cluster, namespace, fault):
    reflector = await start_reflector()
    relists = counter("lists_total", kind="pods", reason="cursor_failing")
    cursor = reflector.engine._loop.cursor
    proxy.inject(fault, verb="watch", where=lambda r: r.params["resourceVersion"] == cursor)
    proxy.stall_watches()
    add_pod(cluster, namespace, "pod")
    proxy.cut_watches()
    await caught_up(reflector, cluster, namespace)
    assert await until(relists) == 1


async def test_an_expired_continue_token_restarts_the_list(
    start_reflector, proxy, cluster, namespace
):
    for name in "abc":
        add_pod(cluster, namespace, name)
    offer = {"kind": "Status", "code": 410, "metadata": {"continue": "inconsistent"}}
    proxy.inject(Respond(410, offer), where=lambda request: "continue" in request.params, times=1)
    reflector = await start_reflector(list_strategy="paged", page_size=2)
    assert ["continue" in r.params for r in proxy.seen("list")] == [False, True, False, True]
    assert len(reflector.pods) == 3


async def test_objects_larger_than_a_line_buffer(start_reflector, cluster, namespace):
    def add_huge(name):
        pod = objects.pod(namespace, name)
        # The server escapes each of these as six bytes.
        pod["spec"]["containers"][0]["args"] = ["<" * 1_000_000]
        cluster.create(pod)

    add_huge("listed")
    reflector = await start_reflector()
    add_huge("watched")
    await until(lambda: len(reflector.pods) == 2)
    for pod in reflector.pods.values():
        assert pod["spec"]["containers"][0]["args"] == ["<" * 1_000_000]


async def test_a_rotated_token_is_picked_up(
    make_reflector, plane, proxy, cluster, namespace, tmp_path, monkeypatch
):
    monkeypatch.setattr(incluster_config, "TOKEN_REFRESH_PERIOD", datetime.timedelta(0))
    token_file = tmp_path / "token"
    token_file.write_text(plane.token)
    address = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}
    loader = incluster_config.InClusterConfigLoader(token_file, plane.ca_file, environ=address)
    loader._load_config()
    loader.host = proxy.url
    monkeypatch.setattr(loader, "_load_config", lambda: None)
    loader.load_and_set()
    reflector = make_reflector()
    await reflector.start()
    await watching(reflector)

    expired = proxy.inject(Respond(401), where=lambda r: plane.token in r.headers["Authorization"])
    proxy.cut_watches()
    await until(lambda: expired.hits)
    failures = reflector.engine.status.failure_count
    token_file.write_text("")  # as if caught in mid-write
    await until(lambda: reflector.engine.status.failure_count > failures + 1)
    cluster.grant(namespace, "hub", read_rights("pods"), namespace)
    token_file.write_text(cluster.service_account_token(namespace, "hub"))
    add_pod(cluster, namespace, "pod")
    await caught_up(reflector, cluster, namespace)


async def test_rights_revoked_and_restored(
    connect, start_reflector, proxy, cluster, namespace, caplog
):
    binding = cluster.grant(namespace, "hub", read_rights("pods"), namespace)
    await connect(cluster.service_account_token(namespace, "hub"))
    reflector = await start_reflector()
    proxy.clear()
    cluster.revoke(binding)
    proxy.cut_watches()
    add_pod(cluster, namespace, "pod")
    await until(lambda: logged(caplog, f"Cannot watch pods in namespace {namespace}"))
    cluster.grant(namespace, "hub", read_rights("pods"), namespace)
    await caught_up(reflector, cluster, namespace)
    assert proxy.seen(LISTS) == []


async def test_start_raises_when_refused(make_reflector):
    with pytest.raises(ReflectorError, match="field label not supported"):
        await make_reflector(fields={"spec.colour": "red"}).start()


async def test_running_out_of_descriptors_is_named(make_reflector, caplog):
    reflector = make_reflector()
    reflector.engine._source.session.transport._connect()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        starting = asyncio.create_task(reflector.start())
        await until(lambda: logged(caplog, "run out of file descriptors"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    await starting
    assert logged(caplog, "ulimit -n")


@pytest.mark.parametrize("ending", ["cancel all tasks", "stop reflectors"])
async def test_nothing_is_left_behind(make_spawner, proxy, ending):
    def connections():
        return [
            connection
            for connection in psutil.Process(os.getpid()).net_connections()
            if connection.raddr and proxy.url.endswith(f":{connection.raddr.port}")
        ]

    spawner = make_spawner(reflector={"request_timeout": 600})
    before = asyncio.all_tasks()
    await watching(await spawner._start_watching_events())
    pods = await spawner._start_watching_pods()
    await asyncio.gather(*(pods.engine.confirm(f"ns/{i}") for i in range(6)))  # fills the pool
    hang = proxy.inject(Hang(), verb="get")
    poll = asyncio.create_task(spawner.poll())
    await until(lambda: hang.hits)
    assert connections()

    if ending == "stop reflectors":
        await spawner._stop_all_reflectors()
        assert await poll is None
    else:  # as JupyterHub does
        for task in (tasks := asyncio.all_tasks() - before):
            task.cancel()
        await asyncio.wait(tasks)
    assert asyncio.all_tasks() <= before
    assert spawner.reflectors == {}
    await until(lambda: not connections())
