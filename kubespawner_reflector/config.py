"""Which options a config gives a reflector class. The same rules hold in and out of a Hub."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from .errors import ConfigError
from .options import Option

_SHARED_SECTIONS = ("ResourceReflector", "ResumingReflector")


def sections_of(cls: Any) -> list[str]:
    """From the most general to the most specific."""
    return [name for name in cls.section_names() if not name.endswith("Configurable")]


def given_options(cls: Any, scopes: list[Config]) -> Iterator[tuple[str, str, Any]]:
    """Each section, option and value that applies to a class. Later ones outrank earlier ones."""
    for scope in scopes:
        for section in sections_of(cls):
            for option, value in scope.get(section, {}).items():
                if not isinstance(value, Config):
                    yield section, option, value


def read_options(cls: Any, scopes: list[Config], mistakes: list[str]) -> dict[str, Any]:
    """The checked values of a class's options. Those that are wrong are added to `mistakes`."""
    traits = cls.class_traits(config=True)
    options: dict[str, Any] = {}
    for section, option, value in given_options(cls, scopes):
        if (trait := traits.get(option)) is None:
            continue
        if isinstance(value, LazyConfigValue):  # as from c.X.labels.update(...)
            value = deepcopy(value).get_value(options.get(option, trait.default()))
        try:
            if isinstance(trait, Option):
                value = trait.read(value, f"c.{section}.{option}")
        except ConfigError as error:
            mistakes.append(str(error))
            continue
        # Selectors that all kinds share are written with pods in mind, and would match no event.
        if cls.kind == "events" and section in _SHARED_SECTIONS:
            if option == "labels":
                continue
            if option == "fields":
                value = {k: v for k, v in value.items() if k.startswith("metadata.namespace")}
        options[option] = value
    return options


def refuse(mistakes: list[str]) -> None:
    if mistakes:
        raise ConfigError("\n".join(dict.fromkeys(mistakes)))
