"""One kind of object in one scope: its paths, and its name in messages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import quote

from .failures import Failure, FailureType
from .protocol import object_key
from .selector import Selector

NO_SUCH_NAME = "kubespawner-reflector-probe"


@dataclass(frozen=True)
class Resource:
    #: The plural, as in "pods".
    kind: str
    path: str
    selector: Selector
    #: What the objects call themselves, as in "Pod", if we know.
    object_kind: str | None = None

    @property
    def namespace(self) -> str | None:
        """None for all namespaces."""
        return self.path.partition("/namespaces/")[2].partition("/")[0] or None

    @property
    def scope(self) -> str:
        return f"namespace {self.namespace}" if self.namespace else "all namespaces"

    def describe(self, verb: str, failure: Failure) -> str:
        """A failure in words, with its remedy."""
        what = f"Cannot {verb} {self.kind} in {self.scope} ({failure.message})"
        if failure.type is FailureType.FORBIDDEN:
            return f"{what}. Grant the Hub's service account the verb {verb!r} on {self.kind} there"
        if failure.type is FailureType.NO_DESCRIPTORS:
            return f"{what}. Raise the hard limit (ulimit -n)"
        return what

    @property
    def unused_key(self) -> str:
        """Without a namespace, a request for one name would make the server scan all of them."""
        is_namespaced = self.kind in ("pods", "events")
        return object_key(self.namespace or ("default" if is_namespaced else None), NO_SUCH_NAME)

    def selecting(self, namespace: str, fields: Mapping[str, str]) -> Resource:
        path = self.object_path(f"{namespace}/").removesuffix("/")
        return replace(self, path=path, selector=Selector({}, fields))

    def object_path(self, key: str) -> str:
        namespace, _, name = key.rpartition("/")
        root, _, plural = self.path.rpartition("/")
        if namespace:
            root = f"{root.partition('/namespaces/')[0]}/namespaces/{quote(namespace, safe='')}"
        return f"{root}/{plural}/{quote(name, safe='')}"
