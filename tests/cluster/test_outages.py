"""What users and operators see of outages and refusals, in a real Hub."""

import time
from itertools import product

import pytest

from sandbox import objects
from sandbox.client import ApiError
from sandbox.faults import Hang, Respond
from sandbox.kubelet import Kubelet, bind, set_failed, set_running, set_terminated
from sandbox.pod_status import set_exited
from sandbox.processes import free_port
from sandbox.service import wait_for

from .helpers import add_pod
from .real_hub import fill_quota, pod_of

CLASS = [f"student{number}" for number in range(30)]
RETRY_SECONDS = 2


def require_healthy(hub):
    assert hub.running
    assert hub.lines("consecutive spawn failures") == []


@pytest.mark.own_plane
@pytest.mark.parametrize("outage", ["503", "down"])
def test_a_class_logs_in_during_an_outage(make_hub, plane, proxy, kubelet, outage):
    hub = make_hub(f"c.KubeSpawner.k8s_api_request_retry_timeout = {RETRY_SECONDS}")
    assert hub.lines("is active.")
    if outage == "down":
        hub.begin("teacher")  # so that one case has a reflector of events, and the other none
        hub.wait_ready("teacher")
        plane.stop_apiserver(kill=True)
    else:
        refusal = proxy.outage()
    for user in CLASS:
        hub.begin(user)
    assert any("The cluster is not answering" in s["message"] for s in hub.progress(CLASS[-1]))

    if outage == "down":
        plane.start_apiserver()
    else:
        time.sleep(2 * RETRY_SECONDS)  # the outage must outlast KubeSpawner's own retries
        refusal.remove()
    back = time.monotonic()
    for user in CLASS:
        hub.wait_ready(user)
    print(f"All were ready {time.monotonic() - back:.1f} s after the API server's return")

    require_healthy(hub)
    assert "Traceback" not in hub.log()
    assert len(hub.lines("is active.")) == 1
    assert len(hub.lines("Attempting to create")) <= 5 * len(CLASS)  # not one for each retry
    # Each user's first request goes at once. Their retries share 10 a second, after a burst of 5.
    # The allowance runs from the first request, so a slow machine can only come in under it.
    claims = sorted(request.time for request in proxy.seen("create", "persistentvolumeclaims"))
    for sent, moment in enumerate(claims, 1):
        assert sent <= len(CLASS) + 1 + 5 + 10 * (moment - claims[0])


def test_an_outage_at_any_step_of_a_spawn(make_hub, proxy, new_namespace, kubelet, tmp_path):
    hub = make_hub(
        "c.KubeSpawner.enable_user_namespaces = True\n"
        f"c.KubeSpawner.user_namespace_template = '{new_namespace.prefix}-{{username}}'\n"
        "c.KubeSpawner.k8s_api_request_retry_timeout = 1"
    )
    (pem := tmp_path / "any.pem").write_text("any")
    with_secret = {
        "internal_ssl": True,
        "cert_paths": dict.fromkeys(["keyfile", "certfile", "cafile"], str(pem)),
        "internal_trust_bundles": {"hub-ca": str(pem)},
    }
    steps = [
        ("create", "persistentvolumeclaims"),
        ("create", "pods"),
        *product(["delete", "create"], ["secrets", "services"]),
    ]
    faults = [(Respond(503), 4), (Hang(), 1)]
    rules = [proxy.inject(f, verb="create", resource="namespaces", times=n) for f, n in faults]
    users = []
    for (verb, resource), (fault, times) in product(steps, faults):
        users.append(user := f"u{len(users)}")
        home = f"{new_namespace.prefix}-{user}"
        rules.append(proxy.inject(fault, verb=verb, resource=resource, namespace=home, times=times))
        hub.begin(user, **with_secret)
    for user in users:
        hub.wait_ready(user)
    assert all(rule.hits == rule.times for rule in rules)
    assert proxy.seen("delete", "pods") == []
    assert "Traceback" not in hub.log()


