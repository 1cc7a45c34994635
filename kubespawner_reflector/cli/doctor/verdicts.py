"""What the probes' findings mean for a Hub."""

from __future__ import annotations

from ...watch import SETTLE_SECONDS, Cause, Failure, WatchTrial
from .probes import Findings
from .report import Report, Status
from .scope import place


def report_findings(report: Report, findings: Findings) -> None:
    name = findings.kind.name
    count = findings.count if isinstance(findings.count, int) else None
    report.add(f"{name} count", *_count(findings), count=count, namespace=findings.namespace)
    report.add(f"{name} streaming", *_streaming(findings), supported=findings.streams)
    if trial := findings.watch:
        report.add(f"{name} watch", *_watch(trial), seconds=round(trial.seconds, 2))


def _severity(failure: Failure) -> Status:
    """A healthy cluster sometimes answers 429 or 410, and reflectors take that in their stride."""
    return "warning" if failure.is_routine or failure.cause is Cause.THROTTLED else "problem"


def _count(findings: Findings) -> tuple[Status, str]:
    count, where = findings.count, place(findings.namespace)
    if isinstance(count, Failure):
        return _severity(count), f"Cannot list in {where} ({count.message}), so no watch was tried."
    if count is None:
        return "note", f"The server does not say how many there are in {where}."
    if not findings.is_large:
        return "ok", f"{count:,} in {where}."
    remedy = (
        "Give the Hub a namespace of its own, or each user one"
        if findings.namespace
        else 'If the Hub needs few of them, use watch_scope "namespace"'
    )
    return "warning", (
        f"{count:,} in {where}, above large_cluster_threshold "
        f"({findings.kind['large_cluster_threshold']:,}). Each list makes the API server scan them "
        f"all. {remedy}."
    )


def _streaming(findings: Findings) -> tuple[Status, str]:
    failure, kind = findings.stream_failure, findings.kind
    if failure is None:
        return "ok", "Streaming lists work."
    if findings.streams is None:
        return "warning", f"Cannot tell whether streaming lists work ({failure.message})."
    # The server's own words for this are long, and sound alarming.
    cause = f"HTTP {failure.code}" if failure.code else "no end marker"
    return (
        "warning" if kind["list_strategy"] == "stream" else "note",
        f"No streaming lists here ({cause}). Plain lists work in their place.",
    )


def _watch(trial: WatchTrial) -> tuple[Status, str]:
    failure, seconds = trial.failure, trial.seconds
    if failure and not trial.opened:
        return _severity(failure), f"A watch did not open ({failure.message})."
    if failure and failure.cause is Cause.TIMEOUT:
        return "problem", (
            f"A {trial.lifetime} s watch had not ended after {seconds:.1f} s. Look for a proxy "
            "that holds back answers, or a load balancer that drops idle connections."
        )
    if failure and failure.cause is not Cause.CONNECTION:
        return _severity(failure), f"A watch opened, then failed ({failure.message})."
    if seconds < SETTLE_SECONDS:
        return "problem", "A watch closed at once. Look for a gateway that does not pass watches."
    if failure or seconds < trial.lifetime:
        return "warning", (
            f"A {trial.lifetime} s watch was cut after {seconds:.1f} s, perhaps by a gateway. The "
            "plugin resumes such watches without a list."
        )
    return "ok", f"A {trial.lifetime} s watch opened, and ended after {seconds:.1f} s."
