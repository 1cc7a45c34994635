"""Pod and event reflectors for KubeSpawner that list once and then resume."""

from .__about__ import version as __version__
from .errors import ConfigError, ReflectorError
from .hub.enable import enable
from .hub.spawner import ReflectorMixin, ReflectorSpawner
from .kinds import ResumingEventReflector, ResumingPodReflector
from .reflector import ResumingReflector
from .watch.changes import Change, Subscription

__all__ = [
    "Change",
    "ConfigError",
    "ReflectorError",
    "ReflectorMixin",
    "ReflectorSpawner",
    "ResumingEventReflector",
    "ResumingPodReflector",
    "ResumingReflector",
    "Subscription",
    "__version__",
    "enable",
]
