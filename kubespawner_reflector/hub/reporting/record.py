"""What a server remembers of its last endings, in one key of its saved state."""

from datetime import datetime, timezone
from typing import Any, Literal

import msgspec

from ...pods.reasons import Why

KEY = "kubespawner_reflector"
ENTRIES = 5


class Entry(msgspec.Struct, omit_defaults=True):
    time: datetime
    what: str
    reason: str
    details: str = ""
    node: str = ""
    last_lines: tuple[str, ...] = ()


class Record(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    #: The newest comes first.
    history: list[Entry] = []
    #: What its user is told, until they have a server again.
    notice: str = ""
    last_spawn_seconds: dict[str, float] = {}

    def add(self, what: str, why: Why, node: str, last_lines: tuple[str, ...] = ()) -> Entry:
        if last_lines:  # they are long, so only the latest are kept
            for earlier in self.history:
                earlier.last_lines = ()
        now = datetime.now(timezone.utc).replace(microsecond=0)
        entry = Entry(now, what, why.reason.value, why.detail, node, last_lines)
        self.history = [entry, *self.history][:ENTRIES]
        return entry

    def has_ended_since(self, started: datetime | None) -> bool:
        """`started` is as the Hub saves it: in UTC, without a zone."""
        endings = (e.time.replace(tzinfo=None) for e in self.history if e.what != "crashed")
        return started is not None and any(time >= started for time in endings)


def read(saved: object) -> Record:
    """One that we cannot read, as from a later release, must not stop a spawn."""
    try:
        return msgspec.convert(saved, Record)
    except msgspec.ValidationError:
        return Record(version=1)


def written(record: Record) -> Any:
    return msgspec.json.decode(msgspec.json.encode(record))
