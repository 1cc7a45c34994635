import pytest

from kubespawner_reflector.hub.setbacks import Setback, setback_of
from kubespawner_reflector.watch.failures import classify

from .samples import encode

FORBIDDEN = 'pods "jupyter-ada" is forbidden: '


@pytest.mark.parametrize(
    ("code", "status", "expected"),
    [
        (503, {}, Setback.SERVER_ERROR),
        (429, {}, Setback.NO_ANSWER),
        (500, {"message": "etcdserver: request timed out"}, Setback.SERVER_ERROR),
        (404, {}, Setback.SERVER_ERROR),
        (404, {"reason": "NotFound", "details": {"name": "ns"}}, Setback.REFUSED),
        (422, {"message": "spec.containers[0].image: Required value"}, Setback.REFUSED),
        (401, {}, Setback.NO_RIGHTS),
        (403, {"message": f"{FORBIDDEN}exceeded quota: physics, requested: 1"}, Setback.QUOTA),
        (403, {"message": f"{FORBIDDEN}failed quota: physics: must specify cpu"}, Setback.REFUSED),
        (403, {"message": f"{FORBIDDEN}insufficient quota to match these scopes"}, Setback.QUOTA),
        (403, {"message": f"{FORBIDDEN}insufficient quota to consume: pods"}, Setback.QUOTA),
        (403, {"message": f"{FORBIDDEN}status unknown for quota: physics"}, Setback.NOT_YET),
        (403, {"message": 'admission webhook "a.org" denied the request: no'}, Setback.REFUSED),
        (500, {"message": 'admission webhook "a.org" denied the request: no'}, Setback.REFUSED),
        (500, {"message": 'failed calling webhook "a.org": refused'}, Setback.WEBHOOK_DOWN),
        (409, {"message": 'admission webhook "a.org" denied the request: no'}, Setback.REFUSED),
        (429, {"message": 'admission webhook "a.org" denied the request: no'}, Setback.REFUSED),
        (401, {"message": "ValidatingAdmissionPolicy 'a' denied request"}, Setback.REFUSED),
        (403, {"message": f'{FORBIDDEN}violates PodSecurity "restricted"'}, Setback.REFUSED),
        (403, {"message": f"{FORBIDDEN}error looking up service account a/b"}, Setback.NOT_YET),
        (409, {"reason": "Conflict", "message": "on resourcequotas: modified"}, Setback.NOT_YET),
        # A user's name is in their pod's, and so in the message.
        (403, {"message": 'pods "jupyter-quota" is forbidden: cannot delete'}, Setback.NO_RIGHTS),
        (500, {"message": "key /pods/ns/jupyter-webhook: no leader"}, Setback.SERVER_ERROR),
    ],
)
def test_what_a_failed_request_means(code, status, expected):
    assert setback_of(classify(code, encode(status))) is expected
