"""HTTP to the API server. The only module that uses kubernetes_asyncio and aiohttp."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import errno
import math
import socket
import ssl
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from kubernetes_asyncio import client

from .failures import NO_ANSWER, Failure, FailureType, RequestFailed, classify, printable
from .waiting import Pacer

CHUNK_BYTES = 2**16
MAX_ERROR_BYTES = 2**16
# A watch that is paused is read anyway once this much has arrived.
PAUSED_BYTES = 2**18
USER_AGENT = "kubespawner-reflector"

#: Asked whenever a watch has been read dry. It may give something to await before the next read.
Pause = Callable[[], Awaitable[None] | None]


def has_credentials() -> bool:
    """Has anyone told kubernetes_asyncio where the cluster is?"""
    return bool(client.Configuration.get_default_copy().host != client.Configuration().host)


class _PathRecorder:
    """Stands in for an ApiClient, to learn which path a generated method would request."""

    client_side_validation = False

    def select_header_accept(self, accepts: list[str]) -> str:
        return "application/json"

    def call_api(self, path: str, *args: object, **kwargs: object) -> str:
        return path


def list_path(api_group_name: str, list_method_name: str, namespace: str | None) -> str:
    """The generated methods only tell us the path, since older ones lack newer parameters."""
    method = getattr(getattr(client, api_group_name)(_PathRecorder()), list_method_name)
    if "_namespaced_" not in list_method_name:
        return str(method())
    return str(method(namespace)).format(namespace=namespace)


def failure_of(error: BaseException) -> Failure | None:
    """What an exception from kubernetes_asyncio means. None if it is not about the request."""
    if isinstance(error, client.ApiException):
        body = error.body.encode() if isinstance(error.body, str) else error.body or b""
        return classify(error.status or 500, body, _retry_after(error.headers or {}))
    if isinstance(error, asyncio.TimeoutError | TimeoutError):
        return NO_ANSWER
    if isinstance(error, ssl.SSLCertVerificationError):
        return Failure(FailureType.UNTRUSTED, printable(str(error)))
    if isinstance(error, OSError):
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return Failure(
                FailureType.NO_DESCRIPTORS, "the process has run out of file descriptors"
            )
        return Failure(FailureType.CONNECTION, printable(str(error)) or type(error).__name__)
    if isinstance(error, aiohttp.ClientError | aiohttp.http.HttpProcessingError):
        # Their text may quote headers or the body.
        return Failure(FailureType.CONNECTION, f"the connection broke ({type(error).__name__})")
    return None


def _retry_after(headers: Mapping[str, str]) -> float:
    text = headers.get("Retry-After", "")
    try:
        return float(text)
    except ValueError:
        try:
            return parsedate_to_datetime(text).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0.0


class Transport:
    """A connection pool of our own, without a limit.

    Each watch holds a connection, so in KubeSpawner's pool of 100 they would starve its requests.
    """

    def __init__(self) -> None:
        self.headers = {"Accept": "application/json"}
        #: The generated client whose address and credentials we use, as they are at each request.
        self.lender: Any = None
        self._client: Any = None
        self.has_priority_and_fairness = False

    async def close(self) -> None:
        api_client, self._client = self._client, None
        if api_client:
            await api_client.close()

    def _connect(self) -> Any:
        lent = self.lender.api_client
        if self._client is None:
            unlimited = copy.copy(lent.configuration)
            unlimited.connection_pool_maxsize = 0
            self._client = client.ApiClient(unlimited)
        # Not a copy: a site's `refresh_token` writes to this very object.
        self._client.configuration = lent.configuration
        self._client.default_headers = lent.default_headers | {"User-Agent": USER_AGENT}
        return self._client

    @asynccontextmanager
    async def request(
        self,
        path: str,
        params: Mapping[str, str],
        *,
        patience: float = math.inf,
        total: float = math.inf,
        pause: Pause = lambda: None,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """GET a path, and give the answer's chunks.

        `patience` limits each silence and `total` the whole request. Raises RequestFailed.
        """
        silence, whole = (limit if limit < math.inf else None for limit in (patience, total))
        headers = dict(self.headers)
        if "watch" in params:
            # Kubernetes 1.37 would send a gzip member for each flush, and aiohttp before 3.14
            # stops after the first.
            headers["Accept-Encoding"] = "identity"
        response = None
        accepted = False
        try:
            # call_api adds the credentials, and rereads a service account's rotated token.
            response = await self._connect().call_api(
                path,
                "GET",
                query_params=list(params.items()),
                header_params=headers,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(whole, connect=silence, sock_read=silence),
            )
            if "X-Kubernetes-PF-FlowSchema-UID" in response.headers:
                self.has_priority_and_fairness = True
            if response.status != 200:
                error_body = await _read_error(response)
                retry_after = _retry_after(response.headers)
                raise RequestFailed(classify(response.status, error_body, retry_after))
            accepted = True
            yield _Chunks(response, pause)
        except Exception as error:
            if (failure := failure_of(error)) is None:
                raise
            raise RequestFailed(dataclasses.replace(failure, in_body=accepted)) from None
        finally:
            if response is not None:
                response.close()  # one that was read to its end is already back in the pool


async def _read_error(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    try:
        while len(body) < MAX_ERROR_BYTES and (chunk := await response.content.read(CHUNK_BYTES)):
            body += chunk
    except (aiohttp.ClientError, asyncio.TimeoutError, OSError):
        pass  # the status and Retry-After are still good
    return body


class _Chunks(AsyncIterator[bytes]):
    """Buffered data is read without suspending, so a fast server needs pacing."""

    def __init__(self, response: aiohttp.ClientResponse, pause: Pause) -> None:
        self._content = response.content
        transport = response.connection and response.connection.transport
        self._socket = transport and transport.get_extra_info("socket")
        self._pause = pause
        self._pacer = Pacer()
        self._is_dry = False

    async def __anext__(self) -> bytes:
        if self._is_dry and (paused := self._pause()):
            self._wake_for(PAUSED_BYTES)
            try:
                await paused
            finally:
                self._wake_for(1)
        chunk = await self._content.read(CHUNK_BYTES)
        if not chunk:
            raise StopAsyncIteration
        if is_full := len(chunk) == CHUNK_BYTES:  # a shorter one has emptied the buffer
            await self._pacer.pace()
        self._is_dry = not is_full and chunk.endswith(b"\n")
        return chunk

    def _wake_for(self, size: int) -> None:
        """Under TLS, asyncio goes on reading a paused transport. So the kernel must hold back."""
        # We rely on Linux to wake the loop for data that is already there when the mark is lowered.
        if self._socket and sys.platform == "linux":
            with suppress(OSError):  # it has been closed
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
