"""Which spawners share which watch."""

import asyncio
import gc
import weakref

import pytest
from traitlets.config import Config

from kubespawner_reflector import (
    ConfigError,
    ReflectorError,
    ResumingEventReflector,
)
from sandbox.faults import Respond

from .helpers import (
    LISTS,
    WRITE_RIGHTS,
    add_pod,
    key_for,
    logged,
    read_rights,
    run_pod,
    until,
    watching,
)


def scopes(proxy, verb, resource):
    return sorted({str(request.namespace) for request in proxy.seen(verb, resource)})


@pytest.mark.parametrize("user_namespaces", [False, True])
async def test_simultaneous_spawns_share_one_watch_of_each_kind(
    make_spawner, proxy, kubelet, namespace, user_namespaces
):
    spawners = [make_spawner(f"u{i}", enable_user_namespaces=user_namespaces) for i in range(12)]
    await asyncio.gather(*(spawner.start() for spawner in spawners))
    scope = None if user_namespaces else namespace
    for kind in ("pods", "events"):
        requests = proxy.seen((*LISTS, "watch"), kind)
        assert {request.namespace for request in requests} == {scope}
        # A server that cannot stream is asked for a plain list.
        assert [r.verb for r in requests] in (["stream", "watch"], ["stream", "list", "watch"])
    assert set(spawners[0].reflectors) == {("pods", scope), ("events", scope)}


async def test_pods_by_cluster_and_events_by_namespace(make_spawner, proxy, kubelet):
    config = {"ResumingEventReflector": {"watch_scope": "namespace"}}
    spawners = [make_spawner(name, enable_user_namespaces=True, config=config) for name in "ab"]
    for spawner in spawners:
        await spawner.start()
        await until(lambda spawner=spawner: spawner.events)
    assert scopes(proxy, LISTS, "pods") == ["None"]
    assert scopes(proxy, LISTS, "events") == [spawner.namespace for spawner in spawners]


@pytest.mark.parametrize(("scope", "warnings"), [("auto", 2), ("namespace", 0)])
async def test_roles_in_user_namespaces_are_enough(
    connect, make_spawner, proxy, cluster, namespace, kubelet, caplog, scope, warnings
):
    cluster.grant(namespace, "hub", WRITE_RIGHTS)
    await connect(cluster.service_account_token(namespace, "hub"))
    options = {"watch_scope": scope, "backoff_initial_seconds": 0.5, "backoff_max_seconds": 15}
    spawners = [make_spawner(n, enable_user_namespaces=True, reflector=options) for n in "abc"]
    for spawner in spawners:
        cluster.create_namespace(spawner.namespace)
        cluster.grant(namespace, "hub", read_rights("pods", "events"), spawner.namespace)

    await asyncio.gather(*(spawner.start() for spawner in spawners))
    await until(lambda: all(spawner.events for spawner in spawners))
    assert [await spawner.poll() for spawner in spawners] == [None] * 3
    assert all(namespace for _, namespace in spawners[0].reflectors)
    assert len(logged(caplog, "Falling back to one watch")) == warnings
    assert len(logged(caplog, "there, and restart the Hub.")) == warnings


async def test_cluster_scope_does_not_fall_back(make_spawner, proxy):
    proxy.inject(Respond(403), verb="list", where=lambda request: request.namespace is None)
    spawner = make_spawner(enable_user_namespaces=True, reflector={"watch_scope": "cluster"})
    with pytest.raises(ReflectorError, match="Cannot list pods in all namespaces"):
        await spawner.start()


async def test_a_passing_403_for_everything_does_not_change_the_scope(make_spawner, proxy):
    spawner = make_spawner(enable_user_namespaces=True)
    with proxy.outage(403):
        assert await spawner.poll() is None
    await until(lambda: spawner.pod_reflector.is_fresh)
    assert (await spawner._start_watching_pods()).omit_namespace


async def test_more_watches_than_a_pool_holds_leave_ordinary_calls_free(make_spawner, proxy):
    options = {"enable_user_namespaces": True, "reflector": {"watch_scope": "namespace"}}
    spawners = [make_spawner(f"u{i}", **options) for i in range(130)]
    assert set(await asyncio.gather(*(spawner.poll() for spawner in spawners))) == {1}
    await until(lambda: sum(r.open and r.status == 200 for r in proxy.seen("watch")) == 130)
    assert await spawners[0].api.read_namespace("default")
    assert len(proxy.seen("watch")) == 130


