"""Apply manifests, and find out what a service account may then do."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import product

from ..client import Client
from ..objects import Object
from ..service import wait_for

#: A verb and a resource of the core API group.
Right = tuple[str, str]

_AUTHORIZATION = "/apis/authorization.k8s.io/v1"


def apply(admin: Client, objects: Iterable[Object], namespace: str, cleanup: ExitStack) -> None:
    """Like `kubectl create --namespace`, until `cleanup` closes."""
    for obj in objects:
        metadata = obj["metadata"]
        if not obj["kind"].startswith("Cluster"):
            metadata = {"namespace": namespace, **metadata}
        created = admin.create({**obj, "metadata": metadata})
        cleanup.callback(admin.remove, created)


def rights(account: Client, namespace: str) -> set[Right]:
    """All that the API server allows in a namespace, which includes cluster-wide rights."""
    review = {"spec": {"namespace": namespace}}
    status = account.post(f"{_AUTHORIZATION}/selfsubjectrulesreviews", review)["status"]
    return _rights_in(status["resourceRules"])


def wait_for_roles(account: Client, namespace: str, objects: Iterable[Object]) -> None:
    """The authorizer learns of roles and bindings a moment after they are written."""
    granted = _rights_in(rule for obj in objects for rule in obj.get("rules", []))
    wait_for(lambda: granted <= rights(account, namespace), "the roles to apply")


def _rights_in(rules: Iterable[Object]) -> set[Right]:
    return {
        right
        for rule in rules
        if {"", "*"} & set(rule["apiGroups"])
        for right in product(rule["verbs"], rule["resources"])
    }
