"""Tell a user why their server has stopped, on the Hub's own pages.

Our templates extend whichever ones the Hub would have used, a site's or its own. `template_paths`
cannot do that, since only the first folder that has a page counts.
"""

from collections.abc import Iterator
from typing import Any

from jinja2 import ChoiceLoader, DictLoader, PrefixLoader

from . import record

_PAGE = """\
{% extends "usual/PAGE" %}
{% block main %}
  {% for notice in (stop_notices(ARGUMENTS) if CONDITION else []) %}
    <div class="container alert alert-warning stop-notice" role="status">{{ notice | e }}</div>
  {% endfor %}
  {{ super() }}
{% endblock %}
"""
_PAGES = {
    "home.html": ("user", "user"),
    # A failed spawn has its own message. Someone with whom a server is shared gets this page too.
    "not_running.html": (
        "user, server_name",
        "not failed_message"
        " and ('servers' in expanded_scopes or 'servers!user=' ~ user.name in expanded_scopes)",
    ),
}


def add_notices(environment: Any) -> None:
    usual, pages = environment.loader, {}
    for name, (arguments, condition) in _PAGES.items():
        page = _PAGE.replace("PAGE", name).replace("ARGUMENTS", arguments)
        pages[name] = page.replace("CONDITION", condition)
    environment.loader = ChoiceLoader([DictLoader(pages), PrefixLoader({"usual": usual}), usual])
    environment.globals["stop_notices"] = _notices


def _notices(user: Any, only: str | None = None) -> Iterator[str]:
    for name, saved in sorted(user.orm_spawners.items()):
        notice = record.read((saved.state or {}).get(record.KEY)).notice
        if notice and saved.server is None and only in (None, name):
            yield f"{name}, {notice}" if name else notice
