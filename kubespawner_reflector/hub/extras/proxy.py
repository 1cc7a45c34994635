"""What keeps a large Hub from freezing. Its proxy class is the public way in.

`JupyterHub.update_last_activity` makes four queries for each route, in one turn of the event loop.
We do the same job in slices, from the objects that the Hub already holds.
"""

from __future__ import annotations

import asyncio
import gc
from datetime import datetime, timezone
from functools import partial
from typing import Any

from jupyterhub import orm
from jupyterhub.proxy import Proxy
from sqlalchemy.orm.attributes import set_committed_value
from tornado.ioloop import PeriodicCallback

ROUTES_PER_SLICE = 250
# The keys that mark the route of a user's server.
_SERVER = {"user", "server_name"}


class PacedProxy(Proxy):  # type: ignore[misc]
    """Goes in front of the site's proxy class, which still does all the routing."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.__interval, self.app.last_activity_interval = self.app.last_activity_interval, 0
        self.__is_settled = False
        # The Hub is about to build a spawner for each server. Collections would find no garbage
        # in that, and it would query for each user that the session did not already hold.
        gc.disable()
        running = self.db.query(orm.User).join(orm.Spawner).join(orm.Spawner.server)
        self.__users_to_hold = running.all()

    async def check_routes(self, user_dict: Any, service_dict: Any, routes: Any = None) -> Any:
        """The Hub calls this as it begins to serve, and again if it was still checking servers."""
        if not self.__is_settled:
            # A full collection stops the Hub, so spare later ones all that it has built so far.
            self.__users_to_hold.clear()
            gc.collect()
            gc.freeze()
            gc.enable()
            spawners = (s for user in user_dict.values() for s in user.spawners.values())
            self.__is_settled = all(spawner.pending != "check" for spawner in spawners)
        if interval := self.__interval:
            self.__interval = 0  # so that we start only once
            keep_up = partial(self.__keep_up, user_dict, service_dict)
            PeriodicCallback(keep_up, 1e3 * interval).start()
        return await super().check_routes(user_dict, service_dict, routes)

    async def __keep_up(self, users: Any, services: Any) -> None:
        routes = [r for r in (await self.get_all_routes()).values() if r["data"].keys() >= _SERVER]
        await _let_others_run()
        by_name = {user.orm_user.name: user for user in users.values()}
        right: set[str] = set()
        for first in range(0, len(routes), ROUTES_PER_SLICE):
            await _let_others_run()
            some = routes[first : first + ROUTES_PER_SLICE]
            _save(self.db, _newer_activity(self.db, by_name, some))
            right.update(route["routespec"] for route in some if _is_right(by_name, route))
        await self.__check_other_routes(users, services, right)

    async def __check_other_routes(self, users: Any, services: Any, right: set[str]) -> None:
        """Leave out the users whose routes are all right. A site's own check gets everything."""
        routes = await self.get_all_routes()  # again, since servers have come and gone
        await _let_others_run()
        # With no routes at all, not even the Hub's, the check would fetch them anew.
        if super().check_routes.__func__ is Proxy.check_routes and self.hub.routespec in routes:
            users = dict(users)
            for key, user in list(users.items()):
                specs = [spawner.proxy_spec for spawner in user.spawners.values()]
                if all(spec in right and spec in routes for spec in specs):
                    del users[key]
                    for spec in specs:
                        del routes[spec]
        await super().check_routes(users, services, routes)


def _is_right(by_name: dict[str, Any], route: dict[str, Any]) -> bool:
    user = by_name.get(route["data"]["user"])
    spawner = user and user.spawners.get(route["data"]["server_name"])
    return bool(spawner and spawner.ready and spawner.server.host == route["target"])


def _newer_activity(db: Any, by_name: dict[str, Any], routes: list[Any]) -> dict[Any, datetime]:
    """By row of the database: the time that the proxy has, if that is later."""
    newer: dict[Any, datetime] = {}
    for data in (route["data"] for route in routes if "last_activity" in route["data"]):
        user = (held := by_name.get(data["user"])) and held.orm_user
        if not user or user not in db or user.name != data["user"]:  # added, deleted or renamed
            user = orm.User.find(db, data["user"])
        if user and (spawner := user.orm_spawners.get(data["server_name"])):
            when = _naive_utc(data["last_activity"])
            for row in (user, spawner):
                if when > (newer.get(row) or row.last_activity or datetime.min):
                    newer[row] = when
    return newer


def _save(db: Any, activity: dict[Any, datetime]) -> None:
    """In bulk, which costs a tenth of a flush. Requests share the session, so leave it clean."""
    try:
        for table in (orm.User, orm.Spawner):
            rows = [row for row in activity if isinstance(row, table)]
            changes = [{"id": row.id, "last_activity": activity[row]} for row in rows]
            db.bulk_update_mappings(table, changes)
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
