"""A deletion that the API server has not accepted outlives the Hub."""

from datetime import datetime, timedelta, timezone

import pytest
from jupyterhub.objects import Server

from kubespawner_reflector.hub.server import orders
from sandbox.pod_status import bind
from sandbox.service import wait_for

from .helpers import add_pod, key_for, until
from .real_hub import pod_of, start

CONFIG = """\
c.JupyterHub.tornado_settings["slow_stop_timeout"] = 0
c.KubeSpawner.k8s_api_request_retry_timeout = 1
c.KubeSpawner.delete_grace_period = 7
"""


def test_a_stop_during_an_outage_and_then_a_restart(make_hub, proxy, cluster, namespace):
    def stop_until_it_gives_up(user):
        hub.api("DELETE", f"users/{user}/server")
        wait_for(lambda: orders.KEY in hub.saved_states()[user], "the stop to give up")

    hub = make_hub(CONFIG)
    users = ("waiting", "replaced", "unseen", "running")
    pods = {user: start(hub, cluster, namespace, user) for user in users}
    outage = proxy.outage()
    for user in users[:2]:
        hub.api("DELETE", f"users/{user}/server")
    wait_for(lambda: len(hub.lines("Deleting pod")) >= 2, "the stops to begin")
    hub.stop()

    hub = make_hub(CONFIG + "c.KubeSpawner.start_timeout = 1")
    hub.wait_ready("unseen")  # this Hub never learns that pod's uid
    stop_until_it_gives_up("unseen")
    hub.kill()

    cluster.remove(pods["replaced"])
    newer = bind(cluster, add_pod(cluster, namespace, "jupyter-replaced"))
    outage.remove()
    hub = make_hub(CONFIG)
    wait_for(lambda: orders.KEY not in str(hub.saved_states()), "the deletions to end")
    graces = {
        user: pod_of(cluster, namespace, user)["metadata"].get("deletionGracePeriodSeconds")
        for user in users
    }
    assert graces == {"waiting": 7, "replaced": None, "unseen": 7, "running": None}
    assert pod_of(cluster, namespace, "replaced") == newer
    assert hub.lines("Traceback") == hub.lines("SAWarning") == []


@pytest.mark.parametrize(
    ("hours_ago", "is_running", "is_deleted"),
    [(-1, False, True), (1, False, False), (-1, True, False)],
    ids=["an earlier pod", "a later pod", "the pod of a running server"],
)
async def test_an_order_without_a_uid(make_spawner, cluster, hours_ago, is_running, is_deleted):
    spawner = make_spawner()
    add_pod(cluster, spawner.namespace, spawner.pod_name)
    time = datetime.now(timezone.utc) - timedelta(hours=hours_ago)
    order = orders.Order(key_for(spawner), None, time, 0)
    spawner.server = Server(ip="127.0.0.1") if is_running else None
    spawner.load_state(orders.with_orders(spawner.get_state(), [order]))
    await until(lambda: orders.KEY not in spawner.get_state())
    assert (cluster.pod(spawner.namespace, spawner.pod_name) is None) is is_deleted
