"""What a user and the log are told of slow, failing and stuck spawns, in a real Hub."""

import json
from itertools import pairwise

from sandbox import objects
from sandbox.client import write_kubeconfig
from sandbox.faults import Delay, Respond
from sandbox.kubelet import bind, set_running
from sandbox.pod_status import patch_status
from sandbox.replay import Replay
from sandbox.service import wait_for

from .real_hub import ChartHub, pod_of, post_event, show_notebook

PODS = {"verb": "create", "resource": "pods"}


def refusal(code, message):
    return Respond(code, {"kind": "Status", "code": code, "message": message})


def test_it_is_an_outage_only_if_the_api_server_is_away(make_hub, proxy, cluster, kubelet):
    hub = make_hub(
        "from kubespawner_reflector.hub.server import requests\n"
        "requests.STARTUP_SECONDS = 2\n"
        "c.KubeSpawner.k8s_api_request_retry_timeout = 2"
    )
    for user, fault, times in [
        ("webhook", Delay(4), None),
        ("quota", refusal(403, "forbidden: status unknown for quota: physics"), 4),
    ]:
        with proxy.inject(fault, times=times, **PODS):
            hub.begin(user)
            *steps, last = hub.progress(user)
        assert last["ready"]
        assert "not answering" not in str(steps)

    with proxy.inject(
        refusal(500, "Internal error occurred: add operation does not apply"), **PODS
    ):
        hub.begin("patch")
        assert hub.failure("patch").endswith(
            "keeps failing. Details: HTTP 500: Internal error occurred: add operation does "
            "not apply"
        )

    proxy.inject(refusal(403, "the right has gone"))
    proxy.cut_watches()
    hub.stop_server("webhook")
    (line,) = wait_for(lambda: hub.lines("Gave up deleting"), "the real error")
    assert "HTTP 403: the right has gone" in line
    assert hub.lines("not answering") == []


def test_a_certificate_that_is_not_trusted(plane, namespace, tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", plane.url, plane.token)
    config = (
        "c.JupyterHub.spawner_class = 'kubespawner-reflector'\n"
        f"c.KubeSpawner.namespace = {namespace!r}\n"
        "c.KubeSpawner.start_timeout = 3600"
    )
    with ChartHub(kubeconfig, config) as hub:
        hub.begin("ada")
        message = hub.failure("ada")
    assert "keeps failing" in message and "certificate verify failed" in message


def test_pods_that_are_never_scheduled_do_not_exit_the_hub(make_hub):
    hub = make_hub("c.KubeSpawner.start_timeout = 3")
    for user in "abcdef":
        hub.begin(user)
    for user in "abcdef":
        assert "never given a machine" in hub.failure(user)
    assert hub.running and hub.lines("consecutive spawn") == []


def test_no_limit_ends_a_spawn_while_the_node_works_on_it(make_hub, cluster, namespace):
    hub = make_hub("c.KubeSpawner.fail_spawn_after_seconds = {'image_pull': 2, 'crash_loop': 2}")
    hook = {"postStart": {"exec": {"command": ["true"]}}}
    users = ("download", "hook", "stuck")
    for user in users:
        hub.begin(user, lifecycle_hooks=hook)
    pods = {user: bind(cluster, pod_of(cluster, namespace, user)) for user in users}

    pulling = post_event(cluster, pods["download"], "Pulling")
    post_event(cluster, pods["download"], "Failed", "503 Service Unavailable")
    show_notebook(cluster, pods["download"], {"waiting": {"reason": "ImagePullBackOff"}})
    again = {"count": 2, "lastTimestamp": objects.now()}
    cluster.patch(objects.object_path(pulling), again)
    post_event(cluster, pods["hook"], "FailedPostStartHook")
    killed = {"terminated": {"exitCode": 143}}
    show_notebook(cluster, pods["hook"], {"waiting": {"reason": "PostStartHookError"}}, killed)
    post_event(cluster, pods["hook"], "Started")

    # This one's trouble began last, so by its end the others' limits have passed as well.
    show_notebook(cluster, pods["stuck"], {"waiting": {"reason": "ImagePullBackOff"}})
    assert "could not be downloaded" in hub.failure("stuck")
    for user in users[:2]:
        set_running(cluster, pods[user])
        hub.wait_ready(user)


def test_the_progress_page_says_what_holds_now(make_hub, cluster, namespace):
    hub = make_hub()
    hub.begin(
        "ada", volumes=[{"name": "home", "persistentVolumeClaim": {"claimName": "jupyter-ada"}}]
    )
    steps, seen, pod = hub.progress("ada"), [], pod_of(cluster, namespace, "ada")

    def read_until(text):
        while text not in (step := next(steps))["message"]:
            seen.append(step)
        seen.append(step)

    Replay(cluster, pod, "missing_storage_class").play()
    read_until('storageclass.storage.k8s.io "none-such" not found')
    read_until("Waiting for your storage")
    full = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu."}
    patch_status(cluster, pod, conditions=[full | {"lastTransitionTime": "2100-01-01T00:00:00Z"}])
    read_until("Waiting for a machine with room")
    post_event(cluster, pod, "TriggeredScaleUp")
    read_until("A new machine is starting")
    bind(cluster, pod)
    for _ in range(2):
        show_notebook(cluster, pod, {"terminated": {"exitCode": 1}})
        read_until("has crashed. Trying again")
        post_event(cluster, pod, "BackOff", "the kubelet's own words")
        read_until("the kubelet's own words")
        read_until("has crashed. Trying again")
        show_notebook(cluster, pod, {"running": {}})
        read_until("Setting up your server")
    set_running(cluster, pod)
    read_until("Server ready")

    assert all(a["message"] != b["message"] for a, b in pairwise(seen) if "raw_event" not in a)
    raw = [step["raw_event"] for step in seen if "raw_event" in step]
    assert {event["involvedObject"]["kind"] for event in raw} == {"Pod"}


def test_no_secret_reaches_the_page_or_the_log(make_hub, proxy, cluster, namespace):
    hub = make_hub("c.JupyterHub.log_level = 'DEBUG'\nc.KubeSpawner.start_timeout = 4")
    secrets = ("main&hunter2", "init-hunter2")
    step = {"name": "setup", "image": "i", "env": [{"name": "B", "value": secrets[1]}]}
    options = {"environment": {"A": secrets[0]}, "init_containers": [step]}
    quoting = f"bad: {secrets[0]} and {secrets[1]}"

    body = json.dumps({"message": f"admission webhook: {quoting}"}).replace("&", "\\u0026")
    with proxy.inject(Respond(400, body), **PODS):
        hub.begin("refused", **options)
        assert hub.failure("refused").endswith("bad: [hidden] and [hidden]")

    hub.begin("ada", **options)
    steps, pod = hub.progress("ada"), bind(cluster, pod_of(cluster, namespace, "ada"))
    next(steps)
    post_event(cluster, pod, "Failed", quoting)
    show_notebook(
        cluster, pod, {"terminated": {"exitCode": 128, "reason": "StartError", "message": quoting}}
    )
    page = json.dumps(list(steps))
    assert page.count("bad: [hidden] and [hidden]") == 3  # the step, its raw event, and the error
    assert "hunter2" not in page + hub.log()
