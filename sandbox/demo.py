"""Start servers on a real Hub and API server, then meet a bad image, a bad node and an outage."""

import argparse
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from .client import ApiError, Client, write_kubeconfig
from .control_plane import ControlPlane
from .fault_proxy import FaultProxy
from .hub import Hub
from .kubelet import Kubelet, evict
from .objects import Object
from .processes import scratch_dir
from .service import wait_for

USERS = ("ada", "grace", "linus")
EVICTED_USER, UNLUCKY_USER = "linus", "alan"
ADMIN, BAD_NODE = "boss", "node-7"
CLASS = [f"student{number}" for number in range(1, 7)]
OUTAGE_SECONDS = 8
STALE, FRESH = "cache is stale", "cache is fresh again"

CONFIG = """\
c.JupyterHub.spawner_class = {spawner!r}
c.KubeSpawner.enable_user_namespaces = True
c.KubeSpawner.user_namespace_template = "user-{{username}}"
c.JupyterHub.load_roles[0]["users"] = [{admin!r}]
c.Spawner.poll_interval = 1
c.Spawner.http_timeout = 90
c.Spawner.consecutive_failure_limit = 5

def set_the_scene(spawner):
    if spawner.user.name == {evicted_user!r}:
        spawner.poll_interval = 3600
    if spawner.user.name.startswith("student"):
        spawner.extra_pod_config = {{"nodeName": {bad_node!r}}}

c.Spawner.pre_spawn_hook = set_the_scene
"""
PLUGIN_CONFIG = """\
c.KubeSpawner.fail_spawn_after_seconds = {"image_pull": 3}
"""


def say(text: str = "") -> None:
    # Events and logs are other programs' text, which must not steer the terminal.
    print("".join(c for c in text if c.isprintable() or c == "\n"), flush=True)


def start_sandbox(stack: ExitStack, stock: bool) -> tuple[Hub, FaultProxy, Client]:
    say("Starting etcd, kube-apiserver and a stand-in kubelet")
    plane = stack.enter_context(ControlPlane())
    kubelet = stack.enter_context(Kubelet(plane.client, run_servers=True, ready_after=1))
    kubelet.play(f"jupyter-{UNLUCKY_USER}", "missing_image", speed=2)
    for user in CLASS:
        kubelet.play(f"jupyter-{user}", "rejected")
    proxy = stack.enter_context(FaultProxy(plane.url, plane.ca_file))
    directory = stack.enter_context(scratch_dir("demo"))
    kubeconfig = write_kubeconfig(directory / "kubeconfig", proxy.url, plane.token)
    spawner = "kubespawner.KubeSpawner" if stock else "kubespawner-reflector"
    config = CONFIG.format(
        spawner=spawner, evicted_user=EVICTED_USER, admin=ADMIN, bad_node=BAD_NODE
    )
    say(f"Starting JupyterHub with spawner_class = {spawner!r}")
    hub = stack.enter_context(Hub(kubeconfig, config if stock else config + PLUGIN_CONFIG))
    return hub, proxy, plane.client


def show_progress(steps: Iterable[Object], until: str | None = None) -> None:
    for step in steps:
        percent = f"{step['progress']:3.0f}%" if "progress" in step else ""
        say(f"  {percent:4}  {step.get('message', '')}")
        if until and until in step.get("message", ""):
            return


def show_log(hub: Hub, phrase: str) -> None:
    def lines() -> list[str]:
        return [line for line in hub.log().splitlines() if phrase in line]

    say(f"  The Hub's log: {wait_for(lines, f'{phrase!r} in the log')[0]}")


def start_servers(hub: Hub) -> None:
    for user in USERS:
        say(f"\nStarting {user}'s server in the namespace user-{user}")
        hub.spawn(user)
        show_progress(hub.progress(user))
        hub.wait_ready(user)


def visit(hub: Hub, user: str) -> None:
    path = f"/user/{user}/api/status"
    response = hub.get(path)
    say(f"\nGET {path} through the Hub's proxy: HTTP {response.status_code}")
    response.raise_for_status()
    say(f"  {response.json()}")


def fail_a_spawn(hub: Hub) -> None:
    say(f"\n{UNLUCKY_USER}'s image cannot be pulled: the pod replays what a real one did")
    hub.spawn(UNLUCKY_USER)
    show_progress(hub.progress(UNLUCKY_USER))
    show_log(hub, "failed to start (")


