"""Resolve and check a Hub's config without a spawner or a reflector.

Reflectors are created inside `poll()`, and at Hub start an exception from there makes JupyterHub
forget the server. So mistakes must surface earlier: in `enable(c)`, or when a spawner is made.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from traitlets import TraitType, import_item
from traitlets.config import Config

from ..errors import ConfigError
from ..kinds import ResumingEventReflector, ResumingPodReflector
from ..options import Option
from ..reflector import ResumingReflector
from ..sections import Sections, with_updates_applied
from .config_review import Review

ReflectorClass = type[ResumingReflector]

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
            classes[kind] = find_subclass(setting(c, spawner_class, option), base, option)
    review = Review(c, spawner_class, classes.values())
    if review.mistakes:
        raise ConfigError("\n".join(dict.fromkeys(review.mistakes)))
    # Stock makes the spawner the reflector's parent, so c.KubeSpawner.PodReflector applies.
    parent = Sections(spawner_class.section_names())
    kinds = {kind: KindConfig(cls, _options(cls, c, parent)) for kind, cls in classes.items()}
    return Resolved(kinds, list(dict.fromkeys(review.warnings)))


def _options(cls: ReflectorClass, c: Config, parent: Sections) -> dict[str, Any]:
    """A section that kinds share may hold options that only another kind has."""
    given, options = cls._options_in(c, parent), {}
    for name, trait in cls.class_traits(config=True).items():
        if name in given:
            value = with_updates_applied(given[name], trait.default())
            options[name] = trait.read(value, name) if isinstance(trait, Option) else value
    return options


class LatestResolved:
    """A Hub makes all its spawners from one config, and resolving it doubles the cost of each."""

    _config: Config | None = None
    _classes: object = None

    def resolve(self, c: Config, spawner_class: Any, **classes: ReflectorClass) -> Resolved:
        if c is not self._config or (spawner_class, classes) != self._classes:
            self._resolved = resolve(c, spawner_class, **classes)
            self._config, self._classes = c, (spawner_class, classes)
        return self._resolved


def setting(c: Config, spawner_class: Any, option: str) -> Any:
    """The unchecked value of a spawner's option."""
    trait = getattr(spawner_class, option)
    if not isinstance(trait, TraitType):  # a subclass fixes it, or computes it for each user
        return None if isinstance(trait, property) else trait
    return Sections(spawner_class.section_names()).values_in(c).get(option, trait.default())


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
