import json
from datetime import timedelta

import pytest

from kubespawner_reflector.hub.reporting import notices, record

NOW = notices.utc_now()


def history_of(*entries):
    kept = record.read(None)
    for minute, text in enumerate(entries):
        what, reason, *node = text.split()
        kept.add(record.Entry(NOW + timedelta(minutes=minute), what, reason, node="".join(node)))
    return kept.history


def test_repeats_are_merged_with_a_count():
    tries = ["failed_to_start quota", "failed_to_start volume a"] * 3
    volume, quota, death = history_of("died evicted", *tries)
    assert [(e.reason, e.count) for e in (volume, quota)] == [("volume", 3), ("quota", 3)]
    assert (quota.first_time - death.time, quota.time - death.time) == (
        timedelta(minutes=1),
        timedelta(minutes=5),
    )


def test_a_repeat_in_vaguer_words_keeps_the_first_cause():
    kept = record.read(None)
    for details in ("access denied", "timed out", "timed out"):
        kept.add(record.Entry(NOW, "failed_to_start", "volume", details))
    assert [(e.first_details, e.details) for e in kept.history] == [("access denied", "timed out")]


def test_only_repeats_in_a_row_are_merged():
    assert len(history_of("died evicted", "stopped stopped", "died evicted")) == 3


def test_tries_on_many_nodes_do_not_push_out_the_death_before_them():
    history = history_of("died evicted", *(f"failed_to_start volume {n}" for n in range(9)))
    assert [entry.node for entry in history] == ["8", "7", "6", "5", ""]


@pytest.mark.parametrize("letter", ["x", '"', "\U0001f600"])
def test_a_record_fits_any_database(letter):
    kept = record.read(None)
    for number in range(50):
        lines = (letter * 200,) * 80
        kept.add(record.Entry(NOW, "crashed", "crashed", letter * 4096, str(number), "i", lines))
    assert len(json.dumps(record.written(kept))) < 25_000
    assert kept.history[0].details and kept.history[0].last_lines


def test_the_longest_evidence_is_kept_whole():
    kept = record.read(None)
    for node in "abcd":
        kept.add(record.Entry(NOW, "died", "crashed", "x" * 4096, node, "i", ("y" * 2048,)))
    assert [len(entry.details) for entry in kept.history] == [4096] * 4


@pytest.mark.parametrize(
    ("minutes", "words"),
    [(1, "1 minute"), (65, "65 minutes"), (179, "2 hours"), (72 * 60, "3 days")],
)
def test_a_length_of_time_in_words(minutes, words):
    assert notices.in_words(timedelta(minutes=minutes)) == words
