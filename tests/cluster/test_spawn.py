"""Starting and stopping react to the pod at once, and heal a cache that is behind."""

import asyncio
import logging
import threading

import pytest
from jupyterhub.utils import maybe_future

from kubespawner_reflector import ReflectorError
from kubespawner_reflector.hub.upstream import waits
from sandbox import objects
from sandbox.faults import DelayResponse, Hang, Respond, Stall
from sandbox.kubelet import bind, set_failed, set_running, set_terminated

from .helpers import (
    LISTS,
    WRITE_RIGHTS,
    add_pod,
    begin_spawn,
    caught_up,
    counter,
    key_for,
    key_of,
    logged,
    polled_as_running,
    read_rights,
    run_pod,
    server_of,
    until,
    watching,
)


@pytest.fixture
def without_sleeps(monkeypatch):
    """Fails the test if KubeSpawner would have gone to sleep."""

    async def first_try(attempt, message, **options):
        result = await maybe_future(attempt())
        assert result or "Failed to delete" in message, f"slept on: {message}"

    monkeypatch.setattr(waits, "_original", first_try)


@pytest.mark.usefixtures("without_sleeps")
async def test_start_and_stop_are_woken_by_the_watch(make_spawner, proxy, cluster):
    spawner = make_spawner(reflector={"check_seconds": 600})
    starting, pod = await begin_spawn(spawner, cluster)
    await until(lambda: spawner.pod_reflector.pods)  # or the poll would rightly ask for the pod
    assert await spawner.poll() is None
    set_running(cluster, bind(cluster, pod), ip="127.0.0.7")
    assert await starting == "http://127.0.0.7:8888"

    stopping = asyncio.create_task(spawner.stop())
    await until(
        lambda: "deletionTimestamp" in spawner.pod_reflector.pods[key_for(spawner)]["metadata"]
    )
    assert not stopping.done()
    cluster.remove(pod)
    await stopping
    assert await spawner.poll() == 1
    assert proxy.seen("get") == []


@pytest.mark.usefixtures("without_sleeps")
@pytest.mark.parametrize("work", ["hook", "service"])
async def test_work_that_follows_creation_is_not_held_up(make_spawner, cluster, namespace, work):
    hooked = []
    hook = (lambda spawner, pod: hooked.append(pod)) if work == "hook" else None
    spawner = make_spawner(after_pod_created_hook=hook, services_enabled=work == "service")
    starting, pod = await begin_spawn(spawner, cluster)
    services = f"/api/v1/namespaces/{namespace}/services"
    (made,) = await until(lambda: hooked or cluster.get(services)["items"])
    assert not starting.done()
    set_running(cluster, pod)
    await starting
    (about,) = [made["metadata"]] if work == "hook" else made["metadata"]["ownerReferences"]
    assert about["uid"] == pod["metadata"]["uid"]


async def test_a_silent_watch_is_reconnected_not_relisted(make_spawner, proxy, kubelet):
    spawners = [make_spawner(f"user{i}", reflector={"check_seconds": 1.5}) for i in range(5)]
    await watching(await spawners[0]._start_watching_pods())
    for action in ("start", "stop"):
        reconnects = counter("watch_restarts_total", kind="pods", reason="behind")
        proxy.stall_watches("pods")
        await asyncio.gather(*(getattr(spawner, action)() for spawner in spawners))
        assert 1 <= reconnects() < len(spawners)  # they share a repair
    assert len(proxy.seen("list", "pods")) == 1


async def test_a_spawn_works_even_if_no_watch_ever_does(make_spawner, proxy, kubelet):
    proxy.inject(Stall(), verb="watch")
    relists = counter("lists_total", kind="pods", reason="behind")
    assert await make_spawner().start()
    await until(relists)  # a GET may end the spawn before the list does


async def test_checks_of_a_slow_pod_are_spaced_and_disturb_nothing(make_spawner, proxy, cluster):
    starting, pod = await begin_spawn(make_spawner(), cluster)
    await until(lambda: len(proxy.seen("get")) == 4)
    set_running(cluster, pod)
    await starting
    first, *_, last = proxy.seen("get")
    assert last.time - first.time >= 3 * 0.3
    assert len(proxy.seen(("list", "watch"), "pods")) == 2


