"""Failures from public bug reports, in a real Hub. The cause must reach user, log and record."""

import re
from contextlib import suppress
from functools import partial

import requests

from kubespawner_reflector.hub.reporting import record
from kubespawner_reflector.pods.reasons import Reason
from sandbox.pod_status import bind, patch_status, set_running
from sandbox.service import wait_for

from .real_hub import pod_of, post_event, show_notebook

TIMEOUT = 8
NO_ROOM = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu."}
NFS = f"MountVolume.SetUp failed: mount -t nfs {'/var/lib/kubelet/pods' * 40}: access denied"
RATE_LIMIT = f"Failed to pull image: {'failed to copy: ' * 30}429 Too Many Requests"
BACK_OFF = {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "i"'}
SLOW_CACHE = {"reason": "CreateContainerConfigError", "message": "failed to sync secret cache"}

#: By user: what happens to their pod, in order, and then the reason and the words that must last.
#: A step is an event's reason and message, a condition, a container's wait, or a node's name. Or
#: it is a reason, which the Hub must have seen before we go on: a real status lasts for seconds.
REPORTS = {
    "nfs": (["node-1", ("FailedMount", NFS)], "volume", NFS),
    "echo": (
        ["node-1", {"reason": "ErrImagePull", "message": RATE_LIMIT}, Reason.IMAGE_PULL, BACK_OFF],
        "image_pull",
        RATE_LIMIT,
    ),
    "retry": (
        ["node-1", ("Failed", RATE_LIMIT), BACK_OFF, ("Pulling", "Pulling image")],
        "image_pull",
        RATE_LIMIT,
    ),
    "quota": (
        [NO_ROOM, ("FailedScaleUp", "Quota 'CPUS' exceeded"), ("NotTriggerScaleUp", "in backoff")],
        "unschedulable",
        "Quota 'CPUS' exceeded",
    ),
    "karpenter": (
        [
            NO_ROOM,
            ("Nominated", "Pod should schedule on nodeclaim/a"),
            ("FailedScheduling", "Failed to schedule pod, exceeds limits for nodepool"),
        ],
        "unschedulable",
        "exceeds limits for nodepool",
    ),
    "scheduler": ([("FailedScheduling", "the queue is closed")], "unscheduled", "queue is closed"),
    "unknown": (["node-1", ("GpuFellOff", "device 3 is lost")], "slow", "device 3 is lost"),
}

REFUSING_HOOK = """\
from tornado.web import HTTPError
def refuse(spawner):
    raise HTTPError(422, "You have used your quota")
c.Spawner.pre_spawn_hook = refuse
"""


def play(hub, cluster, pod, steps):
    for step in steps:
        match step:
            case Reason(value=reason):
                wait_for(partial(hub.metric, f'waiting_spawns{{reason="{reason}"}}'), reason)
            case str(node):
                bind(cluster, pod, node)
            case (reason, message):
                post_event(cluster, pod, reason, message, type="Warning")
            case {"type": _}:
                patch_status(cluster, pod, conditions=[step])
            case _:
                show_notebook(cluster, pod, {"waiting": step})


def latest_entry(hub, user):
    state = hub.api("GET", f"users/{user}?include_stopped_servers=1")["servers"][""]["state"]
    return state[record.KEY]["history"][0]


def test_each_cause_is_kept_whole(make_hub, cluster, namespace):
    hub = make_hub(f"c.KubeSpawner.start_timeout = {TIMEOUT}")
    for user, (steps, _, _) in REPORTS.items():
        hub.begin(user)
        play(hub, cluster, pod_of(cluster, namespace, user), steps)

    for user, (_, reason, cause) in REPORTS.items():
        assert cause[-20:] in hub.failure(user), user
        (line,) = wait_for(lambda u=user: hub.lines(f"jupyter-{u} failed to start"), "the log")
        assert f"({reason}): " in line and cause in line, line
        entry = latest_entry(hub, user)
        assert entry["reason"] == reason and cause in entry["details"], entry


def test_no_limit_runs_on_words_that_we_do_not_know(make_hub, cluster, namespace):
    """Stock, which has no limits, would finish this spawn."""
    hub = make_hub("c.KubeSpawner.fail_spawn_after_seconds = {'missing_config': 1}")
    missing = SLOW_CACHE | {"message": 'secret "keys" not found'}
    for user, wait in (("slow", SLOW_CACHE), ("missing", missing)):
        hub.begin(user)
        play(hub, cluster, pod_of(cluster, namespace, user), ["node-1", wait])
    # This one's trouble began last, so by its end the other's limit would have passed as well.
    assert "missing or wrong" in hub.failure("missing")
    set_running(cluster, pod_of(cluster, namespace, "slow"))
    hub.wait_ready("slow")


def test_pod_security_is_quoted_as_fully_as_on_stock(make_hub, cluster, namespace):
    label = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": label}})
    options = {"allow_privilege_escalation": True, "extra_pod_config": {"hostPID": True}, "uid": 0}
    stock, hub = make_hub(name="stock", is_stock=True), make_hub()
    for each in (stock, hub):
        with suppress(requests.HTTPError):
            each.begin("ada", **options)

    on_stock = stock.failure("ada").replace('\\"', '"')
    violations = re.search(r'violates PodSecurity .*?(?=","reason")', on_stock)[0]
    assert violations.count("), ") >= 5
    assert violations in wait_for(lambda: hub.lines("failed to start (refused)"), "the log")[0]
    assert violations in latest_entry(hub, "ada")["details"]
    assert violations[-200:] in hub.failure("ada")


def test_a_hooks_refusal_fares_as_on_stock(make_hub):
    def outcome(hub):
        with suppress(requests.HTTPError):
            hub.begin("ada")
        return hub.failure("ada")

    stock, hub = make_hub(REFUSING_HOOK, "stock", is_stock=True), make_hub(REFUSING_HOOK)
    assert outcome(hub) == outcome(stock)
    assert "You have used your quota" in outcome(hub)
    assert latest_entry(hub, "ada")["reason"] == "refused"
