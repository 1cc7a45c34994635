"""A cached etcd folder full of running pods and their events.

The API server writes one pod of each profile. The rest are copies of the bytes that it stored,
with each server's own names, tokens, addresses and times. That is many times faster than five API
writes for each pod, and the copied events have no lease, so they outlive `--event-ttl`.
"""

import hashlib
import subprocess
import tempfile
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sandbox.binaries import DEFAULT_KUBERNETES, cache_dir, program
from sandbox.client import Client
from sandbox.control_plane import ControlPlane

from . import manifests, population
from .population import Server
from .report import progress

ETCD_OPERATIONS_PER_TRANSACTION = 128
OLDEST_POD_SECONDS = 8 * 3600


def etcd_version() -> str:
    return subprocess.check_output([program("etcd"), "--version"], text=True).split()[2]


def seeded_folder(pods: int, namespaces: int) -> Path:
    """Copy it before use: etcd writes to the folder that it runs on."""
    sources = (
        Path(file).read_bytes() for file in (__file__, manifests.__file__, population.__file__)
    )
    recipe = hashlib.sha256(b"".join(sources)).hexdigest()[:8]
    name = f"{pods}-{namespaces}-{DEFAULT_KUBERNETES}-{etcd_version()}-{recipe}"
    folder = cache_dir() / "seeds" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as partial:
            with ControlPlane(data_dir=Path(partial, "etcd")) as plane:
                _fill(plane, [Server(index, namespaces) for index in range(pods)])
            Path(partial, "etcd").rename(folder)
    return folder


@dataclass(frozen=True)
class Original:
    """One server's pod and events, as etcd holds them."""

    server: Server
    records: list[tuple[bytes, bytes]]
    uids: list[str]
    written_during: range

    def copy_for(self, server: Server) -> Iterator[tuple[bytes, bytes]]:
        # Protobuf stores lengths, so each replacement must be as long as what it replaces.
        old = [*manifests.unique_texts(self.server), *self.uids]
        new = [
            *manifests.unique_texts(server),
            *(server.uid(str(n)) for n in range(len(self.uids))),
        ]
        swaps = [(a.encode(), b.encode()) for a, b in zip(old, new, strict=True)]
        age = 60 + int(server.digest("age", 8), 16) % OLDEST_POD_SECONDS
        swaps += [(_timestamp(second), _timestamp(second - age)) for second in self.written_during]
        for key, value in self.records:
            for before, after in swaps:
                key, value = key.replace(before, after), value.replace(before, after)
            yield key, value


def _timestamp(second: int) -> bytes:
    """As a protobuf varint, which has five bytes for any date near ours."""
    return bytes((second >> 7 * n) & 0x7F | (0x80 if n < 4 else 0) for n in range(5))


def _fill(plane: ControlPlane, servers: list[Server]) -> None:
    progress(f"seeding {len(servers):,} pods, for this and later runs")
    for namespace in sorted({server.namespace for server in servers}):
        plane.client.create_namespace(namespace)
    with Client(plane._etcd_url) as etcd:
        originals = [_create(plane.client, etcd, s) for s in servers[: len(manifests.PROFILES)]]
        plane.stop_apiserver(kill=True)

        def records() -> Iterator[tuple[bytes, bytes]]:
            for index, server in enumerate(servers):  # The first copies overwrite the originals.
                if index and index % 10_000 == 0:
                    progress(f"seeded {index:,}")
                yield from originals[index % len(originals)].copy_for(server)

        remaining = records()
        while batch := list(islice(remaining, ETCD_OPERATIONS_PER_TRANSACTION)):
            puts = [{"request_put": {"key": _text(k), "value": _text(v)}} for k, v in batch]
            etcd.post("/v3/kv/txn", {"success": puts})


def _create(api: Client, etcd: Client, server: Server) -> Original:
    began = int(time.time())
    scope = f"/api/v1/namespaces/{server.namespace}"
    pod = api.post(f"{scope}/pods", manifests.pod(server), fieldManager="OpenAPI-Generator")
    status = {"status": manifests.status(server)}
    api.patch(f"{server.pod_path}/status", status, fieldManager="kubelet")
    events = manifests.events(server, pod)
    created = [pod, *(api.post(f"{scope}/events", e, fieldManager="kubelet") for e in events)]

    records = []
    for obj in created:
        key = f"/registry/{obj['kind'].lower()}s/{server.namespace}/{obj['metadata']['name']}"
        (stored,) = etcd.post("/v3/kv/range", {"key": _text(key.encode())})["kvs"]
        records.append((key.encode(), b64decode(stored["value"])))
    uids = [obj["metadata"]["uid"] for obj in created]
    return Original(server, records, uids, range(began, int(time.time()) + 1))


def _text(data: bytes) -> str:
    return b64encode(data).decode()
