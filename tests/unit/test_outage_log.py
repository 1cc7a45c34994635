import logging

import pytest

from kubespawner_reflector.diagnostics.outages import OutageLog

LOG = logging.getLogger("outages")


@pytest.fixture
def outages(caplog):
    caplog.set_level(logging.INFO)
    return OutageLog()


def test_ten_minutes_of_failure_in_fifty_reflectors_take_five_lines(outages, caplog):
    for now in range(600):
        outages.failed(LOG, now % 50, "down", "Cannot watch", serious=True, now=now)
    for member in range(50):
        outages.ended(LOG, member, recovered=True, now=600)
    assert caplog.messages == [
        "Cannot watch. The cache is stale; retrying until it works.",
        *(f"Still stale after {s} s, in 50 reflector(s). Cannot watch." for s in (60, 180, 420)),
        "The reflector cache is fresh again after 600 s.",
    ]


def test_a_blip_is_not_logged(outages, caplog):
    outages.failed(LOG, 1, "down", "Cannot watch", serious=False, now=0)
    outages.ended(LOG, 1, recovered=True, now=1)
    assert caplog.messages == []


def test_a_lasting_refusal_does_not_hide_an_outage(outages, caplog):
    outages.failed(LOG, 1, "forbidden", "403", serious=True, now=0)
    outages.failed(LOG, 2, "down", "503", serious=True, now=1)
    assert [message[:3] for message in caplog.messages] == ["403", "503"]
