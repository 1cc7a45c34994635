"""Who runs where. The seed and the Hub's spawners both follow from a server's index."""

import hashlib
import uuid
from dataclasses import dataclass

NAMESPACES = 1000


@dataclass(frozen=True)
class Server:
    """Each text differs between servers, but its length does not: the seed relies on that."""

    index: int
    #: How many namespaces the servers are spread over.
    namespaces: int = NAMESPACES

    def digest(self, purpose: str, length: int = 64) -> str:
        return hashlib.sha256(f"{purpose}-{self.index}".encode()).hexdigest()[:length]

    def uid(self, purpose: str) -> str:
        return str(uuid.UUID(self.digest(purpose, 32), version=4))

    @property
    def user(self) -> str:
        return f"u{self.digest('user', 13)}"

    @property
    def namespace(self) -> str:
        return f"users-{self.index % self.namespaces:04}"

    @property
    def pod_name(self) -> str:
        return f"jupyter-{self.user}"

    @property
    def pod_path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.pod_name}"

    @property
    def ip(self) -> str:
        """A loopback address, because a real Hub dials it."""
        return _address(127, self.index)

    @property
    def node(self) -> str:
        return f"user-pool-{Server(self.index // 50).digest('node', 12)}"

    @property
    def node_ip(self) -> str:
        return _address(172, self.index // 50)


def _address(network: int, number: int) -> str:
    return f"{network}." + ".".join(str(100 + number // 150**n % 150) for n in (2, 1, 0))
