"""A second API server on a control plane's etcd, over a link that can be paused."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .client import ApiError, Client
from .processes import LOOPBACK, Process, free_port
from .service import LoopThread, Service


class Replica(Service):
    """Get one from `ControlPlane.replica`. It shares that plane's certificate and tokens."""

    def __init__(
        self,
        command: Callable[[int, str], Sequence[str | Path]],
        etcd_port: int,
        client: Client,
        directory: Path,
    ) -> None:
        self._command = command
        self._etcd_port = etcd_port
        self._port = free_port()
        self._log_file = directory / f"apiserver-{self._port}.log"
        self.url = f"https://{LOOPBACK}:{self._port}"
        self.client = Client(self.url, client.token, client.ca_file)

    @contextmanager
    def link_paused(self) -> Iterator[None]:
        """Its watch cache stands still and its watches stay open. Whatever needs etcd hangs."""
        self._thread.run(self._set_link(is_up=False))
        try:
            yield
        finally:
            self._thread.run(self._set_link(is_up=True))

    async def _set_link(self, is_up: bool) -> None:
        (self._is_up.set if is_up else self._is_up.clear)()

    def _start(self, cleanup: ExitStack) -> None:
        self._thread = cleanup.enter_context(LoopThread("etcd-link"))
        self._is_up = asyncio.Event()
        self._is_up.set()
        link = self._thread.run(asyncio.start_server(self._relay, LOOPBACK, 0))
        cleanup.callback(link.get_loop().call_soon_threadsafe, link.close)
        cleanup.enter_context(self.client)

        command = self._command(self._port, f"http://{LOOPBACK}:{link.sockets[0].getsockname()[1]}")
        process = Process("kube-apiserver", command, self._log_file).start()
        cleanup.callback(process.kill)
        process.wait_until(self._is_ready, timeout=300)

    def _is_ready(self) -> bool:
        with suppress(ApiError, OSError):
            return bool(self.client.text("/readyz"))
        return False

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            from_etcd, to_etcd = await asyncio.open_connection(LOOPBACK, self._etcd_port)
            await asyncio.gather(self._copy(reader, to_etcd), self._copy(from_etcd, writer))

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(2**16):
                await self._is_up.wait()
                writer.write(data)
                await writer.drain()
        finally:
            writer.close()
