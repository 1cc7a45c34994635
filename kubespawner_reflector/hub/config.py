"""Resolve and check a Hub's config without a spawner or a reflector.

Reflectors are created inside `poll()`, and at Hub start an exception from there makes JupyterHub
forget the server. So mistakes must surface earlier: in `enable(c)`, or when a spawner is made.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from traitlets import TraitError, TraitType, import_item
from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from ..config import given_options, read_options, refuse, sections_of
from ..errors import ConfigError
from ..kinds import ResumingEventReflector, ResumingPodReflector
from ..reflector import ResumingReflector

ReflectorClass = type[ResumingReflector]

# Stock only warns of an unknown option here, and config that worked must keep working.
_STOCK_SECTIONS = ("ResourceReflector", "PodReflector", "EventReflector")
_OWN_SECTIONS = ("ResumingReflector", "ResumingPodReflector", "ResumingEventReflector")
_SPAWNER_OPTIONS = (
    "fail_spawn_after_seconds",
    "delete_orphans_after_seconds",
    "show_stop_reasons",
    "reason_messages",
)
_SPAWNER_NAMES = (*_SPAWNER_OPTIONS, "pod_reflector_class", "event_reflector_class")


@dataclass(frozen=True)
class KindConfig:
    cls: ReflectorClass
    #: The options that the config sets.
    options: dict[str, Any]

    def __getitem__(self, option: str) -> Any:
        """What a reflector will have, even if its class fixes the value."""
        default = getattr(self.cls, option)
        if isinstance(default, TraitType):
            return self.options.get(option, default.default())
        return default


@dataclass(frozen=True)
class Resolved:
    #: For "pods" and "events".
    kinds: dict[str, KindConfig]
    warnings: list[str]


def resolve(c: Config, spawner_class: Any, **classes: ReflectorClass) -> Resolved:
    """Raises ConfigError. `classes`, by kind, take the place of those that the config names."""
    for kind, option, base in (
        ("pods", "pod_reflector_class", ResumingPodReflector),
        ("events", "event_reflector_class", ResumingEventReflector),
    ):
        if kind not in classes:
            classes[kind] = find_subclass(setting(c, spawner_class, option)[1], base, option)
    # Stock makes the spawner the reflector's parent, so c.KubeSpawner.PodReflector applies.
    scopes = [c, *filter(None, map(c.get, spawner_class.section_names()))]
    mistakes: list[str] = []
    kinds = {k: KindConfig(cls, read_options(cls, scopes, mistakes)) for k, cls in classes.items()}
    for option in _SPAWNER_OPTIONS:
        section, value = setting(c, spawner_class, option)
        try:
            if section and not isinstance(value, LazyConfigValue):
                getattr(spawner_class, option).read(value, f"c.{section}.{option}")
        except ConfigError as error:
            mistakes.append(str(error))
    warnings = _check_names(list(classes.values()), scopes, mistakes)
    warnings += _misplaced(c, spawner_class)
    refuse(mistakes)
    return Resolved(kinds, list(dict.fromkeys(warnings)))


class LatestResolved:
    """A Hub makes all its spawners from one config, and resolving it doubles the cost of each."""

    _config: Config | None = None
    _classes: object = None

    def resolve(self, c: Config, spawner_class: Any, **classes: ReflectorClass) -> Resolved:
        if c is not self._config or (spawner_class, classes) != self._classes:
            self._resolved = resolve(c, spawner_class, **classes)
            self._config, self._classes = c, (spawner_class, classes)
        return self._resolved


def setting(c: Config, spawner_class: Any, option: str) -> tuple[str | None, Any]:
    """The section that sets a spawner's option, if any, and its unchecked value."""
    trait = getattr(spawner_class, option)
    if not isinstance(trait, TraitType):  # a subclass fixes it, or computes it for each user
        return None, None if isinstance(trait, property) else trait
    for section in reversed(spawner_class.section_names()):
        if option in c.get(section, {}):
            return section, c[section][option]
    return None, trait.default()


def spawner_option(c: Config, spawner_class: Any, option: str) -> Any:
    section, value = setting(c, spawner_class, option)
    trait = getattr(spawner_class, option)
    if section is None or (value is None and trait.allow_none):
        return value
    try:
        return trait.validate(None, value)
    except TraitError:
        raise ConfigError(f"c.{section}.{option} must be {trait.info()}") from None


def find_subclass(named: object, base: type, option: str) -> type[Any]:
    try:
        found = import_item(named.strip()) if isinstance(named, str) else named
    except (ImportError, ValueError) as error:
        raise ConfigError(f"{option} names {named!r}, which cannot be imported: {error}") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(
            f"For kubespawner-reflector, {option} must be {base.__name__} or a subclass, "
            f"not {named!r}"
        )
    return found


def _check_names(
    classes: list[ReflectorClass], scopes: list[Config], mistakes: list[str]
) -> list[str]:
    """A misspelt option in our own sections is a mistake. Returns warnings about the rest."""
    # A section that kinds share may hold an option that only one of them has.
    options_in: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    for cls in classes:
        for section in sections_of(cls):
            options_in[section] |= frozenset(cls.class_trait_names(config=True))

    warnings: list[str] = []
    for section, option, _ in (given for cls in classes for given in given_options(cls, scopes)):
        if option not in (known := options_in[section]):
            message = f"c.{section}.{option} is not an option. {_suggest(option, known)}"
            (warnings if section in _STOCK_SECTIONS else mistakes).append(message)

    for section, content in (item for scope in scopes for item in scope.items()):
        if section not in options_in and content and (meant := _own_section_like(section)):
            warnings.append(f"c.{section} is not a class that we know. Did you mean c.{meant}?")
    return warnings


def _misplaced(c: Config, spawner_class: Any) -> list[str]:
    """Our options in other classes' sections. Stock runs with those, so we only warn."""
    warnings = []
    for section in ("JupyterHub", *spawner_class.section_names()):
        for option, value in c.get(section, {}).items():
            is_known = section != "JupyterHub" and hasattr(spawner_class, option)
            if not (is_known or isinstance(value, Config)) and (home := _home_of(option)):
                warnings.append(f"c.{section}.{option} has no effect. Did you mean {home}?")
    return warnings


@cache
def _home_of(option: str) -> str | None:
    """The full name of the option of ours that is spelt like this, or nearly."""
    homes = dict.fromkeys(_SPAWNER_NAMES, "KubeSpawner")
    for cls in (ResumingEventReflector, ResumingReflector):
        homes |= dict.fromkeys(cls.class_trait_names(config=True), cls.__name__)
    matches = get_close_matches(option.strip().lower(), homes, n=1, cutoff=0.88)
    return f"c.{homes[matches[0]]}.{matches[0]}" if matches else None


@cache
def _suggest(option: str, known: frozenset[str]) -> str:
    if (home := _home_of(option)) and home.rpartition(".")[2] not in known:
        return f"Did you mean {home}?"
    if matches := get_close_matches(option.strip().lower(), known, n=1):
        return f"Did you mean {matches[0]}?"
    return f"The options are {', '.join(sorted(known))}."


@cache
def _own_section_like(section: str) -> str | None:
    return next(iter(get_close_matches(section, _OWN_SECTIONS, n=1, cutoff=0.88)), None)
