"""A record, an event log or a database that fails changes nothing for any server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from jupyterhub import orm

from kubespawner_reflector.hub.reporting import record
from kubespawner_reflector.hub.upstream import database
from sandbox.pod_status import set_exited, set_restarted, set_terminated
from sandbox.service import wait_for

from .real_hub import start

USERS = [f"student{number}" for number in range(8)]
COUNTS_FAILURES = """\
import logging, threading
from sqlalchemy import event
from sqlalchemy.engine import Engine

@event.listens_for(Engine, "handle_error")
def note(context):
    if "locked" in str(context.original_exception):
        logging.getLogger("JupyterHub").info("Locked out in %s", threading.current_thread().name)

c.JupyterHub.db_kwargs = {"connect_args": {"timeout": 1, "check_same_thread": False}}
c.Spawner.poll_interval = 1
"""


def test_crashes_while_the_database_is_locked(make_hub, proxy, cluster, namespace):
    hub = make_hub(COUNTS_FAILURES)
    pods = [start(hub, cluster, namespace, user) for user in USERS]
    with hub.locked_database():
        for pod in pods:
            set_exited(cluster, pod, 137, "OOMKilled")
            set_restarted(cluster, pod)
        wait_for(lambda: len(hub.lines("is restarting")) == len(USERS), "each crash to be logged")
        wait_for(lambda: hub.lines(f"Cannot save the state of {len(USERS)} "), "a whole batch")

    def crashes():
        return [s.get(record.KEY, {}).get("history", ()) for s in hub.saved_states().values()]

    wait_for(lambda: [len(history) for history in crashes()] == [1] * len(USERS), "the records")
    assert hub.lines("Locked out in") and not hub.lines("Locked out in MainThread")
    assert len(proxy.seen("watch", "pods")) == 1
    assert "Traceback" not in hub.log()


def test_a_backup_that_reads_the_database_locks_no_request_out(make_hub, cluster, namespace):
    hub = make_hub(COUNTS_FAILURES + "c.JupyterHub.db_kwargs['connect_args']['timeout'] = 600")
    pod = start(hub, cluster, namespace, "ada")
    wait_for(lambda: record.KEY in hub.saved_states()["ada"], "the spawn's record")
    with hub.database() as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM users").fetchall()
        set_exited(cluster, pod, 137)
        wait_for(lambda: hub.lines("Cannot save"), "the write to give way")
        assert hub.get("/hub/login").ok
    wait_for(lambda: "crashed" in str(hub.saved_states()["ada"]), "the record")


async def test_a_late_write_does_not_reach_the_next_user_of_its_row(tmp_path):
    def add_user(name):
        db.add(row := orm.Spawner(name="", user=orm.User(name=name), state={"pvc_name": name}))
        db.commit()
        return row

    db = orm.new_session_factory(f"sqlite:///{tmp_path}/hub.sqlite")()
    asyncio.get_running_loop().set_default_executor(threads := ThreadPoolExecutor(1))
    threads.submit((is_free := threading.Event()).wait)
    first = add_user("ada")
    spawner = SimpleNamespace(orm_spawner=first)
    database.edit_state(spawner, ("ada", ""), "topic", lambda state: state | {"of": "ada"})
    await asyncio.sleep(0)  # in which the batch goes to the busy thread
    db.delete(first.user)
    db.commit()
    second = add_user("bob")
    assert second.id == first.id
    is_free.set()
    await asyncio.to_thread(db.refresh, second)
    assert second.state == {"pvc_name": "bob"}


LOSES_ITS_DATABASE = """\
import pathlib
from kubespawner import KubeSpawner
from sqlalchemy import event
from sqlalchemy.engine import Engine

down = pathlib.Path.home() / "down"

@event.listens_for(Engine, "before_cursor_execute")
def refuse(*_):
    if down.exists():
        raise ConnectionError("the database is down")

class Site(KubeSpawner):
    async def poll(self):
        if down.exists():
            self.user.db.expire_all()  # as a failed commit does
            self.log.info("All has expired")
            return None
        return await super().poll()

c.JupyterHub.spawner_class = Site
c.Spawner.poll_interval = 1
"""


def test_a_crash_while_the_database_is_down(make_hub, proxy, cluster, namespace):
    hub = make_hub(LOSES_ITS_DATABASE)
    pod = start(hub, cluster, namespace, "ada")
    (hub.directory / "down").touch()
    wait_for(lambda: hub.lines("All has expired"), "a poll")
    set_exited(cluster, pod, 137, "OOMKilled")
    (line,) = wait_for(lambda: hub.lines("is restarting"), "the crash to be logged")
    assert "[user='ada' server=''" in line
    wait_for(lambda: hub.lines("Cannot save"), "the write to fail")
    (hub.directory / "down").unlink()
    wait_for(lambda: "crashed" in str(hub.saved_states()["ada"]), "the record")
    assert len(proxy.seen("watch", "pods")) == 1


BROKEN = """\
from kubespawner_reflector.hub.reporting import record

def fail(*_):
    raise RuntimeError("the record is broken")

record.written = fail
"""


def test_a_record_that_raises(make_hub, proxy, cluster, namespace):
    hub = make_hub(BROKEN)
    pod = start(hub, cluster, namespace, "ada")
    set_exited(cluster, pod, 137)
    set_terminated(cluster, set_restarted(cluster, pod), 3)
    wait_for(lambda: hub.server("ada") is None, "the Hub to hear of the death")
    start(hub, cluster, namespace, "ada", delete_grace_period=0)
    hub.stop_server("ada")
    assert cluster.pods(namespace) == []
    assert hub.lines("the record is broken")
    assert len(proxy.seen("watch", "pods")) == 1


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:"])
def test_a_database_in_memory(make_hub, cluster, namespace, url):
    hub = make_hub(f"c.JupyterHub.db_url = {url!r}")
    set_terminated(cluster, start(hub, cluster, namespace, "ada"), 3)
    wait_for(lambda: hub.server("ada") is None, "the Hub to hear of the death")
    assert "crashed" in hub.page("ada", "home")
    assert hub.lines("Cannot save") == []
