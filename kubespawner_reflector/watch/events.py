"""An Event's optional fields, and its place in time."""

from collections.abc import Iterable

from .protocol import Object


def complete_event(event: Object) -> Object:
    """Supply the keys that KubeSpawner indexes. The API requires none of them."""
    event.setdefault("eventTime", None)
    event.setdefault("lastTimestamp", None)
    if not (event["lastTimestamp"] or event["eventTime"]):
        created = event["metadata"].get("creationTimestamp")
        event["lastTimestamp"] = event.get("firstTimestamp") or created
    event["type"] = event.get("type") or "Normal"
    event["message"] = event.get("message") or event.get("reason") or ""
    return event


def second_of(timestamp: str | None) -> str:
    """Without its fraction and zone, so that an event's times and a pod's compare as text."""
    return (timestamp or "")[:19]


def when(event: Object) -> str:
    """The second in which it last occurred."""
    last_in_series = event.get("series", {}).get("lastObservedTime")
    return second_of(last_in_series or event.get("lastTimestamp") or event.get("eventTime"))


def in_order(events: Iterable[Object]) -> list[Object]:
    def position(event: Object) -> tuple[str, int, str]:
        # Within a second, go by the order of writing.
        version = event["metadata"]["resourceVersion"]
        return when(event), len(version), version

    return sorted(events, key=position)
