"""Cut a response into objects as its bytes arrive, so that none is ever held whole."""

from __future__ import annotations

import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from .failures import malformed
from .protocol import decode

# etcd stores 1.5 MiB at most, and JSON escapes can make that six times longer.
MAX_OBJECT_BYTES = 32 * 2**20


def _check_size(pending: bytearray) -> None:
    if len(pending) > MAX_OBJECT_BYTES:
        raise malformed(f"an object over {MAX_OBJECT_BYTES // 2**20} MiB")


class LineSplitter:
    """The lines of a watch. A last line that is cut short is never given out."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._pending:
            lines[0] = bytes(self._pending) + lines[0]
            self._pending.clear()
        self._pending += rest
        _check_size(self._pending)
        return [line for line in lines if line and not line.isspace()]


class ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    continue_token: str | None = msgspec.field(name="continue", default=None)
    remaining_item_count: int | None = None


class _List(msgspec.Struct):
    metadata: ListMetadata
    items: list[Raw] | None
    kind: str | None = None


_list = msgspec.json.Decoder(_List)
_any_value = msgspec.json.Decoder(Raw)
_FIRST_ITEM = re.compile(rb'"items"\s*:\s*\[\s*(\{\s*"\w+")')


class ListSplitter:
    """The items of a list.

    Counting braces in Python would be too slow. Instead: all items open with the same key, so each
    place where that opening recurs may be a boundary, and it is one exactly if what precedes it
    is complete JSON. A wrong guess costs time, never correctness.
    """

    def __init__(self, expected_kind: str | None = None) -> None:
        self._list_kind = expected_kind and f"{expected_kind}List"
        self._head = b""  # all that precedes the first item
        self._opening = b""
        self._pending = bytearray()
        self._searched = 1

    def feed(self, chunk: bytes) -> Iterator[Raw]:
        pending = self._pending
        pending += chunk
        _check_size(pending)
        if not self._opening and not self._find_first_item():
            return
        while (boundary := pending.find(self._opening, self._searched)) != -1:
            item = _complete_item(pending[:boundary])
            if item is None:
                self._searched = boundary + 1
            else:
                del pending[:boundary]
                self._searched = 1
                yield item
        self._searched = max(self._searched, len(pending) - len(self._opening))

    def finish(self) -> tuple[list[Raw], ListMetadata]:
        """The remaining items and the list's metadata. Raises unless the list was whole."""
        body = decode(_list, self._head + self._pending, "a whole list")
        if self._list_kind and body.kind != self._list_kind:
            raise malformed(f"not a {self._list_kind}")
        if not body.metadata.resource_version:
            raise malformed("a list without a resourceVersion")
        return body.items or [], body.metadata

    def _find_first_item(self) -> bool:
        # The head is short, so a body without one is not searched again for each chunk.
        match = _FIRST_ITEM.search(self._pending, 0, 2**16)
        if match:
            self._opening = bytes(match[1])
            self._head = bytes(self._pending[: match.start(1)])
            del self._pending[: match.start(1)]
        return match is not None


def _complete_item(text: bytearray) -> Raw | None:
    text = text.rstrip()
    if not text.endswith(b","):
        return None
    try:
        return _any_value.decode(text[:-1])
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
