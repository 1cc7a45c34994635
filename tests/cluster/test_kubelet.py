"""Holds the stand-in kubelet to what real pods did."""

import itertools
import os
import signal

import pytest

from sandbox import objects, recording
from sandbox.kubelet import Kubelet, evict
from sandbox.pod_status import pod_path
from sandbox.processes import free_port
from sandbox.real_nodes.cases import CASES
from sandbox.real_nodes.history import History
from sandbox.replay import Replay
from sandbox.service import wait_for


def states(steps):
    lines = [recording.describe(step) for step in steps if "pod" in step or "gone" in step]
    return [line for line, _ in itertools.groupby(lines)]


def events(steps):
    return [step["event"]["reason"] for step in steps if "event" in step]


@pytest.fixture
def history(cluster, namespace):
    with History(cluster, namespace) as history:
        yield history


@pytest.fixture
def create(cluster, namespace):
    """Creates a pod with the containers and the restart policy of a recorded one."""

    def create(name, **container):
        spec = recording.load(name)[0]["pod"]["spec"]
        spec["containers"][0] |= container
        return cluster.create(objects.pod(namespace, name.replace("_", "-")) | {"spec": spec})

    return create


def steps_of(history, pod, count):
    def steps():
        return history.of(pod["metadata"]["name"])

    wait_for(lambda: len(states(steps())) >= count, f"{count} states", timeout=30)
    return steps()


def test_every_case_has_a_recording():
    assert recording.names() == sorted(CASES)


def test_a_replay_shows_a_watcher_what_was_recorded(cluster, history, create):
    for name in recording.names():
        real, pod = recording.load(name), create(name)
        Replay(cluster, pod, name).play()
        assert states(steps_of(history, pod, len(states(real)))) == states(real), name

        def has_events(pod=pod, real=real):
            return events(history.of(pod["metadata"]["name"])) == events(real)

        wait_for(has_events, f"the events of {name}")


def crashes(count, *arguments):
    return lambda kubelet, pod: [kubelet.crash(pod, *arguments) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("normal", crashes(0)),
        ("crash", crashes(1)),
        ("out_of_memory", crashes(1, 137, "OOMKilled")),
        ("crash_loop", crashes(4)),
        ("exit_0", crashes(1, 0)),
        ("exit_0_with_sidecar", crashes(1, 0)),
        ("deleted_exit_0", lambda kubelet, pod: kubelet.client.delete(pod_path(pod))),
        ("evicted", lambda kubelet, pod: evict(kubelet.client, pod)),
    ],
)
def test_the_stand_in_does_as_a_real_kubelet(kubelet, history, create, monkeypatch, name, action):
    monkeypatch.setattr("sandbox.kubelet.BACKOFF_SECONDS", 0)
    real, pod = states(recording.load(name)), create(name)
    if name == "evicted":  # The recorded container exits with 143 on SIGTERM, and Jupyter with 0.
        real = [s.replace("Failed", "Succeeded").replace("Error:143", "Completed:0") for s in real]
    steps_of(history, pod, 3)
    action(kubelet, pod)
    assert states(steps_of(history, pod, len(real)))[: len(real)] == real


def test_init_containers_wait_and_then_complete(kubelet, history, create):
    *before, running = states(steps_of(history, create("failing_init"), 3))
    assert before == states(recording.load("failing_init"))[:2]
    assert running == "Running setup=terminated:Completed:0 notebook=running Ready"


def test_a_pod_plays_a_recording_until_it_is_deleted(kubelet, cluster, history, create):
    kubelet.play("missing-secret", "missing_secret")
    pod = create("missing_secret")
    steps_of(history, pod, 3)
    cluster.delete(pod_path(pod))
    real = states(recording.load("deleted_while_starting"))
    assert states(steps_of(history, pod, 6)) == real[:4] + real[-2:]


def test_a_server_process_that_dies_is_restarted(cluster, namespace, history, create):
    with Kubelet(cluster, run_servers=True, namespace=namespace) as kubelet:
        pod = create("crash", ports=[{"containerPort": free_port()}])
        steps_of(history, pod, 3)
        first = kubelet._servers[pod["metadata"]["uid"]]
        os.kill(first.process.pid, signal.SIGKILL)
        real = [s.replace("OOMKilled", "Error") for s in states(recording.load("out_of_memory"))]
        assert states(steps_of(history, pod, len(real)))[: len(real)] == real
        second = kubelet._servers[pod["metadata"]["uid"]]
        assert (second.ip, second.process.running) == (first.ip, True)
