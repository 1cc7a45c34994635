"""What the doctor found, as text and as JSON."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import yaml

from ...watch import printable
from ..values import Values, merge, nest

Status = Literal["ok", "note", "warning", "problem"]

LONGEST_MESSAGE = 1000


@dataclass
class Report:
    checks: list[dict[str, Any]] = field(default_factory=list)
    #: Manifests that grant the missing rights.
    rbac: list[dict[str, Any]] = field(default_factory=list)
    helm_values: dict[str, Any] = field(default_factory=dict)
    #: How to install the plugin, unless it is known to be enabled.
    install: str | None = None
    #: Why the examination could not finish.
    error: str | None = None
    #: The keys above the chart's values. Not a field, so not in the JSON.
    values_prefix = ""

    def add(self, name: str, status: Status, message: str, **facts: object) -> None:
        """`facts` appear only in the JSON."""
        message = printable(message, LONGEST_MESSAGE)
        self.checks.append({"name": name, "status": status, "message": message, **facts})

    def recommend(self, sections: Values) -> None:
        values = nest(self.values_prefix, {"hub": {"config": sections}})
        self.helm_values = merge(self.helm_values, values)

    def abort(self, why: str) -> None:
        self.error = "\n".join(printable(line, LONGEST_MESSAGE) for line in why.split("\n"))

    def _with(self, status: Status) -> list[dict[str, Any]]:
        return [check for check in self.checks if check["status"] == status]

    @property
    def is_ok(self) -> bool:
        return not (self.error or self._with("problem"))

    def as_json(self) -> str:
        return json.dumps({"ok": self.is_ok, **asdict(self)}, indent=2)

    def as_text(self) -> str:
        if self.error:  # what was wrong before that is still worth mending
            return "\n".join([*_rows(self._with("problem") + self._with("warning")), self.error])
        parts = ["\n".join(_rows(self.checks))]
        if self.rbac:
            manifests = yaml.safe_dump_all(self.rbac, sort_keys=False, default_flow_style=None)
            parts.append(f"# RBAC that grants what is missing, for kubectl apply:\n{manifests}")
        if self.helm_values:
            values = yaml.safe_dump(self.helm_values, sort_keys=False, width=200)
            needs = f"# These do nothing until the plugin is on. {self.install}\n"
            parts.append(f"# Recommended Helm values:\n{needs if self.install else ''}{values}")
        elif self.is_ok and not self._with("warning"):
            parts.append("No setting needs to change.")
        problems, warnings = len(self._with("problem")), len(self._with("warning"))
        parts.append(f"Problems: {problems}. Warnings: {warnings}.")
        return "\n\n".join(part.rstrip() for part in parts)


def _rows(checks: list[dict[str, Any]]) -> list[str]:
    width = max((len(check["name"]) for check in checks), default=0)
    return [f"{c['status']:8} {c['name']:{width}}  {c['message']}" for c in checks]