@pytest.mark.slow
@pytest.mark.own_plane
async def test_an_etcd_restore(make_spawner, plane, proxy, cluster, namespace, kubelet):
    spawner, undone = make_spawner("ada"), make_spawner("undone")
    snapshot = plane.snapshot()
    await undone.start()
    for i in range(150):  # puts the cursor far in the restored server's future
        cluster.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": {"n": str(i)}}})
    add_pod(cluster, namespace, "last")
    await caught_up(spawner.pod_reflector, cluster, namespace)
    relists = counter("lists_total", kind="pods", reason="behind")
    with proxy.outage():
        await asyncio.to_thread(plane.restore, snapshot)

    await spawner.start()
    await until(lambda: relists() and spawner.pod_reflector.is_fresh)
    assert list(spawner.pod_reflector.pods) == [key_for(spawner)]
    assert await undone.poll() == 1


async def test_the_previous_pod_is_not_taken_for_the_new_one(make_spawner, proxy, cluster):
    spawner = make_spawner()
    previous = run_pod(cluster, spawner)
    reflector = await spawner._start_watching_pods()
    await reflector.wait_for(key_for(spawner), spawner.is_pod_running)
    await watching(reflector)
    proxy.stall_watches("pods")
    cluster.remove(previous)
    starting, pod = await begin_spawn(spawner, cluster)
    set_running(cluster, pod, ip="127.0.0.8")
    assert await starting == "http://127.0.0.8:8888"


async def test_a_pod_left_behind_is_replaced(make_spawner, cluster, kubelet):
    spawner = make_spawner()
    previous = add_pod(cluster, spawner.namespace, spawner.pod_name)
    await spawner.start()
    assert spawner.pod_id != previous["metadata"]["uid"]


WEBHOOK_DOWN = Respond(500, {"kind": "Status", "message": 'failed calling webhook "a": refused'})


def relabel(cluster, pod):
    cluster.patch(objects.object_path(pod), {"metadata": {"labels": {"component": "other"}}})


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda cluster, pod: cluster.remove(pod), "make way.* Preempted by another pod$"),
        (
            lambda cluster, pod: cluster.delete(objects.object_path(bind(cluster, pod))),
            "make way",
        ),
        (lambda c, pod: set_failed(c, pod, "Evicted", "No disk"), "Details: Evicted: No disk"),
        (relabel, "lost the label component=singleuser-server"),
    ],
    ids=["removed", "terminating", "failed", "relabelled"],
)
async def test_a_lost_pod_fails_the_spawn_and_says_why(make_spawner, cluster, mishap, message):
    spawner = make_spawner(reflector={"check_seconds": 600})
    starting, pod = await begin_spawn(spawner, cluster)
    await until(lambda: spawner.pod_reflector.pods)
    cluster.create(objects.event(pod, "Pulling"))
    cluster.create(objects.event(pod, "Preempted by\nanother pod", reason="Preempted"))
    await until(lambda: len(spawner.events) == 2)
    mishap(cluster, pod)
    with pytest.raises(ReflectorError, match=message):
        await starting


async def test_a_deletion_that_the_watch_missed_fails_the_spawn(make_spawner, proxy, cluster):
    proxy.inject(Stall(), verb="watch")
    starting, pod = await begin_spawn(make_spawner(), cluster)
    cluster.remove(pod)
    with pytest.raises(ReflectorError, match="was deleted"):
        await starting


async def test_start_timeout_still_applies(make_spawner):
    with pytest.raises(asyncio.TimeoutError, match="never given a machine"):
        await make_spawner(start_timeout=1).start()


async def test_a_spawn_outlives_an_outage(make_spawner, proxy, cluster):
    starting, pod = await begin_spawn(make_spawner(), cluster)
    with proxy.outage() as outage:
        set_running(cluster, pod)
        await until(lambda: proxy.seen("get") and outage.hits > 10)
    assert await starting


@pytest.mark.parametrize("fault", [Respond(403), Respond(500), Hang()], ids=str)
async def test_failing_events_never_fail_a_spawn(make_spawner, proxy, kubelet, fault):
    proxy.inject(fault, resource="events")
    spawner = make_spawner(enable_user_namespaces=True)
    starting = spawner.start()
    assert [step async for step in spawner.progress() if "raw_event" in step] == []
    assert await starting


