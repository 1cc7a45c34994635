"""The one way out for text from the cluster: it is bounded, and secrets are hidden.

A message may quote a pod's env whole, escaped, or cut short at either end. So we hide each stretch
of it that also occurs in a value, rather than look for whole values. The cost is linear in the text
and in the env.
"""

from __future__ import annotations

import json
import re
from collections import OrderedDict
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import quote

from ..watch import Object, printable

HIDDEN = "[hidden]"
#: What the log and the record keep of one text, and what a user reads of that.
LONGEST_EVIDENCE, LONGEST_FOR_USER = 4096, 1024
# Of a longer text, even the search for secrets gets only the two ends.
LONGEST_SEARCHED = 8 * LONGEST_EVIDENCE
# A shorter part of a value would match ordinary words, and so would a shorter value.
STRETCH = 10
SHORTEST_VALUE, SHORTEST_PASSWORD = 6, 3
# In a longer value we know only stretches that lie end to end, which cover any quotation of two.
LONGEST_KNOWN_WHOLE = 1024
REMEMBERED_TEXTS = 2048

_PASSWORD_NAME = re.compile("TOKEN|SECRET|PASS|KEY|CRED|PIN$", re.IGNORECASE)
# What JupyterHub tells each server, such as its user's name, is also in the messages that matter.
_HUBS_OWN = re.compile(
    "JUPYTERHUB_(USER|SERVER_NAME|CLIENT_ID|SERVICE_PREFIX|OAUTH_(ACCESS_)?SCOPES|SINGLEUSER_APP"
    "|(API|SERVICE|ACTIVITY|PUBLIC|OAUTH_CALLBACK)_URL)|(MEM|CPU)_(LIMIT|GUARANTEE)|NB_USER"
)
# So are a URL's host, and plain paths such as /bin/bash, unless a part looks like a key.
_HOST = re.compile(r"https?://[\w.-]+(:\d+)?(?=/|$)")
_PLAIN_PATH = re.compile(r"(:?/[a-z0-9._@-]{0,24})*")
_LIKE_A_KEY = re.compile(r"(?=[a-z]{0,11}\d)[a-z0-9]{12}")
# A value from a Secret is not in the pod's spec, so only its setting gives it away.
_SETTING = (
    r"(?i:token|secret|password|passwd|\bpass|\bpwd|\bsig|signature|credential"
    r"|(?:[_-]|api|account|access|secret|private)key)"
)
_QUOTE = r"""\\?["']"""
_SETTINGS_OF_SECRETS = re.compile(
    "|".join(
        [
            r"""\b[A-Z][A-Z0-9_]{1,80}=("[^"]{0,999}"|'[^']{0,999}'|\S+)""",
            rf"""{_SETTING}(?:{_QUOTE})?\s?[:=]\s?{_QUOTE}([^"'\\]+)""",  # token = "a b"
            rf"""{_SETTING}(?:=|{_QUOTE}\s?:\s?)([^\s&"'\\]+)""",  # token=a, and "token": 1
            rf"(?<![\w-])--[\w-]{{0,40}}{_SETTING}\s([^\s-]\S*)",  # --token a
            r"""(?:(?i:password)|TOKEN|SECRET|_KEY):\s([^\s&"']+)""",
            # But not a plain word or an HTTP status, as in "failed to fetch token: 403".
            r"""(?i:token|secret|[_-]key):\s(?!(?:[A-Za-z]+|\d{3})\W?(?:\s|$))([^\s&"']+)""",
            rf"""(?:(?i:authorization)(?:{_QUOTE})?:\s?(?:{_QUOTE})?\w+|\bBearer|\bBasic)"""
            r"""\s([^\s"'\\]+)""",
            r"""://([^\s"/:]{0,80}:(?!\d+/)[^\s"]{1,200}|[^\s"/@]{1,200})@(?!sha\d+:)""",
        ]
    )
)

