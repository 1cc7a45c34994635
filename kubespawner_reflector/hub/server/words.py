"""How we speak of a server: to its user, and in the log."""

from __future__ import annotations

from typing import Any

from ...pods.reasons import Why
from ...pods.text import LONGEST_FOR_USER, shortened
from ..upstream import view
from .server import Server

#: Ends each log line about a server.
NAMES = " [user=%r server=%r node=%r]"


def message_for_user(spawner: view.Spawner, why: Why, outcome: str = "") -> str:
    """Plain text, never HTML. The cluster's words can name other tenants."""
    quotation = ""
    if why.detail not in ("", why.sentence) and spawner.events_enabled:
        quotation = f"Details: {shortened(why.detail, LONGEST_FOR_USER)}"
    sentence = spawner.reason_messages.get(why.reason.value, "{sentence}")
    sentence = sentence.replace("{sentence}", why.sentence)
    sentence = sentence.replace("{memory_limit}", why.memory_limit)
    return " ".join(filter(None, [sentence.strip(), outcome, quotation]))


def log(server: Server, level: int, text: str, *args: object, **options: Any) -> None:
    line, node = text + NAMES, server.pod.node if server.pod else ""
    server.spawner.log.log(level, line, *args, *server.names, node, **options)
