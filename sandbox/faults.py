"""What `FaultProxy.inject` can do to a request."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import responses
from typing import Any

# Where the API server's reason is not simply the HTTP phrase.
_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


class Fault:
    """The base class, which changes nothing."""


@dataclass(frozen=True)
class Respond(Fault):
    """Answer without forwarding. The body is by default a Status, like the API server's."""

    status: int
    body: Mapping[str, Any] | bytes | str | None = None
    headers: Mapping[str, str] | None = None

    def encode(self) -> tuple[dict[str, str], bytes]:
        body = self._status_object() if self.body is None else self.body
        content_type = "text/plain"
        if not isinstance(body, bytes | str):
            content_type, body = "application/json", json.dumps(body)
        headers = {name.title(): value for name, value in (self.headers or {}).items()}
        headers.setdefault("Content-Type", content_type)
        return headers, body.encode() if isinstance(body, str) else body

    def _status_object(self) -> dict[str, Any]:
        phrase = responses.get(self.status, "Unknown")
        return {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": f"injected fault: {phrase}",
            "reason": _REASONS.get(self.status, phrase.replace(" ", "")),
            "code": self.status,
        }


@dataclass(frozen=True)
class Refuse(Fault):
    """Abort the connection with no answer. aiohttp may retry a GET once without telling."""


@dataclass(frozen=True)
class Hang(Fault):
    """Never answer."""


@dataclass(frozen=True)
class Delay(Fault):
    """Wait before forwarding."""

    seconds: float


@dataclass(frozen=True)
class DelayResponse(Fault):
    """Forward at once, but hold the answer until `event` is set, so that it arrives outdated."""

    event: threading.Event


@dataclass(frozen=True)
class CloseAfter(Fault):
    """Forward, then end the body cleanly, as a gateway does."""

    seconds: float


@dataclass(frozen=True)
class CutAfter(Fault):
    """Forward, then abort after this much of the body. A shorter body passes whole."""

    n_bytes: int


@dataclass(frozen=True)
class Prepend(Fault):
    """Forward, and send `data` ahead of the body."""

    data: bytes


@dataclass(frozen=True)
class Stall(Fault):
    """Forward the headers, then hold everything back until `release_watches`."""


@dataclass(frozen=True)
class GzipFrames(Fault):
    """If the client accepts gzip, send each frame as a gzip member, as Kubernetes 1.37 does."""


@dataclass(frozen=True)
class StripHeader(Fault):
    """Remove the response headers whose names start like this, in any case."""

    name_prefix: str


@dataclass(frozen=True)
class Rewrite(Fault):
    """Change query parameters before forwarding. None removes one."""

    params: Mapping[str, str | int | None]


@dataclass(frozen=True)
class Reroute(Fault):
    """Forward to another API server with the same certificate, as a load balancer does."""

    url: str
