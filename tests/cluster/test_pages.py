"""What a real browser shows."""

import re

import pytest
from playwright.sync_api import expect

from sandbox import objects
from sandbox.browser import LAPTOP, PHONE, Browser, overflow
from sandbox.pod_status import bind, patch_status, set_failed
from sandbox.service import wait_for

from .real_hub import pod_of, start

SITE = """\
c.JupyterHub.allow_named_servers = True
c.JupyterHub.template_vars = {"announcement": "Exams on Friday"}
c.JupyterHub.load_roles[0]["users"] = ["boss"]
"""
MARKUP = "<img src=x onerror=document.title='hacked'>"
LONG = f"{MARKUP} registry.example.org/{'0123456789abcdef' * 40} {'and so on ' * 200}the cause"

expect.set_options(timeout=20_000)


@pytest.fixture
def browser():
    with Browser() as browser:
        yield browser


def test_the_plain_line_stays_the_visible_one(make_hub, browser, cluster, namespace):
    hub = make_hub()
    page = browser.log_in(hub, "ada", viewport=PHONE)
    page.click("#start")
    pod, visible = pod_of(cluster, namespace, "ada"), page.locator("#progress-message")
    full = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu."}
    patch_status(cluster, pod, conditions=[full])
    expect(visible).to_have_text("Waiting for a machine with room for your server.")

    cluster.create(objects.event(pod, "0/9 nodes are available", reason="FailedScheduling"))
    for _ in ("as it comes", "after a reload"):
        expect(page.locator("#progress-log")).to_contain_text("0/9 nodes are available")
        expect(visible).to_have_text("Waiting for a machine with room for your server.")
        page.reload()


def test_a_notice_and_the_record_fit_their_pages(make_hub, browser, cluster, namespace):
    hub = make_hub(SITE)
    phone = browser.log_in(hub, "ada", viewport=PHONE, timezone_id="Asia/Kolkata", locale="en-GB")
    hub.api("POST", "users/ada/servers/lab", {"display_name": "My Thesis"})
    (pod,) = wait_for(lambda: cluster.pods(namespace), "the pod")
    set_failed(cluster, bind(cluster, pod), "OutOfcpu", LONG)
    wait_for(lambda: hub.lines("failed to start ("), "the failure")

    phone.reload()
    notice = phone.locator(".stop-notice")
    expect(notice).to_contain_text(MARKUP)
    expect(notice).to_contain_text("the cause")
    assert phone.title() != "hacked"
    assert notice.evaluate("n => n.scrollWidth <= n.clientWidth && n.clientWidth < innerWidth")
    assert overflow(phone) <= 0
    name_in_table = phone.locator(".home-server-row[data-server-name] td").first.inner_text()
    assert notice.inner_text().startswith(f"{name_in_table.strip()}, ")
    hour, minute = map(int, notice.locator("time").get_attribute("datetime")[11:16].split(":"))
    local = divmod((hour * 60 + minute + 330) % (24 * 60), 60)
    expect(notice.locator("time")).to_have_text(re.compile("{:02}:{:02}$".format(*local)))
    colour = "element => getComputedStyle(element).backgroundColor"
    assert notice.evaluate(colour) != phone.locator(".announcement").evaluate(colour)

    admin = browser.log_in(hub, "boss", viewport=LAPTOP)
    admin.goto("/hub/admin")
    admin.locator("[data-testid^=ada-lab][data-testid$=collapse-button]").click()
    expect(admin.locator("td").get_by_text("the cause").first).to_be_visible()
    assert overflow(admin) <= 0
    assert admin.locator("td").get_by_text("the cause").first.bounding_box()["width"] > 250
    # JupyterHub's own table is wider than a phone, and the record must add nothing to that.
    admin.set_viewport_size(PHONE)
    with_record = overflow(admin)
    admin.locator("tr tr", has_text="the cause").first.evaluate("row => row.remove()")
    assert with_record <= overflow(admin)


def test_on_call_finds_the_bad_node(make_hub, browser, proxy, cluster, namespace):
    hub = make_hub(SITE)
    start(hub, cluster, namespace, "fine")
    for number, node in enumerate(["node-7"] * 4 + ["node-2"]):
        hub.begin(user := f"student{number}")
        set_failed(cluster, bind(cluster, pod_of(cluster, namespace, user), node), "OutOfcpu", LONG)
    wait_for(lambda: len(hub.lines("failed to start (")) == 5, "the failures")
    assert hub.metric('node_troubled_servers{node="node-7"}') == 4
    hub.stop()

    hub = make_hub(SITE)
    hub.begin("patient")
    wait_for(lambda: hub.metric('waiting_spawns{reason="unscheduled"}'), "a wait")
    page = browser.log_in(hub, "boss", viewport=PHONE)
    page.goto("/hub/admin")
    view = page.locator("#trouble")
    expect(view.locator(".trouble-lead").first).to_have_text(
        "4 of 5 failures in the last hour are on node-7."
    )
    expect(view).to_contain_text("The cache of pods is fresh.")
    waiting, largest, other = view.locator(".trouble-group:visible").all()
    expect(waiting).to_contain_text("patient has waited")
    expect(other.locator("summary")).to_contain_text("1 \u00d7 rejected on node-2")
    expect(largest.get_by_text("student0")).to_be_hidden()
    largest.locator("summary").click()
    expect(largest.get_by_text("student0")).to_be_visible()
    expect(largest.locator("pre").first).to_have_text(f"OutOfcpu: {LONG}")
    assert page.title() != "hacked"
    assert view.evaluate("view => view.scrollWidth <= innerWidth")
    expect(page.get_by_text("Exams on Friday")).to_be_visible()
    assert "node-7" not in hub.page("fine", "admin")

    with proxy.outage():
        wait_for(
            lambda: "cache of pods has been stale for" in hub.page("boss", "admin"), "staleness"
        )
