"""A Hub that starts must delete no pod that could serve, however slow the API server is."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.faults import Delay, DelayResponse, Respond
from sandbox.kubelet import set_running
from sandbox.pod_status import bind, patch_status, set_exited, set_restarted
from sandbox.service import wait_for
from sandbox.user_server import random_pod_ip

from .helpers import LISTS
from .real_hub import AT_POD_IP, OWN_STOP, pod_of

# The Hub gives up on an address after this long. The chart has 30 s, and our delays are as short.
CONFIG = f"{AT_POD_IP}\nc.Spawner.http_timeout = 2\nc.ResumingReflector.check_seconds = 1"
NO_POLLS = "\nc.Spawner.poll_interval = 0"  # so that only the watch can mend an address
NO_TIMEOUT = "\nc.JupyterHub.init_spawners_timeout = -1"
SHORT_LOCK_WAIT = """
c.JupyterHub.db_kwargs = {"connect_args": {"timeout": 1, "check_same_thread": False}}
c.JupyterHub.init_spawners_timeout = 1
c.Spawner.http_timeout = 30
"""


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
        {None: Respond(503)},  # until the Hub has checked them all
    ):
        hub.stop()
        make_hub.stubs.close_all()
        ips = {user: serve(pod) for user, pod in pods.items()}
        for verb, fault in faults.items():
            rule = proxy.inject(fault, verb=verb)
        hub = make_hub(CONFIG + "\nc.JupyterHub.init_spawners_timeout = 3" + NO_POLLS)
        if fault == Respond(503):
            wait_for(lambda hub=hub: hub.lines("Initialized 20 spawners"), "the Hub's check")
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

    hub = make_hub(f"{CONFIG}\nc.JupyterHub.init_spawners_timeout = 3\nc.Spawner.http_timeout = 10")
    assert hub.server(late)["pending"] == "check"
    make_hub.listen(ip)
    set_restarted(cluster, pods[restarting])
    require_served(hub, proxy, {late: serve(pods[late])})
    hub.wait_ready(restarting)
    wait_for(lambda: not cluster.pod(namespace, f"jupyter-{never}"), "http_timeout to end it")
    assert hub.lines("failed to start (unscheduled)")
    make_hub.listen(far_ip)  # its node is back
    require_served(hub, proxy, {cut_off: far_ip})


def test_a_server_that_is_too_busy_to_answer_is_kept(make_hub, proxy, cluster, namespace, serve):
    hub = make_hub(CONFIG)
    ip = serve(begin_all(hub, cluster, namespace, 1)["student0"])
    hub.wait_ready("student0")
    hub.stop()
    make_hub.close(ip)
    hub = make_hub(CONFIG + NO_TIMEOUT)
    assert hub.server("student0")["ready"]
    make_hub.listen(ip)
    require_served(hub, proxy, {"student0": ip})
    assert hub.lines("version header") == []


def test_a_pod_on_a_silent_node_holds_nobody_up(make_hub, proxy, cluster, namespace, serve):
    hub = make_hub(CONFIG)
    pod = begin_all(hub, cluster, namespace, 1)["student0"]
    ip = serve(pod)
    hub.wait_ready("student0")
    hub.stop()
    make_hub.close(ip)
    patch_status(cluster, pod, conditions=[{"type": "Ready", "status": "False"}])
    hub = make_hub(CONFIG + NO_TIMEOUT)
    make_hub.listen(ip)
    require_served(hub, proxy, {"student0": ip})


def test_a_spawn_that_waits_for_a_node_holds_nobody_up(make_hub, proxy, cluster, namespace, serve):
    hub = make_hub(CONFIG)
    pods = begin_all(hub, cluster, namespace, 20)
    del pods["student0"]
    ips = {user: serve(pod) for user, pod in pods.items()}
    require_served(hub, proxy, ips)
    hub.kill()

    # With a new proxy. The polls end after the Hub's first check of its routes.
    proxy.inject(Delay(3), verb=LISTS, times=1)
    hub = make_hub(CONFIG + "\nc.JupyterHub.init_spawners_timeout = 1")
    require_served(hub, proxy, ips)
    hub.stop_server("student0")
    assert hub.lines("jupyter-student0 failed to start (unscheduled)")
    assert not cluster.pod(namespace, "jupyter-student0")


@pytest.mark.parametrize("is_ready_before", [False, True])
def test_the_database_is_locked_as_a_pod_gets_its_address(
    make_hub, proxy, cluster, namespace, serve, is_ready_before
):
    hub = make_hub(CONFIG)
    pod = begin_all(hub, cluster, namespace, 1)["student0"]
    hub.kill()
    if is_ready_before:
        ip = serve(pod)
        proxy.inject(DelayResponse(listed := threading.Event()), verb=(*LISTS, "get"))
    hub = make_hub(CONFIG + SHORT_LOCK_WAIT)
    assert hub.server("student0")["pending"] == "check"
    with hub.locked_database():
        if is_ready_before:
            listed.set()
        else:
            ip = serve(pod)
        wait_for(lambda: hub.lines("student0 still running"), "the check to end")
        wait_for(lambda: hub.lines("Cannot save"), "a write to fail")
    require_served(hub, proxy, {"student0": ip})
    with hub.database() as database:
        wait_for(lambda: (ip,) in database.execute("SELECT ip FROM servers").fetchall(), "its IP")


def test_a_pod_that_will_not_go_holds_nobody_up(make_hub, cluster, namespace):
    hub = make_hub(CONFIG + OWN_STOP)
    bind(cluster, begin_all(hub, cluster, namespace, 1)["student0"])  # and no kubelet ends it
    hub.kill()
    hub = make_hub(CONFIG + OWN_STOP + NO_TIMEOUT)
    assert hub.server("student0") is None
    assert "deletionTimestamp" in pod_of(cluster, namespace, "student0")["metadata"]


def test_a_pod_that_moves_while_the_database_is_locked(make_hub, proxy, cluster, namespace, serve):
    hub = make_hub(CONFIG + SHORT_LOCK_WAIT)
    pod = begin_all(hub, cluster, namespace, 1)["student0"]
    require_served(hub, proxy, {"student0": serve(pod)})
    with hub.locked_database():
        ip = serve(pod)
        wait_for(lambda: hub.get("/user/student0/").text == ip, "the route to be mended")


def test_a_read_that_has_shown_a_starting_pod_ready_is_not_repeated(
    make_hub, proxy, cluster, namespace, serve
):
    hub = make_hub(CONFIG)
    pod = begin_all(hub, cluster, namespace, 1)["student0"]
    hub.kill()
    ip = serve(pod)
    proxy.inject(Respond(500), verb=LISTS)
    proxy.inject(Delay(3), verb="get")  # longer than http_timeout
    require_served(make_hub(CONFIG), proxy, {"student0": ip})
