"""Gates, signals and subscriptions."""

import asyncio
import random
from contextlib import AsyncExitStack

import pytest

from kubespawner_reflector.watch import changes, waiting
from kubespawner_reflector.watch.gate import Gate, Ticket
from kubespawner_reflector.watch.packer import Packer
from kubespawner_reflector.watch.store import ObjectView, Store
from kubespawner_reflector.watch.waiting import Signal

from .samples import item, put


async def test_the_urgent_go_first_and_the_cancelled_free_their_place():
    gate, order = Gate(slots=1), []
    tickets = {name: Ticket(urgent=name == "urgent") for name in ["a", "b", "late", "urgent"]}

    async def pass_through(name):
        async with gate.enter(tickets[name]):
            order.append(name)

    async with gate.enter(Ticket()):
        tasks = {name: asyncio.create_task(pass_through(name)) for name in tickets}
        await asyncio.sleep(0)
        tickets["late"].make_urgent()
        assert order == []
    tasks["urgent"].cancel()  # just as it is admitted
    tasks["a"].cancel()
    await asyncio.wait(tasks.values())
    assert order == ["late", "b"]


async def test_reserved_slots_are_only_for_the_urgent():
    gate, ticket = Gate(slots=2, reserved=1), Ticket()
    async with gate.enter(Ticket()), AsyncExitStack() as stack:
        entering = asyncio.create_task(stack.enter_async_context(gate.enter(ticket)))
        done, _ = await asyncio.wait([entering], timeout=0.01)
        assert not done
        ticket.make_urgent()
        await entering


async def test_many_waiters_wake_in_batches():
    signal, woken = Signal(), []

    async def wait():
        await signal.wait()
        woken.append(None)

    tasks = [asyncio.create_task(wait()) for _ in range(1000)]
    await asyncio.sleep(0)
    tasks.pop().cancel()
    signal.notify()
    await asyncio.sleep(0)
    assert 0 < len(woken) <= waiting.WAKE_BATCH
    await asyncio.gather(*tasks)


async def test_a_reused_name_is_a_deletion_and_an_addition():
    feed = (store := Store(Packer())).changes
    put(store, item("a", uid="first"))
    with feed.subscribe(store.decode) as subscription:
        put(store, item("a", 2, uid="second"))
        seen = [await anext(subscription) for _ in range(2)]
    assert [(c.type, c.object["metadata"]["uid"]) for c in seen] == [
        ("deleted", "first"),
        ("added", "second"),
    ]
    assert not feed.has_subscribers


@pytest.mark.parametrize("seed", range(10))
async def test_a_slow_subscriber_holds_little_and_still_ends_up_right(seed, monkeypatch):
    monkeypatch.setattr(changes, "BACKLOG", 10)
    rng, mirror = random.Random(seed), {}
    feed = (store := Store(Packer())).changes
    subscription = feed.subscribe(store.decode)

    def backlog():
        return len(subscription._queue) + len(subscription._merged)

    async def read():
        change = await anext(subscription)
        assert (mirror.pop(change.key, None) is None) == (change.type == "added")
        if change.type != "deleted":
            mirror[change.key] = change.object

    for version in range(2000):  # ever new names, and never more than five objects
        put(store, item(f"p{version // 2}", version))
        store.remove(f"ns/p{version // 2 - 4}")
        assert backlog() <= 10 + 2 * 5
        if rng.random() < 0.05 and backlog():
            await read()
    while backlog():
        await read()
    assert mirror == dict(ObjectView(store))
