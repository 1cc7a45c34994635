"""Each thing that can happen to a server, in each phase."""

from types import SimpleNamespace

import pytest

from kubespawner_reflector.hub.server.server import Phase, Server
from kubespawner_reflector.hub.upstream.view import Names
from kubespawner_reflector.pods.reasons import Reason, Why

NAMES = Names("ada", "")
WAITING, LOST = Why(Reason.UNSCHEDULABLE), Why(Reason.EVICTED)


def pod(uid="ours", version="1", phase="Running", restarts=0, state=None):
    state = state or {"running": {}}
    notebook = {"name": "notebook", "ready": "running" in state, "restartCount": restarts}
    if restarts:
        notebook["lastState"] = {"terminated": {"exitCode": 1}}
    return {
        "metadata": {"uid": uid, "resourceVersion": version},
        "spec": {"nodeName": "node", "containers": [{"name": "notebook"}]},
        "status": {
            "phase": phase,
            "podIP": "ip",
            "containerStatuses": [notebook | {"state": state}],
        },
    }


EXITED = {"terminated": {"exitCode": 1}}
EVENTS = {
    "spawn": lambda server: server.spawn_began(NAMES),
    "give_up": lambda server: server.spawn_given_up(WAITING),
    "fail": lambda server: server.spawn_failed(WAITING),
    "cancel": Server.spawn_cancelled,
    "succeed": Server.spawn_succeeded,
    "check": lambda server: server.check_began(has_address=True),
    "resume": lambda server: server.check_began(has_address=False),
    "pass": lambda server: server.passed_check(has_address=True),
    "crash": lambda server: server.pod_seen(pod(version="2", state=EXITED)),
    "end": lambda server: server.pod_stopped(pod(phase="Failed", state=EXITED)),
    "go": Server.pod_gone,
    "stop": Server.stop_began,
    "unstop": Server.stop_given_up,
}
WAYS = {
    "UNKNOWN": [],
    "STARTING": ["spawn"],
    "FAILED": ["spawn", "give_up"],
    "CANCELLED": ["spawn", "cancel"],
    "CHECKING": ["check"],
    "RESUMING": ["resume"],
    "ABANDONED": ["resume", "go"],
    "RUNNING": ["spawn", "pass"],
    "STOPPING": ["spawn", "pass", "stop"],
    "ENDED": ["spawn", "pass", "go"],
}
# The next phase, and what the listener is told. Any other event changes neither, but for "spawn",
# which always leads to STARTING.
OUTCOMES = {
    "UNKNOWN": {"check": "CHECKING", "resume": "RESUMING", "pass": "RUNNING"},
    "STARTING": {
        "give_up": "FAILED",
        "fail": "FAILED failed_to_start",
        "cancel": "CANCELLED",
        "succeed": "UNKNOWN",
        "pass": "RUNNING",
    },
    "FAILED": {"fail": "FAILED failed_to_start", "cancel": "CANCELLED"},
    "CANCELLED": {"stop": "FAILED failed_to_start"},
    "CHECKING": {"pass": "RUNNING", **dict.fromkeys(["end", "go", "stop"], "ENDED died")},
    "RESUMING": {
        "pass": "RUNNING",
        **dict.fromkeys(["end", "go", "stop"], "ABANDONED failed_to_start"),
    },
    "ABANDONED": {},
    "RUNNING": {
        "crash": "RUNNING crashed",
        "end": "ENDED died",
        "go": "ENDED died",
        "stop": "STOPPING stopped",
    },
    "STOPPING": {"end": "ENDED", "go": "ENDED", "unstop": "RUNNING"},
    "ENDED": {},
}


def server_in(phase):
    """With a pod that runs. Returns what its listener hears from now on, too."""
    heard = []
    spawner = SimpleNamespace(namespace="ns", pod_name="pod", pending=None, ready=True)
    server = Server(spawner, NAMES, heard.append)
    for event in ["succeed", *WAYS[phase]]:
        EVENTS[event](server)
        server.pod_identified("ours")
        server.pod_seen(pod())
    assert server.phase is Phase[phase]
    heard.clear()
    return server, heard


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("phase", [phase.name for phase in Phase])
def test_each_event_in_each_phase(phase, event):
    server, heard = server_in(phase)
    EVENTS[event](server)
    expected = "STARTING" if event == "spawn" else OUTCOMES[phase].get(event, phase)
    assert " ".join([server.phase.name, *(news.what for news in heard)]) == expected


@pytest.mark.parametrize("phase", WAYS)
def test_a_question_changes_nothing(phase):
    server, heard = server_in(phase)
    before = dict(vars(server))
    for name, member in vars(Server).items():
        if isinstance(member, property):
            getattr(server, name)
    server.read(pod(state=EXITED))
    assert (vars(server), heard) == (before, [])


def test_the_first_cause_stands_until_a_new_pod_is_made():
    server, _ = server_in("STARTING")
    server.pod_lost(LOST)
    server.pod_gone()
    assert server.why == LOST
    server.pod_requested()
    server.pod_gone()  # it is yet to be made
    assert server.why is None


def test_the_hubs_own_clean_up_is_no_cause_of_a_failure():
    server, _ = server_in("STARTING")
    server.spawn_given_up(None)
    server.pod_gone()
    assert server.why is None


@pytest.mark.parametrize(("phase", "uid"), [("STARTING", "ours"), ("RUNNING", None)])
def test_another_pod_in_the_cache_is_not_taken_for_ours(phase, uid):
    server, heard = server_in(phase)
    server.pod_seen(pod(uid="other", restarts=3, state=EXITED))
    assert (server.uid, server.own_pod, heard) == (uid, None, [])


@pytest.mark.parametrize("phase", ["STARTING", "RESUMING"])
def test_a_server_without_an_address_has_passed_no_check(phase):
    server, _ = server_in(phase)
    server.passed_check(has_address=False)
    assert server.phase is Phase[phase]


@pytest.mark.parametrize(
    ("is_kept_by_hub", "ended", "seen", "expected"),
    [
        (True, pod(restarts=3, state=EXITED), pod(restarts=4), "RUNNING died crashed"),
        (False, pod(restarts=3, state=EXITED), pod(restarts=4), "ENDED died"),
        (True, pod(restarts=3, state=EXITED), pod(restarts=4, state=EXITED), "ENDED died"),
        (True, pod(restarts=3, state=EXITED), pod(uid="other", restarts=4), "ENDED died"),
        # A cache that lags shows the time before.
        (True, pod(restarts=3, state=EXITED), pod(restarts=3), "ENDED died"),
        (True, pod(phase="Failed"), pod(), "ENDED died"),
    ],
)
def test_only_a_later_run_of_a_pod_that_looped_undoes_a_death(
    is_kept_by_hub, ended, seen, expected
):
    server, heard = server_in("RUNNING")
    server.spawner.ready = is_kept_by_hub
    server.pod_stopped(ended)
    server.pod_seen(seen)
    assert " ".join([server.phase.name, *(news.what for news in heard)]) == expected
    assert server.has_lost_pod == (server.phase is Phase.ENDED)
