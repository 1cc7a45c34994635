"""Read and write kubeconfig files, always at a path that the caller names."""

import base64
import ssl
import tempfile
from pathlib import Path
from typing import Any

import yaml


def write_kubeconfig(
    path: str | Path, url: str, token: str, ca_file: str | Path | None = None
) -> Path:
    cluster = {"server": url}
    if ca_file:
        cluster["certificate-authority"] = str(Path(ca_file).absolute())
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
    }
    path = Path(path)
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(config))
    return path


def read_kubeconfig(path: str | Path) -> tuple[str, str | None, ssl.SSLContext]:
    """Return the URL, token and TLS settings of the file's current context."""
    config = yaml.safe_load(Path(path).read_text())

    def entry(kind: str, name: str) -> dict[str, Any]:
        return {item["name"]: item[kind] for item in config[f"{kind}s"]}[name]

    def pem(section: dict[str, Any], key: str) -> str | None:
        if data := section.get(f"{key}-data"):
            return base64.b64decode(data).decode()
        return (Path(path).parent / section[key]).read_text() if key in section else None

    context = entry("context", config["current-context"])
    cluster, user = entry("cluster", context["cluster"]), entry("user", context["user"])
    tls = ssl.create_default_context(cadata=pem(cluster, "certificate-authority"))
    if certificate := pem(user, "client-certificate"):
        # The ssl module reads client certificates only from files.
        with tempfile.NamedTemporaryFile("w") as chain:
            print(certificate, pem(user, "client-key"), sep="\n", file=chain, flush=True)
            tls.load_cert_chain(chain.name)
    return cluster["server"], user.get("token"), tls
