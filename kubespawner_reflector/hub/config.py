"""Resolve and check a Hub's config without a spawner or a reflector.

Reflectors are created inside `poll()`, and at Hub start an exception from there makes JupyterHub
forget the server. So mistakes must surface earlier: in `enable(c)`, or when a spawner is made.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from traitlets import TraitError, TraitType, import_item
from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from ..config import read_options, refuse, sections_of
from ..errors import ConfigError
from ..kinds import ResumingEventReflector, ResumingPodReflector
from ..options import Option
from ..reflector import ResumingReflector

ReflectorClass = type[ResumingReflector]

# Stock only warns of an unknown option here, and config that worked must keep working.
_STOCK_SECTIONS = ("ResourceReflector", "PodReflector", "EventReflector")
_OWN_SECTIONS = ("ResumingReflector", "ResumingPodReflector", "ResumingEventReflector")
_CLASS_OPTIONS = {
    "pod_reflector_class": ("pods", ResumingPodReflector),
    "event_reflector_class": ("events", ResumingEventReflector),
}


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
    for option, (kind, base) in _CLASS_OPTIONS.items():
        if kind not in classes:
            classes[kind] = find_subclass(setting(c, spawner_class, option)[1], base, option)
    # Stock makes the spawner the reflector's parent, so c.KubeSpawner.PodReflector applies.
    scopes = [c, *filter(None, map(c.get, spawner_class.section_names()))]
    mistakes: list[str] = []
    kinds = {k: KindConfig(cls, read_options(cls, scopes, mistakes)) for k, cls in classes.items()}
    for option in _own_options(spawner_class):
        section, value = setting(c, spawner_class, option)
        try:
            if section and not isinstance(value, LazyConfigValue):
                getattr(spawner_class, option).read(value, f"c.{section}.{option}")
        except ConfigError as error:
            mistakes.append(str(error))
    warnings = _check_names(scopes, list(classes.values()), spawner_class, mistakes)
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


def _own_options(cls: Any) -> list[str]:
    return [name for name, trait in cls.class_traits().items() if isinstance(trait, Option)]


def _check_names(
    scopes: list[Config], classes: list[ReflectorClass], spawner_class: Any, mistakes: list[str]
) -> list[str]:
    """An unknown option in our own sections is a mistake. Stock runs with any other, so we warn."""
    # A section that kinds share may hold an option that only one of them has.
    known: dict[str, set[str]] = {}
    for cls in classes:
        for section in sections_of(cls):
            known.setdefault(section, set()).update(cls.class_trait_names(config=True))
    homes = dict.fromkeys([*_own_options(spawner_class), *_CLASS_OPTIONS], "KubeSpawner")
    for cls in (ResumingEventReflector, ResumingReflector):
        homes |= dict.fromkeys(cls.class_trait_names(config=True), cls.__name__)

    warnings: list[str] = []
    for section, content in (item for scope in scopes for item in scope.items()):
        if not isinstance(content, Config):
            continue
        if content and section not in known and (meant := _closest(section, _OWN_SECTIONS)):
            warnings.append(f"c.{section} is not a class that we know. Did you mean c.{meant}?")
        for option in (name for name in content if not isinstance(content[name], Config)):
            is_spawners = section in spawner_class.section_names()
            if option in known.get(section, ()) or (is_spawners and hasattr(spawner_class, option)):
                continue
            meant = _closest(option.strip().lower(), homes)
            hint = meant and f"Did you mean c.{homes[meant]}.{meant}?"
            if section in known:
                hint = (
                    _hint_within(option, known[section])
                    if meant in (None, *known[section])
                    else hint
                )
                found = warnings if section in _STOCK_SECTIONS else mistakes
                found.append(f"c.{section}.{option} is not an option. {hint}")
            elif hint and (is_spawners or section == "JupyterHub"):
                warnings.append(f"c.{section}.{option} has no effect. {hint}")
    return warnings


def _hint_within(option: str, known: set[str]) -> str:
    meant = _closest(option.strip().lower(), known, cutoff=0.6)
    return f"Did you mean {meant}?" if meant else f"The options are {', '.join(sorted(known))}."


def _closest(name: str, among: Iterable[str], cutoff: float = 0.88) -> str | None:
    return next(iter(get_close_matches(name, among, n=1, cutoff=cutoff)), None)
