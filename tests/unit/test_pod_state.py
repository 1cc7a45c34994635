"""Statuses and events that the recordings of real pods do not show."""

import random

import pytest

from kubespawner_reflector.pods.reasons import SENTENCES, Reason
from kubespawner_reflector.pods.starting import may_hide_work
from kubespawner_reflector.pods.state import Stage, read_pod

from ..statuses import random_status

NOON = 1767268800  # 2026-01-01T12:00:00Z
RUNNING = {"running": {}}
HOOK = {"lifecycle": {"postStart": {}}}


def waiting(reason="CrashLoopBackOff", message=""):
    return {"waiting": {"reason": reason, "message": message}}


def exited(code=1, minutes=0, **fields):
    times = {"startedAt": "2026-01-01T11:00:00Z", "finishedAt": f"2026-01-01T11:{minutes:02}:05Z"}
    return {"terminated": {"exitCode": code, **times, **fields}}


def container(name, state, restarts=0, last=None):
    status = {"name": name, "ready": state is RUNNING, "restartCount": restarts}
    return status | {"state": state, "lastState": last or {}}


def pod(state=RUNNING, phase="Running", policy="OnFailure", spec=None, status=None, **notebook):
    metadata = {"uid": "u"} | ({"deletionTimestamp": at} if (at := notebook.pop("at", 0)) else {})
    containers = [container("notebook", state, **notebook)]
    return {
        "metadata": metadata,
        "spec": {"restartPolicy": policy, "containers": [{"name": "notebook", **(spec or {})}]},
        "status": {"phase": phase, "podIP": "127.0.0.1", "containerStatuses": containers}
        | (status or {}),
    }


def events(*lines):
    """Each is a reason, or a reason and a message."""
    about = {"fieldPath": "spec.containers{notebook}"}
    pairs = (line.partition(" ") for line in lines)
    return [{"reason": r, "message": m or r, "involvedObject": about} for r, _, m in pairs]


def restarts_on(operator):
    rule = {"action": "Restart", "exitCodes": {"operator": operator, "values": [42]}}
    return {"restartPolicy": "Never", "restartPolicyRules": [rule]}


RESIZING = {"conditions": [{"type": "PodResizeInProgress", "status": "True"}]}


@pytest.mark.parametrize(
    ("given", "stage", "reason", "exit_code"),
    [
        (pod(phase="Failed"), "ENDED", "unknown", 1),
        (pod(waiting(), phase="Failed"), "ENDED", "unknown", 1),
        (pod(exited(137, reason="ContainerStatusUnknown"), "Failed"), "ENDED", "unknown", 137),
        (pod(exited(137, reason="OOMKilled"), policy="Never"), "ENDED", "out_of_memory", 137),
        (pod(exited(0, reason="OOMKilled")), "ENDED", "exited", 0),
        (pod(exited(1, reason="OOMKilled"), policy="Never"), "ENDED", "crashed", 1),
        (pod(exited(0), policy="Always"), "STARTING", "crash_loop", 0),
        (pod(exited(0), status=RESIZING), "STARTING", "not_ready", 0),
        (pod(exited(2)), "STARTING", "crash_loop", 2),
        (pod(exited(2), phase="Pending"), "STARTING", "crash_loop", None),
        (pod(waiting(), restarts=2, last=exited(2)), "STARTING", "crash_loop", None),
        (pod(waiting(), restarts=3, last=exited(2)), "LOOPING", "crash_loop", 2),
        (pod(waiting(), restarts=9, last=exited(2, minutes=30)), "STARTING", "crash_loop", None),
        (pod(exited(137, reason="OOMKilled"), restarts=3), "LOOPING", "out_of_memory", 137),
        (pod(waiting(), last=exited(137, reason="OOMKilled")), "STARTING", "out_of_memory", None),
        (pod(restarts=9, last=exited(2)), "READY", None, None),
        (pod({"running": {}}, restarts=1, last=exited()), "STARTING", "not_ready", None),
        (pod(at="2026-01-01T11:59:01Z"), "READY", "deleted", None),
        (pod(at="2026-01-01T11:59:00Z"), "ENDED", "node_lost", 1),
        # A container's own policy outranks the pod's.
        (pod(exited(42), policy="Never", spec=restarts_on("In")), "STARTING", "crash_loop", 42),
        (pod(exited(41), policy="Never", spec=restarts_on("In")), "ENDED", "crashed", 41),
        (pod(exited(41), policy="Never", spec=restarts_on("NotIn")), "STARTING", "crash_loop", 41),
        (pod(exited(1), spec={"restartPolicy": "Never"}), "ENDED", "crashed", 1),
    ],
)
def test_what_a_status_means(given, stage, reason, exit_code):
    state = read_pod(given, NOON)
    assert (state.stage.name, state.why and state.why.reason.value) == (stage, reason)
    assert state.exit_code == exit_code


