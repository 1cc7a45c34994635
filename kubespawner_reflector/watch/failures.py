"""What went wrong with a request, as a value."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import msgspec

# A wrong Retry-After must not freeze the cache for hours.
LONGEST_RETRY_AFTER = 300.0


class FailureType(enum.Enum):
    EXPIRED = enum.auto()  # the server no longer has that version, or that page
    TOO_LARGE = enum.auto()  # the server has not reached that version
    THROTTLED = enum.auto()
    UNAUTHORIZED = enum.auto()
    FORBIDDEN = enum.auto()
    REJECTED = enum.auto()  # the request itself is wrong, such as an unknown field selector
    INTERNAL = enum.auto()
    UNAVAILABLE = enum.auto()
    CONNECTION = enum.auto()
    TIMEOUT = enum.auto()
    MALFORMED = enum.auto()  # the answer is not what was asked for
    NO_DESCRIPTORS = enum.auto()
    UNTRUSTED = enum.auto()  # the server's certificate
    # Only a write meets these.
    DENIED = enum.auto()  # by a policy or a webhook
    OVER_QUOTA = enum.auto()
    NOT_YET = enum.auto()  # a controller has yet to catch up
    WEBHOOK_DOWN = enum.auto()


_LOOK_LIKE_AN_OUTAGE = (
    FailureType.THROTTLED,
    FailureType.INTERNAL,
    FailureType.UNAVAILABLE,
    FailureType.CONNECTION,
    FailureType.TIMEOUT,
    FailureType.MALFORMED,
    FailureType.NO_DESCRIPTORS,
)


@dataclass(frozen=True)
class Failure:
    type: FailureType
    message: str
    code: int | None = None
    retry_after: float = 0.0
    #: The object that the API server itself says does not exist. A gateway's 404 names none.
    missing_name: str | None = None
    #: Whether the server had accepted the request before this happened.
    in_body: bool = False

    @property
    def needs_operator(self) -> bool:
        """Is it unlikely that waiting will help?"""
        return self.type in (FailureType.UNAUTHORIZED, FailureType.FORBIDDEN, FailureType.REJECTED)

    @property
    def may_be_outage(self) -> bool:
        # The API server's own 404 names what is missing, and a gateway's does not.
        is_404 = self.type is FailureType.REJECTED and self.code == 404
        return self.type in _LOOK_LIKE_AN_OUTAGE or (is_404 and self.missing_name is None)

    @property
    def is_routine(self) -> bool:
        """Does a healthy cluster answer like this?"""
        return self.type in (FailureType.EXPIRED, FailureType.TOO_LARGE)

    @property
    def is_cut_in_body(self) -> bool:
        return self.in_body and self.type is FailureType.CONNECTION

    @property
    def blames_request(self) -> bool:
        """Might another form of the request work? Not after an outage, a 429 or a missing right."""
        is_refusal = self.in_body or self.type in (FailureType.REJECTED, FailureType.INTERNAL)
        return is_refusal and not self.is_routine and self.type is not FailureType.THROTTLED

    @property
    def status(self) -> str:
        """A metric label."""
        return str(self.code) if self.code else self.type.name.lower()


NO_ANSWER = Failure(FailureType.TIMEOUT, "no answer in time")


class RequestFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def malformed(what: str) -> RequestFailed:
    """`what` must not quote the answer, which may be a pod with tokens in its env."""
    return RequestFailed(Failure(FailureType.MALFORMED, f"unreadable answer: {what}", in_body=True))


def printable(text: str, limit: int = 400) -> str:
    """Make text from the cluster into one bounded line that cannot forge log entries."""
    line = text[:limit]
    if not line.isprintable():
        line = "".join(char if char.isprintable() else " " for char in line)
    return line + "..." if len(text) > limit else line


class _StatusCause(msgspec.Struct):
    reason: str = ""


class _StatusDetails(msgspec.Struct, rename="camel"):
    name: str | None = None
    causes: list[_StatusCause] | None = None
    retry_after_seconds: float = 0.0


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _StatusDetails | None = None


_TYPE_BY_CODE = {
    401: FailureType.UNAUTHORIZED,
    403: FailureType.FORBIDDEN,
    408: FailureType.UNAVAILABLE,
    409: FailureType.NOT_YET,  # a quota has lost a race to update its own status
    410: FailureType.EXPIRED,
    429: FailureType.THROTTLED,
    500: FailureType.INTERNAL,
    501: FailureType.REJECTED,
}


# Only the message tells these apart. A webhook or a policy chooses its own status, one that is
# down gives 500, and a quota gives the same 403 as a missing right.
_TYPE_BY_WORDS = {
    "failed calling webhook": FailureType.WEBHOOK_DOWN,
    "admission webhook": FailureType.DENIED,
    "ValidatingAdmissionPolicy": FailureType.DENIED,
    "violates PodSecurity": FailureType.DENIED,
    "exceeded quota: ": FailureType.OVER_QUOTA,
    "insufficient quota to": FailureType.OVER_QUOTA,
    "status unknown for quota": FailureType.NOT_YET,
    "failed quota: ": FailureType.DENIED,  # "must specify limits.cpu"
    "error looking up service account": FailureType.NOT_YET,
}


def _type_of(code: int, message: str, details: _StatusDetails) -> FailureType:
    if any(cause.reason == "ResourceVersionTooLarge" for cause in details.causes or ()):
        return FailureType.TOO_LARGE
    for words, named in _TYPE_BY_WORDS.items():
        if words in message:
            return named
    otherwise = FailureType.REJECTED if 400 <= code < 500 else FailureType.UNAVAILABLE
    return _TYPE_BY_CODE.get(code, otherwise)


def classify(code: int | None, body: bytes, retry_after: float = 0.0) -> Failure:
    """Read an HTTP error, or with no `code` the object of an ERROR frame.

    The body may be anything: Priority and Fairness sends plain text and gateways send HTML.
    Only a Status is quoted, because an error page may echo the request's credentials.
    """
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, ValueError, RecursionError):
        status = _Status()
    details = status.details or _StatusDetails()
    in_body = code is None
    if code is None:
        code = status.code if 400 <= status.code < 600 else 500

    return Failure(
        _type_of(code, status.message, details),
        f"HTTP {code}: {printable(status.message)}" if status.message else f"HTTP {code}",
        code=code,
        retry_after=min(max(0.0, retry_after, details.retry_after_seconds), LONGEST_RETRY_AFTER),
        missing_name=details.name if code == 404 and status.reason == "NotFound" else None,
        in_body=in_body,
    )
