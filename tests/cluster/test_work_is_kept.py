"""Pods in which someone may be working, and the homes that hold their files, in a real Hub."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kubespawner import KubeSpawner

from kubespawner_reflector.hub.server.orders import KEY
from sandbox import objects
from sandbox.faults import DelayResponse, Respond
from sandbox.kubelet import Kubelet, bind, evict, set_running
from sandbox.pod_status import patch_status, set_exited, set_restarted, set_terminated
from sandbox.service import wait_for

from .helpers import (
    LISTS,
    add_pod,
    begin_spawn,
    key_for,
    polled_as_running,
    run_pod,
    until,
    watching,
)
from .real_hub import OWN_STOP, fill_quota, pod_of, start

remembers_claims = pytest.mark.skipif(
    not hasattr(KubeSpawner, "_check_pvc_exists"), reason="KubeSpawner 6 remembers no claim"
)


def grace_of(cluster, pod):
    return cluster.get(objects.object_path(pod))["metadata"]["deletionGracePeriodSeconds"]


def poll_succeeds(hub, user):
    """The home page polls its user's server, and offers to stop it only if that says it runs."""
    return 'id="stop"' in hub.page(user, "home")


def test_a_drains_grace_period_is_never_cut_short(make_hub, proxy, cluster, namespace):
    hub = make_hub(
        "c.Spawner.poll_interval = 1\nc.JupyterHub.tornado_settings['slow_stop_timeout'] = 0"
    )
    saving = {
        "extra_containers": [{"name": "saver", "image": "saver"}],
        "extra_pod_config": {"terminationGracePeriodSeconds": 60},
    }
    pods = {user: start(hub, cluster, namespace, user, **saving) for user in ("dies", "stops")}
    for pod in pods.values():
        evict(cluster, pod)
    hub.api("DELETE", "users/stops/server")
    set_exited(cluster, pods["dies"], 0)
    wait_for(lambda: hub.server("dies") is None, "the Hub to hear of the death")
    assert hub.lines("died (evicted)")

    hub.begin("dies")  # its name is still taken
    wait_for(lambda: hub.lines("Found existing pod"), "the spawn to meet the old pod")
    assert any("Setting up" in step["message"] for step in hub.progress("dies"))
    assert [grace_of(cluster, pod) for pod in pods.values()] == [60, 60]
    with Kubelet(cluster, namespace=namespace):
        hub.wait_ready("dies")
        wait_for(lambda: hub.server("stops") is None, "the stop to end")
    assert [request for request in proxy.seen("delete") if request.status == 200] == []


async def test_a_grace_period_that_the_kubelet_began(make_spawner, proxy, cluster):
    spawner = make_spawner(extra_containers=[{"name": "saver", "image": "saver"}])
    starting, pod = await begin_spawn(spawner, cluster)
    set_running(cluster, pod)
    await starting
    disruption = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    patch_status(cluster, pod, conditions=[disruption])
    set_exited(cluster, pod, 0)
    await spawner.pod_reflector.wait_for(
        key_for(spawner), lambda p: "terminated" in str(p["status"])
    )
    assert await spawner.poll() == 0
    assert proxy.seen("delete") == []
    set_terminated(cluster, pod, 0)  # the sidecar has finished
    await until(lambda: not cluster.pod(spawner.namespace, spawner.pod_name))


async def test_a_grace_period_that_the_cache_has_not_heard_of(make_spawner, proxy, cluster):
    spawner = make_spawner(start_timeout=2, k8s_api_request_retry_timeout=1)
    pod = bind(cluster, run_pod(cluster, spawner))
    await polled_as_running(spawner)
    await watching(spawner.pod_reflector)
    proxy.stall_watches()
    evict(cluster, pod)
    with pytest.raises(asyncio.TimeoutError, match="grace period is not over"):
        await spawner.stop(now=True)
    assert grace_of(cluster, pod) == 30


async def test_a_pod_on_a_lost_node_is_replaced_once_its_grace_is_over(make_spawner, cluster):
    spawner = make_spawner()
    old = bind(cluster, run_pod(cluster, spawner))
    cluster.delete(objects.object_path(old), gracePeriodSeconds=1)
    starting = spawner.start()
    reflector = await spawner._start_watching_pods()
    is_new = lambda pod: pod and pod["metadata"]["uid"] != old["metadata"]["uid"]  # noqa: E731
    set_running(cluster, await reflector.wait_for(key_for(spawner), is_new, timeout=20))
    assert await starting


