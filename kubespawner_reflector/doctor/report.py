"""What the doctor found, as text and as JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from ..watch import printable

Status = Literal["ok", "note", "warning", "problem"]

LONGEST_MESSAGE = 1000


class CannotCheck(Exception):
    """Ends the examination. The message is for the operator, and holds no secret."""


@dataclass
class Report:
    checks: list[dict[str, Any]] = field(default_factory=list)
    #: Manifests that grant the missing rights.
    rbac: list[dict[str, Any]] = field(default_factory=list)
    helm_values: dict[str, Any] = field(default_factory=dict)
    #: Why the examination could not finish.
    error: str | None = None

    def add(self, name: str, status: Status, message: str, **facts: object) -> None:
        """`facts` appear only in the JSON."""
        message = printable(message, LONGEST_MESSAGE)
        self.checks.append({"name": name, "status": status, "message": message, **facts})

    def abort(self, message: str) -> None:
        self.error = printable(message, LONGEST_MESSAGE)

    def _count(self, status: Status) -> int:
        return sum(check["status"] == status for check in self.checks)

    @property
    def is_ok(self) -> bool:
        return not (self.error or self._count("problem"))

    def as_json(self) -> str:
        return json.dumps({"ok": self.is_ok, **vars(self)}, indent=2)

    def as_text(self) -> str:
        width = max(len(check["name"]) for check in self.checks)
        parts = [
            "\n".join(f"{c['status']:8} {c['name']:{width}}  {c['message']}" for c in self.checks)
        ]
        if self.rbac:
            manifests = yaml.safe_dump_all(self.rbac, sort_keys=False, default_flow_style=None)
            parts.append(f"# RBAC that grants what is missing, for kubectl apply:\n{manifests}")
        if self.helm_values:
            values = yaml.safe_dump(self.helm_values, sort_keys=False, width=200)
            parts.append(f"# Recommended Helm values:\n{values}")
        else:
            parts.append("No setting needs to change.")
        parts.append(f"Problems: {self._count('problem')}. Warnings: {self._count('warning')}.")
        return "\n\n".join(part.rstrip() for part in parts)
