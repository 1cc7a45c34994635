"""Where the Hub works."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .hub_config import NAMESPACE_PATTERN, Kind


@dataclass(frozen=True)
class Scope:
    #: Where user pods run. With `per_user`, the one namespace that stands for all of theirs.
    namespace: str
    per_user: bool
    #: Whether the operator named it. Otherwise, with `per_user`, it is only the Hub's own.
    is_named: bool

    def is_shared(self, kind: Kind) -> bool:
        """Does the Hub first try one watch for all namespaces?"""
        chosen: str = kind["watch_scope"]
        return chosen == "cluster" or (chosen == "auto" and self.per_user)


def place(namespace: str | None) -> str:
    return f"namespace {namespace}" if namespace else "all namespaces"


def account_namespace(username: str | None) -> str | None:
    """The namespace of a user that is a service account."""
    match = re.fullmatch(f"system:serviceaccount:({NAMESPACE_PATTERN}):[^:]+", username or "")
    return match[1] if match else None
