import logging
import re
from pathlib import Path

import pytest
from jupyterhub.app import JupyterHub
from kubespawner import KubeSpawner
from traitlets import Unicode
from traitlets.config import Config, PyFileConfigLoader

from kubespawner_reflector import (
    ConfigError,
    ReflectorMixin,
    ReflectorSpawner,
    ResumingEventReflector,
    ResumingPodReflector,
    enable,
)
from kubespawner_reflector.hub.config import LatestResolved, resolve
from kubespawner_reflector.hub.upstream import compatibility


def options(config, cls=ResumingPodReflector):
    return resolve(Config(config), ReflectorSpawner).kinds[cls.kind].options


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        *(
            ("timeout_seconds", typed, 300)
            for typed in (300, "300", 300.0, " 300.0 ", "5m", "300 S")
        ),
        ("timeout_seconds", None, 55),
        ("timeout_seconds", 0.5, 0.5),
        ("audit_seconds", False, 0),
        ("audit_seconds", "Off", 0),
        ("large_cluster_threshold", "1e+06", 1_000_000),
        ("page_size", 100.0, 100),
        ("watch_scope", " Cluster\n", "cluster"),
        ("list_strategy", "PAGED", "paged"),
        ("qps", " AUTO", "auto"),
        ("qps", "2.5", 2.5),
        *(("advice_enabled", typed, True) for typed in ("true", " True ", "yes", 1, 1.0)),
        *(("omit_namespace", typed, False) for typed in ("false", "OFF", 0)),
        ("muted_advice", "Slow_list, throttled", ["slow_list", "throttled"]),
        ("labels", {" a.io/b ": " Prod ", "gone": None}, {"a.io/b": "Prod"}),
        ("labels", {"year": 2026.0, "gpu": True}, {"year": "2026", "gpu": "true"}),
        ("labels", "a=1, b=2", {"a": "1", "b": "2"}),
        ("fields", {"status.phase!": "Failed"}, {"status.phase!": "Failed"}),
    ],
)
def test_values_mean_what_they_plainly_mean(name, typed, meant):
    value = options({"ResumingReflector": {name: typed}})[name]
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("name", "typed", "accepted"),
    [
        *(
            ("timeout_seconds", typed, "a number of seconds")
            for typed in ("soon", -1, True, "", "nan", "inf", [300], "1,000", "5ms", 10**400)
        ),
        ("check_seconds", 0, "above 0"),
        ("page_size", 2.5, "a whole number"),
        ("page_size", 0, "1 or more"),
        ("burst", 0, '"auto" or a number, 1 or more'),
        ("watch_scope", "global", "auto, cluster, namespace"),
        ("advice_enabled", "maybe", "true or false"),
        ("muted_advice", ["large"], "large_scope"),
        *(
            ("labels", typed, "label names to single values")
            for typed in ({"a": "x,y"}, {"a": "x,b=y"}, {"a b": "x"}, {"a": ["x"]}, "a=x,y", ["a"])
        ),
        ("fields", {"spec.nodeName": "a,b"}, "without commas"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_wrong_values_are_refused_by_name(name, typed, accepted):
    with pytest.raises(ConfigError, match=f"c.PodReflector.{name} must be .*{re.escape(accepted)}"):
        enable(Config({"PodReflector": {name: typed}}))


def test_the_more_specific_section_wins():
    config = {}
    for seconds, section in enumerate(
        ["ResourceReflector", "ResumingReflector", "PodReflector", "ResumingPodReflector"]
    ):
        config[section] = {"timeout_seconds": seconds}
        assert options(config)["timeout_seconds"] == seconds
    assert options(config, ResumingEventReflector)["timeout_seconds"] == 1
    config["KubeSpawner"] = {"PodReflector": {"timeout_seconds": 9}}
    assert options(config)["timeout_seconds"] == 9


def test_a_config_is_resolved_once_for_spawners_of_one_class():
    class Site(ReflectorSpawner):
        pass

    latest, config = LatestResolved(), Config({"Site": {"PodReflector": {"page_size": 7}}})
    first = latest.resolve(config, ReflectorSpawner)
    assert latest.resolve(config, ReflectorSpawner) is first
    assert latest.resolve(config, Site).kinds["pods"]["page_size"] == 7
    assert latest.resolve(Config(), Site).kinds["pods"]["page_size"] == 500


def test_selectors_can_be_built_up_and_do_not_leak_to_events():
    c = Config()
    c.ResumingReflector.labels = {"a": "1"}
    c.PodReflector.labels.update({"b": "2"})
    assert options(c)["labels"] == options(c)["labels"] == {"a": "1", "b": "2"}
    c.ResourceReflector.fields = {"spec.nodeName": "a", "metadata.namespace!": "b"}
    assert options(c, ResumingEventReflector) == {"fields": {"metadata.namespace!": "b"}}


@pytest.mark.parametrize(
    ("section", "typed", "hint"),
    [
        ("ResumingReflector", "timeout_second", "Did you mean timeout_seconds?"),
        ("ResumingPodReflector", "watchScope", "Did you mean watch_scope?"),
        ("ResumingReflector", "QPS", "Did you mean qps?"),
        ("ResumingPodReflector", "max_events", "c.ResumingEventReflector.max_events?"),
        ("ResumingReflector", "delete_orphans_after_seconds", "c.KubeSpawner.delete_orphans"),
        ("ResumingEventReflector", "colour", "The options are"),
    ],
)
def test_misspelt_options(section, typed, hint):
    c = Config()
    c[section].update({typed: 1})
    with pytest.raises(ConfigError, match=re.escape(hint)):
        enable(c)


def test_what_stock_only_warned_of_is_still_only_a_warning(caplog, monkeypatch):
    monkeypatch.setattr(f"{enable.__module__}.get_logger", logging.getLogger)
    enable(Config({"PodReflector": {"timout_seconds": 1}, "ResumingPodReflecter": {"qps": 1}}))
    assert "Did you mean timeout_seconds?" in caplog.text
    assert "Did you mean c.ResumingPodReflector?" in caplog.text


@pytest.mark.parametrize(
    ("section", "typed", "meant"),
    [
        ("KubeSpawner", "timeout_seconds", "ResumingReflector.timeout_seconds"),
        ("Spawner", "max_events", "ResumingEventReflector.max_events"),
        ("KubeSpawner", "delete_orphan_after_seconds", "KubeSpawner.delete_orphans_after_seconds"),
        ("JupyterHub", "fail_spawn_after_seconds", "KubeSpawner.fail_spawn_after_seconds"),
    ],
)
def test_an_option_in_the_wrong_section_is_shown_its_place(section, typed, meant):
    (warning,) = resolve(Config({section: {typed: 1}}), ReflectorSpawner).warnings
    assert warning == f"c.{section}.{typed} has no effect. Did you mean c.{meant}?"


def test_no_option_of_the_hub_is_taken_for_ours():
    c = Config({"JupyterHub": dict.fromkeys(JupyterHub.class_trait_names(config=True), 1)})
    assert resolve(c, ReflectorSpawner).warnings == []


def test_all_mistakes_are_reported_at_once():
    c = Config({"ResumingReflector": {"qps": "x", "colour": 1}})
    c.KubeSpawner.delete_orphans_after_seconds = "soon"
    with pytest.raises(ConfigError) as raised:
        enable(c)
    assert len(str(raised.value).splitlines()) == 3


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ({"image_pull": "1m", " Volume": 0}, {"image_pull": 60, "volume": 0}),
        ({"ErrImagePull": 30, "ImagePullBackOff": 90}, {"image_pull": 30}),
        ({"Unschedulable": None, "CrashLoopBackOff": False}, {}),
        (None, {}),
        *((wrong, None) for wrong in (60, ["volume"], {"pull": 1}, {"volume": "soon"})),
    ],
)
def test_limits_on_a_spawns_troubles(typed, meant):
    if meant is None:
        with pytest.raises(ConfigError, match="must be a mapping from any of image_pull"):
            enable(Config({"KubeSpawner": {"fail_spawn_after_seconds": typed}}))
    else:
        assert ReflectorSpawner.fail_spawn_after_seconds.read(typed, "it") == meant


