"""What a server remembers of its last endings, in one key of its saved state."""

import json
from collections import Counter
from datetime import datetime
from itertools import takewhile
from typing import Annotated, Any, Literal

import msgspec

from ...pods.text import LONGEST_EVIDENCE, shortened

KEY = "kubespawner_reflector"
ENTRIES = 5
# Of the history. MySQL's column for the whole state holds 64 kB.
MOST_BYTES = 24_000


class Entry(msgspec.Struct, omit_defaults=True):
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    what: str
    reason: str
    details: str = ""
    node: str = ""
    image: str = ""
    last_lines: tuple[str, ...] = ()
    #: How often it has happened, from `first_time` to `time`.
    count: int = 1
    first_time: datetime | None = None
    #: If they differ. The first words are often the most telling.
    first_details: str = ""


class Record(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    #: The newest comes first.
    history: list[Entry] = []
    #: What its user is told of its end, and of a crash before that, until their next spawn.
    notice: str = ""
    crash_notice: str = ""
    last_spawn_seconds: dict[str, float] = {}

    def add(self, entry: Entry) -> None:
        if entry.last_lines:  # they are long, so only the latest are kept
            for earlier in self.history:
                earlier.last_lines = ()
        if repeated := self._repeated_by(entry):
            self.history.remove(repeated)
            entry.count, entry.first_time = repeated.count + 1, repeated.first_time or repeated.time
            first_details = repeated.first_details or repeated.details
            entry.first_details = "" if first_details == entry.details else first_details
            entry.last_lines = entry.last_lines or repeated.last_lines
        self.history = [entry, *self.history]
        if len(self.history) > ENTRIES:  # so that tries in vain cannot push out what began them
            ((commonest, _),) = Counter(e.what for e in self.history).most_common(1)
            self.history.remove([e for e in self.history if e.what == commonest][-1])
        self._fit()

    def _repeated_by(self, entry: Entry) -> Entry | None:
        run = takewhile(lambda earlier: earlier.what == entry.what, self.history)
        alike = entry.reason, entry.node, entry.image
        return next((e for e in run if (e.reason, e.node, e.image) == alike), None)

    def _fit(self) -> None:
        limit = LONGEST_EVIDENCE
        while len(json.dumps(msgspec.to_builtins(self.history))) > MOST_BYTES and limit > 100:
            limit = limit * 3 // 4
            for entry in self.history:
                entry.details = shortened(entry.details, limit)
                entry.first_details = shortened(entry.first_details, limit)
                if len(output := "\n".join(entry.last_lines)) > limit:
                    entry.last_lines = tuple(output[-limit:].split("\n"))

    def has_ended_since(self, started: datetime | None) -> bool:
        endings = (entry.time for entry in self.history if entry.what != "crashed")
        return started is not None and any(time >= started for time in endings)


def read(saved: object) -> Record:
    """One that we cannot read, as from a later release, must not stop a spawn."""
    try:
        return msgspec.convert(saved, Record)
    except msgspec.ValidationError:
        return Record(version=1)


def written(record: Record) -> Any:
    return msgspec.json.decode(msgspec.json.encode(record))
