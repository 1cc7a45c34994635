import gc
import random
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from jupyterhub import orm
from jupyterhub.app import JupyterHub
from jupyterhub.proxy import ConfigurableHTTPProxy, Proxy
from sqlalchemy import event, text
from traitlets.config import Config

from kubespawner_reflector import ConfigError, enable
from kubespawner_reflector.hub.extras import proxy


def enabled(value=True, **hub):
    enable(c := Config(LargeHub={"enabled": value}, JupyterHub=hub))
    return c


@pytest.mark.parametrize("value", [False, "false", " No ", 0])
def test_the_switch_is_off(value):
    assert "proxy_class" not in enabled(value).JupyterHub


@pytest.mark.parametrize("value", [None, True, "true", "Yes", 1])
@pytest.mark.parametrize(
    "named", [ConfigurableHTTPProxy, "jupyterhub.proxy.ConfigurableHTTPProxy", "default"]
)
def test_the_switch_keeps_the_sites_proxy_however_it_is_named(value, named):
    enable(c := enabled(value, proxy_class=named))  # as with two routes in the Helm values
    assert c.JupyterHub.proxy_class.__bases__ == (
        proxy.PacedProxy,
        ConfigurableHTTPProxy,
        proxy.ShortCheck,
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"LargeHub": {"enable": True}}, "c.LargeHub.enable is not an option"),
        ({"LargeHub": {"enabled": "maybe"}}, "c.LargeHub.enabled must be true or false"),
    ],
)
def test_mistakes_are_named(config, message):
    with pytest.raises(ConfigError, match=message):
        enable(Config(config))


def test_a_proxy_that_cannot_be_found_is_left_to_jupyterhub():
    assert enabled(None, proxy_class="no.Such").JupyterHub.proxy_class == "no.Such"


def moment(rng):
    return datetime(2026, 1, 1) + timedelta(minutes=rng.randrange(9))


def random_hub(rng):
    """A database, the users held from it, and routes. Then some users are renamed or deleted."""
    db, held, routes = orm.new_session_factory()(), {}, {}
    for name in "abcdefghijklmnop":
        db.add(user := orm.User(name=name, last_activity=rng.choice([None, moment(rng)])))
        for server in rng.sample(["", "gpu"], rng.randint(0, 2)):
            db.add(orm.Spawner(user=user, name=server, last_activity=moment(rng)))
        if rng.random() < 0.8:
            held[name] = SimpleNamespace(orm_user=user, spawners={})
        for server in ("", "gpu"):
            time = moment(rng).isoformat() + rng.choice([".250Z", "+00:01", ""])
            data = {"user": name, "server_name": server, "last_activity": time}
            routes[name, server] = {"data": dict(list(data.items())[: rng.choice([2, 3, 3])])}
    db.commit()
    deleted, renamed, replaced = rng.sample(db.query(orm.User).order_by(orm.User.id).all(), 3)
    db.delete(deleted)
    renamed.name, taken = "renamed", renamed.name
    db.commit()
    replaced.name = taken
    db.commit()
    return db, held, routes


async def start_proxy(monkeypatch, site, db, users):
    """Returns one update of activity and routes, as on a large Hub."""
    periodic, app = Mock(), SimpleNamespace(last_activity_interval=60)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(proxy, "PeriodicCallback", periodic)
    monkeypatch.setattr(proxy, "LARGE_ROUTES", 0)
    paced = enabled(proxy_class=site).JupyterHub.proxy_class
    await paced(app=app, hub=Mock(routespec="/"), db_factory=lambda: db).check_routes(users, {})
    assert gc.isenabled()
    return periodic.call_args[0][0]


def proxy_with(routes):
    class SiteProxy(Proxy):
        check_routes = AsyncMock()

        async def get_all_routes(self):
            return routes

    return SiteProxy


def saved_activity(db):
    def read():
        return [
            [r.last_activity for r in db.query(t).order_by(t.id)] for t in (orm.User, orm.Spawner)
        ]

    assert not db.dirty
    in_memory = read()
    db.expire_all()
    assert read() == in_memory
    return in_memory


