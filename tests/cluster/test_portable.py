"""What can be shown on any cluster, with real kubelets and no fault proxy."""

import pytest

from sandbox import objects
from sandbox.client import ignoring

from .helpers import add_pod, key_of, until

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("strategy", ["auto", "cache", "paged", "stream"])
async def test_cache_follows_the_server(start_reflector, cluster, namespace, strategy):
    await until(lambda: may_create_pods(cluster, namespace))
    listed = [add_pod(cluster, namespace, f"listed-{i}") for i in range(3)]
    reflector = await start_reflector(list_strategy=strategy, page_size=2)
    assert set(reflector.pods) == {key_of(pod) for pod in listed}

    key = key_of(pod := add_pod(cluster, namespace, "watched"))
    await reflector.wait_for(key, bool, timeout=20)
    cluster.patch(objects.object_path(pod), {"metadata": {"labels": {"a": "b"}}})
    await reflector.wait_for(key, lambda pod: "a" in pod["metadata"]["labels"], timeout=20)
    cluster.remove(pod)
    assert await reflector.wait_for(key, lambda pod: pod is None, timeout=20) is None


def may_create_pods(cluster, namespace):
    """A real cluster first has to give a new namespace its service account."""
    with ignoring(403):
        pods = f"/api/v1/namespaces/{namespace}/pods"
        return cluster.post(pods, objects.pod(namespace, "trial"), dryRun="All")


@pytest.mark.parametrize("user_namespaces", [False, True])
async def test_start_poll_stop(make_spawner, cluster, kubelet, pytestconfig, user_namespaces):
    image = pytestconfig.getoption("--image")
    spawner = make_spawner(enable_user_namespaces=user_namespaces, image=image)
    cluster.create_namespace(spawner.namespace)
    await until(lambda: may_create_pods(cluster, spawner.namespace))
    assert await spawner.poll() == 1

    url = await spawner.start()
    pod = cluster.pod(spawner.namespace, spawner.pod_name)
    assert url == f"http://{pod['status']['podIP']}:8888"
    assert await spawner.poll() is None
    await until(lambda: "Scheduled" in [event["reason"] for event in spawner.events])

    await spawner.stop()
    assert cluster.pod(spawner.namespace, spawner.pod_name) is None
    assert await spawner.poll() == 1
