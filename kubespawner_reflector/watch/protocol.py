"""Objects and watch frames, read without building them as dicts."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from .failures import RequestFailed, classify, malformed

Object = dict[str, Any]
T = TypeVar("T")
#: An object read two levels deep, which is enough to find its managedFields in a single pass.
_Outline = dict[str, dict[str, Raw] | list[Raw] | str | int | float | bool | None]

_END_OF_INITIAL_EVENTS = "k8s.io/initial-events-end"


def object_key(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def is_newer(version: str, than: str | None) -> bool | None:
    """Compare two resourceVersions of one kind. None means that their order is unknown."""
    if than is None or not (version.isdecimal() and than.isdecimal()):
        return None
    return (len(version), version) > (len(than), than)


def is_at_most(version: str, other: str) -> bool:
    """False if their order is unknown."""
    return is_newer(version, than=other) is False


def decode(decoder: msgspec.json.Decoder[T], data: bytes | bytearray | Raw, what: str) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise malformed(f"not {what}") from None


class Item(msgspec.Struct, gc=False):
    """One object from the server."""

    key: str
    uid: str
    resource_version: str
    terminating: bool
    #: The key of the object that an event is about.
    subject: str | None
    #: Frames give these two and lists do not, so they are kept out of `body`.
    kind: str | None
    api_version: str | None
    #: The rest as JSON, without managedFields.
    body: bytes


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str
    resource_version: str
    namespace: str | None = None
    uid: str = ""
    deletion_timestamp: str | None = None


class _Reference(msgspec.Struct, gc=False):
    name: str = ""
    namespace: str = ""


class _Identity(msgspec.Struct, rename="camel", gc=False):
    metadata: _Metadata
    involved_object: _Reference | None
    kind: str | None
    api_version: str | None


class _Frame(msgspec.Struct, gc=False):
    type: str
    object: _Outline


class _BookmarkMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    annotations: dict[str, str] | None = None


class _BookmarkObject(msgspec.Struct):
    metadata: _BookmarkMetadata


_encode = msgspec.json.Encoder().encode
_outline = msgspec.json.Decoder(_Outline)
_identity = msgspec.json.Decoder(_Identity)
_frame = msgspec.json.Decoder(_Frame)
_bookmark = msgspec.json.Decoder(_BookmarkObject)


def parse_item(data: bytes | bytearray | Raw, expected_kind: str | None = None) -> Item:
    return _item(decode(_outline, data, "an object"), expected_kind)


def _item(fields: _Outline, expected_kind: str | None) -> Item:
    if isinstance(metadata_fields := fields.get("metadata"), dict):
        metadata_fields.pop("managedFields", None)
    head = {
        "metadata": metadata_fields,
        "involvedObject": fields.get("involvedObject"),
        "kind": fields.pop("kind", None),
        "apiVersion": fields.pop("apiVersion", None),
    }
    identity = decode(_identity, _encode(head), "an object")
    metadata, about, kind = identity.metadata, identity.involved_object, identity.kind
    if expected_kind and kind and kind != expected_kind:
        raise malformed(f"not a {expected_kind}")
    if not (metadata.name and metadata.resource_version):
        raise malformed("an object without a name or a resourceVersion")
    return Item(
        key=object_key(metadata.namespace, metadata.name),
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        terminating=metadata.deletion_timestamp is not None,
        subject=object_key(about.namespace or metadata.namespace, about.name) if about else None,
        kind=kind,
        api_version=identity.api_version,
        body=_encode(fields),
    )


class Changed(msgspec.Struct, gc=False):
    type: str  # ADDED, MODIFIED or DELETED
    item: Item

    @property
    def resource_version(self) -> str:
        return self.item.resource_version


class Bookmark(msgspec.Struct, gc=False):
    resource_version: str
    ends_initial_events: bool


Frame = Changed | Bookmark


def parse_frame(line: bytes | bytearray, expected_kind: str | None = None) -> Frame:
    """Read one line of a watch. An ERROR frame raises, as does anything unreadable."""
    frame = decode(_frame, line, "a watch frame")
    if frame.type in ("ADDED", "MODIFIED", "DELETED"):
        return Changed(frame.type, _item(frame.object, expected_kind))
    if frame.type == "BOOKMARK":
        metadata = decode(_bookmark, _encode(frame.object), "a bookmark").metadata
        if not metadata.resource_version:
            raise malformed("a bookmark without a resourceVersion")
        marker = (metadata.annotations or {}).get(_END_OF_INITIAL_EVENTS)
        return Bookmark(metadata.resource_version, ends_initial_events=marker == "true")
    if frame.type == "ERROR":
        raise RequestFailed(classify(None, _encode(frame.object)))
    raise malformed("a watch frame of an unknown type")
