"""No status that the API server accepts can crash a spawn or a poll."""

import logging
import random

import pytest
from jupyterhub.objects import Server

from sandbox import objects
from sandbox.client import ignoring
from sandbox.kubelet import set_running

from ..statuses import random_status
from .helpers import add_pod, begin_spawn, key_of, logged


async def show(spawner, cluster, pod, status):
    """Write a status and wait until the cache has it. None if the API server refuses it."""
    path = objects.object_path(pod)
    with ignoring(422):
        written = cluster.put(f"{path}/status", cluster.get(path) | {"status": status})
        version = written["metadata"]["resourceVersion"]
        return await spawner.pod_reflector.wait_for(
            key_of(pod), lambda p: p and p["metadata"]["resourceVersion"] == version, timeout=20
        )


@pytest.mark.parametrize("seed", range(5))
async def test_a_spawn(make_spawner, cluster, seed):
    rng, spawner = random.Random(seed), make_spawner()
    starting, pod = await begin_spawn(spawner, cluster)
    for _ in range(15):
        status = random_status(rng, may_end=False)
        status.pop(rng.choice(["podIP", "containerStatuses"]), None)
        await show(spawner, cluster, pod, status)
    assert not starting.done()
    set_running(cluster, pod, ip="127.0.0.4")
    assert await starting == "http://127.0.0.4:8888"


async def test_a_poll(make_spawner, cluster, namespace, caplog):
    rng, accepted = random.Random(1), 0
    for number in range(100):
        spawner = make_spawner(f"user{number}", delete_stopped_pods=False)
        spawner.server = Server(ip="127.0.0.4", port=8888)
        await spawner._start_watching_pods()
        pod = add_pod(cluster, namespace, spawner.pod_name)
        if not (pod := await show(spawner, cluster, pod, random_status(rng))):
            continue
        accepted += 1
        status, answer = pod["status"], await spawner.poll()
        if status.get("phase") in ("Failed", "Succeeded"):
            assert answer is not None, status
        elif "terminated" not in str(status.get("containerStatuses")):
            assert answer is None, status
    assert accepted > 50
    assert logged(caplog, level=logging.ERROR) == []
