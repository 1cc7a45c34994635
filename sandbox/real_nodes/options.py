"""The flags that name a cluster, which the recorder and the end-to-end tests share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DEFAULT_IMAGE = "busybox:1.37.0"


@dataclass
class Options:
    kubeconfig: str
    image: str = DEFAULT_IMAGE
    node: str | None = None
    stop_node: str | None = None
    start_node: str | None = None
    reboot_node: str | None = None

    def __post_init__(self) -> None:
        if not self.kubeconfig or not Path(self.kubeconfig).is_file():
            raise ValueError(f"--cluster must name a kubeconfig file, not {self.kubeconfig!r}")
        if bool(self.stop_node) != bool(self.start_node):
            raise ValueError("Give both --stop-node and --start-node, or neither")
        if (self.stop_node or self.reboot_node) and not self.node:
            raise ValueError("Give --node, to say which node those commands act on")


def add_flags(add: Callable[..., object]) -> None:
    """`add` is argparse's `add_argument` or pytest's `addoption`."""
    add("--cluster", metavar="KUBECONFIG", help="a cluster with real nodes, to run pods on")
    add("--image", default=DEFAULT_IMAGE, help="an image that has busybox's commands")
    add("--node", help="the node that the following commands act on")
    add("--stop-node", metavar="COMMAND", help="a shell command that stops that node's kubelet")
    add("--start-node", metavar="COMMAND", help="a shell command that starts it again")
    add("--reboot-node", metavar="COMMAND", help="a shell command that reboots that node")


def read_flags(flags: object) -> Options:
    names = ("cluster", "image", "node", "stop_node", "start_node", "reboot_node")
    return Options(*(getattr(flags, name) for name in names))
