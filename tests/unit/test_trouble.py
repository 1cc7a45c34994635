from collections import Counter
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from jupyterhub import orm
from jupyterhub.scopes import parse_scopes

from kubespawner_reflector.hub.reporting import nodes, record, timeline
from kubespawner_reflector.hub.reporting.notices import utc_now
from kubespawner_reflector.hub.trouble import page
from kubespawner_reflector.hub.trouble.cases import Case, grouped, leads
from kubespawner_reflector.hub.upstream import database
from kubespawner_reflector.pods.reasons import Reason, Why


def cases(**by_node):
    places = [node for node, count in by_node.items() for _ in range(count)]
    return [
        Case((f"u{i}", ""), "died", f"r{i}", n, "lab", utc_now(), "") for i, n in enumerate(places)
    ]


@pytest.mark.parametrize(
    ("troubled", "running", "expected"),
    [
        ({"a": 24, "b": 6}, {"a": 10, "b": 50}, ["24 of 30 failures are on a."]),
        ({"a": 24, "b": 6}, {"a": 30, "b": 30}, ["24 of 30 failures are on a."]),
        ({"a": 5}, {}, []),
        ({"a": 24, "b": 6}, {"a": 50, "b": 10}, []),
        ({"a": 15, "b": 15}, {"c": 9}, []),
        ({"a": 2}, {"c": 9}, []),
        ({"": 9}, {"c": 9}, []),
        ({}, {}, []),
    ],
)
def test_a_lead_needs_more_than_chance(troubled, running, expected):
    usual = {"node": Counter(running), "image": Counter(lab=9)}
    assert leads(cases(**troubled), "failures", usual) == expected


USUAL = {"node": Counter(c=9), "image": Counter(lab=9)}


def test_one_users_tries_make_no_lead():
    assert leads([case._replace(names=("ada", "")) for case in cases(a=5)], "failures", USUAL) == []


def test_trouble_that_is_no_fault_of_a_node_hides_no_bad_one():
    troubled = cases(a=5, b=6)
    troubled[5:] = [
        case._replace(reason="out_of_memory", node=case.reason) for case in troubled[5:]
    ]
    assert leads(troubled, "failures", USUAL) == [
        "5 of 5 failures that a node could cause are on a.",
        "6 of 11 failures have the reason out_of_memory.",
    ]


def test_the_largest_group_comes_first():
    alike = [case._replace(reason="volume") for case in cases(a=1, b=3, c=2)]
    assert [(group.node, len(group.cases)) for group in grouped(alike)] == [
        ("b", 3),
        ("c", 2),
        ("a", 1),
    ]


@pytest.fixture
def admin(monkeypatch):
    monkeypatch.setattr(database, "PAGE_SIZE", 2)
    db = orm.new_session_factory()()
    physics = orm.Group(name="physics")
    for name, server, hours in [("ada", "", 0), ("bob", "", 0), ("bob", "gpu", 5), ("old", "", 25)]:
        user = orm.User.find(db, name) or orm.User(name=name, groups=[physics] * (name == "ada"))
        kept = record.read(None)
        time = utc_now() - timedelta(hours=hours)
        kept.add(record.Entry(time, "died", "evicted", f"<evidence of {name}/{server}>"))
        kept.add(record.Entry(time, "died", "exited"))
        db.add(orm.Spawner(user=user, name=server, state={record.KEY: record.written(kept)}))
        db.commit()
    db.add(orm.Spawner(user=user, name="odd", state={record.KEY: {"version": 2}}))
    db.commit()
    return SimpleNamespace(db=db)


@pytest.mark.parametrize(
    ("scope", "seen"),
    [
        ("admin:server_state", ["ada/", "bob/", "bob/gpu"]),
        ("admin:server_state!user=bob", ["bob/", "bob/gpu"]),
        ("admin:server_state!server=bob/gpu", ["bob/gpu"]),
        ("admin:server_state!group=physics", ["ada/"]),
        ("admin-ui", []),
    ],
)
async def test_the_view_obeys_the_filters_of_its_scope(admin, scope, seen):
    html = await page.render(admin, parse_scopes([scope]))
    everyone = ["ada/", "bob/", "bob/gpu", "old/"]
    assert [name for name in everyone if f"&lt;evidence of {name}&gt;" in html] == seen
    assert ("Orphaned pods" in html) is (scope == "admin:server_state")
    assert bool(html) is bool(seen)
    assert "exited" not in html  # a user's own shutdown is no trouble


