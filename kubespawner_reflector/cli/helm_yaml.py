"""Read a YAML file as Helm does.

Helm's parser, go-yaml, is a port of libyaml, so libyaml's events are the right ones. The values
that PyYAML would make of them are not: it refuses a reused anchor or an unknown tag, and differs
on dates, `n` and numbers.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import yaml

from ..errors import ConfigError

_WORDS = {
    spelling: value
    for value, words in {True: "y yes on true", False: "n no off false", None: "~ null"}.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_TYPE_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float", "null")]


def read_documents(file: str | Path) -> list[Any]:
    """Errors quote none of the content, which may be secret."""
    try:
        events = yaml.parse(Path(file).expanduser().read_bytes(), yaml.CBaseLoader)
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        documents = (document for _ in starts for document in _nodes(events, {}))
        # An empty one counts, since it may be the only one that Helm 3 reads.
        return [{} if document is None else document for document in documents]
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason} at position {error.position}"
        raise ConfigError(f"Cannot read {file}: {problem}. Save it as plain UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(
            f"{file} is not valid YAML (line {line}): {error.problem}. Check its quotes, and look "
            "for tabs or no-break spaces."
        ) from None


def _nodes(events: Iterator[Any], anchors: dict[Any, Any]) -> Iterator[Any]:
    """The values up to the end of the present mapping, list or document."""
    while isinstance(event := next(events), yaml.NodeEvent):
        slot: list[Any] = []  # An anchor takes its name where it begins, and its value at its end.
        try:
            if isinstance(event, yaml.AliasEvent):
                yield anchors[event.anchor][0]
                continue
            anchors[event.anchor] = slot
            if isinstance(event, yaml.ScalarEvent):
                is_typed = event.tag in _TYPE_TAGS or not (event.tag or event.style)
                value = _scalar(event.value) if is_typed else event.value
            elif isinstance(event, yaml.SequenceStartEvent):
                value = list(_nodes(events, anchors))
            else:
                value = _mapping(list(_nodes(events, anchors)))
        except (LookupError, TypeError):
            problem, mark = "found an unknown alias, or a bad key or `<<`", event.start_mark
            raise yaml.MarkedYAMLError(None, None, problem, cast(yaml.Mark, mark)) from None
        slot.append(value)
        yield value


def _mapping(nodes: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(nodes[::2], nodes[1::2], strict=True):
        if key == "<<":
            for merged in reversed(value) if isinstance(value, list) else [value]:
                mapping = {**mapping, **merged}
        elif isinstance(key, dict | list | None):  # As in an unrendered {{ template }}.
            raise TypeError
        else:
            mapping[key if isinstance(key, str) else json.dumps(key)] = value
    return mapping


def _scalar(text: str) -> Any:
    digits = text[:1] + text[1:].replace("_", "")
    if re.fullmatch(r"[-+]?0[0-7]+", digits):
        return int(digits, 8)
    if re.fullmatch(r"[-+]?0(x[0-9a-fA-F]+|o[0-7]+|b[01]+)", digits):
        return int(digits, 0)
    if re.fullmatch(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", digits, re.ASCII):
        return int(float(digits)) if float(digits).is_integer() else float(digits)
    return _WORDS.get(text or "null", text)
