"""Ask traitlets which values a config gives a class, without making an object of that class."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from traitlets.config import Config, Configurable
from traitlets.config.loader import LazyConfigValue


class Sections(Configurable):
    """Stands in for an object whose class reads these sections."""

    def __init__(self, names: list[str], parent: Configurable | None = None) -> None:
        self._names = names
        self.parent = parent

    def section_names(self) -> list[str]:  # type: ignore[override]
        return self._names

    def values_in(self, c: Config) -> Config:
        return self._find_my_config(_copy(c))  # type: ignore[no-any-return]


def with_updates_applied(value: Any, default: Any) -> Any:
    """As from `c.X.labels.update(...)`, with no earlier value to update."""
    return value.get_value(default) if isinstance(value, LazyConfigValue) else value


def _copy(c: Config) -> Config:
    """Merging changes nested sections in place, and fixes the value of an update for good."""
    copied = Config()
    for name, value in c.items():
        if isinstance(value, Config):
            value = _copy(value)
        elif isinstance(value, LazyConfigValue):
            value = deepcopy(value)
        copied.update({name: value})  # an assignment would refuse a misspelt name such as QPS
    return copied
