"""Keeps the manual in step with the code. UPDATE_DOCS=1 rewrites the config reference."""

import ast
import json
import os
import re
from pathlib import Path

import pytest

import kubespawner_reflector as plugin
from kubespawner_reflector.pods.reasons import Reason

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
MARKER = "<!-- The rest is generated from the traits' help by tests/unit/test_docs.py. -->\n"


def table(title, traits):
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for name, trait in traits.items():
        default = getattr(trait.default_value, "__name__", None) or json.dumps(trait.default_value)
        rows.append(f"| `{name}` | `{default}` | {' '.join(trait.help.split())} |")
    return f"\n## {title}\n\n" + "\n".join(rows) + "\n"


def test_the_config_reference_matches_the_traits():
    common = plugin.ResumingReflector.class_traits(config=True)
    events = plugin.ResumingEventReflector.class_traits(config=True)
    assert plugin.ResumingPodReflector.class_traits(config=True) == common
    reference = (
        table("Options of every reflector", common)
        + table("Options of the event reflector", {n: events[n] for n in events if n not in common})
        + table("Options of the spawner", plugin.ReflectorSpawner.class_own_traits(config=True))
    )
    page = ROOT / "docs/reference/configuration.md"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(page.read_text().split(MARKER)[0] + MARKER + reference)
    assert page.read_text().split(MARKER)[1] == reference


def test_each_message_that_a_runbook_searches_for_is_one_that_we_write():
    written = "\n".join(
        node.value
        for path in ROOT.glob("kubespawner_reflector/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    page = (ROOT / "docs/alerts.md").read_text()
    searches = re.findall(r"deployment/hub \| grep (?:-iE )?'?([\w |]+)", page)
    assert len(searches) == page.count("kubectl logs")
    messages = "|".join(searches).split("|")
    assert [message for message in messages if message not in written] == []


def test_every_reason_is_explained():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    assert [reason for reason in Reason if f"| {reason.value} |" not in page] == []


def test_every_public_name_is_documented():
    page = (ROOT / "docs/reference/api.md").read_text()
    assert [name for name in plugin.__all__ if f"`{name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
