"""Prometheus's own tester runs each alert rule on series that the plugin really exports."""

import re
import subprocess

import pytest
import yaml
from prometheus_client import REGISTRY
from traitlets.config import Config

from kubespawner_reflector import enable
from sandbox.promtool import promtool
from sandbox.z2jh.setups import DEPLOY

pytestmark = pytest.mark.slow

RULES_FILE = DEPLOY / "monitoring/alerts.yaml"
PREFIX = "jupyterhub_reflector_"


def series(name, values, **labels):
    """Values are in promtool's notation, one a minute.

    "START" is five minutes of what a new Hub exports: zeros, or nothing if it lacks the series.
    """
    return {name + selector({"kind": "pods", **labels}): values}


def selector(labels):
    return "{" + ",".join(f'{k}="{v}"' for k, v in sorted(labels.items()) if v) + "}"


def one_list(reason, seconds, before="START"):
    return {
        **series("list_duration_seconds_sum", f"{before} {seconds}x300", reason=reason),
        **series("list_duration_seconds_count", f"{before} 1x300", reason=reason),
    }


STALE, STEADY, SEVEN = "START 60+60x20", "START 30+30x20", "START 7x30"
# For each alert: a minute, the labels with which it then fires, and how the Hub is not idle.
PODS, EVENTS, QUIET = {"kind": "pods"}, {"kind": "events"}, None
CASES = {
    "ReflectorPodsStale": [
        (10, PODS, series("stale_seconds", STALE)),
        (8, QUIET, series("stale_seconds", "START 60 120 180 0x9")),
    ],
    "ReflectorEventsStale": [
        (17, EVENTS, series("stale_seconds", STALE, **EVENTS)),
        (15, QUIET, series("stale_seconds", STALE, **EVENTS)),
    ],
    "ReflectorDenied": [
        (16, PODS, series("errors_total", STEADY, status="401")),
        (16, PODS, series("errors_total", STEADY, status="403")),
        (16, QUIET, series("errors_total", SEVEN, status="403")),
        (16, QUIET, series("errors_total", STEADY, status="410", **EVENTS)),
    ],
    "ReflectorCannotConfirm": [
        (16, PODS, series("confirmations_total", STEADY, outcome="unknown")),
        (16, QUIET, series("confirmations_total", STEADY, outcome="found")),
    ],
    "ReflectorRelisting": [
        (20, PODS, series("lists_total", SEVEN, reason="expired")),
        (20, EVENTS, series("lists_total", SEVEN, reason="cursor_failing", **EVENTS)),
        (20, QUIET, series("lists_total", SEVEN, reason="expired", **EVENTS)),
        (20, QUIET, series("lists_total", SEVEN, reason="audit")),
        (20, QUIET, series("lists_total", SEVEN, reason="expired") | series("running", "100x30")),
    ],
    "ReflectorDeadWatches": [
        (20, PODS, series("watch_restarts_total", SEVEN, reason="silent")),
        (20, QUIET, series("watch_restarts_total", SEVEN, reason="timeout")),
    ],
    "ReflectorSlowLists": [
        (6, PODS, one_list("audit", 30)),
        (6, PODS, one_list("expired", 30)),
        (6, QUIET, one_list("audit", 3)),
        (200, QUIET, one_list("audit", 30)),
        # The Hub's first list ended before Prometheus first came by.
        (6, PODS, one_list("initial", 30, before="_")),
        (200, QUIET, one_list("initial", 30, before="_")),
    ],
    "ReflectorThrottled": [
        (20, PODS, series("throttled_seconds_total", STEADY, by="server")),
        (20, QUIET, series("throttled_seconds_total", STEADY, by="budget")),
    ],
    "ReflectorDrift": [
        (6, PODS, series("audit_drift_total", "START 1x90")),
        (70, QUIET, series("audit_drift_total", "START 1x90")),
    ],
    "ReflectorOrphanedPods": [
        (21, {}, series("orphaned_pods", "START 2x30", kind=None)),
        (21, {}, series("orphaned_pods", "START 2x8 0 0 2x30", kind=None)),
        (21, QUIET, series("orphaned_pods", "START 2x5 0x30", kind=None)),
        (21, {}, series("orphaned_pods", "START 2x8 NaN NaN 2x30", kind=None)),
    ],
    "SpawnsFailing": [
        (10, {}, series("spawn_failures_total", SEVEN, kind=None, reason="image_pull")),
        (10, QUIET, series("spawn_failures_total", SEVEN, kind=None, reason="stopped")),
    ],
    "ServersDyingTogether": [
        (7, {}, series("server_deaths_total", STEADY, kind=None, reason="node_lost")),
        (7, QUIET, series("server_deaths_total", STEADY, kind=None, reason="exited")),
        (7, QUIET, series("server_deaths_total", SEVEN, kind=None, reason="evicted")),
    ],
    "NodeInTrouble": [
        (8, {}, series("node_troubled_servers", SEVEN, kind=None, node="node-7")),
        (8, QUIET, series("node_troubled_servers", "START 4x30", kind=None, node="node-7")),
    ],
    "ServersOutOfMemory": [
        (10, {}, series("container_restarts_total", SEVEN, kind=None, reason="out_of_memory")),
        (10, QUIET, series("container_restarts_total", SEVEN, kind=None, reason="crashed")),
    ],
}


@pytest.fixture(scope="module")
def idle_hub():
    enable(Config())
    found = {}
    for sample in (sample for family in REGISTRY.collect() for sample in family.samples):
        if match := re.fullmatch(f"{PREFIX}(.*)(?<!_bucket)(?<!_created)", sample.name):
            is_one = match[1] in ("fresh", "running")
            found[match[1] + selector(sample.labels)] = "1x300" if is_one else "0x300"
    return {name: values for name, values in found.items() if "node=" not in name}


@pytest.mark.parametrize(
    ("alert", "minute", "labels", "changes"),
    [(alert, *case) for alert, cases in CASES.items() for case in cases],
)
def test_an_alert_fires_when_it_should_and_alone(
    tmp_path, idle_hub, alert, minute, labels, changes
):
    inputs = {"process_start_time_seconds{}": "0x300"}
    for name, values in (idle_hub | changes).items():
        inputs[PREFIX + name] = values.replace("START", "0x4" if name in idle_hub else "_x5")
    firing = [] if labels is QUIET else [{"alertname": alert, **labels}]
    test = {
        "interval": "1m",
        "input_series": [
            {"series": name.replace("{", '{instance="hub",'), "values": values}
            for name, values in inputs.items()
        ],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname, kind) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": selector(each), "value": 1} for each in firing],
            }
        ],
    }
    file = tmp_path / "test.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": [test]}))
    subprocess.run([promtool(), "test", "rules", file], check=True)


def test_every_alert_is_seen_both_firing_and_quiet():
    for rule in yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]:
        assert {labels is QUIET for _, labels, _ in CASES[rule["alert"]]} == {True, False}


def test_the_rules_and_their_templates_are_valid():
    subprocess.run([promtool(), "check", "rules", RULES_FILE], check=True)
