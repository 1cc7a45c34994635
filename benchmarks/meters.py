"""What a Hub's process measures of itself. None of it wakes the event loop."""

import gc
import re
import selectors
import time
from pathlib import Path

from .report import Figures


class TurnTimer(selectors.DefaultSelector):
    """Times each turn of an event loop: from one look at its sockets to the next."""

    def __init__(self) -> None:
        super().__init__()
        self._longest = 0.0
        self._began = time.perf_counter()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._end_turn()
        ready = super().select(timeout)
        self._began = time.perf_counter()
        return ready

    def take(self) -> float:
        """The longest turn since the last call."""
        self._end_turn()
        longest, self._longest, self._began = self._longest, 0.0, time.perf_counter()
        return longest

    def _end_turn(self) -> None:
        self._longest = max(self._longest, time.perf_counter() - self._began)


class Meters:
    def __init__(self) -> None:
        self.turns = TurnTimer()

    def take_baseline(self) -> None:
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        self._baseline = _memory("VmRSS")

    def begin(self) -> None:
        self.turns.take()
        self._began, self._cpu = time.time(), time.process_time()

    def read(self) -> Figures:
        """Figures since `begin`. Memory is since `take_baseline`."""
        now = time.time()
        return {
            "stall": self.turns.take(),
            "began": self._began,
            "ended": now,
            "seconds": now - self._began,
            "cpu": time.process_time() - self._cpu,
            "peak_memory": _memory("VmHWM") - self._baseline,
        }


def _memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
