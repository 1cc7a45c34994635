"""Add to the Hub's own pages, above all to tell a user why their server has stopped.

Our templates extend whichever ones the Hub would have used, a site's or its own. `template_paths`
cannot do that, since only the first folder that has a page counts.
"""

from collections.abc import Iterator
from typing import Any

from jinja2 import ChoiceLoader, PackageLoader, PrefixLoader

from . import notices, record


def extend(environment: Any) -> None:
    usual, ours = environment.loader, PackageLoader(__name__.rpartition(".")[0])
    environment.loader = ChoiceLoader([ours, PrefixLoader({"usual": usual}), usual])
    environment.globals["reflector_notices"] = _notices


def _notices(user: Any, only: str | None = None) -> Iterator[tuple[str, notices.Notice]]:
    """Each with the name that the home page gives its server."""
    if not getattr(user.spawners[only or ""], "show_stop_reasons", False):
        return
    for name, saved in sorted(user.orm_spawners.items()):
        if only in (None, name):
            kept = record.read((saved.state or {}).get(record.KEY))
            title = (getattr(saved, "display_name", None) or name) if name else ""
            ending = kept.notice if saved.server is None else ""
            for notice in notices.read(ending, kept.crash_notice):
                yield title, notice
