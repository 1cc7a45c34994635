"""Write to the Hub's database between its own saves, without ever being in its way.

All the Hub's requests share one session. A commit there blocks the event loop, and one that fails
expires every object, so that even `user.name` becomes a query. So we only tell that session what
the rows now hold, and write them from a thread, in batches, on a connection of our own.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime, timezone
from itertools import islice
from typing import Any, TypeVar

from jupyterhub import orm
from sqlalchemy import Text, and_, column, inspect, select, table, update
from sqlalchemy.orm.attributes import set_committed_value
from traitlets.log import get_logger

from ...runtime import shared
from ...watch import Backoff, Object, Tasks

T = TypeVar("T")

PAGE_SIZE = 250
# While we hold SQLite's lock, a commit of the Hub's waits, and so does its loop.
BATCH_SIZE, BATCH_SECONDS = 50, 0.25
# A commit that waits for a reader, such as a backup, keeps all new readers out.
SQLITE_COMMIT_MILLISECONDS = 100
FIRST_RETRY, LONGEST_RETRY = 1.0, 30.0

# A statement with a column of the Hub's own JSON type makes SQLAlchemy warn, so we use its text.
_SPAWNERS = table(
    "spawners", column("id"), column("user_id"), column("name"), column("state", Text)
)
_JSON = orm.JSONDict()

#: Takes a connection, and the id of the row.
Write = Callable[[Any, int], None]


def edit_state(
    spawner: Any, names: tuple[str, str], topic: Hashable, edit: Callable[[Object], Object]
) -> None:
    """`edit` gives the new state for the saved one. It replaces a waiting edit of that topic.

    `names` are those of the user and the server.
    """
    if not _is_saved(row := spawner.orm_spawner):
        return
    loaded = inspect(row).dict
    # Never our keys alone: KubeSpawner reads a state that lacks its own as version 6's.
    known = loaded.get("state") or spawner.get_state()
    if "state" in loaded:
        set_committed_value(row, "state", edit(known))

    def write(connection: Any, row_id: int) -> None:
        user_id = select(orm.User.id).where(orm.User.name == names[0]).scalar_subquery()
        # SQLite gives a deleted row's id to the next, which may be another user's.
        columns = _SPAWNERS.c
        is_row = and_(columns.id == row_id, columns.user_id == user_id, columns.name == names[1])
        change = update(_SPAWNERS).where(is_row)
        # Take the lock first, or we could undo a save of the Hub's. SQLite has no FOR UPDATE.
        connection.execute(change.values(name=columns.name))
        saved = _JSON.process_result_value(
            connection.scalar(select(columns.state).where(is_row)), None
        )
        connection.execute(
            change.values(state=_JSON.process_bind_param(edit(saved or known), None))
        )

    shared(Writer).add(row, topic, write)


def set_address(address: Any, **values: object) -> None:
    """`address` is a spawner's `server`."""
    if _is_saved(row := address.orm_server):
        for name, value in values.items():
            set_committed_value(row, name, value)
        is_same_server = orm.Server.base_url == address.base_url  # SQLite uses an id again

        def write(connection: Any, row_id: int) -> None:
            is_row = orm.Server.id == row_id
            connection.execute(update(orm.Server).where(is_row, is_same_server).values(**values))

        shared(Writer).add(row, "address", write)
    for name, value in values.items():
        setattr(address, name, value)


def rows_with_state_key(db: Any, key: str) -> list[Any]:
    return list(db.query(orm.Spawner).filter(column("state", Text).contains(key)))


def states_with_key(engine: Any, key: str) -> Iterator[tuple[str, str, Object]]:
    """With the names of the user and the server. In pages, as SQLite's readers hold up a commit."""
    columns, last_id = _SPAWNERS.c, -1
    query = select(columns.id, orm.User.name, columns.name, columns.state)
    query = query.join_from(_SPAWNERS, orm.User, columns.user_id == orm.User.id)
    query = query.where(columns.state.contains(key)).order_by(columns.id).limit(PAGE_SIZE)
    while True:
        with engine.connect() as connection:
            rows = connection.execute(query.where(columns.id > last_id)).all()
        if not rows:
            return
        for _, user, server, state in rows:
            yield user, server, _JSON.process_result_value(state, None)
        last_id = rows[-1][0]


