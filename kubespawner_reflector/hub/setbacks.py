"""What a failed request means. Its status code alone often misleads."""

from __future__ import annotations

import enum

from ..watch import Cause, Failure


class Setback(enum.Enum):
    NO_ANSWER = enum.auto()  # an outage, or a slow webhook, or a server that asks us to wait
    SERVER_ERROR = enum.auto()  # an outage, or something about this one request
    NOT_YET = enum.auto()  # a controller has yet to catch up
    WEBHOOK_DOWN = enum.auto()
    NO_RIGHTS = enum.auto()
    QUOTA = enum.auto()
    REFUSED = enum.auto()  # by a policy, or because the request is wrong

    @property
    def may_be_outage(self) -> bool:
        return self in (Setback.NO_ANSWER, Setback.SERVER_ERROR)


# Only the message tells these apart. A webhook or a policy chooses its own status, one that is
# down gives 500, and a quota gives the same 403 as a missing right.
_SIGNS = {
    "failed calling webhook": Setback.WEBHOOK_DOWN,
    "admission webhook": Setback.REFUSED,
    "ValidatingAdmissionPolicy": Setback.REFUSED,
    "violates PodSecurity": Setback.REFUSED,
    "exceeded quota: ": Setback.QUOTA,
    "insufficient quota to": Setback.QUOTA,
    "status unknown for quota": Setback.NOT_YET,
    "failed quota: ": Setback.REFUSED,  # "must specify limits.cpu"
    "error looking up service account": Setback.NOT_YET,
}


def setback_of(failure: Failure) -> Setback:
    for sign, setback in _SIGNS.items():
        if sign in failure.message:
            return setback
    if failure.cause in (Cause.UNAUTHORIZED, Cause.FORBIDDEN):
        return Setback.NO_RIGHTS
    if failure.code == 409:  # a quota has lost a race to update its own status
        return Setback.NOT_YET
    if failure.cause in (Cause.TIMEOUT, Cause.THROTTLED):
        return Setback.NO_ANSWER
    # The API server's own 404 names what is missing, and a gateway's does not.
    is_from_gateway = failure.code == 404 and failure.missing_name is None
    return (
        Setback.REFUSED if failure.needs_operator and not is_from_gateway else Setback.SERVER_ERROR
    )


def is_outage(failure: Failure | None) -> bool:
    """Of a list or a watch, which no webhook sees."""
    return failure is not None and not failure.is_routine and setback_of(failure).may_be_outage
