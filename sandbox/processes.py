"""Child processes, scratch folders and ports, none of which outlives this process."""

import errno
import fcntl
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from .binaries import cache_dir
from .service import Service, wait_for

LOOPBACK = "127.0.0.1"

# Not the global generator: workers that seed it alike would pick the same ports.
_random = random.SystemRandom()
_ports_given: set[int] = set()


def free_port() -> int:
    """Pick a port below the ephemeral range, where no client takes it during a restart."""
    while True:
        port = _random.randrange(12000, 32000)
        if port not in _ports_given and _claim(port) and can_bind(LOOPBACK, port):
            _ports_given.add(port)
            return port


def _claim(port: int) -> bool:
    """Keep other sandboxes off a port until we exit, also while nothing of ours listens there."""
    try:
        fcntl.lockf(_claims(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
    except (BlockingIOError, PermissionError):
        return False
    return True


@cache
def _claims() -> int:
    """A file in which each port has a byte to lock."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    return os.open(cache_dir() / "ports.lock", os.O_CREAT | os.O_WRONLY, 0o600)


def can_bind(ip: str, port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((ip, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
    return True


@contextmanager
def _if_we_die(script: str, argument: str) -> Iterator[None]:
    """Have a shell run `script` if this process ends inside the block, even by SIGKILL."""
    guard = subprocess.Popen(
        ["/bin/sh", "-c", f"read _; {script}", "sandbox-guard", argument],
        stdin=subprocess.PIPE,  # Only our death closes it.
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        guard.kill()
        guard.communicate()


@contextmanager
def scratch_dir(name: str) -> Iterator[Path]:
    path = tempfile.mkdtemp(prefix=f"sandbox-{name}-")
    # The pause lets the processes that write there die first.
    with _if_we_die('sleep 1; rm -rf -- "$1"', path):
        try:
            yield Path(path)
        finally:
            shutil.rmtree(path, ignore_errors=True)


def clean_env() -> dict[str, str]:
    """An environment with none of the user's credentials, cluster settings or HTTP proxies."""
    keep = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH", "TMPDIR", "TZ")
    return {name: os.environ[name] for name in keep if name in os.environ}


class Process(Service):
    """A child in a process group of its own, with its output appended to `log_file`."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log_file: Path,
        env: Mapping[str, str] | None = None,
        grace: float = 5,
    ) -> None:
        self._name = name
        self._command = command
        self._log_file = log_file
        self._env = {**clean_env(), **(env or {})}
        self._grace = grace

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def running(self) -> bool:
        return self._cleanup is not None and self.exit_code is None

    def log(self) -> str:
        """The output since the latest start."""
        return self._log_file.read_bytes()[self._log_offset :].decode(errors="replace")

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Wait for `ready`. If the process exits or takes too long, raise with its log's tail."""
        with suppress(TimeoutError):
            wait_for(lambda: not self.running or ready(), self._name, timeout)
            if self.running:
                return
        problem = f"took over {timeout:g} s" if self.running else f"exited with {self.exit_code}"
        tail = "\n".join(self.log().splitlines()[-30:])
        raise RuntimeError(f"{self._name} did not start: it {problem}. Its log ends:\n{tail}")

    def kill(self) -> None:
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        self.stop()

    def _start(self, cleanup: ExitStack) -> None:
        with self._log_file.open("ab") as log:
            self._log_offset = log.tell()
            self._child = subprocess.Popen(
                self._command,
                cwd=self._log_file.parent,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop things in order.
            )
        cleanup.enter_context(_if_we_die('kill -s KILL -- "-$1"', str(self.pid)))
        cleanup.callback(self._terminate)

    def _terminate(self) -> None:
        try:
            self._child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(self._grace)
        finally:
            if self.exit_code is None:
                os.killpg(self.pid, signal.SIGKILL)
                self._child.wait()