CREATING = pod(waiting("ContainerCreating"), "Pending", status={"podIP": None})
BACKING_OFF = pod(waiting("ImagePullBackOff"), "Pending")
HOOK_FAILED = pod(waiting("PostStartHookError"), spec=HOOK, last=exited(143))
HOOK_LOOP = pod(waiting(), spec=HOOK, restarts=3, last=exited(143))
RATE_LIMIT = 'Failed Failed to pull image "i": 429 Too Many Requests'
NO_SECRET = pod(waiting("CreateContainerConfigError", 'secret "keys" not found'))
SLOW_CACHE = pod(waiting("CreateContainerConfigError", "failed to sync secret cache: timed out"))
NOT_ATTACHED = 'FailedAttachVolume Multi-Attach error for volume "home"'
NOT_AWAITED = 'FailedMount MountVolume.WaitForAttach failed for volume "home"'
ATTACHED = 'SuccessfulAttachVolume AttachVolume.Attach succeeded for volume "{}"'
VAGUE = "FailedMount Unable to attach or mount volumes: timed out"


@pytest.mark.parametrize(
    ("given", "lines", "reason", "words"),
    [
        (CREATING, ["FailedMount no key", "SuccessfulAttachVolume"], "volume", "no key"),
        (CREATING, ["FailedMount no key", VAGUE], "volume", "no key"),
        (CREATING, ["FailedAttachVolume Multi-Attach", VAGUE], "volume", "Multi-Attach"),
        (CREATING, ["FailedAttachVolume", VAGUE, "SuccessfulAttachVolume"], "slow", ""),
        (CREATING, ["FailedMount", "Pulling image"], "downloading", "image"),
        (CREATING, ["FailedMount", "VolumePermissionChangeInProgress"], "slow", "Permission"),
        (CREATING, ["FailedMount", "FailedCreatePodSandBox no IP"], "network", "no IP"),
        (CREATING, ["FailedMount failed to sync configmap cache: timed out"], "slow", "sync"),
        (CREATING, ["FailedScheduling", "Scheduled"], "slow", ""),
        (BACKING_OFF, ["Pulling", "Failed", "BackOff"], "image_pull", "ImagePullBackOff"),
        (BACKING_OFF, ["Failed", "BackOff", "Pulling"], "downloading", ""),
        (BACKING_OFF, ["Failed", "Pulling", "Pulled"], "slow", ""),
        (HOOK_LOOP, ["Started", "FailedPostStartHook"], "hook_failed", "postStart"),
        (HOOK_LOOP, ["FailedPostStartHook", "Started"], "initializing", "postStart"),
        (HOOK_FAILED, ["Started", "FailedPostStartHook"], "hook_failed", "postStart"),
        (HOOK_FAILED, ["FailedPostStartHook", "Started"], "initializing", "postStart"),
        (pod(waiting("CreateContainerError", "context deadline exceeded")), [], "slow", "context"),
        (pod(waiting("CreateContainerError", "no command")), [], "missing_config", "no command"),
        (pod(waiting("CreateContainerError", "input/output error")), [], "slow", "input/output"),
        (SLOW_CACHE, [], "slow", "secret cache"),
        (CREATING, [NOT_ATTACHED, ATTACHED.format("data")], "volume", "Multi-Attach"),
        (CREATING, [NOT_ATTACHED, ATTACHED.format("home")], "slow", ""),
        (CREATING, [NOT_AWAITED, ATTACHED.format("home")], "slow", ""),
        (CREATING, [ATTACHED.format("home"), NOT_AWAITED], "volume", "WaitForAttach"),
        (pod(waiting("SignatureValidationFailed", "unsigned"), "Pending"), [], "slow", "unsigned"),
        (pod(waiting("PreStartHookError", "no cpuset"), "Pending"), ["Created"], "slow", "cpuset"),
        (NO_SECRET, [], "missing_config", "keys"),
        (NO_SECRET, ["Failed", "Pulled"], "slow", "keys"),
        (BACKING_OFF, [RATE_LIMIT, "Failed Error: ErrImagePull", "BackOff"], "image_pull", "429"),
        (BACKING_OFF, [RATE_LIMIT, "BackOff", "Pulling"], "downloading", "429"),
        (CREATING, ["NetworkNotReady", "FailedAttachVolume Multi"], "volume", "Multi"),
        (CREATING, ["FailedAttachVolume", "NetworkNotReady no cni"], "network", "no cni"),
    ],
)
def test_the_most_telling_cause_that_still_holds(given, lines, reason, words):
    why = read_pod(given, NOON, events=events(*lines)).why
    assert why.reason.value == reason
    assert words in why.detail


