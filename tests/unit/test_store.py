import os

from kubespawner_reflector.watch.packer import BATCH, Packer
from kubespawner_reflector.watch.store import ObjectView, Staging, Store
from kubespawner_reflector.watch.table import Limits, Quota

from .samples import item, obj


def filled(names, **options):
    store = Store(Packer(), **options)
    for name in names:
        store.put(item(name, about=name[0]), now=0)
    return store


def names(store):
    return [key.removeprefix("ns/") for key in ObjectView(store)]


def test_readers_get_their_own_dicts():
    view = ObjectView(filled("a"))
    view["ns/a"]["metadata"].clear()
    assert view.copy() == {"ns/a": obj("a", about="a")}


def test_a_list_is_invisible_until_swapped_and_shares_what_is_unchanged():
    store = filled("abc")
    unchanged = store.get("ns/a")
    staging = Staging(store)
    for listed in (item("a", about="a"), item("b", 2), item("d")):
        staging.put(listed, now=1)
    assert names(store) == ["a", "b", "c"]

    differences = store.replace(staging)
    assert names(store) == ["a", "b", "d"]
    assert store.get("ns/a") is unchanged
    assert [(d.key, bool(d.old), bool(d.new)) for d in differences if d] == [
        ("ns/b", True, True),
        ("ns/d", False, True),
        ("ns/c", True, False),
    ]


def test_a_version_that_comes_round_again_with_other_content_is_taken():
    store = filled("a")
    store.put(item("a", labels={"after": "restore"}), now=1)
    assert ObjectView(store)["ns/a"]["metadata"]["labels"] == {"after": "restore"}


def test_only_real_and_recent_deletions_are_remembered():
    store = filled("abcd", remembered_deletions=2)
    for name in "abc":
        store.delete(item(name, deletionTimestamp="now"), now=1)
    store.delete(item("d"), now=1)
    assert list(store.deletions) == ["ns/b", "ns/c"]
    store.put(item("b", 5, uid="another"), now=2)
    assert list(store.deletions) == ["ns/c"]


def test_each_subject_keeps_its_newest():
    store = filled(["a1", "a2", "b1", "a3"], limits=Limits(per_subject=2))
    assert names(store) == ["a2", "b1", "a3"]


def test_a_flood_spares_pinned_subjects_in_the_store_and_in_a_list():
    limits = Limits(total=50)
    flood = ["p1", *(f"x{i}" for i in range(500))]
    with limits.quota.pin("ns/p"):
        store = filled(flood, limits=limits)
        staging = Staging(store)
        for name in flood:
            staging.put(item(name, about=name[0]), now=0)
    for table in (store.table, staging.table):
        assert len(table.entries) <= 50
        assert {"ns/p1", "ns/x499"} <= set(table.entries)
    assert not limits.quota.pinned


def test_the_total_holds_across_stores_and_is_given_back():
    limits = Limits(total=5, quota=Quota())
    first, second = filled("abc", limits=limits), filled("defg", limits=limits)
    assert (names(first), names(second)) == (["a", "b", "c"], ["f", "g"])
    first.release_quota()
    assert limits.quota.used == 2


def test_large_entries_count_for_more():
    store = Store(Packer(), limits=Limits(total=100))
    for i in range(100):
        store.put(item(f"e{i}", annotations={"bulk": os.urandom(20_000).hex()}), now=0)
    assert 0 < sum(len(entry.body) for entry in store.table.entries.values()) <= 100 * 2048


def test_expiry_goes_by_the_last_change_and_spares_pinned_subjects():
    store = filled("abc")
    store.put(item("b", 2, about="b"), now=10)
    with store.limits.quota.pin("ns/c"):
        for name in "abc":
            store.expire(f"ns/{name}", unchanged_since=5)
    assert names(store) == ["c", "b"]


def test_objects_read_the_same_before_and_after_their_batch_is_compressed():
    store = filled(all_names := [f"p{number}" for number in range(BATCH + 3)])
    assert sum(not entry.is_packed for entry in store.table.entries.values()) == 3
    assert list(ObjectView(store).values()) == [obj(name, about="p") for name in all_names]
