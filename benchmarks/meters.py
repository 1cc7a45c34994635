"""What a Hub's process measures of itself. None of it wakes the event loop."""

import gc
import re
import selectors
import socket
import time
from pathlib import Path
from typing import Any

from .report import Figures


class TurnTimer(selectors.DefaultSelector):
    """Times each turn of an event loop: from one look at its sockets to the next."""

    def __init__(self) -> None:
        super().__init__()
        self._longest = (0.0, 0.0, 0.0)
        self._begin_turn()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._end_turn()
        ready = super().select(timeout)
        self._begin_turn()
        return ready

    def on_collection(self, phase: str, info: object) -> None:
        self._collecting += time.perf_counter() * (-1 if phase == "start" else 1)

    def take(self) -> Figures:
        """The longest turn since the last call. Its CPU time is less if other processes cut in."""
        self._end_turn()
        (stall, cpu, collecting), self._longest = self._longest, (0.0, 0.0, 0.0)
        self._begin_turn()
        return {"stall": stall, "stall_cpu": cpu, "stall_gc": collecting}

    def _begin_turn(self) -> None:
        self._began, self._cpu, self._collecting = time.perf_counter(), time.thread_time(), 0.0

    def _end_turn(self) -> None:
        if (length := time.perf_counter() - self._began) > self._longest[0]:
            self._longest = (length, time.thread_time() - self._cpu, self._collecting)


class Meters:
    """Make only one in a process: it hooks the garbage collector and the socket class."""

    def __init__(self) -> None:
        self.turns = TurnTimer()
        self._received = 0
        gc.callbacks.append(self.turns.on_collection)
        self._count_received_bytes()

    def _count_received_bytes(self) -> None:
        # asyncio decrypts in memory, so these calls see the bytes as they were on the wire.
        recv, recv_into = socket.socket.recv, socket.socket.recv_into

        def counted_recv(*args: Any) -> bytes:
            data = recv(*args)
            self._received += len(data)
            return data

        def counted_recv_into(*args: Any) -> int:
            length = recv_into(*args)
            self._received += length
            return length

        socket.socket.recv, socket.socket.recv_into = counted_recv, counted_recv_into

    def take_baseline(self) -> None:
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        self._baseline = _memory("VmRSS")

    def begin(self) -> None:
        self.turns.take()
        self._began, self._cpu, self._received = time.time(), time.process_time(), 0

    def read(self) -> Figures:
        """Figures since `begin`. Memory is since `take_baseline`."""
        now = time.time()
        return self.turns.take() | {
            "began": self._began,
            "ended": now,
            "seconds": now - self._began,
            "cpu": time.process_time() - self._cpu,
            "received": self._received,
            "memory": _memory("VmRSS") - self._baseline,
            "peak_memory": _memory("VmHWM") - self._baseline,
        }


def _memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
