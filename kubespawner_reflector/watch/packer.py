"""How one object is kept: compressed, with what the cache must know of it alongside."""

from __future__ import annotations

import zlib

import msgspec

# A window of 8 KiB holds a typical pod, and is much cheaper to set up than zlib's default.
_WINDOW_BITS = 13
# Changes come one at a time, and compressing each on arrival finds the CPU's caches cold. A batch
# costs far less, and an object that has just changed is also the likeliest to be read.
BATCH = 64


class Entry(msgspec.Struct, gc=False):
    """One cached object. The garbage collector ignores these, which keeps its pauses short."""

    uid: str
    resource_version: str
    #: After an etcd restore, a resourceVersion can come round again with other content.
    checksum: int
    subject: str | None
    is_terminating: bool
    changed_at: float
    weight: int
    body: bytes
    is_packed: bool = False

    @property
    def content(self) -> tuple[str, int]:
        return self.resource_version, self.checksum


class Packer:
    """Objects of one kind are so alike that the first makes a good dictionary for the rest."""

    def __init__(self) -> None:
        self._dictionary = b""
        self._waiting: list[Entry] = []

    def pack_soon(self, entry: Entry) -> None:
        self._waiting.append(entry)
        if len(self._waiting) >= BATCH:
            while self._waiting:
                self._pack(self._waiting.pop())

    def body_of(self, entry: Entry) -> bytes:
        if not entry.is_packed:
            return entry.body
        return zlib.decompressobj(-_WINDOW_BITS, self._dictionary).decompress(entry.body)

    def _pack(self, entry: Entry) -> None:
        if not self._dictionary:
            self._dictionary = entry.body[: 2**_WINDOW_BITS]
            self._primed = zlib.compressobj(
                1, zlib.DEFLATED, -_WINDOW_BITS, 4, zdict=self._dictionary
            )
        compressor = self._primed.copy()  # quicker than indexing the dictionary again
        entry.body, entry.is_packed = compressor.compress(entry.body) + compressor.flush(), True
