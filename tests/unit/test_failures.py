import pytest

from kubespawner_reflector.watch.failures import FailureType as T
from kubespawner_reflector.watch.failures import classify

from .samples import encode

FORBIDDEN = 'pods "jupyter-ada" is forbidden: '


@pytest.mark.parametrize(
    ("code", "status", "expected"),
    [
        (503, {}, T.UNAVAILABLE),
        (429, {}, T.THROTTLED),
        (500, {"message": "etcdserver: request timed out"}, T.INTERNAL),
        (404, {}, T.REJECTED),
        (404, {"reason": "NotFound", "details": {"name": "ns"}}, T.REJECTED),
        (422, {"message": "spec.containers[0].image: Required value"}, T.REJECTED),
        (401, {}, T.UNAUTHORIZED),
        (403, {"message": f"{FORBIDDEN}exceeded quota: physics, requested: 1"}, T.OVER_QUOTA),
        (403, {"message": f"{FORBIDDEN}failed quota: physics: must specify cpu"}, T.DENIED),
        (403, {"message": f"{FORBIDDEN}insufficient quota to match these scopes"}, T.OVER_QUOTA),
        (403, {"message": f"{FORBIDDEN}insufficient quota to consume: pods"}, T.OVER_QUOTA),
        (403, {"message": f"{FORBIDDEN}status unknown for quota: physics"}, T.NOT_YET),
        (403, {"message": 'admission webhook "a.org" denied the request: no'}, T.DENIED),
        (500, {"message": 'admission webhook "a.org" denied the request: no'}, T.DENIED),
        (500, {"message": 'failed calling webhook "a.org": refused'}, T.WEBHOOK_DOWN),
        (409, {"message": 'admission webhook "a.org" denied the request: no'}, T.DENIED),
        (429, {"message": 'admission webhook "a.org" denied the request: no'}, T.DENIED),
        (401, {"message": "ValidatingAdmissionPolicy 'a' denied request"}, T.DENIED),
        (403, {"message": f'{FORBIDDEN}violates PodSecurity "restricted"'}, T.DENIED),
        (403, {"message": f"{FORBIDDEN}error looking up service account a/b"}, T.NOT_YET),
        (409, {"reason": "Conflict", "message": "on resourcequotas: modified"}, T.NOT_YET),
        # A user's name is in their pod's, and so in the message.
        (403, {"message": 'pods "jupyter-quota" is forbidden: cannot delete'}, T.FORBIDDEN),
        (500, {"message": "key /pods/ns/jupyter-webhook: no leader"}, T.INTERNAL),
    ],
)
def test_what_a_failed_request_means(code, status, expected):
    assert classify(code, encode(status)).type is expected


@pytest.mark.parametrize(
    ("code", "status", "may_be_outage"),
    [
        (503, {}, True),
        (429, {}, True),
        (404, {}, True),  # a gateway's
        (404, {"reason": "NotFound", "details": {"name": "ns"}}, False),
        (404, {"message": 'admission webhook "a.org" denied the request: no'}, False),
        (500, {"message": 'failed calling webhook "a.org": refused'}, False),
        (403, {}, False),
    ],
)
def test_which_failures_may_be_an_outage(code, status, may_be_outage):
    assert classify(code, encode(status)).may_be_outage is may_be_outage
