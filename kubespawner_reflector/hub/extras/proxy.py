"""What keeps a large Hub from freezing. Its proxy class is the public way in.

`JupyterHub.update_last_activity` makes four queries for each route, in one turn of the event loop.
We do the same job in slices, from the objects that the Hub already holds.
"""

from __future__ import annotations

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from typing import Any, TypeVar

from jupyterhub import orm
from jupyterhub.proxy import Proxy
from sqlalchemy import bindparam, update
from sqlalchemy.orm.attributes import set_committed_value
from sqlalchemy.orm.exc import ObjectDeletedError
from tornado.ioloop import PeriodicCallback

T = TypeVar("T")

# With fewer, JupyterHub's own code does all the work, in about a second at most.
LARGE_ROUTES = 300
# A slice is also limited in time: after anyone's failed commit, each object costs a query.
SLICE_SIZE, SLICE_SECONDS = 250, 0.03
# The keys that mark the route of a user's server.
_SERVER = {"user", "server_name"}


class ShortCheck(Proxy):  # type: ignore[misc]
    """Goes beneath the site's proxy class, whose own `check_routes` so gets every user."""

    #: One reading of the routes, and those of them that have just been found right.
    known_right: tuple[Any, set[str]] = (None, set())

    async def check_routes(self, user_dict: Any, service_dict: Any, routes: Any = None) -> Any:
        of_routes, right = self.known_right
        # With no routes left at all, not even the Hub's, the check would fetch them anew.
        if routes and routes is of_routes and self.hub.routespec in routes:
            user_dict, routes = dict(user_dict), dict(routes)
            for key, user in list(user_dict.items()):
                specs = [spawner.proxy_spec for spawner in user.spawners.values()]
                if all(spec in right and spec in routes for spec in specs):
                    del user_dict[key]
                    for spec in specs:
                        del routes[spec]
        return await super().check_routes(user_dict, service_dict, routes)


class PacedProxy(Proxy):  # type: ignore[misc]
    """Goes in front of the site's proxy class, which still does all the routing."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.__interval, self.app.last_activity_interval = self.app.last_activity_interval, 0
        self.__route_count = self.db.query(orm.Spawner).join(orm.Spawner.server).count()
        self.__is_settling = self.__route_count >= LARGE_ROUTES
        if self.__is_settling:
            # The Hub is about to build a spawner for each server. Collections would find no garbage
            # in that, and it would query for each user that the session did not already hold.
            gc.disable()
            running = self.db.query(orm.User).join(orm.Spawner).join(orm.Spawner.server)
            self.__users_to_hold = running.all()

    async def check_routes(self, user_dict: Any, service_dict: Any, routes: Any = None) -> Any:
        """The Hub calls this as it begins to serve, and again if it was still checking servers."""
        if self.__is_settling:
            # A full collection stops the Hub, so spare later ones all that it has built so far.
            self.__users_to_hold.clear()
            gc.collect()
            gc.freeze()
            gc.enable()
            spawners = (s for user in user_dict.values() for s in user.spawners.values())
            self.__is_settling = any(spawner.pending == "check" for spawner in spawners)
        if routes:
            self.__route_count = len(routes)
        result = await super().check_routes(user_dict, service_dict, routes)
        # Only now, since the first check may take minutes to fill an empty proxy.
        if interval := self.__interval:
            self.__interval = 0  # so that we start only once
            keep_up = partial(self.__keep_up, user_dict, service_dict)
            PeriodicCallback(keep_up, 1e3 * interval).start()
        return result

    async def __keep_up(self, users: Any, services: Any) -> None:
        if self.__route_count < LARGE_ROUTES:
            await self.app.update_last_activity()
            return
        routes = [r for r in (await self.get_all_routes()).values() if r["data"].keys() >= _SERVER]
        # Routes that a restarted proxy has lost are about to come back.
        by_name, server_count = await _held_users(users)
        self.__route_count = max(len(routes), server_count)
        right: set[str] = set()
        async for some in _in_slices(routes):
            activity: dict[Any, datetime] = {}
            for route in some:
                with suppress(ObjectDeletedError):  # with SQL, behind the Hub's back
                    _note_activity(self.db, by_name, route["data"], activity)
                    if _is_right(by_name, route):
                        right.add(route["routespec"])
            _save(self.db, activity)

        latest = await self.get_all_routes()  # again, since servers have come and gone
        await _let_others_run()
        self.known_right = latest, right
        try:
            await super().check_routes(users, services, latest)
        finally:
            del self.known_right


async def _in_slices(items: Iterable[T]) -> AsyncIterator[Iterator[T]]:
    """Each slice ends when it is full or its time is up. Others run before each."""
    left = list(items)[::-1]

    def take() -> Iterator[T]:
        until, stop_at = time.monotonic() + SLICE_SECONDS, max(0, len(left) - SLICE_SIZE)
        yield left.pop()
        while len(left) > stop_at and time.monotonic() < until:
            yield left.pop()

    while left:
        await _let_others_run()
        yield take()


async def _held_users(users: Any) -> tuple[dict[str, Any], int]:
    """By name, and the number of their servers. This also loads whatever has expired."""
    by_name, server_count = {}, 0
    async for some in _in_slices(users.values()):
        for user in some:
            with suppress(ObjectDeletedError):
                by_name[user.orm_user.name] = user
                server_count += sum(spawner.ready for spawner in user.spawners.values())
    return by_name, server_count


def _is_right(by_name: dict[str, Any], route: dict[str, Any]) -> bool:
    user = by_name.get(route["data"]["user"])
    spawner = user and user.spawners.get(route["data"]["server_name"])
    return bool(spawner and spawner.ready and spawner.server.host == route["target"])


def _note_activity(
    db: Any, by_name: dict[str, Any], data: dict[str, Any], newer: dict[Any, datetime]
) -> None:
    """`newer` gets, by row of the database, the time that the proxy has, if that is later."""
    if "last_activity" not in data:
        return
    user = (held := by_name.get(data["user"])) and held.orm_user
    if not user or user not in db or user.name != data["user"]:  # added, deleted or renamed
        user = orm.User.find(db, data["user"])
    if user and (spawner := user.orm_spawners.get(data["server_name"])):
        when = _naive_utc(data["last_activity"])
        for row in (user, spawner):
            if when > (newer.get(row) or row.last_activity or datetime.min):
                newer[row] = when


def _save(db: Any, activity: dict[Any, datetime]) -> None:
    """In bulk, which costs a tenth of a flush, and takes no offence at a row that has gone.

    Requests share the session, so leave it clean.
    """
    try:
        for kind in (orm.User, orm.Spawner):
            rows, table = [row for row in activity if isinstance(row, kind)], kind.__table__
            if changes := [{"row": row.id, "last_activity": activity[row]} for row in rows]:
                db.execute(update(table).where(table.c.id == bindparam("row")), changes)
        db.commit()
    except Exception:
        db.rollback()
        raise
    for row, when in activity.items():
        set_committed_value(row, "last_activity", when)


async def _let_others_run() -> None:
    """A request takes several turns of the loop, so yielding for just one would starve it."""
    await asyncio.sleep(0.01)


def _naive_utc(text: str) -> datetime:
    when = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return when.astimezone(timezone.utc).replace(tzinfo=None) if when.tzinfo else when