def test_explained_failures_say_why_and_never_exit_the_hub(make_hub, proxy, cluster, namespace):
    hub = make_hub()
    secret = {"environment": {"COURSE_KEY": "hunter2-hunter2"}}

    quota = fill_quota(cluster, namespace, pods=0)
    wait_for(lambda: is_over_quota(cluster, namespace), "the quota to apply")
    hub.begin("ada", **secret)
    assert "exceeded quota: physics" in hub.failure("ada")
    cluster.remove(quota)
    wait_for(lambda: not is_over_quota(cluster, namespace), "the quota to go")

    denial = {"kind": "Status", "message": 'admission webhook "x" denied hunter2-hunter2'}
    for fault, words in [(Respond(500, denial), "admission webhook"), (Respond(403), "HTTP 403")]:
        with proxy.inject(fault, verb="create", resource="pods"):
            hub.begin("ada", **secret)
            message = hub.failure("ada")
        assert "The cluster refused" in message and words in message and "hunter2" not in message
    assert proxy.seen("delete") == []

    with proxy.outage():
        hub.begin("ada", start_timeout=2)
        assert hub.failure("ada").endswith("Details: HTTP 503: injected fault: Service Unavailable")
    assert proxy.seen("delete") == []

    for _ in range(5):
        hub.begin("ada")
        set_failed(cluster, pod_of(cluster, namespace, "ada"), "OutOfcpu", "No cpu")
        assert hub.failure("ada").endswith("turned it away. Details: OutOfcpu: No cpu")
        wait_for(lambda: not cluster.pods(namespace), "the pod to go")

    require_healthy(hub)
    assert hub.lines("consecutive spawns failed") == []
    assert [
        text for text in ("hunter2", "JUPYTERHUB_API_TOKEN", "headers") if hub.lines(text)
    ] == []
    assert hub.metric('spawn_failures_total{reason="rejected"}') == 5

    for _ in range(5):
        hub.begin("ada", extra_labels={"a": "{no_such_field}"})
        assert "no_such_field" in hub.failure("ada")
    wait_for(lambda: not hub.running, "the Hub to exit")
    assert len(hub.lines("failed to start (hub_error): KeyError")) == 5
    assert hub.lines("Aborting due to 5 consecutive spawn failures")


def is_over_quota(cluster, namespace):
    try:
        pods = f"/api/v1/namespaces/{namespace}/pods"
        cluster.post(pods, objects.pod(namespace, "trial"), dryRun="All")
    except ApiError as error:
        return "exceeded quota" in error.message
    return False


def test_a_pod_that_fails_before_it_answers_the_hub(make_hub, cluster, namespace):
    hub = make_hub(
        f"c.KubeSpawner.get_pod_url = lambda *_: 'http://127.0.0.1:{free_port()}'\n"
        "c.Spawner.consecutive_failure_limit = 2"
    )

    def begin(user, **options):
        hub.begin(user, **options)
        pod = set_running(cluster, pod_of(cluster, namespace, user))
        wait_for(lambda: hub.metric('waiting_spawns{reason="http_check"}'), "start() to return")
        return pod

    set_terminated(cluster, begin("quits", http_timeout=3600), exit_code=0)
    assert "shut itself down" in hub.failure("quits")
    cluster.remove(begin("deleted", http_timeout=3600))
    assert "was deleted from the cluster" in hub.failure("deleted")

    # The Hub's poll lands on this crash, and deletes the pod.
    set_exited(cluster, begin("polled", http_timeout=3600, poll_interval=1), exit_code=9)
    assert "exited with code 9" in hub.failure("polled")

    set_exited(cluster, begin("crashes", http_timeout=5), exit_code=7)  # it may yet restart
    with Kubelet(cluster, namespace=namespace):
        hub.begin("silent", http_timeout=1)
        assert "exited with code 7" in hub.failure("crashes")
        assert "its pod runs, but does not answer" in hub.failure("silent")
        wait_for(lambda: not cluster.pods(namespace), "the pods to go")
        for reason, count in {"exited": 1, "deleted": 1, "crashed": 2, "no_answer": 1}.items():
            assert hub.metric(f'spawn_failures_total{{reason="{reason}"}}') == count
        assert len(hub.lines("never showed up")) == 5
        assert hub.lines(" died ") == []

        for _ in range(2):  # as on a busy node. A restart of the Hub would not help
            hub.begin("silent", http_timeout=1)
            assert "did not make contact" in hub.failure("silent")
        require_healthy(hub)


