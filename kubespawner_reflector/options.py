"""Traits that read values as people type them in Helm values, and refuse the rest by name."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from traitlets import TraitType

from .errors import ConfigError

T = TypeVar("T")

_YES = ("true", "yes", "on", "1")
_NO = ("false", "no", "off", "0")


def _word(value: object) -> str:
    return str(value).strip().lower()


class Option(TraitType[T, Any]):
    #: What the option accepts, to follow "must be".
    info_text: str

    def __init__(self, default: T, help: str) -> None:
        super().__init__(default, help=help)
        self.tag(config=True)

    def validate(self, obj: object, value: Any) -> T:
        return self.read(value, self.name or "the option")

    def read(self, value: Any, name: str) -> T:
        # Helm values use null for "not set".
        if value is None:
            value = self.default_value
        try:
            return self._parse(value)
        except (ValueError, OverflowError) as error:
            culprit = error.args[0] if isinstance(error, _BadPart) else value
            raise ConfigError(f"{name} must be {self.info_text}, not {culprit!r}") from None

    def _parse(self, value: Any) -> T:
        raise NotImplementedError


class _BadPart(ValueError):
    """Carries the part of a value that is wrong."""


def _number(text: str, least: float = 0) -> float:
    number = float(text)
    if not least <= number < math.inf:
        raise ValueError
    return int(number) if number.is_integer() else number


class Seconds(Option[float]):
    _UNITS: Mapping[str, int] = {"s": 1, "m": 60, "h": 3600}

    def __init__(self, default: float, help: str, *, zero: bool = True) -> None:
        super().__init__(default, help)
        self._zero = zero
        bound = ", 0 or more" if zero else " above 0"
        self.info_text = f'a number of seconds{bound} (such as 300, or "5m")'

    def _parse(self, value: Any) -> float:
        text = "0" if _word(value) in _NO else _word(value)
        unit = self._UNITS.get(text[-1:])
        seconds = _number(text[:-1]) * unit if unit else _number(text)
        if not (seconds or self._zero):
            raise ValueError
        return seconds


class Count(Option[int]):
    def __init__(self, default: int, help: str, *, least: int = 1) -> None:
        super().__init__(default, help)
        self._least = least
        self.info_text = f"a whole number, {least} or more"

    def _parse(self, value: Any) -> int:
        number = _number("0" if _word(value) in _NO else _word(value), self._least)
        if not isinstance(number, int):
            raise ValueError
        return number


class AutoOrNumber(Option[float | str]):
    def __init__(self, help: str, *, least: int) -> None:
        super().__init__("auto", help)
        self._least = least
        self.info_text = f'"auto" or a number, {least} or more'

    def _parse(self, value: Any) -> float | str:
        text = "0" if _word(value) in _NO else _word(value)
        return text if text == "auto" else _number(text, self._least)


class Switch(Option[bool]):
    info_text = "true or false"

    def _parse(self, value: Any) -> bool:
        text = _word(value).removesuffix(".0")
        if text not in _YES + _NO:
            raise ValueError
        return text in _YES


class Choice(Option[str]):
    def __init__(self, choices: Sequence[str], help: str) -> None:
        super().__init__(choices[0], help)
        self._choices = choices
        self.info_text = "one of " + ", ".join(choices)

    def _parse(self, value: Any) -> str:
        if _word(value) not in self._choices:
            raise ValueError
        return _word(value)


class Choices(Option[list[str]]):
    def __init__(self, choices: Sequence[str], help: str) -> None:
        super().__init__([], help)
        self._choices = choices
        self.info_text = "a list of any of " + ", ".join(choices)

    def _parse(self, value: Any) -> list[str]:
        if isinstance(value, str):
            value = value.replace(",", " ").split()
        if not isinstance(value, list | tuple | set):
            raise ValueError
        for choice in value:
            if _word(choice) not in self._choices:
                raise _BadPart(choice)
        return [_word(choice) for choice in value]


class _ByName(Option[dict[str, T]]):
    values_text: str

    def __init__(self, names: Mapping[str, str], help: str) -> None:
        """`names` maps each way to write a key to that key."""
        super().__init__({}, help)
        self._names = {_word(name): key for name, key in names.items()}
        keys = ", ".join(dict.fromkeys(names.values()))
        self.info_text = f"a mapping from any of {keys} to {self.values_text}"

    def _entries(self, value: Any) -> Iterator[tuple[str, Any]]:
        if not isinstance(value, Mapping):
            raise ValueError
        for name, given in value.items():
            if given is not None and _word(given) not in ("false", "no", "off"):  # unlike 0
                if _word(name) not in self._names:
                    raise _BadPart({name: given})
                yield self._names[_word(name)], given


class SecondsFor(_ByName[float]):
    values_text = 'seconds (such as 60, or "5m")'

    def _parse(self, value: Any) -> dict[str, float]:
        parsed: dict[str, float] = {}
        for key, given in self._entries(value):
            parsed[key] = min(Seconds(0, "").read(given, key), parsed.get(key, math.inf))
        return parsed


class TextFor(_ByName[str]):
    values_text = "text, which may hold {sentence} and {memory_limit}"

    def _parse(self, value: Any) -> dict[str, str]:
        for key, text in self._entries(value):
            if not isinstance(text, str) or re.search(r"{(?!sentence}|memory_limit})\w+}", text):
                raise _BadPart({key: text})
        return {key: " ".join(text.split()) for key, text in self._entries(value)}


class _Terms(Option[dict[str, str]]):
    """Selector terms. A stray comma or equals sign would change what the selector means."""

    key_pattern: str
    value_pattern: str

    def __init__(self, help: str) -> None:
        super().__init__({}, help)

    def _parse(self, value: Any) -> dict[str, str]:
        if isinstance(value, str) and (not value.strip() or "=" in value):
            terms = [term.partition("=") for term in value.split(",") if term.strip()]
            if not all(equals for _, equals, _ in terms):
                raise ValueError
            value = {key: wanted for key, _, wanted in terms}
        if not isinstance(value, Mapping):
            raise ValueError
        parsed = {}
        for key, wanted in value.items():
            if wanted is None:  # how Helm values remove a key
                continue
            name, text = str(key).strip(), _scalar_text(wanted)
            if not (
                re.fullmatch(self.key_pattern, name) and re.fullmatch(self.value_pattern, text)
            ):
                raise _BadPart({key: wanted})
            parsed[name] = text
        return parsed


def _scalar_text(value: object) -> str:
    """Undo what YAML does to an unquoted `true` or `2024`."""
    if isinstance(value, bool):
        return _word(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


class Labels(_Terms):
    key_pattern = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}!?"
    value_pattern = f"({_NAME})?"
    info_text = (
        "a mapping of Kubernetes label names to single values, each of up to 63 letters, digits, "
        "'-', '_' and '.'"
    )


class Fields(_Terms):
    key_pattern = r"[A-Za-z][A-Za-z0-9.]*!?"
    value_pattern = r"[^,=\\\s]*"
    info_text = "a mapping of field paths to single values, without commas, '=' or spaces"
