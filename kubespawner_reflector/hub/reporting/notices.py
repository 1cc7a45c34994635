"""The form of a notice, as the record keeps it: a time in UTC, and then plain text."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

_FORM = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d) UTC: (.*)", re.DOTALL)


class Notice(NamedTuple):
    time: datetime
    text: str

    def __str__(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M} UTC: {self.text}"

    @property
    def with_age(self) -> str:
        """For where we cannot know the reader's time zone."""
        age = utc_now() - self.time
        is_new = age < timedelta(minutes=2)  # its time has no seconds
        return f"{'A moment' if is_new else in_words(age)} ago: {self.text}"


def read(*saved: str) -> list[Notice]:
    matches = filter(None, map(_FORM.fullmatch, saved))
    return [Notice(datetime.fromisoformat(f"{match[1]}+00:00"), match[2]) for match in matches]


def utc_now() -> datetime:
    return datetime.now(timezone.utc).replace(microsecond=0)


def in_words(length: timedelta) -> str:
    minutes = int(length.total_seconds() // 60)
    if minutes < 1:
        return "under a minute"
    if minutes < 120:
        return "1 minute" if minutes == 1 else f"{minutes} minutes"
    return f"{minutes // 60} hours" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days"
