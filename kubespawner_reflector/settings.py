"""The options that every reflector has. The reference in the docs is made from their help."""

from __future__ import annotations

from kubespawner.reflector import ResourceReflector

from . import options
from .diagnostics.advice import WARNINGS


class ReflectorSettings(ResourceReflector):  # type: ignore[misc]
    timeout_seconds = options.seconds(
        55,
        help="""
        The lifetime of a watch, less up to 10% of jitter. The next one resumes where it ended,
        without a list. A watch that is still open 2 to 5 seconds after its time counts as dead, so
        this also sets how soon a dead connection is found. 0 means 30 minutes.
        """,
    )
    request_timeout = options.seconds(
        60,
        help="""
        How long to wait for an answer to begin, and for a list that makes no progress. It never
        cuts a healthy watch. 0 means 5 minutes.
        """,
    )
    restart_seconds = options.seconds(
        0,
        help="""
        If above 0, a cap on `timeout_seconds`, for config written for the stock reflectors. It
        causes no list.
        """,
    )
    watch_scope = options.choice(
        ["auto", "cluster", "namespace"],
        help="""
        `cluster` is one watch for all namespaces, and `namespace` one for each namespace in use.
        `auto` is `cluster` with `enable_user_namespaces`, falling back to `namespace` if that is
        forbidden, and otherwise `namespace`.
        """,
    )
    idle_seconds = options.seconds(
        600,
        help="""
        A namespace's reflector stops after going unused for this long, and starts again on demand.
        One that follows a running server's pod is in use. 0 keeps them all running.
        """,
    )
    list_strategy = options.choice(
        ["auto", "cache", "paged", "stream"],
        help="""
        `cache` asks for one reply, `paged` reads `page_size` objects at a
        time, and `stream` uses a streaming list. `auto` streams where that works, and otherwise is
        `cache` for pods and `paged` for events. `stream` falls back likewise, with a warning.
        """,
    )
    page_size = options.count(500, help="The number of objects in each page of a paged list.")
    labels = options.label_terms(
        help="""
        Labels that objects must have, added to the spawner's own selector. Events do not carry
        their pod's labels, so the event reflector takes these only from its own sections.
        """,
    )
    fields = options.field_terms(
        help="""
        Fields that objects must have, added to the spawner's own selector. From sections that both
        kinds share, events take only `metadata.namespace`. Here and in `labels`, a key that ends
        in `!` means "is not".
        """,
    )
    omit_namespace = options.switch(
        False,
        help="""
        Whether a reflector used without a Hub watches all namespaces. In a Hub, use `watch_scope`.
        """,
    )
    audit_seconds = options.seconds(
        3600,
        help="""
        How often, give or take 20%, to list consistently, and count and log anything that the
        watch had missed. With 0, there is an audit only when a probe calls for one.
        """,
    )
    check_seconds = options.seconds(
        2,
        zero=False,
        help="""
        While a spawn or a stop waits and the watch shows nothing of its pod for this long, the pod
        is read directly. Later reads are up to 2.5 times as far apart, and 10 times in a crowd.
        If the cache is behind, the watch is reconnected, and if it is still behind after 5 times
        this long, the reflector lists.
        """,
    )
    backoff_initial_seconds = options.seconds(
        0.5,
        zero=False,
        help="""
        The delay after a first failure. It doubles with each further one, and is jittered down by
        up to half. While a user waits, watches are retried within twice this value.
        """,
    )
    backoff_max_seconds = options.seconds(
        15, zero=False, help="The longest delay between two attempts."
    )
    qps = options.auto_or_number(
        least=0,
        help="""
        Requests a second, for all reflectors together. `auto` is 50 until the server shows that it
        has Priority and Fairness, and then unlimited. 0 is unlimited. If kinds differ, the lower
        limit applies to all. KubeSpawner's own requests do not count. Allow at least two requests
        for each watch per `timeout_seconds`.
        """,
    )
    burst = options.auto_or_number(
        least=1,
        help="""
        Requests that may go at once before `qps` applies. `auto` is twice `qps`. Setting it keeps
        the budget on.
        """,
    )
    large_cluster_threshold = options.count(
        5000,
        least=0,
        help="Warn if a reflector's scope holds more objects than this. 0 turns the count off.",
    )
    slow_list_seconds = options.seconds(
        10, help="Warn if a list takes longer than this. 0 never warns."
    )
    advice_enabled = options.switch(True, help="Whether to give any of the large-cluster warnings.")
    muted_advice = options.choices(
        WARNINGS, help=f"Large-cluster warnings not to give: any of {', '.join(WARNINGS)}."
    )