async def test_one_expiry_relists_one_namespace_and_kind(make_spawner, proxy, new_namespace):
    spawners = [make_spawner(namespace=new_namespace(name)) for name in "ab"]
    for spawner in spawners:
        await watching(await spawner._start_watching_pods())
        await watching(await spawner._start_watching_events())
    proxy.clear()
    proxy.inject(Respond(410), verb="watch", resource="pods", namespace=spawner.namespace, times=1)
    proxy.cut_watches()
    await until(lambda: len(proxy.seen("watch")) == 5)
    assert {(r.resource, r.namespace) for r in proxy.seen(LISTS)} == {("pods", spawner.namespace)}


async def test_unused_namespaces_stop_and_start_again(make_spawner, proxy, cluster):
    options = {"watch_scope": "namespace", "idle_seconds": 3}
    idle, polled, subscribed = (
        make_spawner(name, enable_user_namespaces=True, reflector=options) for name in "abc"
    )
    with (await subscribed._start_watching_pods()).subscribe():
        in_use = await polled._start_watching_pods()
        await idle.poll()
        while idle.pod_reflector:
            await polled._start_watching_pods()
            await asyncio.sleep(0.01)
        assert polled.pod_reflector is in_use
        assert subscribed.pod_reflector
    await until(lambda: not idle.reflectors and not any(r.open for r in proxy.seen("watch")))

    cluster.create_namespace(idle.namespace)
    run_pod(cluster, idle)
    assert await idle.poll() is None
    assert idle.pod_reflector.is_fresh


async def test_a_hubs_only_namespace_stays_watched(make_spawner, proxy):
    spawner = make_spawner(reflector={"idle_seconds": 0.05, "timeout_seconds": 1})
    reflector = await spawner._start_watching_pods()
    await until(lambda: len(proxy.seen("watch")) == 2 or not spawner.pod_reflector)
    assert spawner.pod_reflector is reflector


async def test_selectors_add_to_the_spawners_own(make_spawner, proxy, cluster, namespace, kubelet):
    add_pod(cluster, namespace, "other-hub", labels={"component": "singleuser-server", "hub": "b"})
    config = {
        "PodReflector": {"labels": {"hub": "a"}},
        "EventReflector": {"fields": {"type": "Normal"}},
    }
    spawner = make_spawner(config=config, extra_labels={"hub": "a"})
    await spawner.start()
    assert list(spawner.pod_reflector.pods) == [key_for(spawner)]
    assert (
        proxy.seen(LISTS, "pods")[0].params["labelSelector"] == "hub=a,component=singleuser-server"
    )
    assert (
        proxy.seen(LISTS, "events")[0].params["fieldSelector"]
        == "type=Normal,involvedObject.kind=Pod"
    )


async def test_labels_that_miss_the_hubs_own_pods_are_called_out(make_spawner, cluster):
    spawner = make_spawner(reflector={"labels": {"hub": "a"}})
    with pytest.raises(ReflectorError, match="would lack the label hub=a"):
        await spawner.start()
    run_pod(cluster, spawner)
    assert await spawner.poll() is None


@pytest.mark.parametrize("wrong", [{"timeout_seconds": "soon"}, {"timeout_second": 5}])
async def test_bad_config_fails_construction(make_spawner, wrong):
    with pytest.raises(ConfigError, match="timeout_seconds"):
        make_spawner(reflector=wrong)


async def test_stock_config_reaches_the_request(make_spawner, proxy):
    config = {"KubeSpawner": {"PodReflector": {"timeout_seconds": "9"}}}
    await watching(await make_spawner(config=config)._start_watching_pods())
    assert proxy.seen("watch")[0].params["timeoutSeconds"] == "9"


async def test_replace_relists_in_place(make_spawner, proxy):
    spawner = make_spawner()
    reflector = await spawner._start_watching_pods()
    assert await spawner._start_watching_pods(replace=True) is reflector
    assert [r.params.get("resourceVersion") for r in proxy.seen("list")] == [None, None]


async def test_a_stopped_reflector_is_replaced(make_spawner):
    spawner = make_spawner()
    await (await spawner._start_watching_pods()).stop()
    assert (await spawner._start_watching_pods()).is_fresh


async def test_the_first_spawner_is_not_kept_alive(make_spawner, kubelet):
    spawner = make_spawner()
    await spawner.start()
    reflector, first = spawner.pod_reflector, weakref.ref(spawner)
    del spawner
    await until(lambda: gc.collect() is not None and first() is None, timeout=5)
    assert reflector.is_fresh


async def test_shared_selectors_mean_the_same_without_a_hub(make_reflector):
    shared = {"labels": {"hub": "a"}, "fields": {"spec.nodeName": "n"}, "page_size": "7"}
    config = Config({"ResumingReflector": shared})
    pods, events = (
        make_reflector(config=config),
        make_reflector(ResumingEventReflector, config=config),
    )
    assert (pods.label_selector, pods.field_selector) == ("hub=a", "spec.nodeName=n")
    assert (events.label_selector, events.field_selector, events.page_size) == ("", "", 7)
