"""Label and field selectors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .protocol import Object


def _holds(key: str, wanted: str, actual: str | None) -> bool:
    # Terms are written as f"{key}={value}", so a key that ends in "!" negates its term.
    return (actual == wanted) != key.endswith("!")


def unmet_labels(wanted: Mapping[str, str], labels: Mapping[str, str]) -> list[str]:
    return [
        f"{key}={value}"
        for key, value in wanted.items()
        if not _holds(key, value, labels.get(key.rstrip("!")))
    ]


def _field_value(obj: Object, path: str) -> str:
    value: Any = obj
    for name in path.rstrip("!").split("."):
        value = value.get(name, "") if isinstance(value, dict) else ""
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Selector:
    labels: Mapping[str, str]
    fields: Mapping[str, str]

    def matches(self, obj: Object) -> bool:
        return not unmet_labels(self.labels, obj["metadata"].get("labels") or {}) and all(
            _holds(path, value, _field_value(obj, path)) for path, value in self.fields.items()
        )

    def params(self) -> dict[str, str]:
        return {
            name: ",".join(f"{key}={value}" for key, value in terms.items())
            for name, terms in (("labelSelector", self.labels), ("fieldSelector", self.fields))
            if terms
        }