@pytest.mark.parametrize("user_namespaces", [False, True])
@pytest.mark.parametrize(("allowed", "missing"), [(["get"], "list"), (["get", "list"], "watch")])
async def test_a_missing_right_is_named(
    connect, make_spawner, proxy, cluster, namespace, kubelet, user_namespaces, allowed, missing
):
    cluster.grant(namespace, "hub", [*WRITE_RIGHTS, read_rights("pods")[0] | {"verbs": allowed}])
    await connect(cluster.service_account_token(namespace, "hub"))
    spawner = make_spawner(
        enable_user_namespaces=user_namespaces, reflector={"list_strategy": "auto"}
    )
    expected = f"Cannot {missing} pods in namespace {spawner.namespace} .*the verb '{missing}'"
    with pytest.raises(ReflectorError, match=expected):
        await spawner.start()
    assert proxy.seen("create", "pods") == []
    assert await spawner.poll() == 1

    cluster.grant(namespace, "hub", read_rights("pods"))
    assert await spawner.start()


async def test_a_stop_outlives_an_outage(make_spawner, proxy, cluster):
    spawner = make_spawner()
    run_pod(cluster, spawner)
    with proxy.outage():
        stopping = asyncio.create_task(spawner.stop())
        await until(lambda: len(proxy.seen("get")) > 2 or stopping.done())
    await stopping
    assert cluster.pod(spawner.namespace, spawner.pod_name) is None


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_stop_that_cannot_delete_says_so_and_deletes_only_that_pod_later(
    make_spawner, proxy, cluster, caplog, is_replaced
):
    spawner = make_spawner(start_timeout=1, k8s_api_request_retry_timeout=1)
    pod = run_pod(cluster, spawner)
    await polled_as_running(spawner)
    with proxy.outage():
        with pytest.raises(asyncio.TimeoutError, match="may still be running"):
            await spawner.stop()
        await until(lambda: logged(caplog, "may still be running"))
        if is_replaced:
            cluster.remove(pod)
            run_pod(cluster, spawner)
    await until(lambda: logged(caplog, "no longer waits to be deleted", logging.INFO))
    assert bool(cluster.pod(spawner.namespace, spawner.pod_name)) is is_replaced
    assert len(logged(caplog, "Deleting pod", logging.INFO)) <= 2  # not one for each retry


async def test_a_stop_waits_for_a_pod_that_was_never_cached(make_spawner, proxy, cluster):
    spawner = make_spawner()
    pod = bind(cluster, add_pod(cluster, spawner.namespace, spawner.pod_name, labels={}))
    stopping = asyncio.create_task(spawner.stop())
    await until(lambda: len(proxy.seen("get")) > 1 or stopping.done())
    assert not stopping.done()
    cluster.remove(pod)
    await stopping


@pytest.mark.parametrize(
    "fault",
    [Respond(401), Respond(403), Respond(404, "<html>"), Respond(200, {}), WEBHOOK_DOWN],
    ids=str,
)
async def test_one_bad_answer_to_a_delete_leaves_no_pod(make_spawner, proxy, cluster, fault):
    spawner = make_spawner()
    run_pod(cluster, spawner)
    proxy.inject(fault, verb="delete", times=1)
    await spawner.stop()
    assert cluster.pod(spawner.namespace, spawner.pod_name) is None


async def test_a_retried_delete_spares_the_next_pod(make_spawner, proxy, cluster):
    old, new = make_spawner(), make_spawner()
    crashed = set_terminated(cluster, run_pod(cluster, old), exit_code=137)
    with proxy.inject(Respond(503), verb="delete") as refusal:
        poll = asyncio.create_task(old.poll())
        await until(lambda: refusal.hits)
        cluster.remove(crashed)
        starting, pod = await begin_spawn(new, cluster)
    set_running(cluster, pod)
    assert await poll is None  # or the Hub would stop the new server
    await starting
    assert cluster.pod(new.namespace, new.pod_name)


async def test_a_slow_list_is_not_mistaken_for_a_watch_that_is_behind(make_spawner, proxy, cluster):
    spawner = make_spawner(reflector={"check_seconds": 0.05})
    reflector = await spawner._start_watching_pods()
    # A real 410 comes from a watch cache that is past the cursor, so make it so.
    add_pod(cluster, spawner.namespace, "other")
    await caught_up(reflector, cluster, spawner.namespace)
    answer = threading.Event()
    proxy.inject(DelayResponse(answer), verb="list", resource="pods", times=1)
    await watching(reflector)
    proxy.inject(Respond(410), verb="watch", resource="pods", times=1)
    proxy.cut_watches()
    await until(lambda: len([r for r in proxy.seen("list", "pods") if r.upstream_status]) == 2)
    starting, pod = await begin_spawn(spawner, cluster)
    set_running(cluster, pod)
    await starting  # served by GETs
    answer.set()
    await watching(reflector)
    assert not reflector.engine._loop.agenda.when_possible
    assert len(proxy.seen("list", "pods")) == 2


