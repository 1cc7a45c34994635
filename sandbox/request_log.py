"""What the fault proxy records about a request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic
from types import EllipsisType
from urllib.parse import parse_qsl, urlsplit

Verbs = str | tuple[str, ...] | None
WATCHES = ("watch", "stream")

_WRITES = {"POST": "create", "DELETE": "delete", "PATCH": "patch"}


@dataclass(eq=False)
class Request:
    method: str
    path: str
    #: list, watch, stream (a streaming list), probe (a count, or a list of one name), get, create,
    #: delete, patch or other.
    verb: str
    resource: str | None
    #: None if the request is cluster-wide.
    namespace: str | None
    name: str | None
    params: dict[str, str]
    headers: Mapping[str, str] = field(repr=False)  # They hold a token.
    time: float = field(default_factory=monotonic)
    #: What the client was told, and what the API server said. None until then.
    status: int | None = None
    upstream_status: int | None = None
    #: The body's size so far, compressed if the API server compressed it.
    bytes_sent: int = 0
    open: bool = True

    @classmethod
    def parse(cls, method: str, target: str, headers: Mapping[str, str]) -> Request:
        url = urlsplit(target)
        params = dict(parse_qsl(url.query, keep_blank_values=True))
        resource, namespace, name = _locate(url.path)
        verb = _verb(method, name, params) if resource else "other"
        return cls(method, url.path, verb, resource, namespace, name, params, headers)

    def matches(
        self,
        verb: Verbs = None,
        resource: str | None = None,
        namespace: str | EllipsisType | None = ...,
    ) -> bool:
        verbs = (verb,) if isinstance(verb, str) else verb
        return (
            (verbs is None or self.verb in verbs)
            and resource in (None, self.resource)
            and namespace in (..., self.namespace)
        )


def _locate(path: str) -> tuple[str | None, str | None, str | None]:
    """Return a path's resource, namespace and name."""
    match path.strip("/").split("/"):
        case ["api", _, *rest] | ["apis", _, _, *rest]:
            pass
        case _:
            rest = []
    match rest:
        case ["namespaces", namespace, resource, *names]:
            return resource, namespace, next(iter(names), None)
        case [resource, *names]:
            return resource, None, next(iter(names), None)
    return None, None, None


def _verb(method: str, name: str | None, params: dict[str, str]) -> str:
    def is_on(flag: str) -> bool:
        return params.get(flag, "false").lower() not in ("false", "0")

    if method != "GET":
        return _WRITES.get(method, "other")
    if name:
        return "get"
    if is_on("watch"):
        return "stream" if is_on("sendInitialEvents") else "watch"
    fields = params.get("fieldSelector")
    is_single = fields.startswith("metadata.name=") if fields else params.get("limit") == "1"
    return "probe" if is_single and not params.keys() & {"labelSelector", "continue"} else "list"
