import asyncio
import gc
import random
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from jupyterhub import orm
from jupyterhub.app import JupyterHub
from jupyterhub.proxy import ConfigurableHTTPProxy, Proxy
from traitlets.config import Config

from kubespawner_reflector import ConfigError, enable
from kubespawner_reflector.hub.extras import proxy


def enabled(value=True, **hub):
    enable(c := Config(LargeHub={"enabled": value}, JupyterHub=hub))
    return c


@pytest.mark.parametrize("value", [None, False, "false", " No ", 0])
def test_the_switch_is_off(value):
    assert "proxy_class" not in enabled(value).JupyterHub


@pytest.mark.parametrize("value", [True, "true", "Yes", 1])
@pytest.mark.parametrize(
    "named", [ConfigurableHTTPProxy, "jupyterhub.proxy.ConfigurableHTTPProxy", "default"]
)
def test_the_switch_keeps_the_sites_proxy_however_it_is_named(value, named):
    enable(c := enabled(value, proxy_class=named))  # as with two routes in the Helm values
    assert c.JupyterHub.proxy_class.__bases__ == (proxy.PacedProxy, ConfigurableHTTPProxy)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"LargeHub": {"enable": True}}, "c.LargeHub.enable is not an option"),
        ({"LargeHub": {"enabled": "maybe"}}, "c.LargeHub.enabled must be true or false"),
        ({"LargeHub": {"enabled": 1}, "JupyterHub": {"proxy_class": "no.Such"}}, "proxy_class"),
    ],
)
def test_mistakes_are_named(config, message):
    with pytest.raises(ConfigError, match=message):
        enable(Config(config))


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
            held[name] = SimpleNamespace(orm_user=user)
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
async def test_the_same_activity_is_saved_as_by_jupyterhub(seed):
    stock_db, _, routes = random_hub(random.Random(seed))
    app = Mock(db=stock_db, active_user_window=60, proxy=AsyncMock())
    app.proxy.get_all_routes.return_value = routes
    await JupyterHub.update_last_activity(app)

    db, held, routes = random_hub(random.Random(seed))
    before = saved_activity(db)
    proxy._save(db, proxy._newer_activity(db, held, list(routes.values())))
    assert saved_activity(db) == saved_activity(stock_db) != before


async def test_a_sites_own_check_of_the_routes_sees_every_user(monkeypatch):
    route = {"routespec": "/ada/", "target": "there", "data": {"user": "ada", "server_name": ""}}
    spawner = Mock(ready=True, proxy_spec="/ada/", server=Mock(host="there"))
    users = {1: SimpleNamespace(orm_user=SimpleNamespace(name="ada"), spawners={"": spawner})}
    checked = asyncio.Queue()

    class SiteProxy(Proxy):
        async def get_all_routes(self):
            return {"/": {"data": {}}, "/ada/": route}

        async def check_routes(self, user_dict, service_dict, routes=None):
            checked.put_nowait((set(user_dict), routes and set(routes)))

    monkeypatch.setattr(gc, "freeze", lambda: None)
    db, app = orm.new_session_factory()(), SimpleNamespace(last_activity_interval=0.01)
    paced = enabled(proxy_class=SiteProxy).JupyterHub.proxy_class
    await paced(app=app, hub=Mock(routespec="/"), db_factory=lambda: db).check_routes(users, {})
    assert gc.isenabled()
    assert [await checked.get() for _ in range(2)] == [({1}, None), ({1}, {"/", "/ada/"})]
