"""What `read_pod` makes of each state that real pods went through."""

from datetime import datetime

import pytest

from kubespawner_reflector.hub.pod_state import Stage, read_pod
from sandbox import recording

from ..fates import DEATHS, FAILED_STARTS, RESTARTS

SURVIVORS = ["normal", "late_secret", "node_not_ready", *RESTARTS]


def read(name, until=None, later=0):
    """The states before the action `until`, each read `later` seconds after it was reported."""
    states = []
    for step in recording.load(name):
        if until and step.get("action") == until:
            break
        if pod := step.get("pod"):
            created = datetime.strptime(pod["metadata"]["creationTimestamp"], "%Y-%m-%dT%H:%M:%S%z")
            pod["metadata"]["uid"] = name
            now = created.timestamp() + step["at"] + later
            states.append(read_pod(pod, now, states[-1] if states else None))
    return states


def test_every_recording_has_a_fate():
    assert sorted([*FAILED_STARTS, *DEATHS, *SURVIVORS]) == recording.names()


@pytest.mark.parametrize(
    ("name", "stage", "reason", "exit_code"),
    [
        ("invalid_image", Stage.HOPELESS, "invalid_image", None),
        ("image_never_pulled", Stage.STARTING, "image_pull", None),
        ("missing_image", Stage.STARTING, "image_pull", None),
        ("missing_secret", Stage.STARTING, "missing_config", None),
        ("missing_volume", Stage.STARTING, "slow", None),  # Only its events tell more.
        ("unschedulable", Stage.STARTING, "unschedulable", None),
        ("failing_init", Stage.STARTING, "crash_loop", None),
        ("bad_command", Stage.RESTARTING, "crash_loop", None),
        ("failing_post_start", Stage.RESTARTING, "crash_loop", None),
        ("rejected", Stage.ENDED, "rejected", 1),
        ("deadline_in_init", Stage.ENDED, "deadline", 1),
        ("deleted_while_starting", Stage.ENDED, "deleted", 137),
    ],
)
def test_a_pod_that_does_not_start(name, stage, reason, exit_code):
    *earlier, last = read(name)
    assert (last.stage, last.why.reason.value, last.exit_code) == (stage, reason, exit_code)
    assert {state.stage for state in earlier} <= {Stage.STARTING, stage}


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
    ],
)
def test_a_death_is_final_and_keeps_its_reason(name, reason, exit_code):
    states = read(name)
    assert [state.is_dead for state in states] == sorted(state.is_dead for state in states)
    assert {(s.why.reason.value, s.exit_code) for s in states if s.is_dead} == {(reason, exit_code)}


def test_a_crash_loop_is_a_death_at_the_fourth_crash():
    assert min(state.crashes for state in read("crash_loop") if state.is_dead) == 4


@pytest.mark.parametrize("name", SURVIVORS)
def test_what_recovers_is_never_dead(name):
    states = read(name, later=3600)
    assert not any(state.is_dead for state in states)
    assert states[-1].stage is Stage.READY
    assert states[-1].crashes == (name in RESTARTS)
    if name in RESTARTS:
        assert states[-1].last_crash.reason.value == RESTARTS[name]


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