def members_of(engine: Any, groups: Iterable[str]) -> list[str]:
    query = select(orm.User.name).join(orm.User.groups).where(orm.Group.name.in_(list(groups)))
    with engine.connect() as connection:
        return list(connection.scalars(query))


async def off_the_loop(engine: Any, work: Callable[..., T], *args: object) -> T:
    """Call `work(engine, *args)` in a thread."""
    if engine.name == "sqlite" and engine.url.database in (None, "", ":memory:"):
        return work(engine, *args)  # no other thread can see it, and nothing can lock it
    return await asyncio.to_thread(work, engine, *args)


def _is_saved(row: Any) -> bool:
    """Not without a Hub, and not once its user or server has been deleted."""
    return isinstance(row, orm.Base) and bool(inspect(row).persistent)


class Writer:
    def __init__(self) -> None:
        self._waiting: dict[tuple[Any, Hashable], Write] = {}
        self._tasks = Tasks()
        self._is_writing = False
        self._backoff = Backoff(FIRST_RETRY, LONGEST_RETRY)

    def add(self, row: Any, topic: Hashable, write: Write) -> None:
        self._waiting[row, topic] = write
        if not self._is_writing:
            self._is_writing = True
            self._tasks.start(self._write_all())

    async def _write_all(self) -> None:
        try:
            while self._waiting:
                if await self._write_batch():
                    await asyncio.sleep(BATCH_SECONDS)
                else:
                    await asyncio.sleep(self._backoff.next_delay(time.monotonic()))
        except asyncio.CancelledError:  # the Hub is ending, and waits for us
            while self._waiting and await self._write_batch():
                pass
            raise
        finally:
            self._is_writing = False

    async def _write_batch(self) -> bool:
        batch = {key: self._waiting.pop(key) for key in list(islice(self._waiting, BATCH_SIZE))}
        try:
            await _write([(row, write) for (row, _), write in batch.items() if _is_saved(row)])
        except Exception as error:
            self._waiting = batch | self._waiting
            # SQLAlchemy's own message would quote the state, which may hold a site's secrets.
            cause = getattr(error, "orig", None) or type(error).__name__
            text = "Cannot save the state of %d server(s) (%s). Trying again later."
            get_logger().warning(text, len(self._waiting), cause)
            return False
        return True


async def _write(batch: list[tuple[Any, Write]]) -> None:
    if not batch:
        return
    engine = inspect(batch[0][0]).session.get_bind()
    writes = [(write, inspect(row).identity[0]) for row, write in batch]
    await off_the_loop(
        engine, _commit_to_sqlite if engine.name == "sqlite" else _commit_each, writes
    )


def _commit_each(engine: Any, writes: Iterable[tuple[Write, int]]) -> None:
    """With the locks of two rows, we could deadlock with the Hub."""
    for write, row_id in writes:
        with engine.begin() as connection:
            write(connection, row_id)


def _commit_to_sqlite(engine: Any, writes: Iterable[tuple[Write, int]]) -> None:
    with engine.connect() as connection:
        driver = connection.connection
        (usual,) = driver.execute("PRAGMA busy_timeout").fetchone()
        try:
            with connection.begin():
                for write, row_id in writes:
                    write(connection, row_id)
                driver.execute(f"PRAGMA busy_timeout = {SQLITE_COMMIT_MILLISECONDS}")
        finally:
            driver.execute(f"PRAGMA busy_timeout = {usual}")  # the Hub may get this connection
            driver.rollback()  # a commit that has failed keeps its lock


def time_in(row: object, column: str) -> datetime | None:
    """As it was loaded, so with no query that could fail. The Hub saves UTC without a zone."""
    time = getattr(row, "__dict__", {}).get(column)
    return time.replace(tzinfo=timezone.utc) if isinstance(time, datetime) else None
