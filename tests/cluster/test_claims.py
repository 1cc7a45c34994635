"""Spawns that wait on a volume claim, with the real scheduler and the claims' real controller."""

import asyncio
import time

import pytest

from kubespawner_reflector.hub.server import claim_events
from sandbox import objects
from sandbox.faults import Respond
from sandbox.scheduler import Scheduler
from sandbox.service import wait_for

from .helpers import begin_spawn, until
from .real_hub import pod_of

HOME = [{"name": "home", "persistentVolumeClaim": {"claimName": "claim-{username}"}}]
SITE = f"""\
from kubespawner_reflector.hub.server import claim_events
claim_events.FIRST_PAUSE = claim_events.LATER_PAUSE = 0.5
c.KubeSpawner.pvc_name_template = "claim-{{username}}"
c.KubeSpawner.storage_class = "late"
c.KubeSpawner.volumes = {HOME!r}
c.KubeSpawner.cpu_guarantee = 2
"""
LATE_BINDING = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "late"},
    "provisioner": "example.org/disks",
    "volumeBindingMode": "WaitForFirstConsumer",
}


@pytest.mark.own_plane
def test_an_old_verdict_hides_no_claim_and_starts_no_limit(make_hub, plane, cluster, namespace):
    def verdict(user):
        return str(pod_of(cluster, namespace, user)["status"].get("conditions"))

    def claim_with_node(user):
        claim = cluster.get(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/claim-{user}")
        return claim if "selected-node" in str(claim["metadata"].get("annotations")) else None

    cluster.post("/apis/storage.k8s.io/v1/storageclasses", LATE_BINDING)
    with Scheduler(plane) as scheduler:
        scheduler.add_node("small", cpus=1)
        hub = make_hub(SITE)
        hub.begin("slow", fail_spawn_after_seconds={"unschedulable": 6})
        hub.begin("failing", fail_spawn_after_seconds={"volume": 0})
        wait_for(lambda: all("Insufficient cpu" in verdict(u) for u in ("slow", "failing")), "it")
        # Its limit begins last, so by its end the other's would have passed as well.
        hub.begin("huge", cpu_guarantee=64, fail_spawn_after_seconds={"unschedulable": 6})
        scheduler.add_node("large", cpus=8)

        claim = wait_for(lambda: claim_with_node("failing"), "the scheduler to choose a node")
        cluster.create(objects.event(claim, "disk quota exceeded", reason="ProvisioningFailed"))
        assert "Insufficient cpu" in verdict("failing")
        message = hub.failure("failing")
        assert "storage that your server needs" in message and "disk quota exceeded" in message

        assert "no room" in hub.failure("huge")
        assert "Insufficient cpu" in verdict("slow")
        assert hub.server("slow")["pending"] == "spawn"
        assert hub.metric('waiting_spawns{reason="provisioning"}') == 1


async def test_lists_of_claims_events_obey_retry_after(make_spawner, cluster, proxy, monkeypatch):
    monkeypatch.setattr(claim_events, "FIRST_PAUSE", 0.01)
    spawner = make_spawner(volumes=HOME, enable_user_namespaces=True)
    starting, _ = await begin_spawn(spawner, cluster)
    await until(lambda: spawner.event_reflector.engine.status.has_watched)
    busy = Respond(429, {"kind": "Status", "code": 429}, headers={"Retry-After": "2"})
    refused = proxy.inject(busy, verb="list", resource="events")
    await until(lambda: refused.hits)
    first = time.monotonic()
    await until(lambda: refused.hits > 1)
    assert time.monotonic() - first > 1.5
    await spawner.stop()
    await asyncio.wait([starting])
    assert starting.exception()