@pytest.mark.parametrize("seed", range(10))
async def test_the_same_activity_is_saved_as_by_jupyterhub(seed, monkeypatch):
    stock_db, _, routes = random_hub(random.Random(seed))
    app = Mock(db=stock_db, active_user_window=60, proxy=AsyncMock())
    app.proxy.get_all_routes.return_value = routes
    await JupyterHub.update_last_activity(app)

    db, held, routes = random_hub(random.Random(seed))
    before = saved_activity(db)
    update = await start_proxy(monkeypatch, proxy_with(routes), db, held)
    await update()
    assert saved_activity(db) == saved_activity(stock_db) != before


def hub_of(count):
    db, held, routes = orm.new_session_factory()(), {}, {}
    for name in map(str, range(count)):
        db.add_all([user := orm.User(name=name), orm.Spawner(user=user, name="")])
        held[name] = SimpleNamespace(orm_user=user, spawners={})
        routes[name] = {"data": {"user": name, "server_name": "", "last_activity": "2026-01-01"}}
    db.commit()
    return db, held, routes


@pytest.mark.parametrize("has_expired", [False, True])
async def test_a_user_deleted_with_sql_costs_nobody_their_activity(monkeypatch, has_expired):
    db, held, routes = hub_of(3)
    db.execute(text("DELETE FROM users WHERE name = '1'"))
    db.commit()
    if has_expired:
        db.expire_all()
    await (await start_proxy(monkeypatch, proxy_with(routes), db, held))()
    saved = db.execute(text("SELECT name FROM users WHERE last_activity IS NOT NULL"))
    assert sorted(saved.scalars()) == ["0", "2"]


async def test_after_a_failed_commit_the_queries_are_spread_out(monkeypatch):
    db, held, routes = hub_of(40)
    update, queries = await start_proxy(monkeypatch, proxy_with(routes), db, held), [0]
    db.expire_all()  # as a rollback does

    @event.listens_for(db.get_bind(), "before_cursor_execute")
    def count(*_):
        queries[-1] += 1

    async def let_others_run():
        queries.append(0)

    monkeypatch.setattr(proxy, "_let_others_run", let_others_run)
    monkeypatch.setattr(proxy, "time", SimpleNamespace(monotonic=lambda: sum(queries) * 0.01))
    await update()
    assert sum(queries) > 80 and max(queries) < 12


async def test_a_sites_own_check_sees_every_user_and_jupyterhubs_only_the_rest(monkeypatch):
    route = {"routespec": "/ada/", "target": "there", "data": {"user": "ada", "server_name": ""}}
    spawner = Mock(ready=True, proxy_spec="/ada/", server=Mock(host="there"))
    users = {1: SimpleNamespace(orm_user=SimpleNamespace(name="ada"), spawners={"": spawner})}
    checked = []

    async def check(self, user_dict, service_dict, routes=None):
        checked.append((set(user_dict), routes and set(routes)))

    class SiteProxy(Proxy):  # as Traefik's
        async def get_all_routes(self):
            return {"/": {"data": {}}, "/ada/": route}

        async def check_routes(self, *args, **kwargs):
            await check(self, *args, **kwargs)
            await super().check_routes(*args, **kwargs)

    monkeypatch.setattr(Proxy, "check_routes", check)
    await (await start_proxy(monkeypatch, SiteProxy, orm.new_session_factory()(), users))()
    assert checked == [({1}, None), ({1}, None), ({1}, {"/", "/ada/"}), (set(), {"/"})]


async def test_updates_begin_only_when_the_first_check_has_ended(monkeypatch):
    """As JupyterHub's do. Or one would read half of the routes, and add the others again."""
    timers_meanwhile = []

    class SiteProxy(Proxy):
        async def check_routes(self, *_):
            timers_meanwhile.append(proxy.PeriodicCallback.call_count)

    await start_proxy(monkeypatch, SiteProxy, orm.new_session_factory()(), {})
    assert timers_meanwhile == [0]
    assert proxy.PeriodicCallback.call_count == 1
