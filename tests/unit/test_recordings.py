"""What `read_pod` makes of each state that real pods went through."""

import pytest

from kubespawner_reflector.pods.fields import seconds
from kubespawner_reflector.pods.reasons import LIMITED_BY
from kubespawner_reflector.pods.state import Stage, read_pod
from sandbox import recording

from ..fates import DEATHS, FAILED_STARTS, RESTARTS

SURVIVORS = ["normal", "late_secret", "slow_second_hook", "resized", "node_not_ready", *RESTARTS]


def read(name, until=None, later=0):
    """The states before the action `until`, each read `later` seconds after it was reported."""
    states, pod, events = [], None, {}
    for step in recording.load(name):
        if until and step.get("action") == until:
            break
        pod = step.get("pod", pod)
        if event := step.get("event"):
            event["involvedObject"]["name"] = "POD_NAME"
            events.pop(event["metadata"]["name"], None)
            events[event["metadata"]["name"]] = event
        if pod:
            pod["metadata"]["uid"] = name
            now = seconds(pod["metadata"]["creationTimestamp"]) + step["at"] + later
            states.append(read_pod(pod, now, states[-1] if states else None, [*events.values()]))
    return states


def test_every_recording_has_a_fate():
    assert sorted([*FAILED_STARTS, *DEATHS, *SURVIVORS]) == recording.names()


@pytest.mark.parametrize("name", FAILED_STARTS)
def test_a_pod_that_does_not_start(name):
    states, failure = read(name), FAILED_STARTS[name]
    assert states[-1].why.reason.value == failure.reason
    assert states[-1].cannot_start is not failure.waits
    assert [state.cannot_start for state in states] == sorted(s.cannot_start for s in states)


def test_a_hook_that_runs_again_is_work_and_no_trouble():
    *_, running_again, ready = read("slow_second_hook")
    assert running_again.why.reason not in LIMITED_BY
    assert ready.stage is Stage.READY


def test_a_pull_that_is_tried_again_is_a_download():
    reasons = [state.why.reason.value for state in read("missing_image")]
    assert "downloading" in reasons[reasons.index("image_pull") :]


@pytest.mark.parametrize(
    ("name", "reason", "exit_code"),
    [
        ("exit_0", "exited", 0),
        ("exit_0_with_sidecar", "exited", 0),
        ("crash_loop", "crash_loop", 1),
        ("deleted", "deleted", 143),
        ("deleted_exit_0", "deleted", 0),
        ("evicted", "evicted", 143),
        ("preempted", "preempted", 143),
        ("evicted_for_storage", "evicted", 143),
        ("evicted_for_storage_exit_0", "evicted", 0),
    ],
)
def test_a_death_is_final_and_keeps_its_reason(name, reason, exit_code):
    states = read(name)
    assert [state.is_dead for state in states] == sorted(state.is_dead for state in states)
    assert {(s.why.reason.value, s.exit_code) for s in states if s.is_dead} == {(reason, exit_code)}


def test_a_crash_loop_is_a_death_at_the_fourth_crash():
    assert min(state.exits for state in read("crash_loop") if state.is_dead) == 4


@pytest.mark.parametrize("name", SURVIVORS)
def test_what_recovers_is_never_dead(name):
    states = read(name, later=3600)
    assert not any(state.is_dead for state in states)
    assert states[-1].stage is Stage.READY
    crash = states[-1].last_crash
    assert (crash and crash.reason.value) == (RESTARTS | {"slow_second_hook": "crashed"}).get(name)


def test_a_pod_on_a_lost_node_dies_once_it_is_overdue():
    assert not read("node_lost", until="start_node")[-1].is_dead
    overdue = read("node_lost", until="start_node", later=70)[-1]
    assert (overdue.is_dead, overdue.why.reason.value) == (True, "node_lost")


def test_only_a_stopped_node_is_silent():
    silent = [name for name in recording.names() if any(s.is_node_silent for s in read(name))]
    assert silent == ["node_lost", "node_not_ready"]
    assert not read("node_not_ready")[-1].is_node_silent


def test_a_hooks_output_is_not_passed_on():
    assert "lifecycle hook" in str(recording.load("failing_post_start"))
    assert "lifecycle hook" not in str(read("failing_post_start"))
