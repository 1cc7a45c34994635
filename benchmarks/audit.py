"""The Hub's requests, as the API server's own audit log has them."""

import json
import math
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sandbox.request_log import Request


@dataclass
class Audited:
    #: As in the fault proxy's log, with "page" for the rest of a list.
    verb: str
    resource: str | None
    #: The resourceVersion that it names, or 0.
    version: int
    began: float

    @property
    def is_list(self) -> bool:
        return self.verb in ("list", "stream")


class AuditLog:
    def __init__(self, folder: Path, user: str) -> None:
        self._file = folder / "audit.log"
        rules = [{"level": "Metadata", "users": [user]}]
        policy = folder / "audit-policy.json"
        policy.write_text(
            json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
        )
        self.flags = [f"--audit-policy-file={policy}", f"--audit-log-path={self._file}"]

    def between(self, start: float, end: float = math.inf) -> list[Audited]:
        """The requests that arrived between two wall-clock times, oldest first."""
        requests: dict[str, Audited] = {}
        # The last line is empty, or still being written.
        for entry in map(json.loads, self._file.read_text().split("\n")[:-1]):
            requests.setdefault(entry["auditID"], _parse(entry))
        return sorted(
            (r for r in requests.values() if start <= r.began < end), key=lambda r: r.began
        )


def _parse(entry: dict[str, str]) -> Audited:
    request = Request.parse("GET", entry["requestURI"], {})
    verb = request.verb if entry["verb"] in ("get", "list", "watch") else entry["verb"]
    if request.params.get("continue"):
        verb = "page"
    version = int(request.params.get("resourceVersion") or 0)
    return Audited(verb, request.resource, version, _time(entry["requestReceivedTimestamp"]))


def _time(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
