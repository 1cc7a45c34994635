"""The exceptions that this package raises."""

from traitlets import TraitError


class ConfigError(TraitError, ValueError):
    """A setting is wrong. JupyterHub reports a TraitError as bad config, without a traceback."""


class ReflectorError(RuntimeError):
    """A reflector or a spawn cannot go on. The message gives the cause."""
