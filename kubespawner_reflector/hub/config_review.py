"""Find the wrong values and the misspelt names in a Hub's config, and say what was meant."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from traitlets import TraitType
from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from ..errors import ConfigError
from ..kinds import ResumingEventReflector
from ..options import Option
from ..reflector import ResumingReflector

# Stock only warns of an unknown option here, and config that worked must keep working.
_STOCK_SECTIONS = ("ResourceReflector", "PodReflector", "EventReflector")
_OWN_SECTIONS = ("ResumingReflector", "ResumingPodReflector", "ResumingEventReflector")


class Review:
    """An unknown option in our own sections is a mistake. Stock runs with any other, so we warn."""

    def __init__(self, c: Config, spawner_class: Any, reflector_classes: Iterable[Any]) -> None:
        self.mistakes: list[str] = []
        self.warnings: list[str] = []
        self._spawner_class, self._spawner_sections = spawner_class, spawner_class.section_names()
        #: By the section of a reflector: its options. Kinds share some sections.
        self._traits: dict[str, dict[str, TraitType[Any, Any]]] = {}
        for cls in reflector_classes:
            for section in cls.section_names():
                if not section.endswith("Configurable"):
                    self._traits.setdefault(section, {}).update(cls.class_traits(config=True))
        #: By each option of ours: the section in which we suggest it.
        self._homes = {
            name: "KubeSpawner"
            for name, trait in spawner_class.class_traits().items()
            if isinstance(trait, Option) or name.endswith("_reflector_class")
        }
        for cls in (ResumingEventReflector, ResumingReflector):
            self._homes |= dict.fromkeys(cls.class_trait_names(config=True), cls.__name__)
        self._review_sections(c)

    def _review_sections(self, scope: Config) -> None:
        for section, content in scope.items():
            if not (isinstance(content, Config) and content):
                continue
            if section not in self._traits and (meant := _closest(section, _OWN_SECTIONS)):
                self.warnings.append(
                    f"c.{section} is not a class that we know. Did you mean c.{meant}?"
                )
            if section in self._spawner_sections:
                self._review_sections(content)
            for name, value in content.items():
                if not isinstance(value, Config):
                    self._review_option(section, name, value)

    def _review_option(self, section: str, name: str, value: Any) -> None:
        is_spawners = section in self._spawner_sections
        if is_spawners and hasattr(self._spawner_class, name):
            self._review_value(getattr(self._spawner_class, name), f"c.{section}.{name}", value)
        elif trait := self._traits.get(section, {}).get(name):
            self._review_value(trait, f"c.{section}.{name}", value)
        elif section in self._traits:
            found = self.warnings if section in _STOCK_SECTIONS else self.mistakes
            found.append(f"c.{section}.{name} is not an option. {self._hint(section, name)}")
        elif (is_spawners or section == "JupyterHub") and (
            meant := _closest_option(name, self._homes)
        ):
            self.warnings.append(f"c.{section}.{name} has no effect. {self._point_to(meant)}")

    def _review_value(self, trait: object, path: str, value: Any) -> None:
        if isinstance(trait, Option) and not isinstance(value, LazyConfigValue):
            try:
                trait.read(value, path)
            except ConfigError as error:
                self.mistakes.append(str(error))

    def _hint(self, section: str, name: str) -> str:
        known, elsewhere = self._traits[section], _closest_option(name, self._homes)
        if elsewhere and elsewhere not in known:
            return self._point_to(elsewhere)
        meant = _closest_option(name, known, cutoff=0.6)
        return f"Did you mean {meant}?" if meant else f"The options are {', '.join(sorted(known))}."

    def _point_to(self, option: str) -> str:
        return f"Did you mean c.{self._homes[option]}.{option}?"


def _closest_option(name: str, among: Iterable[str], cutoff: float = 0.88) -> str | None:
    return _closest(name.strip().lower(), among, cutoff)


def _closest(name: str, among: Iterable[str], cutoff: float = 0.88) -> str | None:
    return next(iter(get_close_matches(name, among, n=1, cutoff=cutoff)), None)