_done: OrderedDict[tuple[str, int], str] = OrderedDict()


def safe_text(text: str, about: Object | None = None, limit: int = LONGEST_EVIDENCE) -> str:
    """One printable line. `about` is the pod or Secret that the decoded `text` may quote."""
    hidden = without_secrets(text, about or {})
    return printable(shortened(hidden, limit), limit).strip()


def shortened(text: str, limit: int) -> str:
    """Runtimes put the cause last, so most of what is kept is the end."""
    if len(text) <= limit:
        return text
    beginning, gap = text[: limit // 4], " ... "
    return beginning + gap + text[len(beginning) + len(gap) - limit :]


def without_secrets(text: str, about: Object) -> str:
    """Each text is searched once, though a pod is read again at each of its changes."""
    text = shortened(text, LONGEST_SEARCHED)
    variables, public = tuple(_variables(about)), "\n".join(_public_names(about))
    key = text, hash((variables, public))
    if key not in _done:
        secret = {*_settings_in(text), *_quotations_in(text, variables, public)}
        runs = groupby(range(len(text)), secret.__contains__)
        _done[key] = "".join(
            HIDDEN if hide else "".join(text[i] for i in run) for hide, run in runs
        )
        if len(_done) > REMEMBERED_TEXTS:
            _done.popitem(last=False)
    return _done[key]


def _settings_in(text: str) -> Iterator[int]:
    for match in _SETTINGS_OF_SECRETS.finditer(text):
        yield from range(*match.span(match.lastindex or 0))


def _quotations_in(text: str, variables: tuple[tuple[str, str], ...], public: str) -> Iterator[int]:
    stretches: set[str] = set()
    for name, value in variables:
        for spelling in _spellings(_secret_part(name, value)):
            step = 1 if len(spelling) <= LONGEST_KNOWN_WHOLE else STRETCH
            stretches.update(
                spelling[i : i + STRETCH] for i in range(0, len(spelling) - STRETCH, step)
            )
            stretches.add(spelling[-STRETCH:])
    for size in {len(stretch) for stretch in stretches}:
        for start in range(len(text) - size + 1):
            stretch = text[start : start + size]
            if stretch in stretches and stretch not in public:
                yield from range(start, start + size)


def _secret_part(name: str, value: str) -> str:
    if _PASSWORD_NAME.search(name):
        return value if len(value) >= SHORTEST_PASSWORD else ""
    if host := _HOST.match(value):
        value = value[host.end() :]
    is_plain_path = _PLAIN_PATH.fullmatch(value) and not _LIKE_A_KEY.search(value)
    if is_plain_path or _HUBS_OWN.fullmatch(name) or len(value) < SHORTEST_VALUE:
        return ""
    return value


def _spellings(value: str) -> set[str]:
    """As it is, and as Go's %q, JSON, Python and URLs write it."""
    if value.isascii() and value.isalnum():
        return {value}
    quoted = json.dumps(value, ensure_ascii=False)[1:-1]
    for_html = re.sub("[&<>]", lambda match: f"\\u{ord(match[0]):04x}", quoted)
    escaped = {quoted, for_html, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe="")}
    return {value, *escaped} - {""}


def containers_of(pod: Object) -> list[Object]:
    spec = pod.get("spec") or {}
    kinds = ("initContainers", "containers", "ephemeralContainers")
    return [container for kind in kinds for container in spec.get(kind) or ()]


def _variables(about: Object) -> Iterator[tuple[str, str]]:
    for value in (about.get("data") or {}).values():
        yield "SECRET", value or ""
    for container in containers_of(about):
        for variable in container.get("env") or ():
            yield str(variable.get("name")), str(variable.get("value") or "").strip()


def _public_names(about: Object) -> Iterator[str]:
    metadata = about.get("metadata") or {}
    yield f"{metadata.get('namespace')}/{metadata.get('name')}"
    for container in containers_of(about):
        yield f"{container.get('name')} {container.get('image')}"
