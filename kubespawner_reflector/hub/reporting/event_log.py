"""JupyterHub's event log: jupyter_telemetry in version 4, and jupyter_events from 5."""

from importlib.metadata import version
from typing import Any

from ...runtime import first_time
from ..server.server import News

SCHEMA_ID = "urn:kubespawner-reflector:server-trouble"

_FIELDS = {
    "action": "failed_to_start, died or crashed",
    "username": "The server's user",
    "servername": "The server's name, which is empty for the default server",
    "reason": "The same label as in the metrics",
    "details": "The cluster's words, with secrets hidden",
    "pod": "The pod, as namespace/name",
    "node": "The pod's node, which is empty if it had none",
}
SCHEMA = {
    "$id": SCHEMA_ID,
    "version": "1",
    "title": "A server failed to start, died or crashed",
    "description": "One event for each thing that goes wrong with a user's server.",
    "type": "object",
    "required": list(_FIELDS),
    "properties": {name: {"type": "string", "description": text} for name, text in _FIELDS.items()},
}
_WITH_INTEGER_VERSION = SCHEMA | {"version": 1}


def emit(log: Any, news: News) -> None:
    event = {
        "action": news.what,
        "username": news.names.user,
        "servername": news.names.server,
        "reason": news.why.reason.value,
        "details": news.why.detail,
        "pod": news.key,
        "node": news.node,
    }
    if hasattr(log, "register_event_schema"):
        if first_time(SCHEMA_ID):
            release = tuple(map(int, version("jupyter_events").split(".")[:2]))
            log.register_event_schema(SCHEMA if release >= (0, 11) else _WITH_INTEGER_VERSION)
        log.emit(schema_id=SCHEMA_ID, data=event)
    else:
        if first_time(SCHEMA_ID):
            log.register_schema(_WITH_INTEGER_VERSION)
        log.record_event(SCHEMA_ID, 1, event)
