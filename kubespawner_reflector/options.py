"""Traits that read values as people type them in Helm values, and refuse the rest by name."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from traitlets import TraitType

from .errors import ConfigError

T = TypeVar("T")

_YES = ("true", "yes", "on", "1")
_NO = ("false", "no", "off", "0")
_UNITS = {"s": 1, "m": 60, "h": 3600}
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


class Option(TraitType[T, Any]):
    def __init__(self, default: T, accepts: str, parse: Callable[[Any], T], help: str) -> None:
        """`accepts` follows "must be". `parse` raises ValueError for a value that is not that."""
        super().__init__(default, help=help)
        self.info_text, self._parse = accepts, parse
        self.tag(config=True)

    def validate(self, obj: object, value: Any) -> T:
        return self.read(value, self.name or "the option")

    def read(self, value: Any, name: str) -> T:
        try:
            # Helm values use null for "not set".
            return self._parse(self.default_value if value is None else value)
        except (ValueError, OverflowError):
            raise ConfigError(f"{name} must be {self.info_text}, not {value!r}") from None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _text(value: object) -> str:
    """Undo what YAML does to an unquoted `true` or `2024`."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def _word(value: object, among: Sequence[str] = ()) -> str:
    _require(not among or _text(value).lower() in among)
    return _text(value).lower()


def _number(value: object, least: float = 0) -> float:
    number = 0.0 if _word(value) in _NO else float(_word(value))
    _require(least <= number < math.inf)
    return int(number) if number.is_integer() else number


def _seconds(value: object) -> float:
    unit = _UNITS.get(_word(value)[-1:])
    return _number(_word(value)[:-1]) * unit if unit else _number(value)


def seconds(default: float, help: str, *, zero: bool = True) -> Option[float]:
    def parse(value: object) -> float:
        _require(_seconds(value) or zero)
        return _seconds(value)

    bound = ", 0 or more" if zero else " above 0"
    return Option(default, f'a number of seconds{bound} (such as 300, or "5m")', parse, help)


def count(default: int, help: str, *, least: int = 1) -> Option[int]:
    def parse(value: object) -> int:
        _require(isinstance(number := _number(value, least), int))
        return int(number)

    return Option(default, f"a whole number, {least} or more", parse, help)


def auto_or_number(help: str, *, least: int) -> Option[float | str]:
    def parse(value: object) -> float | str:
        return "auto" if _word(value) == "auto" else _number(value, least)

    return Option("auto", f'"auto" or a number, {least} or more', parse, help)


def switch(default: bool, help: str) -> Option[bool]:
    return Option(default, "true or false", lambda value: _word(value, _YES + _NO) in _YES, help)


def choice(words: Sequence[str], help: str) -> Option[str]:
    return Option(words[0], f"one of {', '.join(words)}", lambda value: _word(value, words), help)


def choices(words: Sequence[str], help: str) -> Option[list[str]]:
    def parse(value: Any) -> list[str]:
        value = value.replace(",", " ").split() if isinstance(value, str) else value
        _require(isinstance(value, list | tuple | set))
        return [_word(each, words) for each in value]

    return Option([], f"a list of any of {', '.join(words)}", parse, help)


def _entries(value: Any, names: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    """`names` maps each way to write a key to that key. `off` leaves a key out, unlike 0."""
    _require(isinstance(value, Mapping))
    keys = {name.lower(): key for name, key in names.items()}
    for name, given in value.items():
        if given is not None and _word(given) not in ("false", "no", "off"):
            yield keys[_word(name, list(keys))], given


def seconds_for(names: Mapping[str, str], help: str) -> Option[dict[str, float]]:
    def parse(value: Any) -> dict[str, float]:
        limits = [(key, _seconds(given)) for key, given in _entries(value, names)]
        return dict(sorted(limits, reverse=True))  # of two names for one key, the lower wins

    keys = ", ".join(dict.fromkeys(names.values()))
    return Option({}, f'a mapping from any of {keys} to seconds (such as 60, or "5m")', parse, help)


def text_for(names: Sequence[str], help: str) -> Option[dict[str, str]]:
    def parse(value: Any) -> dict[str, str]:
        texts = dict(_entries(value, {name: name for name in names}))
        for text in texts.values():
            _require(isinstance(text, str) and not re.search(unknown_field, text))
        return {key: " ".join(text.split()) for key, text in texts.items()}

    unknown_field = r"{(?!sentence}|memory_limit})\w+}"
    what = "text, which may hold {sentence} and {memory_limit}"
    return Option({}, f"a mapping from any of {', '.join(names)} to {what}", parse, help)


def _terms(value: Any, key_pattern: str, value_pattern: str) -> dict[str, str]:
    """Selector terms. A stray comma or equals sign would change what the selector means."""
    if isinstance(value, str):
        value = dict(term.split("=", 1) for term in value.split(",") if term.strip())
    _require(isinstance(value, Mapping))
    # A null is how Helm values remove a key.
    terms = {_text(key): _text(wanted) for key, wanted in value.items() if wanted is not None}
    for key, wanted in terms.items():
        _require(re.fullmatch(key_pattern, key) and re.fullmatch(value_pattern, wanted))
    return terms


def label_terms(help: str) -> Option[dict[str, str]]:
    key = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}!?"
    accepts = (
        "a mapping of Kubernetes label names to single values, each of up to 63 letters, digits, "
        "'-', '_' and '.'"
    )
    return Option({}, accepts, lambda value: _terms(value, key, f"({_NAME})?"), help)


def field_terms(help: str) -> Option[dict[str, str]]:
    key, text = r"[A-Za-z][A-Za-z0-9.]*!?", r"[^,=\\\s]*"
    accepts = "a mapping of field paths to single values, without commas, '=' or spaces"
    return Option({}, accepts, lambda value: _terms(value, key, text), help)
