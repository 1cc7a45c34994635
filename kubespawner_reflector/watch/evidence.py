"""What one reflector keeps for the probes to test. No IO and no clock."""

from __future__ import annotations

from typing import NamedTuple

from .protocol import Changed, Frame, is_newer


class KeyVersion(NamedTuple):
    key: str
    resource_version: str


class _Count(NamedTuple):
    others: int
    revision: str
    last_change: KeyVersion | None


class Evidence:
    def __init__(self) -> None:
        #: An object that a list had to correct, with the version of that list.
        self.missed: KeyVersion | None = None
        self._last_change: KeyVersion | None = None
        self._before_outage: KeyVersion | None = None
        self._had_outage = False
        self._count: _Count | None = None

    @property
    def change_to_verify(self) -> KeyVersion | None:
        """A change that a restore would have undone. Those since an outage would say nothing."""
        return self._before_outage or self._last_change

    @property
    def rank(self) -> tuple[object, ...]:
        """Of all the reflectors of a kind, the one that ranks highest is probed."""
        version = self.change_to_verify.resource_version if self.change_to_verify else ""
        return bool(self.missed), bool(self._before_outage), len(version), version

    @property
    def wants_probe(self) -> bool:
        return self._had_outage or self.missed is not None

    def outage(self) -> None:
        self._had_outage, self._before_outage = True, self._last_change

    def history_checked(self) -> None:
        self._had_outage, self._before_outage = False, None

    def watched(self, frame: Frame) -> None:
        if isinstance(frame, Changed):
            self._last_change = KeyVersion(frame.item.key, frame.resource_version)
        if self.missed and frame.resource_version != self.missed.resource_version:
            self.missed = None  # the watch moves, so its cache has not stalled

    def listed(self, was_behind: bool) -> None:
        self._before_outage = None
        if was_behind:  # a restore may have undone it
            self._last_change = None

    def corrected(self, key: str, version: str | None) -> None:
        """A list has changed an object to `version`, or removed it."""
        last = self._last_change
        if last and last.key == key:
            last = self._last_change = None
        if version and (not last or is_newer(version, than=last.resource_version)):
            self._last_change = KeyVersion(key, version)

    def count_is_unexplained(self, others: int, revision: str, cursor: str | None) -> bool:
        """Has the number of uncached objects in scope changed, with no bookmark to show for it?"""
        previous, self._count = self._count, _Count(others, revision, self._last_change)
        if not previous or previous.others == others:
            return False
        is_unchanged = previous.last_change == self._last_change
        return not (is_unchanged and cursor and is_newer(cursor, than=previous.revision))
