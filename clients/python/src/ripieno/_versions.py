"""Asks each node once whether it fits this SDK. An older one would ignore fields that it does not know."""

from typing import Any

import grpc

from ripieno._endpoints import Address, Endpoints
from ripieno._errors import FailedPrecondition
from ripieno._retry import Ending

VERSION = "0.2.0"

_SERVICE = f"ripieno.sdk/{VERSION}".encode()
# Each is a method and its request. The first is a `HealthCheckRequest`, whose one field needs no dependency.
_QUESTION = ("/grpc.health.v1.Health/Check", b"\n" + bytes([len(_SERVICE)]) + _SERVICE)
# For whatever does not know the question: a proxy, or release 0.1, which lacks this method too.
_FOLLOW_UP = ("/ripieno.v1.ConversationService/GetTurn", b"")


class VersionCheck:
    """Raises `FailedPrecondition` for a node that does not fit, and `grpc.RpcError` for one that is down."""

    def __init__(self) -> None:
        self._answered: set[Address] = set()

    def require(self, channel: Any, address: Address, timeout_s: float) -> None:
        if address in self._answered:
            return
        for method, request in (_QUESTION, _FOLLOW_UP):
            try:
                channel.unary_unary(method)(request, timeout=timeout_s)
            except grpc.RpcError as error:
                if _is_unknown(error, address):
                    continue
            break
        self._answered.add(address)

    async def require_async(self, channel: Any, address: Address, timeout_s: float) -> None:
        if address in self._answered:
            return
        for method, request in (_QUESTION, _FOLLOW_UP):
            try:
                await channel.unary_unary(method)(request, timeout=timeout_s)
            except grpc.RpcError as error:
                if _is_unknown(error, address):
                    continue
            break
        self._answered.add(address)

    def before_stream(self, endpoints: Endpoints, address: Address, timeout_s: float) -> Ending | None:
        """For a worker, which has no channel yet. Returns the failure of a node that is down."""
        if address not in self._answered:
            try:
                with endpoints.channel(address) as channel:
                    self.require(channel, address, timeout_s)
            except grpc.RpcError as error:
                return Ending.of(error, address)
        return None


def _is_unknown(error: grpc.RpcError, address: Address) -> bool:
    """Whether the node did not know the question. Raises if it is down or does not fit."""
    ending = Ending.of(error, address)
    if ending.node_failed:
        raise error
    if ending.status is grpc.StatusCode.FAILED_PRECONDITION:
        raise ending.error from None
    if ending.error.message == "ripieno has no such service":
        raise FailedPrecondition(
            "failed_precondition",
            f"the SDK is version {VERSION} and the server is 0.1.0; upgrade the server to {VERSION} or "
            "later, or install the SDK of the server's release",
        ) from None
    return ending.status is grpc.StatusCode.NOT_FOUND
