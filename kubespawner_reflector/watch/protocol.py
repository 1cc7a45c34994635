"""Objects and watch frames, read without building them as dicts."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from .failures import RequestFailed, classify, malformed

Object = dict[str, Any]
T = TypeVar("T")

_END_OF_INITIAL_EVENTS = "k8s.io/initial-events-end"


def object_key(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def is_newer(version: str, than: str | None) -> bool | None:
    """Compare two resourceVersions of one kind. None means that their order is unknown."""
    if than is None or not (version.isdecimal() and than.isdecimal()):
        return None
    return (len(version), version) > (len(than), than)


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
    involved_object: _Reference | None = None


class _Frame(msgspec.Struct, gc=False):
    type: str
    object: Raw


class _BookmarkMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    annotations: dict[str, str] | None = None


class _BookmarkObject(msgspec.Struct):
    metadata: _BookmarkMetadata


_fields = msgspec.json.Decoder(dict[str, Raw])
_text = msgspec.json.Decoder(str)
_identity = msgspec.json.Decoder(_Identity)
_frame = msgspec.json.Decoder(_Frame)
_bookmark = msgspec.json.Decoder(_BookmarkObject)


def parse_item(data: bytes | bytearray | Raw, expected_kind: str | None = None) -> Item:
    fields = decode(_fields, data, "an object")
    kind, api_version = (
        decode(_text, fields.pop(name), "an object") if name in fields else None
        for name in ("kind", "apiVersion")
    )
    if expected_kind and kind and kind != expected_kind:
        raise malformed(f"not a {expected_kind}")
    metadata_fields = decode(_fields, fields.get("metadata", b""), "an object")
    metadata_fields.pop("managedFields", None)
    body = msgspec.json.encode({**fields, "metadata": metadata_fields})

    identity = decode(_identity, body, "an object")
    metadata, about = identity.metadata, identity.involved_object
    if not (metadata.name and metadata.resource_version):
        raise malformed("an object without a name or a resourceVersion")
    return Item(
        key=object_key(metadata.namespace, metadata.name),
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        terminating=metadata.deletion_timestamp is not None,
        subject=object_key(about.namespace or metadata.namespace, about.name) if about else None,
        kind=kind,
        api_version=api_version,
        body=body,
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
        return Changed(frame.type, parse_item(frame.object, expected_kind))
    if frame.type == "BOOKMARK":
        metadata = decode(_bookmark, frame.object, "a bookmark").metadata
        if not metadata.resource_version:
            raise malformed("a bookmark without a resourceVersion")
        marker = (metadata.annotations or {}).get(_END_OF_INITIAL_EVENTS)
        return Bookmark(metadata.resource_version, ends_initial_events=marker == "true")
    if frame.type == "ERROR":
        raise RequestFailed(classify(None, bytes(frame.object)))
    raise malformed("a watch frame of an unknown type")
