"""A plain watch, for the parts of the sandbox that must not depend on the code under test."""

import json
from collections.abc import AsyncIterator

import aiohttp

from .client import Client
from .objects import Object


async def watch(client: Client, path: str, version: str) -> AsyncIterator[tuple[str, Object]]:
    """Yield the type and the object of each change after `version`, until the server hangs up."""
    params = {"watch": "true", "resourceVersion": version}
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=client.tls),
            headers=client.headers,
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=4 * 1024**2,  # This bounds a line, and so an object.
        ) as session,
        session.get(client.url + path, params=params) as response,
    ):
        response.raise_for_status()
        async for line in response.content:
            if line.endswith(b"\n"):
                change = json.loads(line)
                yield change["type"], change["object"]
