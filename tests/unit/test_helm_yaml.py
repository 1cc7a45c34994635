"""What Helm reads, we read, and to the same values."""

import json

import pytest

from kubespawner_reflector import ConfigError
from kubespawner_reflector.cli.helm_yaml import read_documents
from kubespawner_reflector.cli.values import merge

from .charts import make_hub_chart, rendered_values

READ = {
    "a trailing tab": "a: b\t",
    "a tab after a colon": "a:\tb",
    "a reused anchor": "[&x 1, *x, &x {b: &x 2}, *x]",
    "lone signs": "[=, <<, -, +, ., _1, 1e]",
    "unknown tags": "[!vault x, !vault 12, !vault {b: 1}, !vault [1], ! 1, !!python/object x]",
    "known tags": "[!!str 1, !!int '1', !!float 1.5, !!bool 'yes', !!set {a}]",
    "dates": "[2026-02-30, 2026-02-03, 2026-02-03T04:05:06Z, !!timestamp 2026-01-01]",
    "booleans": "[n, N, y, Y, yes, No, oN, ON, off, tRue, TRUE, 'n']",
    "nulls": "{a: ~, b: Null, c: nULL, d: , e: '', f: [], g: {}}",
    "integers": "[0, -0, +1, 017, 0o17, 08, 0x1F, -0x1, 0b11, 1_000, 1_, '1', 1:30, ١٢]",
    "floats": "[1e3, 1.0, 1., .5, -1.5E-2, 0.1_0, 1.2.3, 5m]",
    "keys": "{on: 1, 2: 3, 1.5: a, 'off': 2}",
    "a repeated key": "a: {b: 1}\n  a: {c: 1}",
    "merges": "[{b: 1, <<: {b: 2, c: 3}}, {<<: {b: 2}, b: 1}, {<<: [{b: 2}, {b: 3, c: 1}]}]",
    "blocks": "a: |\n    1\n  b: >-\n    yes\n  c: one\n    two",
    "documents": "{a: [1], b: {c: 1}}\n---\n# empty\n---\ncustom: {a: [2], b: {d: 1}}\n...",
}
REFUSED = {
    "a tab to indent": "a:\n\tb: 1",
    "an unknown alias": "*x",
    "an alias to itself": "&x [*x]",
    "an alias to another document": "&x 1\n---\ncustom: *x",
    "a template": "a: {{ b }}",
    "a merge of no mapping": "{<<: 1}",
    "an open quote": "'a",
}


@pytest.fixture
def both(tmp_path):
    """Returns Helm's reading of some values, and a function for ours."""

    def read(content):
        (file := tmp_path / "values.yaml").write_bytes(content)
        helms = rendered_values(make_hub_chart(tmp_path / "chart"), file)
        return helms, lambda: merge(*read_documents(file))

    return read


@pytest.mark.parametrize("name", READ)
def test_values_that_helm_reads(both, name):
    helms, ours = both(f"custom:\n  {READ[name]}\n".encode())
    assert json.dumps(ours(), sort_keys=True) == json.dumps(helms, sort_keys=True)  # 1 is not true.


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_as_windows_saves_them(both, encoding):
    helms, ours = both("# café\r\ncustom:\r\n  a: |\r\n    é\r\n".encode(encoding))
    assert ours() == {"custom": {"a": "é\n"}}
    assert helms == ours() or encoding == "utf-16"  # Which Helm 4 refuses.


@pytest.mark.parametrize("name", REFUSED)
def test_values_that_helm_refuses(both, name):
    helms, ours = both(f"custom:\n  {REFUSED[name]}\n".encode())
    assert helms is None
    with pytest.raises(ConfigError, match=r"is not valid YAML \(line \d\)"):
        ours()