# As a dict, since an older client has no model for the rules.
OWN_RULE = """\
def add_rule(spawner, pod):
    if spawner.user.name != "plain":
        rule = {"action": "Restart", "exitCodes": {"operator": "In", "values": [137]}}
        notebook = spawner.api.api_client.sanitize_for_serialization(pod.spec.containers[0])
        pod.spec.containers = [notebook | {"restartPolicy": "Never", "restartPolicyRules": [rule]}]
        pod.spec.restart_policy = "Never"
    return pod

c.KubeSpawner.modify_pod_hook = add_rule
c.Spawner.poll_interval = 1
"""


@pytest.mark.own_plane(apiserver_flags=["--feature-gates=ContainerRestartRules=true"])
def test_a_container_that_will_be_restarted_is_no_death(make_hub, proxy, cluster, namespace):
    hub = make_hub(OWN_RULE)
    hub.begin("starting")
    pods = {"starting": bind(cluster, pod_of(cluster, namespace, "starting"))}
    cluster.patch(f"{objects.object_path(pods['starting'])}/status", {"status": EXITED_AT_ONCE})
    pods["plain"] = start(hub, cluster, namespace, "plain")
    pods["rule"] = start(hub, cluster, namespace, "rule")
    for user in ("plain", "rule"):
        set_exited(cluster, pods[user], 137, "OOMKilled")
        wait_for(lambda u=user: hub.lines(f"jupyter-{u} crashed and is restarting"), "the crash")
        assert hub.get(f"/hub/spawn-pending/{user}").ok
        assert poll_succeeds(hub, user)
    for user, pod in pods.items():
        set_restarted(cluster, pod)
        hub.wait_ready(user)
    assert proxy.seen("delete") == []


BRIEF_STOP = OWN_STOP + "c.KubeSpawner.k8s_api_request_retry_timeout = 1\n"


@pytest.mark.parametrize(
    ("site", "status", "message", "last_word"),
    [
        pytest.param("", 400, 'admission webhook "a" denied it', "Gave up deleting", id="refused"),
        pytest.param(BRIEF_STOP, 500, 'failed calling webhook "a"', "runs again", id="retried"),
    ],
)
@pytest.mark.parametrize("is_stock", [True, False], ids=["stock", "plugin"])
def test_a_crash_loop_that_ends_before_its_pod_can_be_deleted(
    make_hub, proxy, cluster, namespace, is_stock, site, status, message, last_word
):
    hub = make_hub(f"{site}c.Spawner.poll_interval = 1", is_stock=is_stock)
    pod = start(hub, cluster, namespace, "ada")
    webhook = proxy.inject(Respond(status, {"kind": "Status", "message": message}), verb="delete")
    for _ in range(3):
        set_exited(cluster, pod, 1)
        set_restarted(cluster, pod)
    set_exited(cluster, pod, 1)
    failure = "Exception in callback" if is_stock else "Cannot tell the Hub"
    wait_for(lambda: webhook.hits and hub.lines(failure), "the poll to fail")
    assert not poll_succeeds(hub, "ada")

    set_restarted(cluster, pod)  # and its user goes back to work
    if not is_stock:
        wait_for(lambda: KEY not in hub.server("ada")["state"], "the order to lapse")
        wait_for(lambda: hub.lines(last_word), "the deletion to end")
        record = hub.server("ada")["state"]["kubespawner_reflector"]
        assert "It was restarted" in record["crash_notice"]
    wait_for(lambda: poll_succeeds(hub, "ada"), "a poll to see it run")
    webhook.remove()
    assert poll_succeeds(hub, "ada") and hub.server("ada")["ready"]
    assert "deletionTimestamp" not in cluster.get(objects.object_path(pod))["metadata"]

    cluster.remove(pod)
    wait_for(lambda: hub.server("ada") is None, "the Hub to hear of its real death")
    if not is_stock:
        wait_for(lambda: hub.lines("died (deleted)"), "its real death to be told")


EXITED_AT_ONCE = {
    "phase": "Running",
    "podIP": "127.0.0.1",
    "containerStatuses": [
        {"name": "notebook", "image": "i", "imageID": "i", "ready": False, "restartCount": 0}
        | {"state": {"terminated": {"exitCode": 137}}}
    ],
}

OWN_START = """\
from kubespawner import KubeSpawner

class Site(KubeSpawner):
    async def _start(self):
        await self.api.create_namespaced_pod(self.namespace, await self.get_pod_manifest())
        return self.get_pod_url(self, None)

c.JupyterHub.spawner_class = Site
c.KubeSpawner.start_timeout = 2
c.KubeSpawner.k8s_api_request_retry_timeout = 1
"""


def test_a_late_deletion_spares_a_pod_that_a_site_made_itself(make_hub, proxy, cluster, namespace):
    hub = make_hub(OWN_START)
    old = start(hub, cluster, namespace, "ada")
    hub.stop()
    unreadable = proxy.inject(Respond(503), verb=(*LISTS, "get"))
    hub = make_hub(OWN_START)  # it never learns the pod's uid
    hub.wait_ready("ada")
    hub.stop_server("ada")
    cluster.remove(old)
    new = start(hub, cluster, namespace, "ada")
    unreadable.remove()
    wait_for(lambda: hub.lines("no longer waits to be deleted"), "the deletion to end")
    assert "deletionTimestamp" not in cluster.get(objects.object_path(new))["metadata"]
    assert proxy.seen("delete") == []


def test_a_spawn_keeps_a_pod_whose_answer_is_lost(make_hub, proxy, cluster, namespace, kubelet):
    hub = make_hub("c.KubeSpawner.k8s_api_request_timeout = 1")
    users = [f"student{number}" for number in range(10)]
    fill_quota(cluster, namespace, pods=len(users))  # so a second try would be refused
    proxy.inject(DelayResponse(threading.Event()), verb="create", resource="pods")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hub.begin, users))
    for user in users:
        hub.wait_ready(user)
    assert len(cluster.pods(namespace)) == len(users)
    assert sum(r.upstream_status == 201 for r in proxy.seen("create", "pods")) == len(users)
    assert proxy.seen("delete") == []


async def test_a_lost_answer_does_not_make_an_earlier_pod_ours(
    make_spawner, proxy, cluster, kubelet
):
    spawner = make_spawner(k8s_api_request_timeout=1)
    earlier = add_pod(cluster, spawner.namespace, spawner.pod_name)
    proxy.inject(DelayResponse(threading.Event()), verb="create", times=1)
    await spawner.start()
    assert spawner.pod_id != earlier["metadata"]["uid"]


def claims(cluster, namespace):
    listed = cluster.get(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims")["items"]
    return [claim["metadata"]["name"] for claim in listed]


def test_a_claim_is_made_after_a_conflict_and_again_once_deleted(
    make_hub, proxy, cluster, namespace, kubelet
):
    hub = make_hub()
    race = {"kind": "Status", "reason": "Conflict", "message": "on resourcequotas: modified"}
    proxy.inject(Respond(409, race), verb="create", resource="persistentvolumeclaims", times=2)
    for _ in range(2):
        hub.begin("ada")
        hub.wait_ready("ada")
        assert claims(cluster, namespace) == ["claim-ada"]
        hub.stop_server("ada")
        path = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/claim-ada"
        cluster.patch(path, {"metadata": {"finalizers": None}})
        cluster.delete(path)


@remembers_claims
@pytest.mark.parametrize("is_stock", [True, False])
async def test_a_server_that_ran_through_the_upgrade_keeps_its_claim(
    make_spawner, cluster, namespace, kubelet, is_stock
):
    def loaded(state):
        options = {"cls": KubeSpawner} if is_stock else {}
        spawner = make_spawner("a.b", storage_pvc_ensure=True, storage_capacity="1Gi", **options)
        spawner.load_state(json.loads(json.dumps(state)))
        return spawner

    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    old = {"metadata": {"name": "claim-a-2eb"}, "spec": spec}
    cluster.post(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims", old)
    running = loaded({"pod_name": "jupyter-a-2eb"})  # as KubeSpawner 6 saved it
    running.clear_state()
    again = loaded(running.get_state())
    await again.start()
    assert (claims(cluster, namespace) == ["claim-a-2eb"]) is not is_stock
    assert again.get_state()["kubespawner_version"]


def test_deleting_a_user_keeps_the_claim_that_holds_all_homes(make_hub, proxy, cluster, namespace):
    hub = make_hub("c.KubeSpawner.pvc_name_template = 'homes'")
    start(hub, cluster, namespace, "ada", delete_grace_period=0)
    hub.api("DELETE", "users/ada")
    assert proxy.seen("delete", "persistentvolumeclaims") == []
    assert hub.lines("Not deleting the claim homes")


@pytest.mark.parametrize(
    ("template", "namespaces", "is_kept"),
    [
        ("homes-{hubnamespace}", None, True),
        ("homes--{servername}", None, True),
        ("home-{username}", None, False),
        ("home-{unescaped_username:.8}", None, False),
        ("home", "{hubnamespace}-{username}", False),
        ("home", "students", True),
    ],
)
async def test_which_claims_are_everybodys(make_spawner, proxy, template, namespaces, is_kept):
    options = {"enable_user_namespaces": True, "user_namespace_template": namespaces}
    await make_spawner(pvc_name_template=template, **options if namespaces else {}).delete_forever()
    assert len(proxy.seen("delete")) == (0 if is_kept else 1)
