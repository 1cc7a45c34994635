"""A Hub that starts must delete no pod that could serve, however slow the API server is."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.faults import Delay, Respond
from sandbox.kubelet import set_running
from sandbox.pod_status import patch_status, set_exited, set_restarted
from sandbox.service import wait_for
from sandbox.user_server import random_pod_ip

from .helpers import LISTS
from .real_hub import AT_POD_IP, pod_of

# The Hub gives up on an address after this long. The chart has 30 s, and our delays are as short.
CONFIG = f"{AT_POD_IP}\nc.Spawner.http_timeout = 2\nc.ResumingReflector.check_seconds = 1"


@pytest.fixture
def serve(make_hub, cluster):
    """Makes a pod ready at a new address, where a stub answers."""

    def serve(pod):
        make_hub.listen(ip := random_pod_ip())
        set_running(cluster, pod, ip)
        return ip

    return serve


def begin_all(hub, cluster, namespace, count):
    users = [f"student{number}" for number in range(count)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hub.begin, users))
    return {user: pod_of(cluster, namespace, user) for user in users}


def require_served(hub, proxy, ips):
    for user, ip in ips.items():
        hub.wait_ready(user)
        wait_for(lambda u=user, ip=ip: hub.get(f"/user/{u}/").text == ip, f"{user}'s route")
    assert [r for r in proxy.seen("delete") if r.name.removeprefix("jupyter-") in ips] == []


def test_a_hub_that_was_ended_while_a_class_started(make_hub, proxy, cluster, namespace, serve):
    hub = make_hub(CONFIG)
    pods = begin_all(hub, cluster, namespace, 30)
    hub.stop()
    ips = {user: serve(pod) for user, pod in pods.items()}
    proxy.inject(Delay(8), verb=LISTS, resource="pods")
    proxy.inject(Respond(503), verb="get")
    require_served(make_hub(CONFIG), proxy, ips)


def test_pods_that_moved_while_the_hub_was_down(make_hub, proxy, cluster, namespace, serve):
    hub = make_hub(CONFIG)
    pods = begin_all(hub, cluster, namespace, 20)
    first = {user: serve(pod) for user, pod in pods.items()}
    require_served(hub, proxy, first)

    for faults in (
        {None: Delay(2.5)},
        {LISTS: Respond(500), "get": Delay(2.5)},
        {None: Respond(503)},  # until the Hub's own check would have given up
    ):
        hub.stop()
        make_hub.stubs.close_all()
        ips = {user: serve(pod) for user, pod in pods.items()}
        for verb, fault in faults.items():
            rule = proxy.inject(fault, verb=verb)
        hub = make_hub(CONFIG + "\nc.JupyterHub.init_spawners_timeout = 3")
        if fault == Respond(503):
            assert hub.lines("init_spawners did not complete")
            rule.remove()
        require_served(hub, proxy, ips)
        proxy.heal()


def test_the_hub_waits_for_a_pod_that_is_starting_or_restarting(
    make_hub, proxy, cluster, namespace, serve
):
    hub = make_hub(CONFIG)
    pods = begin_all(hub, cluster, namespace, 4)
    late, restarting, never, cut_off = pods
    far_ip = serve(pods[cut_off])
    hub.wait_ready(cut_off)
    ip = serve(pods[restarting])
    hub.wait_ready(restarting)
    hub.kill()
    make_hub.stubs.close_all()
    patch_status(cluster, pods[cut_off], conditions=[{"type": "Ready", "status": "False"}])
    set_exited(cluster, pods[restarting], 137, "OOMKilled")

    hub = make_hub(
        f"{CONFIG}\nc.JupyterHub.init_spawners_timeout = 3\nc.KubeSpawner.start_timeout = 10"
    )
    assert hub.server(late)["pending"] == "check"
    make_hub.listen(ip)
    set_restarted(cluster, pods[restarting])
    require_served(hub, proxy, {late: serve(pods[late])})
    hub.wait_ready(restarting)
    wait_for(lambda: not cluster.pod(namespace, f"jupyter-{never}"), "start_timeout to end it")
    assert hub.lines("failed to start (unscheduled)")
    make_hub.listen(far_ip)  # its node is back
    require_served(hub, proxy, {cut_off: far_ip})
