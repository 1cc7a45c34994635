"""A namespace of our own on someone's cluster, the stories of its pods, and ways to upset them."""

import json
import re
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .. import objects
from ..client import Client, ignoring
from ..objects import Object
from ..pod_status import bind, evict, pod_path
from ..recording import describe
from ..service import Service, wait_for
from .cases import CASES, mounts, server, volumes
from .history import History
from .options import Options

GRACE_SECONDS = 2
PATIENCE = 300
STORAGE = {"accessModes": ["ReadWriteOnce"]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Cluster(Service):
    """Each case's pod is named `jupyter-CASE`, with dashes for underscores."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.namespace = f"reflector-e2e-{secrets.token_hex(4)}"
        self._path = f"/api/v1/namespaces/{self.namespace}"

    def _start(self, cleanup: ExitStack) -> None:
        self.client = cleanup.enter_context(Client.from_kubeconfig(self.options.kubeconfig))
        self.node = self.options.node or self._any_node()
        self.client.create_namespace(self.namespace)
        self._undo = cleanup.enter_context(ExitStack())
        cleanup.callback(self._delete_namespace)
        # Only pods that rank below the default can be preempted by ours.
        priority = {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": self.namespace},
            "value": -1000,
        }
        cleanup.callback(self.client.remove, self.client.create(priority))
        wait_for(self._has_account, "the namespace's service account")
        self.history = cleanup.enter_context(History(self.client, self.namespace))

    def _any_node(self) -> str:
        for node in self.client.get("/api/v1/nodes")["items"]:
            if _is_ready(node):
                return node["metadata"]["name"]
        raise RuntimeError(f"The cluster of {self.options.kubeconfig} has no node that is ready")

    def _has_account(self) -> Object | None:
        with ignoring(404):
            return self.client.get(f"{self._path}/serviceaccounts/default")
        return None

    def _delete_namespace(self) -> None:
        def is_gone() -> bool:
            with ignoring(404):
                return not self.client.get(self._path)
            return True

        self.client.delete(self._path)
        wait_for(is_gone, f"the namespace {self.namespace} to go", PATIENCE)

    # Pods

    def spec(self, name: str) -> Object:
        """The whole spec of a case's pod."""
        case = CASES[name]
        common = {
            "image": self.options.image,
            "imagePullPolicy": "IfNotPresent",
            "securityContext": {"runAsUser": 1000, "allowPrivilegeEscalation": False},
        }
        notebook = {"name": "notebook", "volumeMounts": mounts(), **server(), **case.container}
        spec = {
            "restartPolicy": "OnFailure",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "automountServiceAccountToken": False,
            "volumes": volumes(),
            **case.spec,
            "containers": [common | c for c in (notebook, *case.spec.get("containers", []))],
            "initContainers": [common | c for c in case.spec.get("initContainers", [])],
        }
        if case.action == "preempt":
            spec["priorityClassName"] = self.namespace
        if self.options.node:
            spec["affinity"] = _on_node(self.node)
        return json.loads(json.dumps(spec).replace("POD_NAME", pod_name(name)))

    def create_claim(self, name: str) -> None:
        if describe_claim := CASES[name].claim:
            spec = STORAGE | {"resources": {"requests": {"storage": "1Mi"}}}
            spec |= getattr(self, describe_claim)()
            claim = {"metadata": {"name": pod_name(name)}, "spec": spec}
            claim = self.client.post(f"{self._path}/persistentvolumeclaims", claim)
            if "volumeName" in spec:
                path = objects.object_path(claim)
                wait_for(lambda: self.client.get(path)["status"]["phase"] == "Bound", "the claim")

    def create_pod(self, name: str) -> None:
        self.create_claim(name)
        spec = self.spec(name)
        for container in spec["initContainers"] + spec["containers"]:  # as the plugin would
            container["terminationMessagePolicy"] = "FallbackToLogsOnError"
        self.client.create(objects.pod(self.namespace, pod_name(name)) | {"spec": spec})

    def pod(self, name: str) -> Object | None:
        return self.client.pod(self.namespace, pod_name(name))

    def story(self, name: str) -> str:
        return "\n".join(map(describe, self.history.of(pod_name(name))))

    def wait_until(self, name: str, pattern: str) -> None:
        try:
            wait_for(lambda: re.search(pattern, self.story(name), re.DOTALL), pattern, PATIENCE)
        except TimeoutError as error:
            raise TimeoutError(f"{name}: {error}, but saw:\n{self.story(name)}") from None

    def act(self, name: str) -> None:
        """Do the case's action, if it has one, when its pod is ready for that."""
        case = CASES[name]
        if case.action:
            self.wait_until(name, case.when)
            self.history.add(pod_name(name), action=case.action)
            getattr(self, case.action)(self.pod(name))

    # Claims

    def claim_of_no_class(self) -> Object:
        return {"storageClassName": "none-such"}

    def claim_that_nobody_provisions(self) -> Object:
        fields = {"provisioner": "example.org/none", "volumeBindingMode": "WaitForFirstConsumer"}
        path = "/apis/storage.k8s.io/v1/storageclasses"
        return {"storageClassName": self._create_for_cluster(path, fields)}

    def claim_in_another_zone(self) -> Object:
        zone = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["none-such"]}
        spec = STORAGE | {
            "capacity": {"storage": "1Mi"},
            "csi": {"driver": "none.example.org", "volumeHandle": "none"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
        }
        name = self._create_for_cluster("/api/v1/persistentvolumes", {"spec": spec})
        return {"storageClassName": "", "volumeName": name}

    def _create_for_cluster(self, path: str, fields: Object) -> str:
        self.client.post(path, {"metadata": {"name": self.namespace}, **fields})
        self._undo.callback(self.client.delete, f"{path}/{self.namespace}")
        return self.namespace

    # Actions

    def resize(self, pod: Object) -> None:
        pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = "64Mi"
        pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = "64Mi"
        self.client.put(f"{pod_path(pod)}/resize", pod)

    def cue(self, pod: Object) -> None:
        """Tell the container to go on. An annotation needs no way into the pod's network."""
        self.client.patch(pod_path(pod), {"metadata": {"annotations": {"cue": "now"}}})

    def bind(self, pod: Object) -> None:
        bind(self.client, pod, self.node)

    def delete(self, pod: Object) -> None:
        self.client.delete(pod_path(pod))

    def evict(self, pod: Object) -> None:
        evict(self.client, pod)

    def create_secret(self, pod: Object) -> None:
        name = pod["spec"]["containers"][0]["envFrom"][0]["secretRef"]["name"]
        self.client.post(f"{self._path}/secrets", {"metadata": {"name": name}})

    def preempt(self, pod: Object) -> None:
        """Ask for a pod that wants this one's node but not its company, and so harms no other."""
        label = {"unwanted": "true"}
        self.client.patch(pod_path(pod), {"metadata": {"labels": label}})
        term = {"labelSelector": {"matchLabels": label}, "topologyKey": "kubernetes.io/hostname"}
        affinity = _on_node(pod["spec"]["nodeName"]) | {"podAntiAffinity": {REQUIRED: [term]}}
        rival = objects.pod(self.namespace, "rival", labels={})
        self.client.create(rival | {"spec": self.spec("normal") | {"affinity": affinity}})

    # The node

    @contextmanager
    def node_stopped(self) -> Iterator[None]:
        try:
            self._run("stop_node")
            yield
        finally:
            self._run("start_node")
        self._wait_for_node()

    def reboot_node(self) -> None:
        self._run("reboot_node")

    def _run(self, action: str) -> None:
        for pod in self.client.pods(self.namespace):
            self.history.add(pod["metadata"]["name"], action=action)
        subprocess.run(getattr(self.options, action), shell=True, check=True, timeout=PATIENCE)

    def _wait_for_node(self) -> None:
        def is_back() -> bool:
            node = self.client.get(f"/api/v1/nodes/{self.node}")
            taints = [taint["key"] for taint in node["spec"].get("taints", [])]
            return _is_ready(node) and "node.kubernetes.io/unreachable" not in taints

        wait_for(is_back, f"the node {self.node} to be ready", PATIENCE)


def pod_name(case: str) -> str:
    return f"jupyter-{case.replace('_', '-')}"


def _is_ready(node: Object) -> bool:
    conditions = node["status"].get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def _on_node(node: str) -> Object:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
