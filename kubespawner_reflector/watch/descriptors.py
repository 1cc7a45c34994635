"""How many watches the process can hold open. Each takes a file descriptor."""

from __future__ import annotations

import sys
from contextlib import suppress

# Enough for any Hub. A hard limit may be a billion, and some child processes loop up to theirs.
ENOUGH = 2**16


def raise_descriptor_limit() -> int:
    """Containers often get a soft limit of 1,024, which is meant for programs that use select().

    Go raises it too: https://github.com/golang/go/issues/46279. Returns the limit now in force.
    """
    if sys.platform == "win32":
        return ENOUGH
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = ENOUGH if hard == resource.RLIM_INFINITY else min(hard, ENOUGH)
    with suppress(ValueError, OSError):  # macOS allows less than its hard limit says
        if soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft
