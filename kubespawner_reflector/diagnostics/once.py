"""Say a thing once for the whole Hub, however many spawners and reflectors come across it."""

from __future__ import annotations

from ..watch.session import PerLoop

_said: PerLoop[set[object]] = PerLoop(set)


def first_time(*topic: object) -> bool:
    said = _said.get()
    is_new = topic not in said
    said.add(topic)
    return is_new
