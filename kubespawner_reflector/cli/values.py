"""Read Helm values files."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from ..errors import ConfigError

Values = dict[str, Any]


def read_values(files: Iterable[str | Path]) -> Values:
    """Merge files as Helm does. Errors quote none of their content, which may be secret."""
    return reduce(_merge, (values for file in files for values in _documents(file)), {})


def lookup(values: Values, path: str, shape: type = object) -> Any:
    """The value at a path such as "hub.config", or None."""
    parent, _, key = path.rpartition(".")
    value = (lookup(values, parent, dict) or {} if parent else values).get(key)
    if value is not None and not isinstance(value, shape):
        meant = {dict: "a mapping", list: "a list", bool: "true or false"}[shape]
        raise ConfigError(f"In the Helm values, {path} must be {meant}.")
    return value


def _documents(file: str | Path) -> list[Values]:
    try:
        content = Path(file).expanduser().read_bytes()
        documents = [document for document in yaml.safe_load_all(content) if document is not None]
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason} at position {error.position}"
        raise ConfigError(f"Cannot read {file}: {problem}. Save it as plain UTF-8.") from None
    except (yaml.YAMLError, ValueError) as error:  # ValueError is for a date such as 2025-13-01
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise ConfigError(
            f"{file} is not valid YAML{where}. Check its quotes, and indent it with spaces."
        ) from None
    if not all(isinstance(document, dict) for document in documents):
        raise ConfigError(f"{file} does not hold Helm values, which have keys such as `hub:`.")
    return documents


def _merge(earlier: Values, later: Values) -> Values:
    """Mappings merge. Anything else replaces the earlier value, even a list or a null."""
    merged = dict(earlier)
    for key, value in later.items():
        both_mappings = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        merged[key] = _merge(earlier[key], value) if both_mappings else value
    return merged
