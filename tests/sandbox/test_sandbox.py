"""The parts of the sandbox whose mistakes could make other tests pass for the wrong reason."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from sandbox.binaries import ProgramError, program
from sandbox.client import ApiError, Client
from sandbox.fault_proxy import FaultProxy, Request
from sandbox.faults import Refuse, Respond
from sandbox.processes import Process, free_port
from sandbox.service import wait_for


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("GET /api/v1/pods?limit=1", ("probe", "pods", None, None)),
        ("GET /api/v1/pods?watch=False", ("list", "pods", None, None)),
        ("GET /api/v1/namespaces/a/events?watch=True", ("watch", "events", "a", None)),
        ("GET /api/v1/pods?watch=1&sendInitialEvents=true", ("stream", "pods", None, None)),
        ("GET /api/v1/namespaces/a/pods/b", ("get", "pods", "a", "b")),
        ("GET /api/v1/namespaces/a", ("get", "namespaces", None, "a")),
        ("PATCH /api/v1/namespaces/a/pods/b/status", ("patch", "pods", "a", "b")),
        ("POST /apis/apps/v1/namespaces/a/deployments", ("create", "deployments", "a", None)),
        ("GET /version", ("other", None, None, None)),
    ],
)
def test_requests_are_classified(line, expected):
    request = Request.parse(*line.split(), headers={})
    assert (request.verb, request.resource, request.namespace, request.name) == expected


def test_the_oldest_matching_rule_wins_until_used_up():
    with FaultProxy(f"https://127.0.0.1:{free_port()}", None) as proxy, Client(proxy.url) as client:
        unrelated = proxy.inject(Respond(403), resource="events")
        proxy.inject(Respond(429), verb=("list", "watch"), times=1)
        proxy.inject(Respond(500), times=1)
        proxy.inject(Refuse())
        for status in (429, 500):
            with pytest.raises(ApiError, match=f"HTTP {status}"):
                client.pods("a")
        with pytest.raises(ConnectionError):
            client.pods()

        assert unrelated.hits == 0
        assert [request.status for request in proxy.seen("list", "pods")] == [429, 500, None]
        assert len(proxy.seen(namespace=None)) == 1


def test_children_and_scratch_folders_do_not_outlive_a_killed_parent():
    script = (
        "import os; from sandbox.processes import *\n"
        "with scratch_dir('test') as d, Process('sleep', ['sleep', '60'], d / 'log') as child:\n"
        "    print(child.pid, d, flush=True); os.kill(os.getpid(), 9)"
    )
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True)
    pid, directory = result.stdout.decode().strip().split(" ", 1)

    wait_for(lambda: not Path(directory).exists(), "the folder to go", timeout=10)
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE


def test_a_failed_start_shows_the_log(tmp_path):
    with (
        Process("broken", ["sh", "-c", "echo no such flag; exit 2"], tmp_path / "log") as process,
        pytest.raises(RuntimeError, match=r"(?s)exited with 2.*no such flag"),
    ):
        process.wait_until(lambda: False)


def test_a_variable_names_another_binary(monkeypatch, tmp_path):
    monkeypatch.setenv("SANDBOX_KUBE_APISERVER", sys.executable)
    assert program("kube-apiserver") == Path(sys.executable)
    monkeypatch.setenv("SANDBOX_KUBE_APISERVER", str(tmp_path / "missing"))
    with pytest.raises(ProgramError, match="SANDBOX_KUBE_APISERVER"):
        program("kube-apiserver")


def test_no_other_process_is_given_a_port_that_we_have_yet_to_bind():
    other = """
import sys
from sandbox import processes
draws, draw = [int(sys.argv[1])], processes._random.randrange
processes._random.randrange = lambda *bounds: draws.pop() if draws else draw(*bounds)
print(processes.free_port())
"""
    ours, root = free_port(), Path(__file__).parents[2]
    assert int(subprocess.check_output([sys.executable, "-c", other, str(ours)], cwd=root)) != ours
