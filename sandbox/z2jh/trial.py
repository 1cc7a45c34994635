"""Start and stop one server, and show that the plugin did it, in the scope that was meant."""

from ..client import Client
from ..fault_proxy import FaultProxy
from ..hub import Hub
from ..objects import Object
from ..request_log import WATCHES
from .setups import Setup

USER = "ada"


def spawn_and_stop(
    hub: Hub, proxy: FaultProxy, admin: Client, setup: Setup, namespace: str
) -> Object:
    """Return the pod that ran in `namespace`. Raise RuntimeError if anything is amiss."""

    def require(holds: object, problem: str) -> None:
        if not holds:
            tail = "\n".join(hub.log().splitlines()[-30:])
            raise RuntimeError(f"{problem}. The Hub's log ends:\n{tail}")

    hub.spawn(USER)
    progress = [event.get("message", "") for event in hub.progress(USER)]
    hub.wait_ready(USER)
    pods = admin.pods(namespace)
    require(len(pods) == 1, f"Expected one pod in {namespace}")
    require(any("Successfully assigned" in m for m in progress), "No event reached the user")
    require(" is active. " in hub.log(), "The plugin did not announce itself")
    require('_reflector_objects{kind="pods"} 1.0' in hub.metrics(), "The pod is not in our cache")

    hub.stop_server(USER)
    require(not admin.pods(namespace), "The pod outlived its server")
    hub.api("DELETE", f"users/{USER}")  # This deletes their volume claim.

    refused = [f"{r.verb} {r.path}" for r in proxy.seen() if r.status == 403]
    require(not refused, f"The API server refused {refused}")
    for kind in ("pods", "events"):
        watched = {request.namespace for request in proxy.seen(WATCHES, kind)}
        meant = {None if kind in setup.cluster_wide else namespace}
        require(watched == meant, f"Expected watches of {kind} in {meant}, not {watched}")
    return pods[0]
