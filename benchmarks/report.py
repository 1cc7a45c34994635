"""Progress lines, and results as Markdown and JSON."""

import json
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parent.parent / "docs" / "reference" / "benchmarks.md"

#: What was measured of one Hub, by name. Times are in seconds and sizes in bytes.
Figures = dict[str, Any]
#: A label, the name of a figure, and how to show it.
Row = tuple[str, str, Callable[[Any], str]]

_began = time.monotonic()


def progress(message: str) -> None:
    minutes, rest = divmod(int(time.monotonic() - _began), 60)
    print(f"[{minutes:2}:{rest:02}] {message}", file=sys.stderr, flush=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.3g}"


def seconds(value: float) -> str:
    if abs(value) >= 1 or value == 0:
        return f"{number(value)} s"
    return f"{number(value * 1e3)} ms" if abs(value) >= 1e-3 else f"{number(value * 1e6)} µs"


def size(value: float) -> str:
    unit, name = (1e9, "GB") if value >= 1e9 else (1e6, "MB") if value >= 1e6 else (1e3, "kB")
    return f"{number(value / unit)} {name}"


def percent(share: float) -> str:
    return f"{share:.1%}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def cells(row: Row, columns: Mapping[str, Figures]) -> list[str]:
    label, name, show = row
    return [label, *(show(column[name]) if name in column else "" for column in columns.values())]


def side_by_side(rows: Sequence[Row], columns: Mapping[str, Figures], title: str = "") -> str:
    return table([title, *columns], [cells(row, columns) for row in rows])


@dataclass(frozen=True)
class Report:
    name: str
    tables: list[str]
    figures: Figures
    #: The cluster that it was measured on.
    setting: str

    @property
    def markdown(self) -> str:
        return "\n\n".join([*self.tables, f"{self.setting} {_machine()}"]) + "\n"

    def save(self) -> Path:
        RESULTS.mkdir(exist_ok=True)
        record = {"setting": self.setting, "machine": _machine(), "figures": self.figures}
        (RESULTS / f"{self.name}.json").write_text(json.dumps(record, indent=2) + "\n")
        path = RESULTS / f"{self.name}.md"
        path.write_text(self.markdown, encoding="utf-8")
        return path

    def placed_in(self, page: str) -> str:
        """The page, with this report in place of what stands between its markers."""
        start, end = f"<!-- {self.name} -->\n", f"<!-- /{self.name} -->"
        head, _, rest = page.partition(start)
        _, found, tail = rest.partition(end)
        if not found:
            raise LookupError(f"The page has no {start.strip()} and {end}")
        return head + start + self.markdown + end + tail


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"KubeSpawner {version('jupyterhub-kubespawner')}, Python {platform.python_version()}; "
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB."
    )