async def test_fields_that_miss_the_pod_fail_the_spawn(make_spawner, kubelet):
    with pytest.raises(ReflectorError, match=r"fields spec\.nodeName=elsewhere"):
        await make_spawner(reflector={"fields": {"spec.nodeName": "elsewhere"}}).start()


async def test_a_stop_ends_a_spawn_that_could_yet_create_its_pod(make_spawner, proxy, cluster):
    spawner = make_spawner()
    slow_list = proxy.inject(Stall(), verb=LISTS, resource="pods")
    starting = spawner.start()
    await until(lambda: slow_list.hits)
    await spawner.stop()
    with pytest.raises(ReflectorError, match="was stopped"):
        await starting
    assert proxy.seen("create") == []


async def test_a_gateway_that_answers_404_to_everything_fools_no_stop(make_spawner, proxy, cluster):
    spawner = make_spawner()
    run_pod(cluster, spawner)
    await polled_as_running(spawner)
    with proxy.outage(404):
        stopping = asyncio.create_task(spawner.stop())
        await until(lambda: len(proxy.seen("get")) > 1 or stopping.done())
    await stopping
    assert cluster.pod(spawner.namespace, spawner.pod_name) is None


@pytest.mark.parametrize("option", ["services_enabled", "internal_ssl"])
async def test_a_spawn_that_times_out_keeps_the_grace_period(make_spawner, proxy, tmp_path, option):
    (file := tmp_path / "any.pem").write_text("any")
    spawner = make_spawner(start_timeout=3, delete_grace_period=7, **{option: True})
    spawner.cert_paths = dict.fromkeys(["keyfile", "certfile", "cafile"], str(file))
    spawner.internal_trust_bundles = {"hub-ca": str(file)}
    with pytest.raises(asyncio.TimeoutError):
        await spawner.start()
    assert proxy.seen("create", "services")
    await spawner.stop()
    assert [r.params["gracePeriodSeconds"] for r in proxy.seen("delete", "pods")] == ["7"]


async def test_overlapping_stops_both_end(make_spawner, proxy, cluster):
    spawner = make_spawner()
    pod = bind(cluster, run_pod(cluster, spawner))
    stops = [asyncio.create_task(spawner.stop()) for _ in range(3)]
    await until(lambda: proxy.seen("delete") and server_of(spawner)._calls_of_stop == 3)
    stops[0].cancel()
    await asyncio.wait([stops.pop(0)])
    assert server_of(spawner).is_stopping
    cluster.remove(pod)
    await asyncio.gather(*stops)
    assert not server_of(spawner).is_stopping
    await until(lambda: not spawner.pod_reflector.engine.is_in_use)


async def test_a_spawn_waits_out_a_gateways_404s(make_spawner, proxy, kubelet):
    with proxy.outage(404):
        starting = make_spawner().start()
        await until(lambda: len(proxy.seen("get")) > 1 or starting.done())
    assert await starting


async def test_a_timeout_names_an_earlier_pod_that_will_not_go(make_spawner, cluster):
    spawner = make_spawner(start_timeout=4)
    path = objects.object_path(run_pod(cluster, spawner))
    cluster.patch(path, {"metadata": {"finalizers": ["a.org/hold"]}})
    with pytest.raises(asyncio.TimeoutError, match="previous pod of this name"):
        await spawner.start()
    cluster.patch(path, {"metadata": {"finalizers": None}})


async def test_a_stop_deletes_a_replacement_that_is_not_ready(make_spawner, cluster):
    spawner = make_spawner()
    first = run_pod(cluster, spawner)
    await polled_as_running(spawner)
    cluster.remove(first)
    uid = add_pod(cluster, spawner.namespace, spawner.pod_name)["metadata"]["uid"]
    await spawner.pod_reflector.wait_for(key_of(first), lambda p: p and p["metadata"]["uid"] == uid)
    assert await spawner.poll() is None
    await spawner.stop()
    assert cluster.pod(spawner.namespace, spawner.pod_name) is None


async def test_a_spawn_fails_early_in_a_profiles_namespace(make_spawner, cluster, new_namespace):
    profile = {"display_name": "A", "kubespawner_override": {"namespace": new_namespace("other")}}
    starting, pod = await begin_spawn(make_spawner(profile_list=[profile]), cluster)
    set_failed(cluster, pod, "OutOfcpu", "No cpu")
    with pytest.raises(ReflectorError, match="turned it away"):
        await starting
