"""One list, made in the way that suits its reason and this server."""

from __future__ import annotations

import math

from .cache import Cache, Listing
from .failures import FailureType, RequestFailed
from .gate import Gate
from .policy import ListReason, Policy, Strategy
from .source import Source
from .waiting import now

# For each kind, so that lists of events that hang cannot keep pods from being listed.
LISTS_IN_FLIGHT = 4


class _Lists:
    """Shared by the reflectors of one kind."""

    def __init__(self) -> None:
        self.gate = Gate(LISTS_IN_FLIGHT)
        self.are_streams_refused = False


def are_lists_queueing(source: Source) -> bool:
    return source.shared(_Lists).gate.is_full


async def list_all(
    source: Source, cache: Cache, policy: Policy, reason: ListReason, cursor: str | None
) -> Listing:
    shared = source.shared(_Lists)
    # No watch runs meanwhile, so an audit, which we can do without, is given up sooner.
    patience = policy.request_timeout / (2 if reason is ListReason.AUDIT else 1)

    async def attempt(strategy: Strategy) -> Listing:
        # Only a relist may come from the watch cache. With no cursor to hold it to, a lagging cache
        # could bring back a user's earlier pod: https://github.com/kubernetes/kubernetes/pull/60478
        # And together with a limit, a version would mean "exactly that one".
        may_be_cached = reason is ListReason.EXPIRED and strategy is not Strategy.PAGED
        oldest = cursor if may_be_cached else None
        staging, began = cache.new_staging(), now()
        if strategy is Strategy.STREAM:
            version = await source.stream(oldest, staging.apply)
        else:
            page_size = policy.page_size if strategy is Strategy.PAGED else None
            version = await source.list(oldest, page_size, patience, staging.apply)
        return Listing(staging.store, version, strategy, began, -math.inf if oldest else began)

    await source.wait_out_pause()
    async with shared.gate.enter(source.users.ticket()):
        # Chosen only now, to profit from what those ahead in the queue found out.
        strategy = _choose_strategy(policy, reason, shared)
        if strategy is Strategy.STREAM:
            try:
                return await attempt(strategy)
            except RequestFailed as error:
                if not _gives_up_stream(error, reason, shared):
                    raise
                source.observer.stream_refused(error.failure)
                strategy = policy.fallback
        if strategy is Strategy.PAGED:
            for _ in range(2):
                try:
                    return await attempt(strategy)
                except RequestFailed as error:
                    if error.failure.type is not FailureType.EXPIRED:
                        raise
        # A list that keeps outlasting its continue token will never finish in pages.
        return await attempt(Strategy.CACHE)


def _choose_strategy(policy: Policy, reason: ListReason, shared: _Lists) -> Strategy:
    if policy.strategy in (Strategy.CACHE, Strategy.PAGED):
        return policy.strategy
    if reason not in (ListReason.INITIAL, ListReason.EXPIRED):
        # Watches are in doubt, and a consistent list may read etcd, so keep its replies small.
        return Strategy.PAGED
    return policy.fallback if shared.are_streams_refused else Strategy.STREAM


def _gives_up_stream(error: RequestFailed, reason: ListReason, shared: _Lists) -> bool:
    failure = error.failure
    # If we named no version, it is the server's watch cache that lags behind etcd.
    is_lagging = failure.is_routine and reason is ListReason.INITIAL
    if failure.blames_request or is_lagging:
        shared.are_streams_refused = True
        return True
    # These say nothing of the server's support. A plain list names the missing right.
    return failure.type in (FailureType.FORBIDDEN, FailureType.TIMEOUT)
