import pytest

from benchmarks import manifests
from benchmarks.audit import most_at_once
from benchmarks.population import Server
from benchmarks.report import PAGE, Report, seconds, size
from benchmarks.scenarios.strategies import summarise


def test_servers_differ_in_their_texts_but_not_in_their_lengths():
    first, last = (manifests.unique_texts(Server(index)) for index in (0, 999_999))
    assert all(a != b and len(a) == len(b) for a, b in zip(first, last, strict=True))


def test_the_unique_texts_are_all_that_a_copy_must_replace():
    original, copy = Server(0), Server(len(manifests.PROFILES) * 12_345)
    text = str(manifests.pod(original))
    for old, new in zip(*map(manifests.unique_texts, (original, copy)), strict=True):
        text = text.replace(old, new)
    assert text == str(manifests.pod(copy))


def test_spans_that_only_touch_do_not_overlap():
    assert most_at_once([]) == 0
    assert most_at_once([(0, 1), (1, 2)]) == 1
    assert most_at_once([(0, 3), (1, 2), (1.5, 4)]) == 3


def test_units():
    assert [seconds(v) for v in (22.04, 0.0321, 0.00005)] == ["22 s", "32.1 ms", "50 µs"]
    assert [size(v) for v in (1.2e9, 80e6, 9379)] == ["1.2 GB", "80 MB", "9.38 kB"]


def test_requests_are_summarised():
    assert summarise(["stream"]) == "stream"
    assert summarise(["stream", "list"]) == "stream refused, one list"
    assert summarise(["list", "page", "page"]) == "3 pages"


@pytest.mark.parametrize(
    "name",
    ["compare", "idle", "scale", "latency", "namespaces", "strategies-etcd-3.4"],
)
def test_a_report_replaces_only_its_own_part_of_the_page(name):
    page = PAGE.read_text(encoding="utf-8")
    first, second = (Report(name, [text], {}, "") for text in ("OLD", "NEW"))
    updated = second.placed_in(first.placed_in(page))
    assert "NEW" in updated
    assert "OLD" not in updated
    assert updated.count("<!--") == page.count("<!--")
