"""What a failing container last wrote. It is evidence for admins, and never shown to a user.

With `terminationMessagePolicy: FallbackToLogsOnError`, an exit's message is the end of the log.
"""

from __future__ import annotations

import re

from ..watch import Object, printable
from .fields import last_exit, statuses_of
from .reasons import Reason
from .text import LONGEST_EVIDENCE, without_secrets

#: The container never ran, so the message is the runtime's and not the end of a log.
NEVER_RAN = ("StartError", "ContainerCannotRun")
# The kubelet keeps no more of a log.
LONGEST_OUTPUT = 2048
# A server outlives many errors, so only its last words can be what ended it.
TELLING_LINES = 3
# From here on, a command could not be run, or a signal ended it.
FIRST_SHELL_CODE = 126

_PATH = re.compile(r"""(^|[\s'"])/\w""")
_FULL = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full")
_UNWRITABLE = re.compile(r"Permission denied|Read-only file system|not a writable location")
_NO_IMPORT = re.compile(r"(ModuleNotFoundError|ImportError|[\w.]*VersionConflict): ")
_OTHER_ERROR = re.compile(r"(Attribute|Type|Syntax)Error: ")
_IN_USERS_PACKAGE = re.compile(r'File "[^"]*/\.local/lib/python')


def cause_in_output(container: Object) -> Reason | None:
    ended = last_exit(container)
    lines = [line for line in _output(ended).splitlines() if line.strip()]
    if not lines or ended["exitCode"] >= FIRST_SHELL_CODE:
        return None
    is_notebook = container["name"] == "notebook"  # the others run the site's own programs
    for line in reversed(lines[-TELLING_LINES:]):
        is_in_home = "/home/" in line
        may_be_in_home = is_notebook and not _PATH.search(line)
        if _FULL.search(line) and (is_in_home or may_be_in_home):
            return Reason.STORAGE_FULL
        if _UNWRITABLE.search(line) and is_in_home:
            return Reason.HOME_UNWRITABLE
    if not is_notebook:
        return None
    is_users = _OTHER_ERROR.match(lines[-1]) and _IN_USERS_PACKAGE.search(_output(ended))
    return Reason.BROKEN_PACKAGE if is_users or _NO_IMPORT.match(lines[-1]) else None


def last_lines(pod: Object) -> tuple[str, ...]:
    """Of each container that has failed, with its name unless it is the notebook."""
    lines = []
    for container in statuses_of(pod):
        if output := _output(last_exit(container)):
            prefix = "" if container["name"] == "notebook" else f"[{container['name']}] "
            hidden = without_secrets(output, pod)[-LONGEST_EVIDENCE:]
            lines += [prefix + printable(line, LONGEST_OUTPUT) for line in hidden.splitlines()]
    return tuple(lines)


def _output(ended: Object) -> str:
    if not ended.get("exitCode") or ended.get("reason") in NEVER_RAN:
        return ""
    message: str = ended.get("message", "")
    # The kubelet cuts a long log in mid-line, and so perhaps in mid-secret.
    return message.partition("\n")[2] if len(message.encode()) >= LONGEST_OUTPUT else message
