"""Pods that the Hub has forgotten."""

import math
from itertools import pairwise

import pytest

from kubespawner_reflector.hub.extras import orphans
from kubespawner_reflector.hub.extras.orphans import HubIdentity
from sandbox import objects
from sandbox.service import wait_for

from .helpers import logged, until

QUICK = """\
from kubespawner_reflector.hub.extras import orphans
orphans.UNCLAIMED_SECONDS, orphans.SCAN_SECONDS = 1, 0.2
"""


def names(cluster, namespace):
    return sorted(pod["metadata"]["name"] for pod in cluster.pods(namespace))


def test_a_hub_on_an_older_database(make_hub, proxy, cluster, namespace, kubelet, tmp_path):
    def start(hub, user):
        hub.begin(user)
        hub.wait_ready(user)

    other = make_hub(name="other")
    start(other, "theirs")
    other.stop()
    hub, database = make_hub(), tmp_path / "hub" / "jupyterhub.sqlite"
    start(hub, "kept")
    backup = database.read_bytes()
    start(hub, "forgotten")
    hub.stop()
    database.write_bytes(backup)

    hub = make_hub(QUICK)
    wait_for(lambda: hub.metric("orphaned_pods") == 1, "the orphan to be counted")
    with proxy.outage():
        wait_for(lambda: math.isnan(hub.metric("orphaned_pods")), "a stale cache to say nothing")
    wait_for(lambda: hub.metric("orphaned_pods") == 1, "the orphan to be counted again")
    (line,) = hub.lines("Orphaned pod")
    assert f"kubectl delete pod --namespace {namespace} jupyter-forgotten" in line
    assert "[user='forgotten' server='' node='sandbox-node']" in line
    assert proxy.seen("delete") == []
    hub.stop()

    hub = make_hub(QUICK + "c.KubeSpawner.delete_orphans_after_seconds = '2s'")
    wait_for(lambda: len(cluster.pods(namespace)) == 2, "the orphan to be deleted")
    assert names(cluster, namespace) == ["jupyter-kept", "jupyter-theirs"]
    wait_for(lambda: hub.metric("orphaned_pods") == 0, "the count to fall")


@pytest.mark.parametrize("user_namespaces", [False, True])
def test_a_hub_on_an_empty_database(make_hub, proxy, cluster, namespace, user_namespaces):
    url = "http://127.0.0.1:1"
    config = f"{QUICK}c.KubeSpawner.hub_connect_url = {url!r}\n"
    config += f"c.KubeSpawner.enable_user_namespaces = {user_namespaces}\n"
    lost = cluster.create(pod_calling(f"{url}/hub/api", namespace, release=namespace))
    worker = pod_calling(f"{url}/hub/api", namespace, "worker", release=namespace)
    owner = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": "jupyter-ada",
        "uid": lost["metadata"]["uid"],
    }
    worker["metadata"]["ownerReferences"] = [owner]
    cluster.create(worker)
    config += f"c.KubeSpawner.common_labels = {{'release': {namespace!r}}}"
    with proxy.outage():
        hub = make_hub(config)
        assert math.isnan(hub.metric("orphaned_pods"))
    wait_for(lambda: hub.metric("orphaned_pods") == 1, "the orphan to be counted")
    assert [line for line in hub.lines("Orphaned pod") if "worker" in line] == []


def pod_calling(url, namespace="jhub", name="jupyter-ada", **labels):
    pod = objects.pod(namespace, name, {"component": "singleuser-server", **labels})
    pod["spec"]["containers"][0]["env"] = [{"name": "JUPYTERHUB_API_URL", "value": url}]
    return pod


SHORT, FULL = "http://hub:8081/hub/api", "http://hub.jhub.svc:8081/hub/api"


@pytest.mark.parametrize(
    ("hub", "pod", "is_ours"),
    [
        (HubIdentity(SHORT, "jhub", {}), pod_calling(SHORT), True),
        (HubIdentity(SHORT, "jhub", {}), pod_calling(SHORT, "elsewhere"), False),
        (HubIdentity(SHORT, "jhub", {}), pod_calling("http://b-hub:8081/hub/api"), False),
        (HubIdentity(SHORT, "jhub", {}), objects.pod("jhub", "by-hand"), False),
        (HubIdentity(SHORT, "jhub", {"release": "a"}), pod_calling(SHORT, release="b"), False),
        (HubIdentity(SHORT, "jhub", {"chart": "new"}), pod_calling(SHORT, chart="old"), True),
        (HubIdentity(FULL, None, {}), pod_calling(FULL, "user-ada"), True),
        (HubIdentity(SHORT, None, {}), pod_calling(SHORT, "user-ada"), False),
    ],
)
def test_whose_pod_it_is(hub, pod, is_ours):
    assert hub.owns(pod) is is_ours


async def test_nothing_is_deleted_while_the_hub_starts_and_then_only_a_few_at_a_time(
    make_spawner, proxy, cluster, namespace, caplog, monkeypatch
):
    scans, scan = [], orphans.Orphans._scan
    monkeypatch.setattr(
        orphans.Orphans, "_scan", lambda self: scans.append(len(proxy.seen("delete"))) or scan(self)
    )
    monkeypatch.setattr(orphans, "UNCLAIMED_SECONDS", 0)
    monkeypatch.setattr(orphans, "SCAN_SECONDS", 0.2)
    spawner = make_spawner(delete_orphans_after_seconds=0.01)
    for number in range(12):
        cluster.create(pod_calling(spawner.hub.api_url, namespace, f"lost{number}"))
    spawner._check_pending = True
    await spawner._start_watching_pods()
    await until(lambda: len(scans) > 3)
    assert logged(caplog, "rphaned") == []

    spawner._check_pending = False
    await until(lambda: not cluster.pods(namespace) and scans[-1] >= 12)
    assert max(after - before for before, after in pairwise(scans)) == orphans.DELETIONS_PER_SCAN
    assert len(proxy.seen("get")) >= 12
