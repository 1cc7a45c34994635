"""What a real Hub must make of each case in sandbox/real_nodes/cases.py, replayed or live."""

import html
import re
from collections import Counter
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from sandbox.real_nodes.cluster import pod_name
from sandbox.service import wait_for

from .cluster.real_hub import ChartHub


class Failure(NamedTuple):
    reason: str
    #: A regular expression for what the message must name.
    names: str
    #: Whether the pod might yet recover, so that only `start_timeout` ends the spawn.
    waits: bool = True


FAILED_STARTS = {
    "invalid_image": Failure("invalid_image", "Not An Image", waits=False),
    "image_never_pulled": Failure("image_pull", "nope:1"),
    "missing_image": Failure("image_pull", "nope:1"),
    "missing_secret": Failure("missing_config", "course-keys"),
    "missing_volume": Failure("volume", "course-files"),
    "unschedulable": Failure("unschedulable", "Insufficient cpu"),
    "no_matching_node": Failure("no_matching_node", "affinity/selector"),
    "gated": Failure("queued", "example.org/queue"),
    "no_scheduler": Failure("unscheduled", "never given a machine.*scheduler none-such"),
    "missing_claim": Failure("storage", 'persistentvolumeclaim "jupyter-missing-claim" not found'),
    "missing_storage_class": Failure("storage", 'storageclass.*"none-such" not found'),
    "no_provisioner": Failure("provisioning", "never given a machine.*example.org/none"),
    "volume_in_another_zone": Failure("storage", "[Vv]olume('s)? node affinity"),
    "post_start_exit_0": Failure("hook_failed", "postStart hook", waits=False),
    "failing_init_with_sidecar": Failure("crashed", r"setup.*\b3\b", waits=False),
    "failing_init": Failure("crash_loop", r"setup.*\b3\b"),
    "full_storage": Failure("storage_full", "its storage is full"),
    "bad_command": Failure("crash_loop", r"\b128\b"),
    "failing_post_start": Failure("hook_failed", "postStart hook"),
    "rejected": Failure("rejected", "cpu", waits=False),
    "deadline_in_init": Failure("deadline", "deadline", waits=False),
    "deleted_while_starting": Failure("deleted", "deleted", waits=False),
}
DEATHS = {
    "exit_0": "exited",
    "exit_0_with_sidecar": "exited",
    "crash_loop": "crash_loop",
    "deleted": "deleted",
    "deleted_exit_0": "deleted",
    "evicted": "evicted",
    "preempted": "preempted",
    "evicted_for_storage": "evicted",
    "evicted_for_storage_exit_0": "evicted",
    "node_lost": "node_lost",
}
RESTARTS = {
    "crash": "crashed",
    "failed_liveness": "unresponsive",
    "out_of_memory": "out_of_memory",
    "node_reboot": "node_lost",
}

# Zero to JupyterHub's defaults, except that no periodic poll or check of the routes ever comes.
CONFIG = """\
c.JupyterHub.spawner_class = "kubespawner-reflector"
c.JupyterHub.concurrent_spawn_limit = 64
c.JupyterHub.last_activity_interval = 3600
c.Spawner.consecutive_failure_limit = 5
c.Spawner.poll_interval = 3600
c.KubeSpawner.start_timeout = 300
c.KubeSpawner.pod_name_template = "jupyter-{unescaped_username}"

def apply_options(spawner):
    for name, value in spawner.user_options.items():
        setattr(spawner, name, value)

c.Spawner.pre_spawn_hook = apply_options
"""


def user_of(case):
    return pod_name(case).removeprefix("jupyter-")


class HubUnderTest(ChartHub):
    """Each case is a user."""

    def __init__(self, kubeconfig, namespace, config, patience, **options):
        config = f"{CONFIG}c.KubeSpawner.namespace = {namespace!r}\n{config}"
        super().__init__(kubeconfig, config, **options)
        self.namespace, self.patience = namespace, patience
        self._progress = {}

    def begin(self, case, **options):
        """Ask for a server, whose spawner gets `options` as attributes."""
        super().begin(user_of(case), **options)
        # As a browser does. A Hub refuses the stream while it cleans up after a failure.
        self._progress[case] = self.progress(user_of(case))
        next(self._progress[case])

    def counts(self):
        """Returns a function that tells how a counter has grown since now, by reason."""

        def read(name, text):
            return Counter(
                {
                    sample.labels["reason"]: sample.value
                    for family in text_string_to_metric_families(text)
                    for sample in family.samples
                    if sample.name == f"jupyterhub_reflector_{name}_total"
                }
            )

        before = self.metrics()
        return lambda name: read(name, self.metrics()) - read(name, before)

    def said(self, case, what):
        """The log's lines in which `what` follows the name of the case's pod."""
        return re.findall(f"pod {self.namespace}/{pod_name(case)} ({what}.*)", self.log())

    def wait_until_said(self, case, what):
        return self._wait(lambda: self.said(case, what), case, f"the log to say {what!r}")

    def page_on_reload(self, case):
        return self.page(user_of(case), f"spawn-pending/{user_of(case)}")

    def check_failed_start(self, case, failure=None):
        """Follow the spawn to its end, and return what the user was told."""
        failure = failure or FAILED_STARTS[case]
        *_, last = self._progress[case]
        assert last.get("failed"), (case, last)
        message = last["message"].removeprefix("Spawn failed: ")
        assert re.search(failure.names, message), (case, message)
        assert re.match(r"[A-Z][^:]+\.( |$)", message), f"{case}: no sentence first: {message}"
        assert len(message) < 1300, (case, message)

        self._wait(lambda: not self.server(user_of(case)), case, "the spawn to be cleaned up")
        assert message in html.unescape(self.page_on_reload(case)), case
        (line,) = self.wait_until_said(case, "failed to start")
        assert line.startswith(f"failed to start ({failure.reason}): "), (case, line)
        assert not self.said(case, "died"), case
        return last

    def check_death(self, case):
        self._wait(lambda: not self.server(user_of(case)), case, "the Hub to learn of the death")
        (line,) = self.wait_until_said(case, "died")
        assert line.startswith(f"died ({DEATHS[case]}): "), (case, line)
        assert f"/user/{user_of(case)}/" not in self.api("GET", "proxy"), case

    def check_restart(self, case):
        (line,) = self.wait_until_said(case, "crashed and is restarting")
        assert line.startswith(f"crashed and is restarting ({RESTARTS[case]}): "), (case, line)

    def check_alive(self, case, ip):
        """`ip` is where the proxy must lead, and what a stub server answers."""
        assert self.server(user_of(case))["ready"], case
        assert not self.said(case, "died"), case
        path = f"/user/{user_of(case)}/"
        self._wait(lambda: self.get(path).text == ip, case, f"the proxy to lead to {ip}")

    def unexpected_errors(self):
        """The log's tracebacks, except an older Hub's for a failed spawn."""
        records = re.split(r"^(?=\[[A-Z] \d)", self.log(), flags=re.MULTILINE)
        return [r for r in records if "Traceback" in r and "spawn_errors.Spawn" not in r]

    def _wait(self, condition, case, what):
        try:
            return wait_for(condition, what, self.patience)
        except TimeoutError as error:
            news = "\n".join(line for line in self.lines(user_of(case)) if " GET /hub/" not in line)
            raise AssertionError(f"{case}: {error}. The Hub's log has:\n{news}") from None
