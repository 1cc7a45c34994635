"""Small questions to the API server. The reviews are POSTs, but the server stores nothing."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from kubernetes_asyncio import client

from ...errors import ReflectorError
from ...watch import AUTO_QPS, Failure, FailureType, failure_of
from .credentials import Credentials
from .report import Report

ATTEMPTS_WHEN_THROTTLED = 3


class Cluster:
    def __init__(self, api: Any, credentials: Credentials, arguments: argparse.Namespace) -> None:
        self.api, self.credentials, self.timeout = api, credentials, arguments.timeout
        self.headers = {"Impersonate-User": arguments.impersonate} if arguments.impersonate else {}
        self.api.default_headers.update(self.headers)

    async def ask(self, method: Callable[..., Awaitable[Any]], *args: Any, **options: Any) -> Any:
        """The answer to a method of a generated client, or else a Failure."""
        for _ in range(ATTEMPTS_WHEN_THROTTLED):
            try:
                return await asyncio.wait_for(method(*args, **options), self.timeout)
            except Exception as error:
                if (failure := failure_of(error)) is None:
                    raise
            pause = failure.retry_after or 1
            if failure.type is not FailureType.THROTTLED or pause > self.timeout:
                break
            await asyncio.sleep(pause)
        return failure

    def require(self, answer: Any) -> Any:
        """End the examination if this answer is a Failure."""
        if not isinstance(answer, Failure):
            return answer
        origin, _, server = self.credentials
        if answer.type is FailureType.UNAUTHORIZED:
            raise ReflectorError(f"{server} rejects the credentials of {origin} ({answer.message})")
        verb = (
            "reach"
            if answer.type in (FailureType.CONNECTION, FailureType.TIMEOUT, FailureType.UNTRUSTED)
            else "query"
        )
        raise ReflectorError(f"Cannot {verb} {server}, using {origin}: {answer.message}")

    async def check_server(self, report: Report) -> None:
        origin, _, server = self.credentials
        version = self.require(await self.ask(client.VersionApi(self.api).get_code)).git_version
        if not version:
            raise ReflectorError(f"The answer of {server} is not from a Kubernetes API server.")
        message = f"Kubernetes {version} at {server}, using {origin}."
        report.add("server", "ok", message, version=version)
        self.has_fairness = bool(self.api.last_response.getheader("X-Kubernetes-PF-FlowSchema-UID"))
        if self.has_fairness:
            report.add("fairness", "ok", "The server has Priority and Fairness.", enabled=True)
        else:
            message = f'No sign of Priority and Fairness, so qps "auto" is {AUTO_QPS:g} a second.'
            report.add("fairness", "note", message, enabled=False)

    async def username(self) -> str | None:
        """None if the server does not tell, as before Kubernetes 1.28."""
        review = await self._review("authentication.k8s.io", "selfsubjectreviews", {})
        if isinstance(review, Failure) and review.type in (
            FailureType.REJECTED,
            FailureType.DENIED,
            FailureType.FORBIDDEN,
        ):
            return None
        return str(self.require(review)["status"]["userInfo"]["username"])

    async def allows(self, verb: str, resource: str, namespace: str | None) -> bool:
        attributes = {"verb": verb, "resource": resource, "namespace": namespace or ""}
        body = {"spec": {"resourceAttributes": attributes}}
        review = await self._review("authorization.k8s.io", "selfsubjectaccessreviews", body)
        return bool(self.require(review)["status"]["allowed"])

    async def _review(self, group: str, plural: str, body: object) -> Any:
        """Older releases of kubernetes_asyncio have no method for SelfSubjectReview."""
        create = client.CustomObjectsApi(self.api).create_cluster_custom_object
        return await self.ask(create, group, "v1", plural, body)

    async def has_namespace(self, name: str) -> bool | None:
        """None if we may not know. This ignores --as: the operator may see what the Hub may not."""
        async with client.ApiClient() as own:
            answer = await self.ask(client.CoreV1Api(own).read_namespace, name)
        if isinstance(answer, Failure):
            return False if answer.missing_name == name else None
        return True

    async def count(self, kind: str, namespace: str | None) -> int | Failure | None:
        """How many pods or events there are, whatever the selector. None if it does not tell."""
        core, singular = client.CoreV1Api(self.api), kind.removesuffix("s")
        if namespace:
            page = await self.ask(getattr(core, f"list_namespaced_{singular}"), namespace, limit=1)
        else:
            page = await self.ask(getattr(core, f"list_{singular}_for_all_namespaces"), limit=1)
        if isinstance(page, Failure):
            return page
        rest = page.metadata.remaining_item_count if page.metadata._continue else 0  # noqa: SLF001
        return None if rest is None else len(page.items) + int(rest)
