"""What a failed request means for a spawn or a stop."""

from __future__ import annotations

import enum

from ..watch import Cause, Failure


class Setback(enum.Enum):
    OUTAGE = enum.auto()
    WEBHOOK_DOWN = enum.auto()
    NO_RIGHTS = enum.auto()
    QUOTA = enum.auto()
    REFUSED = enum.auto()  # by a webhook, or because the request is wrong


def setback_of(failure: Failure) -> Setback:
    # Only the message tells these apart: a webhook chooses its own status, one that is down gives
    # 500, and a quota gives the same 403 as a missing right.
    if "failed calling webhook" in failure.message:
        return Setback.WEBHOOK_DOWN
    if "admission webhook" in failure.message:
        return Setback.REFUSED
    is_about_quota = " quota: " in failure.message or "insufficient quota" in failure.message
    if failure.cause is Cause.FORBIDDEN and is_about_quota:
        return Setback.QUOTA
    if failure.cause in (Cause.UNAUTHORIZED, Cause.FORBIDDEN):
        return Setback.NO_RIGHTS
    # The API server's own 404 names what is missing, and a gateway's does not.
    is_from_gateway = failure.code == 404 and failure.missing_name is None
    return Setback.REFUSED if failure.needs_operator and not is_from_gateway else Setback.OUTAGE


def is_outage(failure: Failure) -> bool:
    return setback_of(failure) is Setback.OUTAGE
