"""No value of a pod's env survives `safe_text`, however a message quotes it."""

import json
import random
import string
from urllib.parse import quote

import pytest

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
        safe = safe_text(text, pod_with(kind, COURSE=value))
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
    assert (
        safe_text("a " + "0123456789ABCDEF", pod_with(A="0123456789ABCDEF"), 14) == "a [hidden]..."
    )
