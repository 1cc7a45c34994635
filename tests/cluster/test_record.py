"""Why a server stopped: what its user, the help desk and the operator find in a real Hub."""

import html
import json
import re
import time
from pathlib import Path

import pytest
from kubespawner import KubeSpawner

from kubespawner_reflector.hub.reporting import record
from kubespawner_reflector.hub.reporting.event_log import SCHEMA_ID
from kubespawner_reflector.pods.reasons import Reason, Why
from sandbox import objects
from sandbox.kubelet import Kubelet, bind, set_failed, set_running
from sandbox.pod_status import set_creating, set_exited, set_restarted
from sandbox.service import wait_for

from .helpers import until
from .real_hub import pod_of, start

STATES = json.loads((Path(__file__).parents[1] / "samples/states.json").read_text())
MARKUP = "<img src=x onerror=alert(1)>"
SITE = f"""\
import logging, pathlib
c.JupyterHub.allow_named_servers = True
c.KubeSpawner.delete_grace_period = 0
c.KubeSpawner.mem_limit = "2G"
c.KubeSpawner.environment = {{"COURSE": "hunter2&hunter2"}}
c.KubeSpawner.reason_messages = {{"evicted": "{{sentence}} Call 555."}}
c.JupyterHub.template_vars = {{"announcement": "Exams on Friday"}}
pathlib.Path.home().joinpath("home.html").write_text(
    '{{% extends "templates/home.html" %}}'
    '{{% block main %}}Welcome{{{{ super() }}}}{{% endblock %}}'
)
c.JupyterHub.template_paths = [str(pathlib.Path.home())]
events = [logging.FileHandler(pathlib.Path.home() / "events.jsonl")]
c.EventLogger.handlers = c.EventLog.handlers = events
c.EventLog.allowed_schemas = [{SCHEMA_ID!r}]
c.JupyterHub.load_roles.append({{"name": "guest", "scopes": ["access:servers"], "users": ["eve"]}})
"""


def record_of(hub, user, name=""):
    servers = hub.api("GET", f"users/{user}?include_stopped_servers=1")["servers"]
    return servers[name]["state"][record.KEY]


def story(hub, user, name=""):
    return [(entry["what"], entry["reason"]) for entry in record_of(hub, user, name)["history"]]


def notices(page):
    return [html.unescape(text) for text in re.findall(r'stop-notice"[^>]*>([^<]*)', page)]


def wait_until_stopped(hub, user):
    wait_for(lambda: not hub.api("GET", f"users/{user}")["servers"], f"{user}'s server to stop")


def test_a_user_and_the_help_desk_learn_why(make_hub, cluster, namespace):
    hub = make_hub(SITE)
    pods = {user: start(hub, cluster, namespace, user) for user in ("ada", "bob", "cy")}
    hub.stop_server("bob")
    set_exited(cluster, pods["ada"], 137, "OOMKilled")
    wait_for(lambda: hub.lines("is restarting"), "the crash")
    set_restarted(cluster, pods["ada"])
    set_failed(cluster, pods["ada"], "Evicted", f"{MARKUP} hunter2&hunter2")
    wait_until_stopped(hub, "ada")
    (line,) = hub.lines(" died (evicted)")
    assert line.endswith("[user='ada' server='' node='sandbox-node']")

    hub.api("POST", "users/ada/servers/lab")
    (lab,) = wait_for(
        lambda: [p for p in cluster.pods(namespace) if "lab" in p["metadata"]["name"]], "it"
    )
    set_failed(cluster, lab, "OutOfcpu", "No cpu")
    wait_until_stopped(hub, "ada")
    wait_for(lambda: hub.lines("failed to start (rejected)"), "the spawn to be over")

    hub.stop()
    logged = {"exitCode": 137, "reason": "OOMKilled", "message": "loading\nkey is hunter2&hunter2"}
    status = pods["cy"]["status"]["containerStatuses"][0] | {"state": {"terminated": logged}}
    ended = {"phase": "Failed", "containerStatuses": [status | {"ready": False}]}
    cluster.patch(f"{objects.object_path(pods['cy'])}/status", {"status": ended})
    hub = make_hub(SITE)
    wait_until_stopped(hub, "cy")
    assert hub.metric('server_deaths_total{reason="out_of_memory"}') == 1
    assert record_of(hub, "cy")["history"][0]["last_lines"] == ["loading", "key is [hidden]"]
    assert "ran out of memory. Its limit was 2 GiB." in notices(hub.page("cy", "home"))[0]

    assert story(hub, "ada") == [("died", "evicted"), ("crashed", "out_of_memory")]
    assert story(hub, "ada", "lab") == [("failed_to_start", "rejected")]
    assert story(hub, "bob") == [("stopped", "stopped")]
    assert record_of(hub, "ada")["history"][0]["node"] == "sandbox-node"

    home = hub.page("ada", "home")
    default, named = notices(home)
    assert re.fullmatch(
        r"\d{4}-\d\d-\d\d \d\d:\d\d UTC: Your server was removed .* Call 555\. "
        rf"Details: Evicted: {re.escape(MARKUP)} \[hidden\]",
        default,
    )
    assert named.startswith("lab, ") and named.endswith("OutOfcpu: No cpu")
    assert "Welcome" in home and "Exams on Friday" in home and MARKUP not in home
    assert notices(hub.page("ada", "user/ada/")) == [default]
    assert notices(hub.page("ada", "user/ada/lab/")) == [named]
    assert notices(hub.page("bob", "home")) == []
    guests = hub.page("eve", "user/ada/")
    assert "not running" in guests and notices(guests) == []

    hub.begin("ada")
    steps = hub.progress("ada")
    assert [next(steps)["message"] for _ in range(2)][1] == default
    set_running(cluster, pod_of(cluster, namespace, "ada"))
    hub.wait_ready("ada")
    assert notices(hub.page("ada", "home")) == [named]

    events = [json.loads(line) for line in (hub.directory / "events.jsonl").open()]
    assert [
        (event["username"], event["servername"], event["action"], event["reason"])
        for event in events
        if event["__schema__"] == SCHEMA_ID
    ] == [
        ("ada", "", "crashed", "out_of_memory"),
        ("ada", "", "died", "evicted"),
        ("ada", "lab", "failed_to_start", "rejected"),
        ("cy", "", "died", "out_of_memory"),
    ]
    assert "hunter2" not in hub.log() + str(events) + str(hub.api("GET", "users/ada"))
    assert "Traceback" not in hub.log()


