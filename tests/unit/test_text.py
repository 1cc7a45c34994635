"""No value of a pod's env survives `safe_text`, however a message quotes it."""

import json
import random
import re
import string
from urllib.parse import quote

import pytest

from kubespawner_reflector.pods import text as text_module
from kubespawner_reflector.pods.text import STRETCH, safe_text

ALPHABET = string.ascii_letters + string.digits + "&<>\"'\\/%=+ \n\té漢"
SPELLINGS = [
    str,
    repr,
    json.dumps,
    lambda value: json.dumps(value, ensure_ascii=False),
    lambda value: json.dumps(value, ensure_ascii=False).replace("&", "\\u0026"),
    lambda value: quote(value, safe=""),
]


def pod_with(kind="containers", **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    return {
        "metadata": {"namespace": "physics", "name": "jupyter-lovelace"},
        "spec": {kind: [{"name": "a", "image": "quay.io/lab:2026", "env": variables}]},
    }


@pytest.mark.parametrize("seed", range(5))
def test_no_stretch_of_a_value_gets_through(seed):
    rng = random.Random(seed)
    for _ in range(200):
        value = "".join(rng.choices(ALPHABET, k=rng.randint(12, 90))).join("ab")
        kind = rng.choice(["containers", "initContainers", "ephemeralContainers"])
        spell = rng.choice(SPELLINGS[:4] + SPELLINGS[5:] if set(value) & {*"<>"} else SPELLINGS)
        quoted = spell(value)
        part = quoted[rng.randrange(3) :][: rng.choice([30, None])]  # as when a message is cut
        text = f"{'-' * rng.randrange(420)} Invalid value: {part}: no"
        safe = safe_text(text, pod_with(kind, COURSE=value), 400)
        assert safe.isprintable() and len(safe) <= 403
        plain = "".join(char if char.isprintable() else " " for char in part)
        stretches = {plain[start : start + STRETCH] for start in range(len(plain) - STRETCH + 1)}
        assert [stretch for stretch in stretches if stretch in safe] == [], (value, safe)


@pytest.mark.parametrize(
    ("text", "env", "safe"),
    [
        ("denied: a&b&c&d", {"A": "a&b&c&d"}, "denied: [hidden]"),
        ("denied: 1234", {"DB_PASSWORD": "1234"}, "denied: [hidden]"),
        (
            'invalid variable "FROM_SECRET=a\\x00b" here',
            {},
            'invalid variable "FROM_SECRET=[hidden] here',
        ),
        (
            "GET https://bot:abc@git.example/?token=abc&x",
            {},
            "GET https://[hidden]@git.example/?token=[hidden]&x",
        ),
        ("no: ghp_abcdefgh", {"JUPYTERHUB_GITHUB_AUTH": "ghp_abcdefgh"}, "no: [hidden]"),
        ('{"password": "abc"} Bearer abc', {}, '{"password": "[hidden]"} Bearer [hidden]'),
        (
            'AWS_ACCESS_KEY: abc, secret "a" not found',
            {},
            'AWS_ACCESS_KEY: [hidden] secret "a" not found',
        ),
        ("1 of 2 is true", {"A": "1", "B": "true"}, "1 of 2 is true"),
        ("claim-grace-hopper", {"JUPYTERHUB_USER": "grace-hopper"}, "claim-grace-hopper"),
        ("pod jupyter-lovelace", {"NB_USER": "lovelace"}, "pod jupyter-lovelace"),
        ("pulling quay.io/lab:2026", {"IMAGE": "quay.io/lab:2026"}, "pulling quay.io/lab:2026"),
        ("with 0123456789abcdef", {"JUPYTERHUB_API_TOKEN": "0123456789abcdef"}, "with [hidden]"),
    ],
)
def test_what_is_hidden_and_what_is_kept(text, env, safe):
    assert safe_text(text, pod_with(**env)) == safe


def test_a_secret_that_the_limit_cuts_is_still_known():
    secret = "0123456789ABCDEF"
    safe = safe_text(f"a {secret} {'-' * 50} {secret} b", pod_with(A=secret), 28)
    assert safe == "a [hidd ... ----- [hidden] b"


@pytest.mark.parametrize(
    "text",
    [
        'exec: "/bin/bash": stat /bin/bash: no such file or directory',
        "Permission denied: '/home/jovyan/.local'",
        'Head "http://127.0.0.1:5999/v2/nope/manifests/1": connection refused',
        "failed to fetch anonymous token: unexpected status: 401",
        'failed to fetch oauth token: Get "https://auth.example/v2"',
        "docker://quay.io:443/lab:1@sha256:abc, docker://lab:1@sha256:abc",
        "https://hub.example:8081/user/ada@example.org/",
        "failed to fetch oauth token: 403 Forbidden",
        "No module named 'jupyter_server'",
        "error: unknown flag --token --port",
    ],
)
def test_what_is_no_secret_is_kept(text):
    env = {"SHELL": "/bin/bash", "HOME": "/home/jovyan", "PATH": "/opt/conda/bin:/bin/bash"}
    env |= {"JUPYTERHUB_API_URL": "http://127.0.0.1:8081/hub/api", "MIRROR": "http://127.0.0.1:80/"}
    env |= {"NB_USER": "jovyan", "JUPYTERHUB_SINGLEUSER_APP": "jupyter_server.serverapp.ServerApp"}
    assert safe_text(text, pod_with(**env)) == text


@pytest.mark.parametrize(
    "text",
    [
        '{"token":"s3cr3t","b":1}',
        '{\\"api_key\\":\\"s3cr3t\\"}',
        "{'password': 's3cr3t'}",
        "token: s3cr3t was refused",
        "Authorization: token s3cr3t",
        '{"Authorization":"token s3cr3t"}',
        "postgres://hub:p@ss/s3cr3t@db.example/hub",
        "redis://:s3cr3t@cache.example",
        "https://s3cr3t@git.example/a.git",
        "POST https://hooks.example/services/T0/B0/Xs3cr3tX failed",
        "cannot read /keys/s3cr3t",
        "connect(user='app', password='s3cr3t')",
        "c.ServerApp.token = 's3cr3t'",
        'msg="login" api_key="s3cr3t"',
        '{"apiKey":"two words s3cr3t"}',
        "AccountName=a;AccountKey=s3cr3t;",
        "mount -o user=a,pass=s3cr3t",
        "+ mc login --db-password s3cr3t",
        'Get "https://blobs.example/a?se=2026&sig=s3cr3t&sp=r": i/o timeout',
        'Get "https://blobs.example/a?X-Amz-Signature=s3cr3t"',
        "POST https://chat.example/hooks/k3j4s3cr3t5g6f7d8 failed",
    ],
)
def test_more_ways_to_quote_a_secret(text):
    env = {"WEBHOOK": "https://hooks.example/services/T0/B0/Xs3cr3tX", "KEY_FILE": "/keys/s3cr3t"}
    env["CHAT"] = "https://chat.example/hooks/k3j4s3cr3t5g6f7d8"
    assert "s3cr3t" not in safe_text(text, pod_with(**env))


def test_a_quotation_from_deep_in_a_huge_value_is_hidden():
    value = "".join(random.Random(0).choices(string.ascii_letters, k=100_000))
    safe = safe_text(f"bad: {value[54_321:54_400]}", pod_with(BUNDLE=value))
    assert re.fullmatch(r"bad: \w{0,9}\[hidden\]\w{0,9}", safe)


def test_each_text_is_searched_once(monkeypatch):
    searches = []
    monkeypatch.setattr(text_module, "_settings_in", lambda text: searches.append(text) or ())
    for value in ("one-value", "one-value", "another-value"):
        safe_text("said only here: another-value", pod_with(A=value))
    assert len(searches) == 2