def test_a_pull_that_is_tried_again_as_the_time_runs_out_has_failed():
    def at_the_end(given, *lines):
        return read_pod(given, NOON, events=events(*lines)).why.as_failure.reason

    assert at_the_end(BACKING_OFF, RATE_LIMIT, "Pulling") is Reason.IMAGE_PULL
    assert at_the_end(CREATING, "Pulling") is Reason.DOWNLOADING
    assert at_the_end(CREATING, RATE_LIMIT, "Pulled", "Pulling") is Reason.DOWNLOADING


def test_without_events_a_cause_outlasts_a_bare_back_off():
    state = read_pod(pod(waiting("ErrImagePull", "429 Too Many Requests"), "Pending"), NOON)
    bare = pod(waiting("ImagePullBackOff", 'Back-off pulling image "i"'), "Pending")
    for _ in range(2):
        state = read_pod(bare, NOON, state)
        assert "429" in state.why.detail


UNJUDGED = {"metadata": {"uid": "u"}, "status": {"phase": "Pending"}}


@pytest.mark.parametrize(
    ("given", "line", "reason"),
    [
        (UNJUDGED, "FailedScheduling pod group is not ready", "unscheduled"),
        (UNJUDGED, "FailedBinding no such queue", "unscheduled"),
        (CREATING, "FailedPrepareDynamicResources no GPU driver", "slow"),
        (BACKING_OFF, "FailedToRetrieveImagePullSecret no secret hub-pull", "image_pull"),
    ],
)
def test_a_warning_that_we_do_not_know_is_quoted_and_decides_nothing(given, line, reason):
    warnings = [event | {"type": "Warning"} for event in events(line)]
    why = read_pod(given, NOON, events=warnings).why
    assert why.reason.value == reason
    assert why.detail.endswith(line.partition(" ")[2])


def test_a_warning_that_the_pod_has_got_past_is_not_quoted():
    warnings = [event | {"type": "Warning"} for event in events("FailedToRetrieveImagePullSecret")]
    assert read_pod(CREATING, NOON, events=warnings + events("Pulled")).warning == ""


def test_a_hook_that_runs_again_behind_an_old_exit_is_work():
    started = [events("Started")[0] | {"count": 2}]
    assert (
        read_pod(pod(exited(), spec=HOOK), NOON, events=started).why.reason is Reason.INITIALIZING
    )


def test_a_node_that_is_nominated_while_a_claim_binds_hides_no_complaint():
    """From Kubernetes 1.35 (KEP-5278)."""
    given = {
        "metadata": {"uid": "u"},
        "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "home"}}]},
        "status": {"phase": "Pending", "nominatedNodeName": "a"},
    }
    about = {"involvedObject": {"kind": "PersistentVolumeClaim", "name": "home"}}
    complaint = [events("ProvisioningFailed")[0] | about]
    assert read_pod(given, NOON, events=complaint).why.reason is Reason.STORAGE


