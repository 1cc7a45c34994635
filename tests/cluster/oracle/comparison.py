"""What may differ between a run on stock and one on the plugin: only what the manual lists."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from kubespawner_reflector.pods.reasons import WAITING_LINES

MANUAL = (Path(__file__).parents[3] / "docs/reference/stock.md").read_text()


@dataclass
class Difference:
    #: Of the manual's table.
    row: str | None = field(default=None, compare=False)
    #: The lines that only stock has, and those that only the plugin has.
    stock: list = field(default_factory=list)
    plugin: list = field(default_factory=list)

    def __str__(self):
        return "\n".join(
            [
                *(f"only on stock: {s}" for s in self.stock),
                *(f"only on ours:  {s}" for s in self.plugin),
            ]
        )


@dataclass
class Pattern:
    site: type
    drive: Callable
    differs: Difference | None
    options: dict


def is_listed(row):
    return f"\n| {row} |" in MANUAL


def require_same(stock, plugin, but=None):
    found = _difference(stock, plugin)
    assert found == (but or Difference()), str(found) or "a listed difference has gone"
    assert not but or is_listed(but.row)


def _difference(stock, plugin):
    """Beyond our additions, which any run may have."""
    plugin = _without_our_steps([_without_our_keys(entry) for entry in plugin])
    stock, plugin = ([line for entry in seen for line in _lines(entry)] for seen in (stock, plugin))
    found = Difference()
    for tag, *spans in SequenceMatcher(None, stock, plugin, autojunk=False).get_opcodes():
        if tag != "equal":
            found.stock += stock[slice(*spans[:2])]
            found.plugin += plugin[slice(*spans[2:])]
    return found


def _lines(entry):
    """One for each field, so that a failure shows just what differs."""
    step, what, *values = entry
    return _fields(f"{step}: {what}", values[0] if len(values) == 1 else values)


def _fields(path, value):
    if not (value and isinstance(value, dict | list)):
        return [f"{path} = {value!r}"]
    items = sorted(value.items()) if isinstance(value, dict) else enumerate(value)
    return [line for key, item in items for line in _fields(f"{path}.{key}", item)]


def _without_our_keys(value):
    if value == "FallbackToLogsOnError" and is_listed("A container's last output"):
        return "File"  # the API server's default
    if isinstance(value, dict):
        return {k: _without_our_keys(v) for k, v in value.items() if not _is_ours(k, v)}
    if isinstance(value, list | tuple):
        return type(value)(map(_without_our_keys, value))
    return value


def _is_ours(key, value):
    if key == "kubespawner-reflector/request-id":
        return is_listed("A request that fails or is slow") and re.fullmatch("[0-9a-f]{16}", value)
    return key == "kubespawner_reflector" and is_listed("Saved state") and value["version"] == 1


def _without_our_steps(seen):
    """Each is one of our plain lines, and leaves the bar where it was."""
    kept, percent = [], 0
    for entry in seen:
        if entry[1] == "progress":
            ours = [{"progress": percent, "message": line} for line in WAITING_LINES.values()]
            if entry[2] in ours and is_listed("The progress page and `events`"):
                continue
            percent = entry[2].get("progress")
        kept.append(entry)
    return kept
