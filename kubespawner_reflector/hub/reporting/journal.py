"""Tell of each thing that happens to one server: in the log, the metrics, events and its record."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from datetime import datetime, timezone
from logging import WARNING

from ...pods.reasons import CRASHES, Reason, Why
from ...watch import Object
from ..server.server import News, Phase
from ..server.words import NAMES, message_for_user
from ..upstream import database, view
from . import event_log, metrics, notices, record
from .nodes import TROUBLED_NODES
from .timeline import Timeline

_VERBS = {
    "died": "died",
    "crashed": "crashed and is restarting",
    "failed_to_start": "failed to start",
}
_RESTARTED = "It was restarted, which ended all that was running in it."
# The Hub hears of activity from the proxy at its own interval, and from a server at this one.
REPORT_SECONDS = 300
MARGIN_SECONDS = 30


class Journal:
    def __init__(self, spawner: view.Spawner) -> None:
        #: While a spawn is under way.
        self.timeline: Timeline | None = None
        self._spawner = spawner
        #: As it is saved. Most servers' is never needed, so it is read only then.
        self._record: object = None
        self._started = database.time_in(spawner.orm_spawner, "started")

    # The record in the server's state

    def load(self, state: Object) -> None:
        self._record = state.get(record.KEY)

    @property
    def state(self) -> Object:
        return {record.KEY: self._record} if self._record else {}

    @property
    def notices(self) -> list[notices.Notice]:
        """The oldest comes first."""
        kept = record.read(self._record)
        return notices.read(kept.crash_notice, kept.notice)

    def _save(self, names: view.Names, changed: record.Record) -> None:
        """The Hub saves the state only after a start and after a stop."""
        self._record = record.written(changed)
        ours = self.state
        database.edit_state(self._spawner, names, record.KEY, lambda state: state | ours)

    # Listening

    def hear(self, news: News) -> None:
        if news.what == "stopped":  # now, while the times are as they were before the stop
            news = news._replace(why=self._why_idle() or news.why)
        _later(self._tell, news)

    def _why_idle(self) -> Why | None:
        """We are not told who has asked for a stop."""
        rows = self._spawner.orm_spawner, getattr(self._spawner.user, "orm_user", None)
        of_server, of_user = (database.time_in(row, "last_activity") for row in rows)
        now = notices.utc_now()
        if not (of_server and of_user):
            return None
        # Whoever presses Stop has just been active on the Hub, so the user's time tells.
        may_lag = min(view.activity_interval(self._spawner) or REPORT_SECONDS, REPORT_SECONDS)
        if (now - max(of_server, of_user)).total_seconds() < may_lag + MARGIN_SECONDS:
            return None
        length = notices.in_words(now - of_server)
        told = (
            f"Your server was stopped. As far as the Hub could see, it had been idle for {length}."
        )
        return Why(Reason.IDLE, told, own_sentence=told)

    def follow_spawn(self) -> Timeline:
        names, self._started = view.names_of(self._spawner), notices.utc_now()

        def on_end(seconds: dict[str, float]) -> None:
            self.timeline = None
            _later(self._record_spawn, names, seconds)

        self.timeline = Timeline(names, on_end)
        return self.timeline

    def _tell(self, news: News) -> None:
        if news.what == "node_silent":
            self._log(
                news, "The node of pod %s is not ready. Its server is kept for now.", news.key
            )
        elif not self._is_old(news):
            _later(self._record_news, news)
            if news.what in _VERBS:
                for tell in (
                    self._log_trouble,
                    metrics.count,
                    TROUBLED_NODES.note,
                    self._emit_event,
                ):
                    _later(tell, news)

    def _is_old(self, news: News) -> bool:
        """The last Hub may have been stopping it, and not have lived to forget it."""
        is_from_last_hub = news.phase in (Phase.CHECKING, Phase.RESUMING)
        return is_from_last_hub and record.read(self._record).has_ended_since(self._started)

    def _record_spawn(self, names: view.Names, seconds: dict[str, float]) -> None:
        kept = record.read(self._record)
        kept.last_spawn_seconds = {name: round(spent, 2) for name, spent in seconds.items()}
        kept.notice = kept.crash_notice = ""
        self._save(names, kept)

    def _record_news(self, news: News) -> None:
        kept, why, pod = record.read(self._record), news.why, news.pod
        is_crash, time = why.reason in CRASHES, self._time_of(news)
        entry = record.Entry(time, news.what, why.reason.value, why.detail, news.node)
        if pod:
            entry.image = pod.image if news.what != "stopped" else ""
            entry.last_lines = pod.last_lines if is_crash or news.what == "failed_to_start" else ()
        kept.add(entry)

        outcome = _RESTARTED if news.what == "crashed" else ""
        notice = str(notices.Notice(time, message_for_user(self._spawner, why, outcome)))
        if news.what == "crashed":
            kept.notice, kept.crash_notice = "", notice
        else:
            kept.notice = "" if why.reason is Reason.STOPPED else notice
            kept.crash_notice = "" if is_crash else kept.crash_notice
        self._save(news.names, kept)

    def _time_of(self, news: News) -> datetime:
        """A pod may have died while the Hub was down, or could not see the cluster."""
        now = notices.utc_now()
        if news.what == "died" and news.pod and news.pod.ended_at:
            ended = datetime.fromtimestamp(news.pod.ended_at, timezone.utc)
            if ended < now and (self._started is None or self._started <= ended):
                return ended
        return now

    def _log_trouble(self, news: News) -> None:
        why = news.why
        is_by_others = news.what == "died" and why.reason is Reason.DELETED
        detail = why.detail or (
            "not by this Hub" if is_by_others else "the cluster gives no details"
        )
        text = "The server in pod %s %s (%s): %s"
        self._log(news, text, news.key, _VERBS[news.what], why.reason.value, detail)

    def _log(self, news: News, text: str, *args: object) -> None:
        line = text + NAMES
        self._spawner.log.log(WARNING, line, *args, *news.names, news.node)

    def _emit_event(self, news: News) -> None:
        if log := view.hub_setting(self._spawner, "eventlog"):
            event_log.emit(log, news)


def _later(function: Callable[..., None], *args: object) -> None:
    """On its own, so that it can fail or delay neither the server nor any other report."""
    asyncio.get_running_loop().call_soon(function, *args, context=Context())
