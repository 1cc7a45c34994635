"""The pods that the recorder and the end-to-end tests run. They need only busybox's commands."""

from dataclasses import dataclass, field

from ..objects import Object

# Nothing listens there, so a pull fails at once, and no registry is asked.
MISSING_IMAGE = "127.0.0.1:5999/nope:1"
IDLE = "while :; do sleep 1 & wait; done"
FIRST_TIME = "mkdir /scratch/once &&"


@dataclass(frozen=True)
class Case:
    #: A regular expression for `recording.describe`'s lines, which matches once the story is told.
    until: str
    #: Fields of the notebook container, and of the pod's spec.
    container: Object = field(default_factory=dict)
    spec: Object = field(default_factory=dict)
    #: The method of `Cluster` to call on the pod, once its lines match `when`.
    action: str | None = None
    when: str = "Ready"
    #: The method of `Cluster` that gives the spec of a claim, which is named as the pod is.
    claim: str | None = None


def shell(script: str) -> Object:
    return {"command": ["sh", "-c"], "args": [script]}


def server(on_cue: str = ":", exit_code_on_stop: int = 143) -> Object:
    """A container that runs until `Cluster.cue`, does `on_cue`, and then runs on if it can."""
    return shell(
        f"trap 'exit {exit_code_on_stop}' TERM; "
        f"until [ -s /cue/cue ]; do sleep 1 & wait; done; {on_cue}; {IDLE}"
    )


def volumes(*others: Object, scratch_limit: str = "100Mi") -> list[Object]:
    cue = {"path": "cue", "fieldRef": {"fieldPath": "metadata.annotations['cue']"}}
    return [
        {"name": "cue", "downwardAPI": {"items": [cue]}},
        {"name": "scratch", "emptyDir": {"sizeLimit": scratch_limit}},
        *others,
    ]


def mounts(*others: str) -> list[Object]:
    return [{"name": name, "mountPath": f"/{name}"} for name in ("cue", "scratch", *others)]


def _secret_in_env(name: str) -> Object:
    return {"envFrom": [{"secretRef": {"name": name}}]}


def _leaves_a_lost_node_after(seconds: int) -> Object:
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
    keys = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
    return {"tolerations": [{"key": key, **toleration} for key in keys]}


def _post_start(script: str) -> Object:
    return {"lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", script]}}}}


def _with_home(until: str, claim: str | None) -> Case:
    home = {"name": "home", "persistentVolumeClaim": {"claimName": "POD_NAME"}}
    return Case(until, {"volumeMounts": mounts("home")}, {"volumes": volumes(home)}, claim=claim)


TOO_BIG = {"resources": {"requests": {"cpu": "10000"}}}
_NEVER_READY = {"readinessProbe": {"exec": {"command": ["false"]}, "initialDelaySeconds": 60}}
_HEALTHY = {"command": ["test", "!", "-e", "/tmp/sick"]}
_LIVENESS = {"livenessProbe": {"exec": _HEALTHY, "periodSeconds": 2, "timeoutSeconds": 10}}