@pytest.mark.parametrize(
    ("line", "second", "reason"),
    [
        ("ProvisioningFailed", 10, Reason.STORAGE),
        ("ExternalProvisioning", 10, Reason.PROVISIONING),
        ("WaitForFirstConsumer", 10, Reason.UNSCHEDULABLE),
        ("ProvisioningFailed", 0, Reason.UNSCHEDULABLE),
    ],
)
def test_a_claims_news_outranks_an_older_verdict(line, second, reason):
    full = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu."}
    given = {
        "metadata": {"uid": "u"},
        "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "home"}}]},
        "status": {"conditions": [full | {"lastTransitionTime": "2026-01-01T11:00:05Z"}]},
    }
    about = {"involvedObject": {"kind": "PersistentVolumeClaim", "name": "home"}}
    news = events(line)[0] | about | {"lastTimestamp": f"2026-01-01T11:00:{second:02}Z"}
    assert read_pod(given, NOON, events=[news]).why.reason is reason

    given["status"]["conditions"][0]["message"] = f"1 Insufficient cpu, {ZONE}"
    if reason is Reason.UNSCHEDULABLE:  # its volume exists, so old complaints are void
        assert read_pod(given, NOON, events=[news]).why.reason is Reason.SCHEDULING_FAILED


@pytest.mark.parametrize(
    ("lines", "reason", "at_the_end"),
    [
        (
            ["Provisioning", "ProvisioningFailed quota", "ExternalProvisioning"],
            "storage",
            "storage",
        ),
        (["ProvisioningFailed quota", "Provisioning"], "provisioning", "storage"),
        (["ProvisioningFailed rpc error: code = DeadlineExceeded"], "provisioning", "provisioning"),
    ],
)
def test_a_volume_that_may_be_in_the_making_is_no_trouble(lines, reason, at_the_end):
    given = UNJUDGED | {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "home"}}]}}
    about = {"involvedObject": {"kind": "PersistentVolumeClaim", "name": "home"}}
    why = read_pod(given, NOON, events=[event | about for event in events(*lines)]).why
    assert (why.reason.value, why.as_failure.reason.value) == (reason, at_the_end)
    assert "ProvisioningFailed" in why.detail


def test_what_only_events_can_tell_from_work():
    assert [may_hide_work(p) for p in (BACKING_OFF, HOOK_FAILED)] == [True, True]
    assert not may_hide_work(pod(waiting(), last=exited()))


SELECTOR = "2 node(s) didn't match Pod's node affinity/selector"
ZONE = "1 node(s) had volume node affinity conflict"


@pytest.mark.parametrize(
    ("verdict", "lines", "reason", "words"),
    [
        (f"1 Insufficient cpu, {SELECTOR}", [], "unschedulable", "Insufficient cpu"),
        (f"1 node(s) had untolerated taint(s), {SELECTOR}", [], "scheduling_failed", "taint"),
        (f"{ZONE}, {SELECTOR}", [], "storage", ZONE),
        (f"1 Insufficient memory, {ZONE}", [], "scheduling_failed", ZONE),
        ("pod group is not ready", ["FailedScheduling no GPU quota"], "scheduling_failed", "GPU"),
        ("1 Too many pods", ["TriggeredScaleUp 1->2"], "scaling_up", "1->2"),
        (
            "1 Too many pods",
            ["TriggeredScaleUp", "FailedScaleUp out of stock"],
            "unschedulable",
            "Too many pods. FailedScaleUp: out of stock",
        ),
        (
            "1 Too many pods",
            ["FailedScaleUp Quota 'CPUS' exceeded", "NotTriggerScaleUp 1 in backoff"],
            "unschedulable",
            "Quota 'CPUS' exceeded",
        ),
        ("1 Too many pods", ["FailedScaleUp quota", "TriggeredScaleUp"], "scaling_up", "quota"),
        ("1 Too many pods", ["Nominated", "FailedScheduling 0/3 nodes"], "scaling_up", "Nominated"),
        (
            "1 Too many pods",
            ["Nominated", "FailedScheduling Failed to schedule pod, exceeds limits for nodepool"],
            "unschedulable",
            "exceeds limits",
        ),
        (
            f"{'1 node(s) had a taint, ' * 40}1 Too many pods",
            ["FailedScaleUp"],
            "unschedulable",
            "many",
        ),
    ],
)
def test_why_a_pod_has_no_node(verdict, lines, reason, words):
    message = f"0/3 nodes are available: {verdict}. preemption: 3 Insufficient cpu."
    conditions = [{"type": "PodScheduled", "status": "False", "message": message}]
    given = {"metadata": {"uid": "u"}, "status": {"phase": "Pending", "conditions": conditions}}
    why = read_pod(given, NOON, events=events(*lines)).why
    assert why.reason.value == reason
    assert words in why.detail


