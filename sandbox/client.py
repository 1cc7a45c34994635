"""A small synchronous Kubernetes client on plain dicts. Threads may share one."""

from __future__ import annotations

import itertools
import json
import secrets
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from .kubeconfig import read_kubeconfig, write_kubeconfig
from .objects import Object, collection_path, object_path
from .service import Service, wait_for

__all__ = ["ApiError", "Client", "ignoring", "write_kubeconfig"]

RBAC = "rbac.authorization.k8s.io"


class ApiError(Exception):
    """The server answered with an error. When it does not answer, that is a ConnectionError."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}"


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Client(Service):
    """Usable without `start`. `stop` closes its idle connections."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        ca_file: str | Path | None = None,
        *,
        tls: ssl.SSLContext | None = None,
        timeout: float = 120,
    ) -> None:
        self.url = url.rstrip("/")
        self.token = token
        self.ca_file = ca_file
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = tls
        self._timeout = timeout

    @classmethod
    def from_kubeconfig(cls, path: str | Path) -> Client:
        url, token, tls = read_kubeconfig(path)
        return cls(url, token, tls=tls)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        # Lazy, as a control plane has a client before it has a certificate.
        return self._tls or ssl.create_default_context(cafile=self.ca_file)

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        tls = {"ssl_context": self.tls} if self.url.startswith("https:") else {}
        return urllib3.PoolManager(maxsize=64, retries=False, timeout=self._timeout, **tls)

    def _start(self, cleanup: ExitStack) -> None:
        pass

    def stop(self) -> None:
        if "_pool" in vars(self):
            self._pool.clear()

    # Plain requests

    def get(self, path: str, **params: Any) -> Object:
        return json.loads(self._request("GET", path, None, params))

    def text(self, path: str, **params: Any) -> str:
        return self._request("GET", path, None, params).decode()

    def post(self, path: str, body: Object, **params: Any) -> Object:
        return json.loads(self._request("POST", path, body, params))

    def put(self, path: str, body: Object, **params: Any) -> Object:
        return json.loads(self._request("PUT", path, body, params))

    def patch(self, path: str, body: Object, **params: Any) -> Object:
        """Apply a merge patch: None removes a key, and a list is replaced whole."""
        return json.loads(self._request("PATCH", path, body, params))

    def delete(self, path: str, body: Object | None = None, **params: Any) -> Object:
        return json.loads(self._request("DELETE", path, body, params))

    def _request(self, method: str, path: str, body: Object | None, params: Object) -> bytes:
        query = urlencode({key: value for key, value in params.items() if value is not None})
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = self._pool.request(
                method,
                self.url + path + (f"?{query}" if query else ""),
                body=None if body is None else json.dumps(body).encode(),
                headers={**self.headers, "Content-Type": content_type},
            )
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"{method} {path}: {error}") from error
        if response.status >= 400:
            text = response.data.decode(errors="replace")
            raise ApiError(response.status, f"{method} {path}: {text}")
        return response.data

    # Objects

    def create(self, obj: Object) -> Object:
        return self.post(collection_path(obj), obj)

    def remove(self, obj: Object) -> Object | None:
        """Delete with no grace period. Return None if the object was gone already."""
        with ignoring(404):
            return self.delete(object_path(obj), gracePeriodSeconds=0)
        return None

    def create_namespace(self, name: str) -> Object:
        """Create a namespace, unless it exists."""
        with ignoring(409):
            return self.post("/api/v1/namespaces", {"metadata": {"name": name}})
        return self.get(f"/api/v1/namespaces/{name}")

    def pod(self, namespace: str, name: str) -> Object | None:
        with ignoring(404):
            return self.get(f"/api/v1/namespaces/{namespace}/pods/{name}")
        return None

    def pods(self, namespace: str | None = None) -> list[Object]:
        listed = self.get(f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods")
        # A list's items lack their type, which `remove` needs.
        return [{"apiVersion": "v1", "kind": "Pod", **item} for item in listed["items"]]

    # Access control

    def service_account_token(self, namespace: str, name: str) -> str:
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        with ignoring(409):
            self.post(accounts, {"metadata": {"name": name}})
        request = {"spec": {"expirationSeconds": 24 * 3600}}
        return self.post(f"{accounts}/{name}/token", request)["status"]["token"]

    def grant(
        self,
        account_namespace: str,
        account: str,
        rules: list[Object],
        namespace: str | None = None,
    ) -> Object:
        """Give an account `rules` in a namespace, or everywhere. Return once they apply."""
        kind = "Role" if namespace else "ClusterRole"
        name = f"{account}-{secrets.token_hex(4)}"
        common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name, "namespace": namespace}}
        self.create({**common, "kind": kind, "rules": rules})
        subject = {"kind": "ServiceAccount", "namespace": account_namespace, "name": account}
        role = {"apiGroup": RBAC, "kind": kind, "name": name}
        binding = self.create(
            {**common, "kind": f"{kind}Binding", "subjects": [subject], "roleRef": role}
        )
        wait_for(lambda: all(r["allowed"] for r in self._reviews(binding, rules)), "the grant")
        return binding

    def revoke(self, binding: Object) -> None:
        """Undo a `grant`. Return once it no longer applies."""
        name = binding["metadata"]["name"]
        role = {**binding, "kind": binding["roleRef"]["kind"]}
        rules = self.get(object_path(role))["rules"] or []
        self.remove(binding)
        # Another binding may allow the same, so ask for the reason and not the verdict.
        wait_for(
            lambda: all(name not in r.get("reason", "") for r in self._reviews(binding, rules)),
            "the revocation",
        )
        self.remove(role)

    def _reviews(self, binding: Object, rules: list[Object]) -> Iterator[Object]:
        """Ask the authorizer about everything that `rules` allow on resources."""
        (subject,) = binding["subjects"]
        user = f"system:serviceaccount:{subject['namespace']}:{subject['name']}"
        for rule in rules:
            for group, target, verb, name in itertools.product(
                rule.get("apiGroups", []),
                rule.get("resources", []),
                rule["verbs"],
                rule.get("resourceNames") or [""],
            ):
                resource, _, subresource = target.partition("/")
                attributes = {
                    "namespace": binding["metadata"].get("namespace"),
                    "group": group,
                    "resource": resource,
                    "subresource": subresource,
                    "verb": verb,
                    "name": name,
                }
                yield self.post(
                    "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                    {"spec": {"user": user, "resourceAttributes": attributes}},
                )["status"]