def test_the_notices_and_the_clusters_words_can_be_turned_off(make_hub, cluster, namespace):
    hub = make_hub("c.KubeSpawner.events_enabled = False\nc.KubeSpawner.show_stop_reasons = 'off'")
    hub.begin("ada")
    set_failed(cluster, pod_of(cluster, namespace, "ada"), "OutOfcpu", "Taken by another tenant")
    assert hub.failure("ada") == "Spawn failed: The machine chosen for your server turned it away."
    assert "another tenant" in record_of(hub, "ada")["history"][0]["details"]
    assert notices(hub.page("ada", "home")) == []


def test_the_stages_add_up_to_the_wait(make_hub, cluster, namespace):
    hub = make_hub()

    def linger(line, reason):
        assert any(step["message"].startswith(line) for step in steps)
        assert hub.metric(f'waiting_spawns{{reason="{reason}"}}') == 1

    hub.begin("ada")
    began, steps = time.monotonic(), hub.progress("ada")
    linger("Waiting for a machine", "unscheduled")
    pod = set_creating(cluster, bind(cluster, pod_of(cluster, namespace, "ada")))
    linger("Setting up", "slow")
    pulling = objects.event(pod, "Pulling image", reason="Pulling")
    pulling["involvedObject"]["fieldPath"] = "spec.containers{notebook}"
    cluster.create(pulling)
    linger("Downloading", "downloading")
    set_running(cluster, pod)
    hub.wait_ready("ada")

    seconds = record_of(hub, "ada")["last_spawn_seconds"]
    took = float(re.search(r"User ada took (\S+) seconds", hub.log())[1])
    assert took - 0.1 <= sum(seconds.values()) <= time.monotonic() - began + took
    assert min(seconds[s] for s in ("scheduling", "volumes_and_network", "image_and_start")) >= 0.5
    for stage, spent in seconds.items():
        assert hub.metric(f'spawn_stage_seconds_sum{{stage="{stage}"}}') == pytest.approx(
            spent, abs=0.01
        )
    assert hub.metric('waiting_spawns{reason="downloading"}') == 0


def test_a_stop_that_a_hub_did_not_live_to_finish_is_no_death(make_hub, cluster, namespace):
    hub = make_hub("c.JupyterHub.tornado_settings['slow_stop_timeout'] = 0")
    pod = start(hub, cluster, namespace, "ada")
    time.sleep(1)  # the record's times are whole seconds
    hub.api("DELETE", "users/ada/server")
    wait_for(lambda: "stopped" in str(hub.saved_states()["ada"]), "the stop to be recorded")
    hub.kill()
    cluster.remove(pod)
    hub = make_hub()
    wait_until_stopped(hub, "ada")
    assert story(hub, "ada") == [("stopped", "stopped")]


@pytest.mark.parametrize("name", STATES)
@pytest.mark.parametrize("options", [{}, {"cls": KubeSpawner}], ids=["plugin", "stock"])
async def test_saved_state_loads_whole(make_spawner, name, options):
    spawner, stock = make_spawner(**options), make_spawner(cls=KubeSpawner)
    for each in (spawner, stock):
        each.load_state(STATES[name])
    kept = {} if options else {k: v for k, v in STATES[name].items() if k.startswith(record.KEY)}
    assert spawner.get_state() == stock.get_state() | kept
    if saved := kept.get(record.KEY):
        assert record.written(record.read(saved)) == saved


@pytest.mark.parametrize(
    "saved", ["x", [], {"version": 2}, {"version": 1, "history": [{"time": 3}]}]
)
async def test_a_record_that_cannot_be_read_stops_no_spawn(make_spawner, cluster, namespace, saved):
    spawner = make_spawner()
    spawner.load_state(spawner.get_state() | {record.KEY: saved})
    with Kubelet(cluster, namespace=namespace):
        assert await spawner.start()
    await until(lambda: spawner.get_state().get(record.KEY, saved) != saved)
    assert spawner.get_state()[record.KEY]["version"] == 1


def test_a_record_stays_small():
    kept = record.read(None)
    for _ in range(50):
        kept.add("crashed", Why(Reason.CRASHED, "x" * 400), "n" * 63, ("y" * 200,) * 10)
    assert len(json.dumps(record.written(kept))) < 5500
