"""Small questions to the API server."""

from __future__ import annotations

import asyncio
from typing import TypeVar

import msgspec

from ...watch import Cause, RequestFailed, Transport, decode, malformed, printable

T = TypeVar("T")

MAX_ANSWER_BYTES = 2**20
THROTTLED_RETRIES = 2
# A FlowSchema's queues are short, and a burst of questions should not overflow them.
QUESTIONS_IN_FLIGHT = 4


class _Version(msgspec.Struct, rename="camel"):
    git_version: str


class _User(msgspec.Struct):
    username: str


class _UserStatus(msgspec.Struct, rename="camel"):
    user_info: _User


class _UserReview(msgspec.Struct):
    status: _UserStatus


class _Verdict(msgspec.Struct):
    allowed: bool


class _AccessReview(msgspec.Struct):
    status: _Verdict


class Server:
    """Its methods raise RequestFailed. The reviews are POSTs, but the server stores nothing."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        self.transport = transport
        self.timeout = timeout
        self._slots = asyncio.Semaphore(QUESTIONS_IN_FLIGHT)

    async def version(self) -> str:
        return printable((await self._ask("/version", _Version)).git_version, 60)

    async def username(self) -> str | None:
        """None if the server does not tell, as before Kubernetes 1.28."""
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        try:
            review = await self._ask(path, _UserReview, {"kind": "SelfSubjectReview"})
        except RequestFailed as error:
            if error.failure.cause in (Cause.REJECTED, Cause.FORBIDDEN):
                return None
            raise
        return printable(review.status.user_info.username)

    async def allows(self, verb: str, resource: str, namespace: str | None) -> bool:
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        attributes = {"verb": verb, "resource": resource, "namespace": namespace or ""}
        review = await self._ask(path, _AccessReview, {"spec": {"resourceAttributes": attributes}})
        return review.status.allowed

    async def has_namespace(self, name: str) -> bool | None:
        """None if we may not know."""
        try:
            await self._ask(f"/api/v1/namespaces/{name}", msgspec.Raw)
        except RequestFailed as error:
            return False if error.failure.missing_name == name else None
        return True

    async def _ask(self, path: str, shape: type[T], body: object = None) -> T:
        async with self._slots:
            for _ in range(THROTTLED_RETRIES):
                try:
                    return await self._ask_once(path, shape, body)
                except RequestFailed as error:
                    pause = error.failure.retry_after or 1
                    if error.failure.cause is not Cause.THROTTLED or pause > self.timeout:
                        raise
                await asyncio.sleep(pause)
            return await self._ask_once(path, shape, body)

    async def _ask_once(self, path: str, shape: type[T], body: object) -> T:
        answer = bytearray()
        async with self.transport.request(path, {}, total=self.timeout, body=body) as chunks:
            async for chunk in chunks:
                answer += chunk
                if len(answer) > MAX_ANSWER_BYTES:
                    raise malformed("far too long")
        return decode(msgspec.json.Decoder(shape), answer, "from a Kubernetes API server")
