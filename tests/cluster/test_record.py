"""Why a server stopped: what its user, the help desk and the operator find in a real Hub."""

import html
import json
import re
import time
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from kubespawner import KubeSpawner

from kubespawner_reflector.hub.reporting import record
from kubespawner_reflector.hub.reporting.event_log import SCHEMA_ID
from sandbox import objects
from sandbox.kubelet import Kubelet, bind, evict, set_failed, set_running
from sandbox.pod_status import patch_status, set_creating, set_exited, set_restarted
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
    found = re.findall(
        r'class="stop-notice".*?<strong>(.*?)</strong>\s*<span>(.*?)</span>', page, re.S
    )
    return [html.unescape(f"{re.sub('<.*?>', '', head)}: {text}") for head, text in found]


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
    default, crash, named = notices(home)
    assert "ran out of memory" in crash
    assert re.fullmatch(
        r"\d{4}-\d\d-\d\d \d\d:\d\d UTC: Your server was removed .* Call 555\. "
        rf"Details: Evicted: {re.escape(MARKUP)} \[hidden\]",
        default,
    )
    assert named.startswith("lab, ") and named.endswith("OutOfcpu: No cpu")
    assert "Welcome" in home and "Exams on Friday" in home and MARKUP not in home
    assert notices(hub.page("ada", "user/ada/")) == [default, crash]
    assert notices(hub.page("ada", "user/ada/lab/")) == [named]
    assert notices(hub.page("bob", "home")) == []
    guests = hub.page("eve", "user/ada/")
    assert "not running" in guests and notices(guests) == []

    hub.begin("ada")
    steps = hub.progress("ada")
    first = [next(steps)["message"] for _ in range(3)]
    assert first[1:] == [
        f"A moment ago: {text.partition(' UTC: ')[2]}" for text in (crash, default)
    ]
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


def test_a_student_is_told_of_memory_and_of_idleness(make_hub, cluster, namespace):
    hub = make_hub(SITE)
    pod = start(hub, cluster, namespace, "ada", mem_limit="1500M")
    for user in ("bob", "busy"):
        start(hub, cluster, namespace, user)
    set_exited(cluster, pod, 137, "OOMKilled")
    wait_for(lambda: hub.lines("is restarting"), "the crash")
    set_restarted(cluster, pod)
    (crash,) = wait_for(lambda: notices(hub.page("ada", "home")), "a notice")
    assert "ran out of memory. Its limit was 1500 MiB. It was restarted" in crash
    assert hub.server("ada")["ready"]

    hub.stop()
    with hub.database() as database:
        for table in ("users", "spawners"):
            database.execute(f"UPDATE {table} SET last_activity = datetime('now', '-3 hours')")
        unreported = "last_activity = datetime('now', '-3 minutes')"
        database.execute(f"UPDATE users SET {unreported} WHERE name = 'busy'")
    hub = make_hub(SITE)
    hub.page("bob", "home")  # as someone does who then presses Stop
    for user in ("ada", "bob", "busy"):
        hub.stop_server(user)
    idle, earlier = notices(hub.page("ada", "home"))
    assert idle.endswith("it had been idle for 3 hours.") and earlier == crash
    assert story(hub, "ada")[0] == ("stopped", "idle")
    assert story(hub, "busy") == [("stopped", "stopped")]
    assert notices(hub.page("bob", "home")) == []


def test_a_death_while_the_hub_was_down_has_its_own_time(make_hub, cluster, namespace):
    hub = make_hub(SITE)
    pod = start(hub, cluster, namespace, "ada")
    hub.stop()
    with hub.database() as database:
        database.execute("UPDATE spawners SET started = '2020-01-01 08:00:00.000000'")
    ended = {"terminated": {"exitCode": 1, "finishedAt": "2020-01-01T09:30:00Z"}}
    status = pod["status"]["containerStatuses"][0] | {"state": ended, "ready": False}
    patch_status(cluster, pod, phase="Failed", containerStatuses=[status])
    hub = make_hub(SITE)
    wait_until_stopped(hub, "ada")
    assert record_of(hub, "ada")["history"][0]["time"] == "2020-01-01T09:30:00Z"
    assert notices(hub.page("ada", "home"))[0].startswith("2020-01-01 09:30 UTC")


def test_an_eviction_and_its_cause_outlast_starts_in_vain(make_hub, cluster, namespace):
    hub = make_hub("""\
from tornado.web import HTTPError
def refuse(spawner):
    if spawner.user_options:
        raise HTTPError(422, "You have used %s of your quota", "100%")
c.Spawner.pre_spawn_hook = refuse
c.Spawner.consecutive_failure_limit = 0
""")
    pod = start(hub, cluster, namespace, "ada")
    cluster.create(objects.event(pod, "deleting pod for node scale down", reason="ScaleDown"))
    with Kubelet(cluster, namespace=namespace):
        evict(cluster, pod)
        wait_until_stopped(hub, "ada")
    for tries in range(1, 7):
        with suppress(requests.HTTPError):
            hub.begin("ada", size="large")
        wait_for(lambda n=tries: len(hub.lines("failed to start (refused)")) == n, "the refusal")
    refusals, eviction = record_of(hub, "ada")["history"]
    assert (refusals["count"], refusals["details"]) == (6, "You have used 100% of your quota")
    assert eviction["reason"] == "evicted" and "node scale down" in eviction["details"]
    assert notices(hub.page("ada", "home"))[0].endswith("UTC: You have used 100% of your quota")


def test_a_full_home_is_told_in_our_words_and_recorded_in_its_own(make_hub, cluster, namespace):
    hub = make_hub("c.KubeSpawner.fail_spawn_after_seconds = {'crash_loop': 0}")
    sidecar = {"name": "side", "image": "i", "terminationMessagePolicy": "File"}
    hub.begin("ada", init_containers=[{"name": "git", "image": "i"}], extra_containers=[sidecar])
    pod = bind(cluster, pod_of(cluster, namespace, "ada"))
    containers = pod["spec"]["initContainers"] + pod["spec"]["containers"]
    policies = [container["terminationMessagePolicy"] for container in containers]
    assert policies == ["FallbackToLogsOnError", "FallbackToLogsOnError", "File"]

    output = "fatal: write error in /home/jovyan/thesis.tex: No space left on device"
    step = {"name": "git", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    step["state"] = {"terminated": {"exitCode": 1, "message": output}}
    patch_status(cluster, pod, podIP="127.0.0.1", initContainerStatuses=[step])
    message = hub.failure("ada")
    assert "its storage is full" in message and "thesis" not in message
    assert record_of(hub, "ada")["history"][0]["last_lines"] == [f"[git] {output}"]


def test_a_liveness_kill_of_a_running_server_is_named(make_hub, cluster, namespace):
    hub = make_hub()
    hub.begin("ada")
    steps, pod = hub.progress("ada"), bind(cluster, pod_of(cluster, namespace, "ada"))
    kill = objects.event(pod, "Container notebook failed liveness probe", reason="Killing")
    kill["involvedObject"]["fieldPath"] = "spec.containers{notebook}"
    cluster.create(kill | {"lastTimestamp": "2100-01-01T00:00:00Z"})
    assert any("liveness" in step["message"] for step in steps)  # so the Hub has the event
    pod = set_running(cluster, pod)
    hub.wait_ready("ada")
    set_exited(cluster, pod, 137)
    wait_for(lambda: hub.lines("is restarting (unresponsive)"), "the cause")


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
