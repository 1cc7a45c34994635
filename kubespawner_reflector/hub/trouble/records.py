"""Read the recent trouble in all servers' records, and tell whose an admin may see."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from jupyterhub.scopes import Scope

from ...pods.reasons import Reason
from ..reporting import record
from ..upstream import database
from ..upstream.view import Names
from .cases import Case

#: What the Hub itself asks of anyone who reads a server's saved state.
SCOPE = "admin:server_state"


class Access(NamedTuple):
    is_full: bool
    users: frozenset[str] = frozenset()
    #: Each as "user/name".
    servers: frozenset[str] = frozenset()

    def allows(self, names: Names) -> bool:
        return self.is_full or names.user in self.users or "/".join(names) in self.servers


def access_of(engine: Any, filters: Any) -> Access:
    """`filters` are those of SCOPE, as the Hub has parsed them."""
    if filters is Scope.ALL:
        return Access(is_full=True)
    members = database.members_of(engine, filters.get("group", ()))
    users = frozenset({*filters.get("user", ()), *members})
    return Access(is_full=False, users=users, servers=frozenset(filters.get("server", ())))


def cases_since(engine: Any, since: datetime) -> Iterator[Case]:
    for user, server, state in database.states_with_key(engine, record.KEY):
        for entry in record.read(state.get(record.KEY)).history:
            if entry.time >= since and not _was_asked_for(entry):
                yield Case(
                    Names(user, server),
                    entry.what,
                    entry.reason,
                    entry.node,
                    entry.image,
                    entry.time,
                    entry.details,
                    entry.last_lines,
                    entry.count,
                    entry.first_details,
                )


def _was_asked_for(entry: record.Entry) -> bool:
    was_shut_down = entry.what == "died" and entry.reason == Reason.EXITED.value
    return was_shut_down or entry.what == "stopped" or entry.reason == Reason.STOPPED.value
