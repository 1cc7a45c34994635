"""A real Hub that counts as large keeps activity and routes just as JupyterHub does."""

import json
from datetime import datetime, timedelta, timezone

import pytest
import requests

from sandbox.service import wait_for

CONFIG = """
import asyncio
from jupyterhub.proxy import ConfigurableHTTPProxy
from kubespawner_reflector.diagnostics import advice
from kubespawner_reflector.hub.extras import proxy

class SiteProxy(ConfigurableHTTPProxy):
    async def add_route(self, routespec, target, data):
        await super().add_route(routespec, target, data | {"site": True})

c.JupyterHub.proxy_class = SiteProxy
c.JupyterHub.last_activity_interval = 1
c.ResumingReflector.timeout_seconds = 1
advice.LARGE_HUB_SERVERS = 3
# So that users come and go in the middle of a pass.
proxy.SLICE_SIZE = 1
proxy._let_others_run = lambda: asyncio.sleep(0.05)
"""


def routes(hub):
    found = hub.api("GET", "proxy").items()
    return {spec.split("/")[2]: route for spec, route in found if spec.startswith("/user/")}


def set_route(hub, name, **route):
    settings = json.loads((hub.directory / "sandbox.json").read_text())
    url = f"http://127.0.0.1:{settings['proxy_api_port']}/api/routes/user/{name}"
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": f"token {settings['proxy_token']}"}
        session.post(url, json=route | {"jupyterhub": True}, headers=headers).raise_for_status()


def parsed(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def activity(hub, name):
    """As the idle culler reads it: the user's, and the server's."""
    user = hub.api("GET", f"users/{name}")
    return parsed(user["last_activity"]), parsed(user["servers"][""]["last_activity"])


def visit(hub, *names):
    """Use their servers. Returns when the proxy saw that."""
    for name in names:
        hub.get(f"/user/{name}/").raise_for_status()
    return {name: parsed(routes(hub)[name]["data"]["last_activity"]) for name in names}


def wait_for_activity(hub, expected):
    def is_recorded():
        return all(activity(hub, name) == (when, when) for name, when in expected.items())

    wait_for(is_recorded, "the Hub to record the activity", timeout=10)


SETTINGS = {"off": "c.LargeHub.enabled = False", "small": "", "large": "proxy.LARGE_ROUTES = 3"}


@pytest.mark.parametrize("size", SETTINGS)
def test_activity_and_routes_are_kept_up(make_hub, kubelet, size):
    hub = make_hub(CONFIG + SETTINGS[size])
    names = ["ada", "renamed", "deleted", "reports"]
    for name in names:
        hub.begin(name)
    for name in names:
        hub.wait_ready(name)
    wait_for_activity(hub, seen := visit(hub, *names))

    later = datetime.now(timezone.utc) + timedelta(minutes=10)
    report = {"last_activity": later.isoformat()}
    hub.api("POST", "users/reports/activity", report | {"servers": {"": report}})
    hub.api("PATCH", "users/renamed", {"name": "new-name"})
    hub.stop_server("deleted")
    hub.api("DELETE", "users/deleted")
    hub.begin("added")
    hub.wait_ready("added")
    visit(hub, "renamed", "reports")
    # The route still has the old name, so JupyterHub finds no user for it.
    unchanged = {"reports": later, "new-name": seen["renamed"]}
    wait_for_activity(hub, visit(hub, "ada", "added") | unchanged)

    def targets():
        return {name: route["target"] for name, route in routes(hub).items()}

    right = targets()
    assert set(right) == {"ada", "renamed", "reports", "added"}
    for name in ("ada", "deleted"):
        set_route(hub, name, target="http://127.0.0.1:1", user=name, server_name="")
    wait_for(lambda: targets() == right, "wrong routes to be mended", timeout=10)
    assert hub.lines("Traceback") == []

    hub.restart_proxy()
    wait_for(lambda: hub.get("/hub/health").ok and targets() == right, "the routes", timeout=10)
    assert all(route["data"]["site"] for route in routes(hub).values())
    assert len(hub.lines("c.LargeHub.enabled")) == (size == "off")
    assert bool(hub.lines("Found no user for route")) is (size != "large")  # JupyterHub's own job


def test_later_config_that_undoes_enable_is_reported(make_hub):
    undone = """
kubespawner_reflector.enable(c)
c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.LargeHub.enabled = False
"""
    hub = make_hub(undone, is_stock=True)
    assert hub.lines("is not active") and not hub.lines("is active")
    assert hub.lines("c.LargeHub.enabled is ignored")


def test_the_switch_says_that_it_needs_enable(make_hub):
    config = "c.JupyterHub.spawner_class = 'kubespawner-reflector'\nc.LargeHub.enabled = True"
    hub = make_hub(config, is_stock=True)
    hub.page("ada", "home")
    wait_for(lambda: hub.lines("c.LargeHub.enabled is ignored"), "the warning")