def evict_a_server(hub: Hub, cluster: Client) -> None:
    say(f"\nEvicting {EVICTED_USER}'s pod, which the Hub polls only once an hour")
    (pod,) = cluster.pods(f"user-{EVICTED_USER}")
    began = time.monotonic()
    evict(cluster, pod)
    wait_for(lambda: hub.server(EVICTED_USER) is None, "the Hub to learn of the eviction")
    say(f"  The server shut down, and the Hub knew, within {time.monotonic() - began:.1f} s")
    show_log(hub, "died (")
    user = hub.api("GET", f"users/{EVICTED_USER}?include_stopped_servers=1")
    record = user["servers"][""]["state"]["kubespawner_reflector"]
    say(f"  {EVICTED_USER}'s home page: {record['notice']}")
    say(f"  Its record: {record['history'][0]}")
    say(f"  Seconds that its spawn had taken: {record['last_spawn_seconds']}")


def break_a_node(hub: Hub) -> None:
    say(f"\nA class logs in, and {BAD_NODE} turns its pods away")
    for user in CLASS:
        hub.spawn(user)
    wait_for(lambda: hub.log().count("failed to start (") > len(CLASS), "their spawns to fail")
    wait_for(lambda: f"{len(CLASS)} of " in hub.page(ADMIN, "admin"), "their records")
    for lead in re.findall('"trouble-lead">(.*?)<', hub.page(ADMIN, "admin")):
        say(f"  The admin page: {lead}")


def require_running(hub: Hub) -> None:
    others = [user for user in USERS if user != EVICTED_USER]
    if lost := [user for user in others if not (hub.server(user) or {}).get("ready")]:
        raise RuntimeError(f"The Hub no longer reports a running server for {', '.join(lost)}")


def survive_outage(hub: Hub, proxy: FaultProxy) -> None:
    say(f"\nThe API server now answers 503 for about {OUTAGE_SECONDS} s; the Hub polls each second")
    log_offset = len(hub.log())

    def logged(phrase: str) -> list[str]:
        require_running(hub)
        return [line for line in hub.log()[log_offset:].splitlines() if phrase in line]

    with proxy.outage():
        ends = time.monotonic() + OUTAGE_SECONDS
        say(f"  {EVICTED_USER} presses Start")
        hub.spawn(EVICTED_USER)
        progress = hub.progress(EVICTED_USER)
        show_progress(progress, until="not answering")
        time.sleep(max(0, ends - time.monotonic()))
        wait_for(lambda: logged(STALE), f"{STALE!r} in the Hub's log", timeout=30)
    for line in logged(STALE):
        say(f"  {line}")
    say("  The Hub still reports the other servers as running")

    say("\nThe API server is back; waiting for the Hub's next retry")
    wait_for(
        lambda: len(logged(FRESH)) >= len(logged(STALE)), f"{FRESH!r} in the Hub's log", timeout=90
    )
    for line in logged(FRESH):
        say(f"  {line}")
    say(f"  {EVICTED_USER}'s spawn goes on")
    show_progress(progress)
    hub.wait_ready(EVICTED_USER)


def keep_running(hub: Hub) -> None:
    say(f"\nOpen {hub.url} and log in as {USERS[0]} with the password {hub.password}")
    say(f"Log in as {UNLUCKY_USER} to be told why a spawn failed, or as {ADMIN} for /hub/admin")
    say("Press Ctrl-C to stop")
    with suppress(KeyboardInterrupt):
        while hub.running:
            time.sleep(0.5)


def stop_servers(hub: Hub) -> None:
    say()
    for user in USERS:
        hub.stop_server(user)
        say(f"Stopped {user}'s server")


def report_requests(proxy: FaultProxy) -> None:
    answered = [r for r in proxy.seen() if r.upstream_status]
    totals = Counter((r.resource, r.verb) for r in answered)
    verbs = ("probe", "stream", "list", "watch")
    row = "  {:<8}{:>7}{:>17}{:>7}{:>9}".format
    say("\nWhat the API server saw from the Hub")
    say(row("", "probes", "streaming lists", "lists", "watches"))
    for resource in ("pods", "events"):
        say(row(resource, *(totals[resource, verb] for verb in verbs)))
    say("A probe reads one object. If the server refuses a streaming list, a plain one follows.")


def run(stock: bool, keep: bool) -> None:
    with ExitStack() as stack:
        hub, proxy, cluster = start_sandbox(stack, stock)
        start_servers(hub)
        visit(hub, USERS[0])
        if not stock:
            fail_a_spawn(hub)
            evict_a_server(hub, cluster)
            break_a_node(hub)
            survive_outage(hub, proxy)
        if keep:
            keep_running(hub)
        stop_servers(hub)
        report_requests(proxy)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="stay up for a browser until Ctrl-C")
    parser.add_argument("--stock", action="store_true", help="use KubeSpawner, with no mishaps")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        run(options.stock, options.keep)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (ApiError, OSError, RuntimeError) as error:
        sys.exit(f"The demo failed: {error}")


if __name__ == "__main__":
    main()