@pytest.mark.parametrize(
    ("stale_seconds", "words"),
    [(None, "is fresh"), (0.5, "is catching up"), (3.5, "has been stale for 3 s")],
)
async def test_the_view_says_how_fresh_a_cache_is(admin, monkeypatch, stale_seconds, words):
    reflector = Mock(**{"engine.status.stale_seconds": stale_seconds})
    monkeypatch.setattr(page, "reflectors", {("pods", None): reflector})
    html = await page.render(admin, parse_scopes(["admin:server_state"]))
    assert f"The cache of pods {words}." in html


async def test_records_that_cannot_be_read_leave_the_admin_page_working(admin):
    orm.Spawner.__table__.drop(admin.db.get_bind())
    assert "cannot be read" in await page.render(admin, parse_scopes(["admin:server_state"]))


def test_the_gauge_names_few_nodes_and_only_recent_trouble(monkeypatch):
    gauge, clock = nodes.TroubledNodes(), Mock(return_value=0)
    monkeypatch.setattr(nodes, "time", SimpleNamespace(monotonic=clock))

    def shown():
        return {s.labels["node"]: s.value for family in gauge.collect() for s in family.samples}

    for node in range(1, 9):
        for user in [*range(node)] * 2:
            gauge.note(Mock(node=str(node), names=user, why=Why(Reason.VOLUME)))
    for reason in (Reason.OUT_OF_MEMORY, Reason.INVALID_IMAGE, Reason.MISSING_CONFIG):
        gauge.note(Mock(node="8", names="other", why=Why(reason)))
    assert shown() == {str(node): node for node in range(4, 9)}
    clock.return_value = nodes.RECENT_SECONDS + 1
    assert shown() == {}


IMAGE = "registry.example.org/lab:2O26"
PULL = f'ErrImagePull: failed to pull and unpack image "{IMAGE}": '


def troubled_servers(why, monkeypatch):
    """On a node where one spawn has failed for this, and another waits for it."""
    gauge = nodes.TroubledNodes()
    gauge.note(Mock(node="a", names="failed", why=why.as_failure))
    monkeypatch.setattr(timeline, "under_way", [Mock(pod=Mock(node="a"), names="waits", why=why)])
    return sum(sample.value for family in gauge.collect() for sample in family.samples)


@pytest.mark.parametrize(
    ("detail", "may_be_the_node"),
    [
        (f'{PULL}failed to resolve reference "{IMAGE}": {IMAGE}: not found', False),
        (f"{PULL}failed to resolve image: {IMAGE}: not found", False),
        (f"ErrImagePull: reading manifest 2O26 in {IMAGE}: manifest unknown", False),
        (f'{PULL}failed to resolve reference "{IMAGE}": dial tcp: i/o timeout', True),
        (f"{PULL}failed to resolve image: pull access denied", True),
        (f"{PULL}failed to extract layer: content digest sha256:0a1b: not found", True),
    ],
)
def test_an_image_that_does_not_exist_is_no_fault_of_a_node(detail, may_be_the_node, monkeypatch):
    assert troubled_servers(Why(Reason.IMAGE_PULL, detail), monkeypatch) == 2 * may_be_the_node
    others = [
        case._replace(reason="image_pull", details=detail, node=case.reason)
        for case in cases(a=5, b=6)[5:]
    ]
    found = leads(cases(a=5) + others, "failures", USUAL)
    assert ("5 of 5 failures that a node could cause are on a." in found) is not may_be_the_node


def test_a_spawn_stays_in_the_gauge_while_its_pull_is_tried_again(monkeypatch):
    """Or a node whose pulls hang would keep resetting the alert's timer."""
    retry = Why(Reason.DOWNLOADING, "i/o timeout", retry_of=Reason.IMAGE_PULL)
    assert troubled_servers(retry, monkeypatch) == 2
