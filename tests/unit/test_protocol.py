import json
import random

import pytest

from kubespawner_reflector.watch import framing
from kubespawner_reflector.watch.failures import FailureType, RequestFailed, classify, printable
from kubespawner_reflector.watch.framing import LineSplitter, ListSplitter
from kubespawner_reflector.watch.protocol import is_newer, parse_frame, parse_item
from kubespawner_reflector.watch.selector import Selector

from .samples import chunks, encode, frame, listing, obj

TOO_LARGE = encode({"details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}})


@pytest.mark.parametrize(
    ("code", "body", "cause"),
    [
        (410, b"", FailureType.EXPIRED),
        (None, encode({"code": 410}), FailureType.EXPIRED),
        (504, TOO_LARGE, FailureType.TOO_LARGE),
        (None, TOO_LARGE, FailureType.TOO_LARGE),
        (504, b"upstream timed out", FailureType.UNAVAILABLE),
        (429, b"Too many requests, please try again later.\n", FailureType.THROTTLED),
        (502, b"<html>\xff</html>", FailureType.UNAVAILABLE),
        (503, encode({"code": 410}), FailureType.UNAVAILABLE),
        (401, b"[]", FailureType.UNAUTHORIZED),
        (403, encode({"details": 3}), FailureType.FORBIDDEN),
        (422, b"null", FailureType.REJECTED),
        (None, b'"text"', FailureType.INTERNAL),
        (204, b"", FailureType.UNAVAILABLE),
    ],
)
def test_classification(code, body, cause):
    assert classify(code, body).type is cause


@pytest.mark.parametrize(
    ("header", "in_body", "expected"),
    [(5, 0, 5), (0, 7, 7), (-3, 0, 0), (1e9, 0, 300), (float("nan"), 0, 0)],
)
def test_retry_after(header, in_body, expected):
    body = encode({"details": {"retryAfterSeconds": in_body}})
    assert classify(429, body, header).retry_after == expected


def test_only_a_status_is_quoted():
    assert "hunter2" not in classify(502, b"<p>Authorization: Bearer hunter2</p>").message
    assert classify(403, encode({"message": "no\nway"})).message == "HTTP 403: no way"


def test_printable_text_is_one_bounded_line():
    assert printable("a\x1b[31m\r\nb\u2028c") == "a [31m  b c"
    assert printable("x" * 999, limit=5) == "xxxxx..."


@pytest.mark.parametrize(
    ("version", "than", "expected"),
    [
        ("10", "9", True),
        ("9", "10", False),
        ("9", "9", False),
        ("a1", "9", None),
        ("9", None, None),
    ],
)
def test_version_order(version, than, expected):
    assert is_newer(version, than) is expected


def test_only_managed_fields_are_dropped():
    pod = obj(annotations={"note": '"managedFields":[]'}) | {"spec": {"managedFields": 2**70}}
    sent = json.loads(encode(pod))
    sent["metadata"]["managedFields"] = [{"manager": "kubelet"}]
    assert json.loads(parse_item(encode(sent)).body) == pod


@pytest.mark.parametrize("value", [None, True, 2**63 - 1, -0.5, "é\n\x00", [], [{"a": [1]}], {}])
def test_a_field_of_any_type_is_kept_and_frames_match_lists(value):
    listed = obj() | {"extra": value}
    watched = parse_frame(frame("ADDED", {"kind": "Pod", "apiVersion": "v1"} | listed), "Pod").item
    assert json.loads(watched.body) == listed
    assert watched.body == parse_item(encode(listed)).body
    assert (watched.kind, watched.api_version) == ("Pod", "v1")


@pytest.mark.parametrize(
    "line",
    [
        b"<html>",
        b"[]",
        b"\xff\xfe",
        b'{"type":"ADDED"}',
        b'{"type":"ADDED","object":' + b"[" * 100_000,
        frame("ADDED", None),
        frame("ADDED", {}),
        frame("ADDED", {"metadata": []}),
        frame("ADDED", {"metadata": {"name": "a"}}),
        frame("ADDED", obj(version="")),
        frame("ADDED", obj() | {"kind": "Secret"}),
        frame("RENAMED", obj()),
        frame("BOOKMARK", {"metadata": {"resourceVersion": ""}}),
    ],
    ids=range(13),
)
def test_unreadable_frames(line):
    with pytest.raises(RequestFailed) as raised:
        parse_frame(line, "Pod")
    assert raised.value.failure.type is FailureType.MALFORMED


def split(body, rng, kind=None):
    splitter = ListSplitter(kind)
    early = [json.loads(bytes(raw)) for chunk in chunks(body, rng) for raw in splitter.feed(chunk)]
    rest, metadata = splitter.finish()
    return early, [json.loads(bytes(raw)) for raw in rest], metadata


DECOYS = [{}, '},{"metadata":{', [{"metadata": {}}, {"metadata": {}}], {"items": [{"a": 1}]}, "é\\"]


@pytest.mark.parametrize("seed", range(60))
def test_a_list_is_split_as_it_arrives_wherever_it_is_cut(seed):
    rng = random.Random(seed)
    items = [obj(f"p{i}") | {"spec": rng.choice(DECOYS)} for i in range(rng.randint(0, 8))]
    style = rng.choice([{"separators": (",", ":")}, {"indent": 2}, {"sort_keys": True}])
    early, rest, metadata = split(json.dumps(listing(items), **style).encode(), rng)
    assert (early, rest) == (items[:-1], items[-1:])
    assert metadata.resource_version == "9"


def test_a_list_cut_short_is_never_taken_for_whole():
    body = encode(listing([obj("a"), obj("b")]))
    for length in range(len(body)):
        with pytest.raises(RequestFailed):
            split(body[:length], random.Random(length))


@pytest.mark.parametrize(
    "body",
    [{}, {"kind": "Status", "metadata": {}}, listing([], ""), listing([]) | {"kind": "NodeList"}],
)
def test_another_answer_is_never_taken_for_an_empty_list(body):
    with pytest.raises(RequestFailed):
        split(encode(body), random.Random(0), "Pod")


def test_lines_skip_blanks_and_withhold_a_partial_one():
    splitter = LineSplitter()
    pieces = chunks(b"one\n\n \r\ntwo two\nthr", random.Random(0), longest=3)
    assert [line for piece in pieces for line in splitter.feed(piece)] == [b"one", b"two two"]


@pytest.mark.parametrize("splitter", [LineSplitter, ListSplitter])
def test_an_endless_object_is_refused(splitter):
    splitter = splitter()
    with pytest.raises(RequestFailed, match="over 32 MiB"):
        for _ in range(framing.MAX_OBJECT_BYTES // 2**20 + 1):
            list(splitter.feed(b"x" * 2**20))


@pytest.mark.parametrize(
    ("labels", "fields", "expected"),
    [
        ({"a": "1"}, {}, True),
        ({"a": "2"}, {}, False),
        ({"b": ""}, {}, False),
        ({"b!": "1"}, {"status.phase": "Running"}, True),
        ({}, {"status.phase!": "Running"}, False),
        ({}, {"spec.nodeName": ""}, True),
    ],
)
def test_selectors_match_as_on_the_server(labels, fields, expected):
    pod = obj(labels={"a": "1"}) | {"status": {"phase": "Running"}}
    assert Selector(labels, fields).matches(pod) is expected