def test_no_pod_is_left_behind(make_hub, proxy, cluster, namespace):
    hub = make_hub("c.KubeSpawner.k8s_api_request_retry_timeout = 1\nc.Spawner.poll_interval = 1")
    users = ["stopped", "replaced", "bare", "held"]
    with Kubelet(cluster, namespace=namespace):
        for user in users:
            hub.begin(user, start_timeout=8 if user in users[:2] else 300)
            hub.wait_ready(user)
    pods = {user: pod_of(cluster, namespace, user) for user in users}

    cluster.patch(objects.object_path(pods["held"]), {"metadata": {"finalizers": ["a.org/hold"]}})
    for user in ("bare", "held"):
        failed = {"status": {"phase": "Failed", "containerStatuses": None}}
        cluster.patch(f"{objects.object_path(pods[user])}/status", failed)
        wait_for(lambda user=user: hub.server(user) is None, "the Hub to see the end")
    wait_for(lambda: not cluster.pod(namespace, "jupyter-bare"), "the failed pod to go")
    assert "deletionTimestamp" in pod_of(cluster, namespace, "held")["metadata"]
    cluster.patch(objects.object_path(pods["held"]), {"metadata": {"finalizers": None}})

    with proxy.outage():
        for user in users[:2]:
            hub.stop_server(user)
        wait_for(lambda: len(hub.lines("It may still be running")) >= 2, "the warnings")
        cluster.remove(pods["replaced"])
        newer = bind(cluster, add_pod(cluster, namespace, "jupyter-replaced"))
    wait_for(lambda: len(hub.lines("no longer waits to be deleted")) == 2, "the late deletions")
    assert "deletionTimestamp" in pod_of(cluster, namespace, "stopped")["metadata"]
    assert pod_of(cluster, namespace, "replaced") == newer


LATE = """\
import asyncio, time

class Late(kubespawner_reflector.ReflectorSpawner):
    async def start(self):
        if self.user.name == "busy":  # the loop stalls across both timeouts
            asyncio.get_running_loop().call_later(3, time.sleep, 2)
        else:
            await asyncio.sleep(1)
        return await super().start()

c.JupyterHub.spawner_class = Late
c.Spawner.consecutive_failure_limit = 1
c.KubeSpawner.start_timeout = 4
"""


def test_a_timeout_keeps_its_cause_when_the_hubs_own_comes_first(make_hub, proxy):
    hub = make_hub(LATE)
    with proxy.outage():
        for user in ("busy", "late"):
            hub.begin(user)
            assert "The cluster is not answering" in hub.failure(user)
    assert len(hub.lines("failed to start (outage)")) == 2
    require_healthy(hub)


OWN_LIMITS = """\
import asyncio
from kubespawner import KubeSpawner

class Site(KubeSpawner):
    async def start(self):
        self.start_timeout = 1
        try:
            return await super().start()
        except asyncio.TimeoutError:
            if self.user.name == "words":
                raise asyncio.TimeoutError("no GPU is free today")
            self.start_timeout, self.image = 60, "fallback"
            await self.stop(now=True)
            return await super().start()

c.JupyterHub.spawner_class = Site
c.Spawner.consecutive_failure_limit = 1
"""


def test_a_site_may_answer_a_timeout_in_its_own_way(make_hub, cluster, namespace):
    hub = make_hub(OWN_LIMITS)
    hub.begin("words")
    assert hub.failure("words").endswith("no GPU is free today")

    hub.begin("again")
    wait_for(lambda: "fallback" in str(cluster.pod(namespace, "jupyter-again")), "the second pod")
    set_running(cluster, pod_of(cluster, namespace, "again"))
    hub.wait_ready("again")
    (line,) = hub.lines("failed to start (")
    assert "jupyter-words failed to start (unscheduled)" in line
    require_healthy(hub)
