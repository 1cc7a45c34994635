from ipaddress import ip_address

import pytest

from benchmarks import manifests
from benchmarks.audit import Audited
from benchmarks.pacing import Call, latencies
from benchmarks.population import Server
from benchmarks.report import PAGE, Report, seconds, size
from benchmarks.scenarios.neighbour import replayed


def test_servers_differ_in_their_texts_but_not_in_their_lengths():
    first, last = (manifests.unique_texts(Server(index)) for index in (0, 999_999))
    assert all(a != b and len(a) == len(b) for a, b in zip(first, last, strict=True))


def test_the_unique_texts_are_all_that_a_copy_must_replace():
    original, copy = Server(0), Server(len(manifests.PROFILES) * 12_345)
    text = str(manifests.pod(original))
    for old, new in zip(*map(manifests.unique_texts, (original, copy)), strict=True):
        text = text.replace(old, new)
    assert text == str(manifests.pod(copy))


def test_every_pod_has_a_loopback_address():
    assert all(ip_address(Server(index).ip).is_loopback for index in (0, 149, 150, 999_999))


def test_latency_counts_from_when_a_call_was_due():
    calls = [Call(due=n, ended=2 * n, result=None) for n in range(101)]
    assert latencies(calls) == {"median": 50, "p99": 99, "worst": 100}


@pytest.mark.parametrize(
    ("verb", "resource", "version", "expected"),
    [
        ("watch", "events", 50, 6),  # From before the first write.
        ("watch", "events", 102, 3),
        ("watch", "events", 105, 0),
        ("watch", "events", 107, 0),  # Its version came from a write that was still under way.
        ("watch", "events", 0, 0),
        ("watch", "pods", 50, 0),
        ("list", "events", 50, 0),
    ],
)
def test_only_a_watch_of_events_from_the_past_replays_writes(verb, resource, version, expected):
    writes = [Call(due=n, ended=n, result=100 + n) for n in range(10)]
    assert replayed([Audited(verb, resource, version, began=5.5)], writes) == expected


def test_units():
    assert [seconds(v) for v in (22.04, 0.0321, 0.00005)] == ["22 s", "32.1 ms", "50 µs"]
    assert [size(v) for v in (1.2e9, 80e6, 9379)] == ["1.2 GB", "80 MB", "9.38 kB"]


@pytest.mark.parametrize(
    "name",
    [
        "hub",
        "classroom",
        "crowd",
        "admin",
        "compare",
        "informer",
        "neighbour",
        "latency",
        "namespaces",
    ],
)
def test_a_report_replaces_only_its_own_part_of_the_page(name):
    page = PAGE.read_text(encoding="utf-8")
    first, second = (Report(name, [text], {}, "") for text in ("OLD", "NEW"))
    updated = second.placed_in(first.placed_in(page))
    assert "NEW" in updated
    assert "OLD" not in updated
    assert updated.count("<!--") == page.count("<!--")
