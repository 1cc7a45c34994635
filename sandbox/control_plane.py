"""A real etcd and a real kube-apiserver on loopback."""

import json
import secrets
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .binaries import DEFAULT_KUBERNETES, program
from .client import ApiError, Client
from .processes import LOOPBACK, Process, clean_env, free_port, scratch_dir
from .replica import Replica
from .service import Service

# 100,000 pods of 9 kB, with their history and events, would overflow the default of 2 GiB.
ETCD_QUOTA_BYTES = 8 * 1024**3


class ControlPlane(Service):
    """`data_dir` keeps etcd's data between runs. `apiserver_flags` override the defaults."""

    def __init__(
        self,
        kubernetes: str = DEFAULT_KUBERNETES,
        data_dir: str | Path | None = None,
        apiserver_flags: Sequence[str] = (),
    ) -> None:
        self.kubernetes = kubernetes
        self.token = secrets.token_hex(16)
        self._kept_data_dir = Path(data_dir).absolute() if data_dir else None
        self._apiserver_flags = apiserver_flags
        self._port = free_port()
        self.url = f"https://{LOOPBACK}:{self._port}"
        self._etcd_port = free_port()
        self._etcd_url = f"http://{LOOPBACK}:{self._etcd_port}"
        peer_url = f"http://{LOOPBACK}:{free_port()}"
        self._listen_peer_flag = f"--listen-peer-urls={peer_url}"
        self._member_flags = [
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        ]

    @property
    def etcd_pid(self) -> int:
        return self._etcd.pid

    @property
    def apiserver_pid(self) -> int:
        return self._apiserver.pid

    def stop_apiserver(self, kill: bool = False) -> None:
        """Stop the API server with SIGTERM, which ends watches cleanly, or with SIGKILL."""
        if kill:
            self._apiserver.kill()
        else:
            self._apiserver.stop()

    def start_apiserver(self) -> None:
        self._apiserver.start().wait_until(self._apiserver_is_ready, timeout=300)

    def restart_apiserver(self, kill: bool = False) -> None:
        self.stop_apiserver(kill)
        self.start_apiserver()

    def compact(self) -> None:
        """Discard etcd's history, as the API server does every five minutes."""
        (member,) = json.loads(self._etcdctl("endpoint", "status", "--write-out=json"))
        try:
            self._etcdctl("compaction", "--physical", str(member["Status"]["header"]["revision"]))
        except RuntimeError as error:
            if "has been compacted" not in str(error):
                raise

    def snapshot(self) -> Path:
        """Back up etcd, to a file that lasts until `stop`."""
        path = self._dir / f"snapshot-{secrets.token_hex(4)}.db"
        self._etcdctl("snapshot", "save", str(path))
        return path

    def restore(self, path: str | Path) -> None:
        """Restore a backup, which takes resourceVersions back in time."""
        restored = self._dir / "restored"
        self._etcdctl(
            "snapshot", "restore", str(path), f"--data-dir={restored}", *self._member_flags
        )
        self._apiserver.kill()
        self._etcd.stop()
        shutil.rmtree(self._data_dir / "member")
        shutil.move(restored / "member", self._data_dir / "member")
        restored.rmdir()
        self._start_etcd()
        self.start_apiserver()

    def replica(self) -> Replica:
        """A second API server, not yet started."""
        return Replica(self._apiserver_command, self._etcd_port, self.client, self._dir)

    def metrics(self) -> str:
        return self.client.text("/metrics")

    def _start(self, cleanup: ExitStack) -> None:
        self._dir = cleanup.enter_context(scratch_dir("control-plane"))
        self._data_dir = self._kept_data_dir or self._dir / "etcd"
        self._data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The API server writes this certificate, with its own CA appended, when it first starts.
        self.ca_file = str(self._dir / "apiserver.crt")
        self.client = cleanup.enter_context(Client(self.url, self.token, self.ca_file))
        self._write_credentials()

        self._etcd = Process("etcd", self._etcd_command(), self._dir / "etcd.log", grace=30)
        cleanup.callback(self._etcd.stop)
        self._start_etcd()

        log_file = self._dir / "apiserver.log"
        command = self._apiserver_command(self._port, self._etcd_url)
        self._apiserver = Process("kube-apiserver", command, log_file)
        cleanup.callback(self._apiserver.kill)  # It has no state to save.
        self.start_apiserver()

    def _write_credentials(self) -> None:
        (self._dir / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self._dir / "service-account.key").write_bytes(key)

    def _etcd_command(self) -> list[str | Path]:
        return [
            program("etcd"),
            f"--data-dir={self._data_dir}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            self._listen_peer_flag,
            *self._member_flags,
            f"--quota-backend-bytes={ETCD_QUOTA_BYTES}",
            "--unsafe-no-fsync",
            # A lone member still waits out an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=200",
        ]

    def _apiserver_command(self, port: int, etcd_url: str) -> list[str | Path]:
        return [
            program("kube-apiserver", self.kubernetes),
            f"--etcd-servers={etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--cert-dir={self._dir}",
            f"--token-auth-file={self._dir}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self._dir}/service-account.key",
            f"--service-account-signing-key-file={self._dir}/service-account.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            # The reconciler refuses a loopback address.
            "--endpoint-reconciler-type=none",
            # No controller creates default accounts, or lifts the finalizers of volume claims.
            "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection",
            # Otherwise open watches hold up a shutdown for a minute.
            "--shutdown-watch-termination-grace-period=1s",
            *self._apiserver_flags,
        ]

    def _start_etcd(self) -> None:
        with Client(self._etcd_url, timeout=2) as etcd:
            self._etcd.start().wait_until(lambda: _answers(etcd, "/health"))

    def _apiserver_is_ready(self) -> bool:
        return all(_answers(self.client, p) for p in ("/readyz", "/api/v1/namespaces/default"))

    def _etcdctl(self, *arguments: str) -> str:
        result = subprocess.run(
            [
                program("etcdctl"),
                f"--endpoints={self._etcd_url}",
                "--command-timeout=5m",
                *arguments,
            ],
            env=clean_env(),
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise RuntimeError(f"etcdctl {' '.join(arguments)} failed:\n{result.stderr}")
        return result.stdout


def _answers(client: Client, path: str) -> bool:
    try:
        client.text(path)
    except (ApiError, OSError):
        return False
    return True
