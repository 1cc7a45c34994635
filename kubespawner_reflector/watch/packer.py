"""Compression for objects of one kind."""

from __future__ import annotations

import zlib

# A window of 8 KiB holds a typical pod, and is much cheaper to set up than zlib's default.
_WINDOW_BITS = 13


class Packer:
    """Objects of one kind are so alike that the first makes a good dictionary for the rest."""

    def __init__(self) -> None:
        self._dictionary = b""

    def pack(self, body: bytes) -> bytes:
        if not self._dictionary:
            self._dictionary = body[: 2**_WINDOW_BITS]
            self._primed = zlib.compressobj(
                1, zlib.DEFLATED, -_WINDOW_BITS, 4, zdict=self._dictionary
            )
        compressor = self._primed.copy()  # quicker than indexing the dictionary again
        return compressor.compress(body) + compressor.flush()

    def unpack(self, packed: bytes) -> bytes:
        return zlib.decompressobj(-_WINDOW_BITS, self._dictionary).decompress(packed)