class SiteParent(KubeSpawner):
    events = ()


class SiteSpawner(SiteParent):
    pass


class SitePodReflector(ResumingPodReflector):
    flavour = Unicode().tag(config=True)


@pytest.mark.parametrize(
    "named", [None, KubeSpawner, "kubespawner.KubeSpawner", "Kubespawner-Reflector"]
)
def test_enable_replaces_kubespawner(named):
    c = Config({"JupyterHub": {"spawner_class": named} if named else {}})
    enable(c)
    assert c.JupyterHub.spawner_class is ReflectorSpawner


@pytest.mark.parametrize("named", [SiteSpawner, f"{__name__}.SiteSpawner"])
def test_enable_wraps_a_site_class_once(named):
    c = Config({"JupyterHub": {"spawner_class": named}})
    enable(c)
    enabled = c.JupyterHub.spawner_class
    enable(c)
    assert c.JupyterHub.spawner_class is enabled
    assert enabled.events is SiteParent.events
    order = enabled.mro()
    assert order[1:5] == [SiteSpawner, SiteParent, ReflectorSpawner, KubeSpawner]


class Early(ReflectorSpawner):
    pass


@pytest.mark.parametrize(
    "bases", [(ReflectorMixin, SiteSpawner), (SiteSpawner, ReflectorMixin), (Early, SiteSpawner)]
)
def test_the_plugin_goes_beneath_a_sites_classes_in_any_order(bases):
    mixed = type("Mixed", bases, {})
    order = mixed.mro()
    assert order[order.index(SiteParent) :][:3] == [SiteParent, ReflectorSpawner, KubeSpawner]
    assert mixed.events is SiteParent.events


