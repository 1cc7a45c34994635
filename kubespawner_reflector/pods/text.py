"""The one way out for text from the cluster: it is bounded, and secrets are hidden.

A message may quote a pod's env whole, escaped, or cut short at either end. So we hide each stretch
of it that also occurs in a value, rather than look for whole values.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import quote

from ..watch import Object, printable

HIDDEN = "[hidden]"
LONGEST_TEXT = 400
# A shorter part of a value would match ordinary words, and so would a shorter value.
STRETCH = 10
SHORTEST_VALUE, SHORTEST_PASSWORD = 6, 3

_PASSWORD_NAME = re.compile("TOKEN|SECRET|PASS|KEY|CRED|PIN$", re.IGNORECASE)
# What JupyterHub tells each server, such as its user's name, is also in the messages that matter.
_HUBS_OWN = re.compile(
    "JUPYTERHUB_(USER|SERVER_NAME|CLIENT_ID|SERVICE_PREFIX|OAUTH_(ACCESS_)?SCOPES"
    "|(SERVICE|ACTIVITY|PUBLIC|OAUTH_CALLBACK)_URL)|(MEM|CPU)_(LIMIT|GUARANTEE)"
)
# A value from a Secret is not in the pod's spec, so only its setting gives it away.
_SETTINGS_OF_SECRETS = re.compile(
    r"""\b[A-Z][A-Z0-9_]+=("[^"]*"|'[^']*'|\S+)"""
    r"""|(?i:token|secret|password|[_-]key)["']?(?:=|: )["']?([^\s&"']+)"""
    r"|\b(?:Bearer|Basic) (\S+)"
    r"|://([^/\s@]+)@"
)


def safe_text(text: str, about: Object | None = None, limit: int = LONGEST_TEXT) -> str:
    """One printable line. `about` is the pod or Secret that the decoded `text` may quote."""
    # Search past the limit, to know a secret that it cuts.
    hidden = set(_secret_positions(text[: limit + STRETCH], about or {}))
    parts = [
        HIDDEN if is_secret else "".join(text[position] for position in run)
        for is_secret, run in groupby(range(min(len(text), limit)), hidden.__contains__)
    ]
    return printable("".join(parts) + "..." * (len(text) > limit), limit).strip()


def _secret_positions(text: str, about: Object) -> Iterator[int]:
    for match in _SETTINGS_OF_SECRETS.finditer(text):
        yield from range(*match.span(match.lastindex or 0))
    public = "\n".join(_public_names(about))
    for spelling in {spelling for value in _secrets(about) for spelling in _spellings(value)}:
        size = min(STRETCH, len(spelling))
        for start in range(len(text) - size + 1):
            stretch = text[start : start + size]
            if stretch in spelling and stretch not in public:
                yield from range(start, start + size)


def containers_of(pod: Object) -> list[Object]:
    spec = pod.get("spec") or {}
    kinds = ("initContainers", "containers", "ephemeralContainers")
    return [container for kind in kinds for container in spec.get(kind) or ()]


def _secrets(about: Object) -> Iterator[str]:
    yield from filter(None, (about.get("data") or {}).values())
    for container in containers_of(about):
        for variable in container.get("env") or ():
            name, value = str(variable.get("name")), str(variable.get("value") or "").strip()
            if _PASSWORD_NAME.search(name):
                is_secret = len(value) >= SHORTEST_PASSWORD
            else:
                is_secret = len(value) >= SHORTEST_VALUE and not _HUBS_OWN.fullmatch(name)
            if is_secret:
                yield value


def _spellings(value: str) -> Iterator[str]:
    """As it is, and as Go's %q, JSON, Python and URLs write it."""
    quoted = json.dumps(value, ensure_ascii=False)[1:-1]
    yield from (value, quoted, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe=""))
    yield re.sub("[&<>]", lambda match: f"\\u{ord(match[0]):04x}", quoted)


def _public_names(about: Object) -> Iterator[str]:
    metadata = about.get("metadata") or {}
    yield f"{metadata.get('namespace')}/{metadata.get('name')}"
    for container in containers_of(about):
        yield f"{container.get('name')} {container.get('image')}"
