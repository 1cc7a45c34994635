"""The store, its caps, and the cache that writes to it."""

import asyncio
import os

from kubespawner_reflector.watch import cache as caching
from kubespawner_reflector.watch.cache import Cache, Listing
from kubespawner_reflector.watch.caps import Caps
from kubespawner_reflector.watch.packer import BATCH, Packer
from kubespawner_reflector.watch.policy import Strategy
from kubespawner_reflector.watch.protocol import Changed
from kubespawner_reflector.watch.selector import Selector
from kubespawner_reflector.watch.store import ObjectView, Store
from kubespawner_reflector.watch.waiting import now

from .samples import item, obj, put

ALL = Selector({}, {})


def filled(names, caps=None, namespace="ns"):
    store = Store(Packer(), caps=caps)
    store.caps.room.join(store)
    for name in names:
        put(store, item(name, about=name[0], namespace=namespace))
    return store


def names(store):
    return [key.partition("/")[2] for key in store.entries]


async def test_readers_get_their_own_dicts():
    view = ObjectView(filled("a"))
    view["ns/a"]["metadata"].clear()
    assert view.copy() == {"ns/a": obj("a", about="a")}


async def test_a_list_is_invisible_until_it_is_whole_and_shares_what_is_unchanged():
    cache, changes = Cache(store := filled("abc"), ALL), []
    unchanged, staging = store.entries["ns/a"], cache.new_staging()
    store.changes.callbacks.append(changes.append)
    for listed in (item("a", about="a"), item("b", 2), item("d")):
        staging.apply(Changed("ADDED", listed))
    assert names(store) == ["a", "b", "c"]
    assert staging.store.entries["ns/a"] is unchanged

    await cache.replace(Listing(staging.store, "2", Strategy.CACHE, now(), now()), "1")
    assert names(store) == ["a", "b", "d"]
    assert changes == ["ns/c", "ns/b", "ns/d"]


async def test_a_version_that_comes_round_again_with_other_content_is_taken():
    store = filled("a")
    put(store, item("a", labels={"after": "restore"}))
    assert ObjectView(store)["ns/a"]["metadata"]["labels"] == {"after": "restore"}


async def test_only_real_and_recent_deletions_are_remembered(monkeypatch):
    def remembered():
        return [cache.deleted_uid(f"ns/{name}") for name in "abcd"]

    monkeypatch.setattr(caching, "REMEMBERED_DELETIONS", 2)
    cache = Cache(filled("abcd"), ALL)
    for name in "abc":
        cache.apply(Changed("DELETED", item(name, deletionTimestamp="now")))
    cache.apply(Changed("DELETED", item("d")))
    assert remembered() == [None, "uid-b", "uid-c", None]
    cache.apply(Changed("ADDED", item("b", 5, uid="another")))
    assert remembered() == [None, None, "uid-c", None]


async def test_each_subject_keeps_its_newest():
    store = filled(["a1", "a2", "b1", "a3"], Caps(per_subject=2))
    assert names(store) == ["a2", "b1", "a3"]


async def test_a_flood_spares_pinned_subjects_in_the_store_and_in_a_list():
    caps = Caps(total=50)
    flood = ["p1", *(f"x{i}" for i in range(500))]
    with caps.room.pin("ns/p"):
        store = filled(flood, caps)
        staging = Cache(store, ALL).new_staging()
        for name in flood:
            staging.apply(Changed("ADDED", item(name, about=name[0])))
    for each in (store, staging.store):
        assert len(each.entries) <= 50
        assert {"ns/p1", "ns/x499"} <= set(each.entries)
    assert not caps.room.pinned


async def test_the_total_holds_across_stores_at_the_cost_of_the_fullest_and_is_given_back():
    caps = Caps(total=6)
    first, second = filled("abcdef", caps, "one"), filled("gh", caps, "two")
    assert (names(first), names(second)) == (["c", "d", "e", "f"], ["g", "h"])
    caps.room.leave(first)
    assert caps.room.used == 2


async def test_large_entries_count_for_more():
    store = filled("", Caps(total=100))
    for i in range(100):
        put(store, item(f"e{i}", annotations={"bulk": os.urandom(20_000).hex()}))
    assert 0 < sum(len(entry.body) for entry in store.entries.values()) <= 100 * 2048


async def test_expiry_goes_by_the_last_change_and_spares_pinned_subjects():
    store = filled("abc")
    unchanged_since = now()
    await asyncio.sleep(0.001)
    put(store, item("b", 2, about="b"))
    with store.caps.room.pin("ns/c"):
        for name in "abc":
            store.expire(f"ns/{name}", unchanged_since)
    assert names(store) == ["c", "b"]


async def test_objects_read_the_same_before_and_after_their_batch_is_compressed():
    store = filled(all_names := [f"p{number}" for number in range(BATCH + 3)])
    assert sum(not entry.is_packed for entry in store.entries.values()) == 3
    assert list(ObjectView(store).values()) == [obj(name, about="p") for name in all_names]
