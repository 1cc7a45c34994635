"""Real pods' recordings, played through the API server to a real Hub that never polls."""

import html
import json
from collections import Counter

import pytest

from sandbox import recording
from sandbox.client import ignoring, write_kubeconfig
from sandbox.processes import free_port
from sandbox.real_nodes.cluster import pod_name
from sandbox.replay import Replay
from sandbox.service import wait_for
from sandbox.user_server import StubServers

from ..fates import DEATHS, FAILED_STARTS, RESTARTS, Failure, HubUnderTest, user_of

NAMESPACE = "replays"
PORT = free_port()
CONFIG = f"""\
from kubespawner_reflector.hub.server import monitor
from kubespawner_reflector.pods import state

# A deletion cannot be backdated, and the real wait is a minute.
state.OVERDUE_SECONDS = monitor.OVERDUE_SECONDS = 3
c.KubeSpawner.port = {PORT}
c.KubeSpawner.delete_grace_period = 0  # No kubelet is there to end a deletion.
"""
# Long enough for a busy machine to play every recording that runs into it.
SHORT_TIMEOUT = 12
POD_FIELDS = ("restartPolicy", "schedulingGates", "schedulerName")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def hub(shared_plane, tmp_path_factory):
    plane, path = shared_plane, tmp_path_factory.mktemp("replays") / "kubeconfig"
    plane.client.create_namespace(NAMESPACE)
    write_kubeconfig(path, plane.url, plane.token, plane.ca_file)
    with HubUnderTest(path, NAMESPACE, CONFIG, patience=30) as hub:
        yield hub
    for kind in ("pods", "events"):
        plane.client.delete(f"/api/v1/namespaces/{NAMESPACE}/{kind}", gracePeriodSeconds=0)
    assert hub.unexpected_errors() == []


@pytest.fixture(scope="module")
def stubs():
    with StubServers() as stubs:
        yield stubs


@pytest.fixture
def begin(hub, cluster):
    """Asks the Hub for a server, and returns the replay of its pod."""

    def begin(case, name=None, words=None, **options):
        first = next(step["pod"] for step in recording.load(name or case) if "pod" in step)
        spec = json.loads(json.dumps(first["spec"]).replace("POD_NAME", pod_name(case)))
        others = {
            "extra_containers": spec["containers"][1:],
            "init_containers": spec.get("initContainers", []),
            "volumes": spec.get("volumes", []),
            "extra_pod_config": {name: spec[name] for name in POD_FIELDS if name in spec},
        }
        hub.begin(case, **others, **options)
        pod = wait_for(lambda: cluster.pod(NAMESPACE, pod_name(case)), f"the pod of {case}")
        return Replay(cluster, pod, name or case, words)

    return begin


@pytest.fixture
def start(hub, begin, stubs):
    """Starts servers, and returns their replays, which have been played until they were ready."""

    def start(*cases):
        replays = {case: begin(case) for case in cases}
        for replay in replays.values():
            replay.play(until="Ready")
            stubs.listen(replay.ip, PORT)
        for case in cases:
            hub.wait_ready(user_of(case))
        return replays

    return start


@pytest.fixture
def await_events(hub, cluster):
    """Events have a watch of their own, so in a quick replay a later status can overtake them."""

    def has_all():
        posted = cluster.get(f"/api/v1/namespaces/{NAMESPACE}/events")["items"]
        of_pods = [event for event in posted if event["involvedObject"]["kind"] == "Pod"]
        return hub.metric('objects{kind="events"}') == len(of_pods)

    return lambda: wait_for(has_all, "the Hub to have every event")


def play_while_the_pod_lasts(replay, *how):
    with ignoring(404):
        replay.play(*how)


def test_a_failed_spawn_gives_its_cause(hub, begin):
    grown = hub.counts()
    # Those that can never recover keep the default timeout, which this test would not outlast.
    for case, failure in sorted(FAILED_STARTS.items(), key=lambda item: not item[1].waits):
        options = {"start_timeout": SHORT_TIMEOUT} if failure.waits else {}
        play_while_the_pod_lasts(begin(case, **options))
    for case in FAILED_STARTS:
        hub.check_failed_start(case)
    assert grown("spawn_failures") == Counter(f.reason for f in FAILED_STARTS.values())
    assert not grown("server_deaths")
    assert "consecutive spawn failures" not in hub.log()


def test_the_clusters_words_stay_text(hub, begin):
    play_while_the_pod_lasts(begin("markup", "invalid_image", {"Not An Image": MARKUP}))
    last = hub.check_failed_start("markup", Failure("invalid_image", "<img src=x"))
    assert MARKUP not in last.get("html_message", "")
    page = hub.page_on_reload("markup")
    assert MARKUP not in page
    assert html.escape(MARKUP) in page


def test_a_site_can_limit_how_long_a_cause_may_last(hub, begin, stubs):
    limits = {"fail_spawn_after_seconds": {"image_pull": 1}}
    patient = begin("late_secret", **limits)
    patient.play(until="CreateContainerConfigError")
    play_while_the_pod_lasts(begin("impatient", "missing_image", **limits))
    hub.check_failed_start("impatient", FAILED_STARTS["missing_image"])

    patient.play()
    stubs.listen(patient.ip, PORT)
    hub.wait_ready(user_of("late_secret"))


def test_a_death_reaches_the_hub_with_its_reason(hub, start, cluster, await_events):
    replays, grown = start(*DEATHS), hub.counts()
    for case, replay in replays.items():
        play_while_the_pod_lasts(replay, "deleting" if case == "node_lost" else None, await_events)
    for case in DEATHS:
        hub.check_death(case)
    assert grown("server_deaths") == Counter(DEATHS.values())
    assert not grown("spawn_failures")
    for case in DEATHS:
        wait_for(lambda case=case: not cluster.pod(NAMESPACE, pod_name(case)), f"{case} to go")


def test_what_recovers_or_was_asked_for_is_no_death(hub, start, stubs, await_events):
    replays, grown = start(*RESTARTS, "resized", "node_not_ready", "normal"), hub.counts()
    first_ip = replays["node_reboot"].ip
    for case in RESTARTS:
        replays[case].play("terminated|restarts:1", await_events)
        hub.check_restart(case)
    replays["node_not_ready"].play(until="NodeNotReady")
    hub.wait_until_said("node_not_ready", "is not ready")
    # By the end of this, the Hub has had time to act on the news above.
    del replays["normal"]
    hub.stop_server("normal")
    assert not hub.said("normal", "died")

    for case, replay in replays.items():
        replay.play()
        stubs.listen(replay.ip, PORT)
        hub.check_alive(case, replay.ip)
    assert replays["node_reboot"].ip != first_ip
    assert grown("container_restarts") == Counter(RESTARTS.values())
    assert not grown("server_deaths")
