"""Jittered delays that grow while trouble lasts."""

from __future__ import annotations

import math
import random

# One good answer does not reset the delay, or a flapping server would be retried at full speed.
# client-go waits as long: https://github.com/kubernetes/client-go/blob/master/tools/cache/reflector.go
RESET_AFTER = 120.0


class Backoff:
    def __init__(self, initial: float, longest: float) -> None:
        self.initial = min(initial, longest)
        self._longest = longest
        self._ceiling = self.initial
        self._quiet_since = -math.inf

    def next_delay(self, now: float) -> float:
        if now - self._quiet_since >= RESET_AFTER:
            self._ceiling = self.initial
        delay = random.uniform(self._ceiling / 2, self._ceiling)
        self._ceiling = min(self._ceiling * 2, self._longest)
        self._quiet_since = now + delay
        return delay