def test_no_name_of_the_plugin_can_collide_with_a_sites():
    added = set(dir(ReflectorSpawner)) - set(dir(KubeSpawner))
    options = ReflectorSpawner.class_trait_names(config=True)
    assert [n for n in added - {*options, "api"} if not n.startswith("_ReflectorSpawner__")] == []


@pytest.mark.parametrize("named", ["simple", "no.such.Spawner", "nothing", "", 3])
def test_enable_refuses_other_spawners(named):
    with pytest.raises(ConfigError, match=r"c\.JupyterHub\.spawner_class"):
        enable(Config({"JupyterHub": {"spawner_class": named}}))


def test_a_site_reflector_brings_its_own_options():
    c = Config({"SitePodReflector": {"flavor": "x"}})
    c.KubeSpawner.pod_reflector_class = f"{__name__}.SitePodReflector"
    with pytest.raises(ConfigError, match="Did you mean flavour"):
        enable(c)


def test_the_drop_in_file_enables_the_plugin():
    folder = Path(__file__).parents[2] / "jupyterhub_config.d"
    c = PyFileConfigLoader("kubespawner-reflector.py", str(folder)).load_config()
    assert c.JupyterHub.spawner_class is ReflectorSpawner


async def takes_other_arguments(self, kind, factory):
    pass


@pytest.mark.parametrize("replacement", [None, takes_other_arguments])
def test_an_incompatible_kubespawner_is_refused(monkeypatch, replacement):
    monkeypatch.setattr(KubeSpawner, "_start_reflector", replacement)
    compatibility.require_compatible_kubespawner.cache_clear()
    for begin in (lambda: enable(Config()), lambda: ReflectorSpawner(_mock=True)):
        with pytest.raises(ConfigError, match=r"has no _start_reflector\(kind, .*6.2 to 7.1"):
            begin()


def test_a_selector_can_still_be_updated_after_enable():
    c = Config()
    c.ResumingReflector.labels = {"a": "1"}
    c.PodReflector.labels.update({"b": "2"})
    enable(c)
    c.PodReflector.labels.update({"c": "3"})
    assert options(c)["labels"] == {"a": "1", "b": "2", "c": "3"}