FAILED_STARTS = {
    "invalid_image": Case("InvalidImageName", {"image": "Not An Image"}),
    "image_never_pulled": Case(
        "ErrImageNeverPull", {"image": MISSING_IMAGE, "imagePullPolicy": "Never"}
    ),
    "missing_image": Case("ErrImagePull.*ImagePullBackOff.*ErrImagePull", {"image": MISSING_IMAGE}),
    "missing_secret": Case("CreateContainerConfigError", _secret_in_env("course-keys")),
    "missing_volume": Case(
        "(FailedMount.*){3}",
        {"volumeMounts": mounts("course")},
        {"volumes": volumes({"name": "course", "configMap": {"name": "course-files"}})},
    ),
    "unschedulable": Case("FailedScheduling", TOO_BIG),
    "no_matching_node": Case("FailedScheduling", spec={"nodeSelector": {"gpu": "none-such"}}),
    "gated": Case("Pending", spec={"schedulingGates": [{"name": "example.org/queue"}]}),
    "no_scheduler": Case("Pending", spec={"schedulerName": "none-such"}),
    "missing_claim": _with_home("FailedScheduling", None),
    "missing_storage_class": _with_home("ProvisioningFailed", "claim_of_no_class"),
    "no_provisioner": _with_home("ExternalProvisioning", "claim_that_nobody_provisions"),
    "volume_in_another_zone": _with_home("FailedScheduling", "claim_in_another_zone"),
    "post_start_exit_0": Case(
        "Succeeded", server(exit_code_on_stop=0) | _post_start("sleep 2; false")
    ),
    "failing_init_with_sidecar": Case(
        "Failed",
        spec={
            "restartPolicy": "Never",
            "initContainers": [
                {"name": "helper", "restartPolicy": "Always", **server()},
                {"name": "setup", **shell("sleep 2; exit 3")},
            ],
        },
    ),
    "failing_init": Case(
        "setup=waiting:CrashLoopBackOff,restarts:2",
        spec={"initContainers": [{"name": "setup", **shell("exit 3")}]},
    ),
    "full_storage": Case("BackOff,restarts:1", shell("echo thesis > /dev/full") | _NEVER_READY),
    "bad_command": Case("BackOff,restarts:2", {"command": ["no-such-command"]}),
    "failing_post_start": Case(
        "BackOff,restarts:2", {"lifecycle": {"postStart": {"exec": {"command": ["false"]}}}}
    ),
    # No scheduler takes it, so that it can be put on a node that has no room for it.
    "rejected": Case("Failed", TOO_BIG, {"schedulerName": "none"}, "bind", when="Pending"),
    "deadline_in_init": Case(
        "Failed",
        spec={"activeDeadlineSeconds": 20, "initContainers": [{"name": "setup", **shell(IDLE)}]},
    ),
    "deleted_while_starting": Case(
        "gone", _secret_in_env("course-keys"), action="delete", when="CreateContainerConfigError"
    ),
}

GOOD_STARTS = {
    "normal": Case("Ready"),
    "late_secret": Case(
        "Ready", _secret_in_env("late"), action="create_secret", when="CreateContainerConfigError"
    ),
    "slow_second_hook": Case("Ready", _post_start(f"{FIRST_TIME} exit 1; sleep 20")),
    "resized": Case(
        r"restarts:1\S* Ready",
        {
            "resources": {"limits": {"memory": "32Mi"}},
            "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
        },
        action="resize",
    ),
    "exit_0": Case("Succeeded", server("exit 0"), action="cue"),
    "exit_0_with_sidecar": Case(
        "notebook=terminated",
        server("exit 0"),
        {"containers": [{"name": "sidecar", **shell(IDLE)}]},
        action="cue",
    ),
    "crash": Case(r"restarts:1\S* Ready", server(f"{FIRST_TIME} exit 1"), action="cue"),
    "out_of_memory": Case(
        r"restarts:1\S* Ready",
        server(f"{FIRST_TIME} exec tail /dev/zero") | {"resources": {"limits": {"memory": "32Mi"}}},
        action="cue",
    ),
    "failed_liveness": Case(
        r"restarts:1\S* Ready",
        server(f"{FIRST_TIME} touch /tmp/sick", exit_code_on_stop=0) | _LIVENESS,
        action="cue",
    ),
    "crash_loop": Case("BackOff,restarts:3", server("sleep 2; exit 1"), action="cue"),
    "deleted": Case("gone", action="delete"),
    # Jupyter Server exits with 0 when it is asked to stop.
    "deleted_exit_0": Case("gone", server(exit_code_on_stop=0), action="delete"),
    "evicted": Case("gone", action="evict"),
    "preempted": Case("gone", action="preempt"),
    "evicted_for_storage": Case(
        "Failed",
        server("head -c 3000000 /dev/zero > /scratch/big"),
        {"volumes": volumes(scratch_limit="1Mi")},
        action="cue",
    ),
    "evicted_for_storage_exit_0": Case(
        "Succeeded|Failed",
        server("head -c 3000000 /dev/zero > /scratch/big", exit_code_on_stop=0),
        {"volumes": volumes(scratch_limit="1Mi")},
        action="cue",
    ),
}

# These share what happens to their node, so they have no action of their own.
LOST_NODE = {
    "node_not_ready": Case("start_node.*Ready", spec=_leaves_a_lost_node_after(3600)),
    "node_lost": Case("gone", spec=_leaves_a_lost_node_after(10)),
}
REBOOTED_NODE = {"node_reboot": Case(r"restarts:\S* Ready")}

CASES = FAILED_STARTS | GOOD_STARTS | LOST_NODE | REBOOTED_NODE
