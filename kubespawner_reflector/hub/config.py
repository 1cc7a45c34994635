"""Find and check the reflectors' config before any reflector exists.

Reflectors are created inside `poll()`, and at Hub start an exception from there makes JupyterHub
forget the server. So mistakes must surface earlier.
"""

from __future__ import annotations

from collections import defaultdict
from copy import deepcopy
from difflib import get_close_matches
from functools import cache
from typing import Any

from traitlets import TraitType
from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from ..errors import ConfigError
from ..kinds import ResumingEventReflector, ResumingPodReflector
from ..options import Option
from ..reflector import ResumingReflector

ReflectorClass = type[ResumingReflector]

# Stock only warns of an unknown option here, and config that worked must keep working.
_STOCK_SECTIONS = ("ResourceReflector", "PodReflector", "EventReflector")
_OWN_SECTIONS = tuple(
    cls.__name__ for cls in (ResumingReflector, ResumingPodReflector, ResumingEventReflector)
)


def _sections_of(cls: ReflectorClass) -> list[str]:
    """From the most general to the most specific."""
    return [name for name in cls.section_names() if not name.endswith("Configurable")]


def config_scopes(config: Config, spawner_class: Any) -> list[Config]:
    """Stock makes the spawner the reflector's parent, so c.KubeSpawner.PodReflector applies."""
    sections = (config.get(name) for name in spawner_class.section_names())
    return [config, *filter(None, sections)]


def _given(cls: ReflectorClass, scopes: list[Config]) -> list[tuple[str, str, Any]]:
    sections = _sections_of(cls)
    return [
        (section, option, value)
        for scope in scopes
        for section in sections
        for option, value in scope.get(section, {}).items()
        if not isinstance(value, Config)
    ]


def read_options(cls: ReflectorClass, scopes: list[Config]) -> dict[str, Any]:
    """The options that apply to a reflector class, checked. Later scopes outrank earlier ones."""
    traits = cls.class_traits(config=True)
    options: dict[str, Any] = {}
    for section, option, value in _given(cls, scopes):
        if option not in traits:
            continue
        trait = traits[option]
        if isinstance(value, LazyConfigValue):  # as from c.X.labels.update(...)
            value = deepcopy(value).get_value(options.get(option, trait.default()))
        if isinstance(trait, Option):
            value = trait.read(value, f"c.{section}.{option}")
        if issubclass(cls, ResumingEventReflector) and section in _sections_of(ResumingReflector):
            # Selectors meant for every kind are written with pods in mind.
            if option == "labels":
                continue
            if option == "fields":
                value = {k: v for k, v in value.items() if k.startswith("metadata.namespace")}
        options[option] = value
    return options


def option_of(cls: ReflectorClass, options: dict[str, Any], name: str) -> Any:
    """What a reflector made with these options will have, even if its class fixes the value."""
    default = getattr(cls, name)
    return options.get(name, default.default()) if isinstance(default, TraitType) else default


def check_names(classes: list[ReflectorClass], scopes: list[Config]) -> list[str]:
    """Raise for a misspelt option in our sections. Returns warnings about the rest."""
    # A section that kinds share may hold an option that only one of them has.
    options_in: defaultdict[str, set[str]] = defaultdict(set)
    for cls in classes:
        names = cls.class_trait_names(config=True)
        for section in _sections_of(cls):
            options_in[section].update(names)

    warnings = []
    for cls in classes:
        for section, option, _ in _given(cls, scopes):
            known = options_in[section]
            if option in known:
                continue
            message = f"c.{section}.{option} is not an option. {_suggest(option, frozenset(known))}"
            if section not in _STOCK_SECTIONS:
                raise ConfigError(message)
            warnings.append(message)

    for section, content in (item for scope in scopes for item in scope.items()):
        if section not in options_in and content and (meant := _own_section_like(section)):
            warnings.append(f"c.{section} is not a class that we know. Did you mean c.{meant}?")
    return list(dict.fromkeys(warnings))


@cache
def _suggest(option: str, known: frozenset[str]) -> str:
    if matches := get_close_matches(option.strip().lower(), known, n=1):
        return f"Did you mean {matches[0]}?"
    return f"The options are {', '.join(sorted(known))}."


@cache
def _own_section_like(section: str) -> str | None:
    return next(iter(get_close_matches(section, _OWN_SECTIONS, n=1, cutoff=0.88)), None)