@pytest.mark.parametrize("kind", ["containers", "initContainers"])
def test_a_sidecar_that_is_not_ready_hides_no_trouble(kind):
    given = pod(waiting("ErrImagePull", "not found"), "Pending")
    sidecar = container("proxy", {"running": {}}) | {"started": True}
    given["spec"].setdefault(kind, []).append({"name": "proxy", "restartPolicy": "Always"})
    given["status"].setdefault(f"{kind[:-1]}Statuses", []).append(sidecar)
    assert read_pod(given, NOON).why.reason is Reason.IMAGE_PULL


def test_a_step_that_failed_once_and_then_passed_is_not_blamed():
    steps = {"initContainerStatuses": [container("setup", exited(0), 1, last=exited(3))]}
    assert read_pod(pod(waiting("PodInitializing"), status=steps), NOON).why.reason is Reason.SLOW
    assert "notebook" in read_pod(pod(exited(2), "Failed", status=steps), NOON).why.detail


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("2147483648", "2 GiB"),
        ("536870912", "512 MiB"),
        ("32Mi", "32 MiB"),
        ("1572864k", "1500 MiB"),
        ("1536Mi", "1.5 GiB"),
        ("1288490188", "1.2 GiB"),
        ("2G", "2 GB"),
        ("500M", "500 MB"),
    ],
)
def test_a_memory_kill_names_the_limit(limit, words):
    given = pod(exited(137, reason="OOMKilled"), spec={"resources": {"limits": {"memory": limit}}})
    assert read_pod(given, NOON).last_crash.sentence.endswith(f"Its limit was {words}.")


TRACEBACK = 'Traceback (most recent call last):\n  File "{}/site-packages/a.py", line 1\n    x\n'
USERS, IMAGES = TRACEBACK.format("/home/jovyan/.local/lib/python3.11"), TRACEBACK.format("/opt")


@pytest.mark.parametrize(
    ("output", "code", "reason"),
    [
        (f"{IMAGES}OSError: [Errno 28] No space left on device\n", 1, "storage_full"),
        (f"{IMAGES}OSError: [Errno 122] Disk quota exceeded: '/home/jovyan/.a'", 1, "storage_full"),
        ("PermissionError: [Errno 13] Permission denied: '/home/jovyan/.a'", 1, "home_unwritable"),
        ("mkdir: cannot create '/home/jovyan/a': Read-only file system", 1, "home_unwritable"),
        (f"{IMAGES}ModuleNotFoundError: No module named 'jinja2'", 1, "broken_package"),
        (f"{USERS}AttributeError: module 'a' has no attribute 'b'", 1, "broken_package"),
        (f"{IMAGES}AttributeError: module 'a' has no attribute 'b'", 1, "crash_loop"),
        ("PermissionError: [Errno 13] Permission denied: '/etc/a'", 1, "crash_loop"),
        ("ImportError: a kernel's\nFailed to connect to my Hub", 1, "crash_loop"),
        (f"No space left on device\n{IMAGES}ValueError: port", 1, "crash_loop"),
        ("OSError: [Errno 28] No space left on device: '/tmp/x'", 1, "crash_loop"),
        ("sh: /home/jovyan/start: Permission denied", 126, "crash_loop"),
        ("ImportError: a kernel's", 137, "crash_loop"),
    ],
)
def test_a_cause_in_a_containers_last_words(output, code, reason):
    why = read_pod(pod(waiting(), last=exited(code, message=output)), NOON).why
    assert why.reason.value == reason
    assert output.splitlines()[-1] not in why.sentence + why.detail


