"""Statuses that the recordings of real pods do not show."""

import random

import pytest

from kubespawner_reflector.hub.causes import refined
from kubespawner_reflector.hub.pod_state import Stage, read_pod
from kubespawner_reflector.hub.reasons import Reason, Why

from ..statuses import random_status

NOON = 1767268800  # 2026-01-01T12:00:00Z
RUNNING, WAITING = {"running": {}}, {"waiting": {"reason": "CrashLoopBackOff"}}


def exited(code=1, minutes=0, **fields):
    times = {"startedAt": "2026-01-01T11:00:00Z", "finishedAt": f"2026-01-01T11:{minutes:02}:05Z"}
    return {"terminated": {"exitCode": code, **times, **fields}}


def pod(state=RUNNING, phase="Running", policy="OnFailure", restarts=0, last=None, **metadata):
    notebook = {"name": "notebook", "ready": state is RUNNING, "restartCount": restarts}
    containers = [notebook | {"state": state, "lastState": last or {}}]
    return {
        "metadata": {"uid": "u", **metadata},
        "spec": {"restartPolicy": policy},
        "status": {"phase": phase, "podIP": "127.0.0.1", "containerStatuses": containers},
    }


@pytest.mark.parametrize(
    ("given", "stage", "reason", "exit_code"),
    [
        (pod(phase="Failed"), "ENDED", "crashed", 1),
        (pod(WAITING, phase="Failed"), "ENDED", "crashed", 1),
        (pod(exited(137, reason="OOMKilled"), policy="Never"), "ENDED", "out_of_memory", 137),
        (pod(exited(0), policy="Always"), "RESTARTING", "slow", 0),
        (pod(exited(2)), "RESTARTING", "crash_loop", 2),
        (pod(exited(2), phase="Pending"), "RESTARTING", "crash_loop", None),
        (pod(WAITING, restarts=2, last=exited(2)), "RESTARTING", "crash_loop", None),
        (pod(WAITING, restarts=3, last=exited(2)), "LOOPING", "crash_loop", 2),
        (pod(WAITING, restarts=9, last=exited(2, minutes=30)), "RESTARTING", "crash_loop", None),
        (pod(restarts=9, last=exited(2)), "READY", None, None),
        (pod(deletionTimestamp="2026-01-01T11:59:01Z"), "READY", "deleted", None),
        (pod(deletionTimestamp="2026-01-01T11:59:00Z"), "ENDED", "node_lost", 1),
    ],
)
def test_what_a_status_means(given, stage, reason, exit_code):
    state = read_pod(given, NOON)
    assert (state.stage.name, state.why and state.why.reason.value) == (stage, reason)
    assert state.exit_code == exit_code


def test_old_restarts_do_not_count_towards_a_loop():
    state, stages = None, []
    for restarts, minutes in [(7, 30), (8, 0), (9, 0), (10, 0)]:
        state = read_pod(pod(exited(minutes=minutes), restarts=restarts), NOON, state)
        stages.append(state.stage)
    assert stages == [Stage.RESTARTING] * 3 + [Stage.LOOPING]


def test_a_containers_output_is_never_quoted():
    hook = {"waiting": {"reason": "PostStartHookError", "message": "hunter2"}}
    logged = exited(message="hunter2", reason="Error")
    probe = [{"type": "Warning", "reason": "Unhealthy", "message": "hunter2"}]
    for given in (pod(hook, last=logged), pod(hook), pod(logged), pod(logged, phase="Failed")):
        assert "hunter2" not in refined(read_pod(given, NOON).why, probe).for_user


def test_the_clusters_words_are_one_bounded_line():
    waiting = {"waiting": {"reason": "ErrImagePull", "message": "a\nb\x1b[2J" + "c" * 9000}}
    message = read_pod(pod(waiting), NOON).why.for_user
    assert message.isprintable()
    assert len(message) < 600


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        (["FailedMount", "Scheduled"], Reason.VOLUME),
        (["FailedMount", "Pulling"], Reason.SLOW),
        (["FailedScheduling", "Scheduled"], Reason.SLOW),
    ],
)
def test_only_the_latest_event_explains_a_wait(events, reason):
    events = [{"type": "Warning", "reason": name, "message": "m"} for name in events]
    assert refined(Why(Reason.SLOW), events).reason is reason


@pytest.mark.parametrize("seed", range(5))
def test_any_status_can_be_read(seed):
    rng, state = random.Random(seed), None
    for _ in range(500):
        status = random_status(rng)
        state = read_pod({"metadata": {"uid": "u"}, "status": status}, NOON, state)
        if status.get("phase") in ("Failed", "Succeeded"):
            assert state.stage is Stage.ENDED
        if state.is_dead:
            assert state.exit_code is not None
            assert state.why.for_user


def test_a_container_that_runs_again_after_one_failure_is_no_crash_loop():
    given = pod({"running": {"startedAt": "2026-01-01T11:00:00Z"}}, restarts=1, last=exited())
    assert read_pod(given, NOON).why.reason is Reason.NOT_READY
