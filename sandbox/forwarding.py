"""Carry one request to the API server and its answer back, with a fault applied."""

import asyncio
import gzip

import aiohttp

from . import faults
from .reply import HOP_HEADERS, Reply
from .request_log import WATCHES


async def answer(
    upstream: aiohttp.ClientSession, reply: Reply, body: bytes, fault: faults.Fault
) -> None:
    match fault:
        case faults.Respond():
            headers, data = fault.encode()
            reply.begin(fault.status, headers.items())
            reply.send(data)
            reply.end()
        case faults.Refuse():
            reply.abort()
        case faults.Hang():
            pass
        case _:
            try:
                await _forward(upstream, reply, body, fault)
            except (aiohttp.ClientError, OSError):
                reply.unless_stalled(reply.abort)
            else:
                reply.unless_stalled(reply.end)


async def _forward(
    upstream: aiohttp.ClientSession, reply: Reply, body: bytes, fault: faults.Fault
) -> None:
    request = reply.request
    params = request.params
    match fault:
        case faults.Delay(seconds):
            await asyncio.sleep(seconds)
        case faults.Rewrite(changes):
            params = {k: str(v) for k, v in {**params, **changes}.items() if v is not None}
        case faults.Stall():
            reply.stalled = True
        case faults.CutAfter(n_bytes):
            reply.cut_after = n_bytes

    async with upstream.request(
        request.method,
        request.path,
        params=params,
        headers=[(k, v) for k, v in request.headers.items() if k.lower() not in HOP_HEADERS],
        data=body or None,
        allow_redirects=False,
    ) as response:
        request.upstream_status = response.status
        headers = list(response.headers.items())
        is_plain = response.status == 200 and "Content-Encoding" not in response.headers
        has_frames = is_plain and request.verb in WATCHES
        match fault:
            case faults.DelayResponse(event):
                # Polled, as a thread that waited for it could not be cancelled.
                while not event.is_set():
                    await asyncio.sleep(0.005)
            case faults.StripHeader(prefix):
                headers = [(k, v) for k, v in headers if not k.lower().startswith(prefix.lower())]
            case faults.GzipFrames() if "gzip" in request.headers.get("Accept-Encoding", ""):
                if has_frames:
                    headers.append(("Content-Encoding", "gzip"))
                    reply.encode_frame = gzip.compress

        reply.begin(response.status, headers)
        match fault:
            case faults.Prepend(data):
                reply.send(data)
            case faults.CloseAfter(seconds):
                asyncio.get_running_loop().call_later(seconds, reply.end)

        if has_frames:
            await _relay_frames(response, reply)
        else:
            async for data in response.content.iter_any():
                reply.relay(data)
                await reply.drain()


async def _relay_frames(response: aiohttp.ClientResponse, reply: Reply) -> None:
    """Relay whole frames only, so that a test can drop one or put bytes between two."""
    partial = b""
    try:
        async for data in response.content.iter_any():
            *frames, partial = (partial + data).split(b"\n")
            if reply.frame_lag:
                await asyncio.sleep(reply.frame_lag)
            reply.relay_frames(frames)
            await reply.drain()
    finally:
        reply.relay(partial)
