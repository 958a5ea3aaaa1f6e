"""Which node a client talks to, and the move to the next when it fails."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ripieno._endpoints import Address
from ripieno._retry import Ending

Connection = TypeVar("Connection")

# How long a node may take to answer, beyond any wait that the request asks for.
ANSWER_S = 3.0
# Three of the heartbeats that `WatchEvents` promises.
WATCH_SILENCE_S = 6.0


class Nodes(Generic[Connection]):
    """Keeps to one node until it fails. Safe to share between threads."""

    def __init__(self, addresses: Sequence[Address], connect: Callable[[Address], Connection]) -> None:
        self._addresses = list(dict.fromkeys(addresses))
        self._connect = connect
        self._connections: dict[Address, Connection] = {}
        self._current: tuple[Address, Connection] | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._addresses)

    def current(self) -> tuple[Address, Connection]:
        with self._lock:
            if self._current is None:
                address = self._addresses[0]
                if address not in self._connections:
                    self._connections[address] = self._connect(address)
                self._current = address, self._connections[address]
            return self._current

    def report(self, address: Address, connection: Connection, ending: Ending) -> None:
        """Many calls may report one failure, and only the first moves on."""
        with self._lock:
            if not ending.node_failed or self._connections.get(address) is not connection:
                return
            if ending.node_silent:
                # Not closed, as other calls may still be using it.
                del self._connections[address]
            if self._addresses[0] == address:
                self._addresses.append(self._addresses.pop(0))
                self._current = None

    def take_all(self) -> list[Connection]:
        with self._lock:
            connections = list(self._connections.values())
            self._connections.clear()
            self._current = None
            return connections
