"""One answer on its way from the fault proxy to a client.

It writes HTTP to the socket itself and never waits. A test that controls it from a blocked event
loop is not reading meanwhile, so waiting for that reader would be a deadlock.
"""

import asyncio
from collections.abc import Callable, Iterable
from http.client import responses

from .request_log import Request

# These describe one connection, not the message.
HOP_HEADERS = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


class Reply:
    def __init__(self, request: Request, writer: asyncio.StreamWriter, frame_lag: float) -> None:
        self.request = request
        self.frame_lag = frame_lag
        self.closed = asyncio.Event()
        self.stalled = False
        self.frames_to_drop = 0
        self.encode_frame: Callable[[bytes], bytes] = bytes
        self.cut_after: int | None = None
        self._writer = writer
        self._held: list[Callable[[], None]] = []
        self._after_headers: list[Callable[[], None]] = []

    def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        if not self.request.open:
            return
        lines = [
            f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}",
            *(f"{name}: {value}" for name, value in headers if name.lower() not in HOP_HEADERS),
            "Transfer-Encoding: chunked",
        ]
        self._writer.write("\r\n".join([*lines, "", ""]).encode())
        self.request.status = status
        if status == 200:  # Anything else is not the watch that these steps were meant for.
            for step in self._after_headers:
                step()

    def send(self, data: bytes) -> None:
        if self.request.status is None:
            self._after_headers.append(lambda: self.send(data))
            return
        if self.cut_after is not None:
            data = data[: self.cut_after - self.request.bytes_sent]
        if data and self.request.open and not self._writer.is_closing():
            self.request.bytes_sent += len(data)
            self._writer.write(b"%x\r\n%b\r\n" % (len(data), data))
        if self.request.bytes_sent == self.cut_after:
            self.abort()

    def end(self) -> None:
        if self.request.status is None:
            self._after_headers.append(self.end)
        elif self.request.open:
            self._close()
            self._writer.write(b"0\r\n\r\n")

    def abort(self) -> None:
        """Close the connection with the body unfinished. What was sent still arrives."""
        if self.request.open:
            self._close()
            self._writer.close()

    def _close(self) -> None:
        self.request.open = False
        self.closed.set()

    # What comes from upstream passes through these, so that it can be held back or lost.

    def relay(self, data: bytes) -> None:
        self.unless_stalled(lambda: self.send(data))

    def relay_frames(self, frames: list[bytes]) -> None:
        dropped = min(self.frames_to_drop, len(frames))
        self.frames_to_drop -= dropped
        self.relay(b"".join(self.encode_frame(frame + b"\n") for frame in frames[dropped:]))

    def unless_stalled(self, step: Callable[[], None]) -> None:
        if self.stalled:
            self._held.append(step)
        else:
            step()

    def release(self) -> None:
        self.stalled = False
        held, self._held = self._held, []
        for step in held:
            step()

    async def drain(self) -> None:
        await self._writer.drain()