@pytest.mark.parametrize("output", ["ImportError: boto3", "pip: No space left on device"])
def test_a_sites_own_step_is_not_blamed_on_the_user(output):
    step = container("setup", waiting(), last=exited(message=output))
    given = pod(waiting("PodInitializing"), "Pending", status={"initContainerStatuses": [step]})
    assert read_pod(given, NOON).why.reason is Reason.CRASH_LOOP


def test_every_failed_containers_output_is_kept():
    steps = {"initContainerStatuses": [container("git", waiting(), last=exited(message="a\nb"))]}
    given = pod(exited(message="c"), status=steps)
    assert read_pod(given, NOON).last_lines == ("[git] a", "[git] b", "c")


@pytest.mark.parametrize(
    ("killed_at", "reason", "sentence"),
    [("11:00:04", "unresponsive", "health check"), ("11:00:00", "exited", "Your server exited.")],
)
def test_a_liveness_kill_is_no_shutdown(killed_at, reason, sentence):
    (kill,) = events("Killing Container notebook failed liveness probe, will be restarted")
    kill["lastTimestamp"] = f"2026-01-01T{killed_at}Z"
    given = pod(restarts=1, last=exited(0), spec={"livenessProbe": {}})
    why = read_pod(given, NOON, events=[kill]).last_crash
    assert why.reason.value == reason
    assert sentence in why.sentence


@pytest.mark.parametrize("line", ["ScaleDown deleting pod for node scale down", "Evicted Drifted"])
def test_an_eviction_names_the_autoscaler_behind_it(line):
    evicted = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    given = pod(exited(0), at="2026-01-01T12:00:30Z", status={"conditions": [evicted]})
    why = read_pod(given, NOON, events=events(line, "Killing")).why
    assert why.reason is Reason.EVICTED
    assert why.detail.endswith(line.partition(" ")[2])


def test_old_restarts_do_not_count_towards_a_loop():
    state, stages = None, []
    for restarts, minutes in [(7, 30), (8, 0), (9, 0), (10, 0)]:
        state = read_pod(pod(exited(minutes=minutes), restarts=restarts), NOON, state)
        stages.append(state.stage)
    assert stages == [Stage.STARTING] * 3 + [Stage.LOOPING]


def test_a_containers_output_is_never_quoted():
    hook, logged = waiting("PostStartHookError", "hunter2"), exited(message="hunter2")
    lines = ("Unhealthy hunter2", "FailedPreStopHook hunter2", "FailedPostStartHook hunter2")
    output = [event | {"type": "Warning"} for event in events(*lines)]
    for given in (pod(hook, last=logged), pod(hook), pod(logged), pod(logged, phase="Failed")):
        assert "hunter2" not in read_pod(given, NOON, events=output).why.detail


def test_a_crashs_last_lines_are_bounded_and_hold_no_secret():
    log = "\n".join([*["x" * 500] * 20, "cannot log in with hunter2-hunter2"])
    given = pod(exited(message=log), spec={"env": [{"name": "A", "value": "hunter2-hunter2"}]})
    lines = read_pod(given, NOON).last_lines
    assert lines[-1] == "cannot log in with [hidden]"
    assert len("".join(lines)) <= 4096


def test_the_clusters_words_are_one_bounded_line():
    detail = read_pod(pod(waiting("ErrImagePull", "a\nb\x1b[2J" + "c" * 9000)), NOON).why.detail
    assert detail.isprintable()
    assert len(detail) == 4096


def test_every_reason_has_a_sentence():
    assert set(SENTENCES) == set(Reason)


@pytest.mark.parametrize("seed", range(5))
def test_any_status_can_be_read(seed):
    rng, state = random.Random(seed), None
    reasons = ["Pulling", "Started", "Failed", "FailedMount", "Evicted", "FailedPostStartHook"]
    for _ in range(500):
        status, some = random_status(rng), events(*rng.sample(reasons, rng.randrange(3)))
        state = read_pod({"metadata": {"uid": "u"}, "status": status}, NOON, state, some)
        if status.get("phase") in ("Failed", "Succeeded"):
            assert state.stage is Stage.ENDED
        if state.is_dead:
            assert state.exit_code is not None
        assert state.stage is Stage.READY or state.why.sentence
