"""Reads how a gRPC call ended, and decides whether and when to send it again. No I/O."""

import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]

from ripieno._endpoints import Address
from ripieno._errors import RipienoError, Unavailable, error_for

RETRY_FOR_S = 30.0

# How a broken connection or a proxy can end a call. The server's own answers carry an ErrorInfo.
_TRANSPORT = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
)


@dataclass(frozen=True)
class Ending:
    """A call's end other than success."""

    status: grpc.StatusCode
    error: RipienoError
    retry_after_s: float | None = None

    @classmethod
    def of(cls, call: Any, address: Address) -> "Ending":
        """Takes an ended call or its `RpcError`, blocking or not; they share no declared type."""
        return cls.read(call.code(), call.details() or "", call.trailing_metadata() or (), address)

    @classmethod
    def read(
        cls, status: grpc.StatusCode, message: str, trailers: Iterable[tuple[str, Any]], address: Address
    ) -> "Ending":
        code, retry_after_s = _details(trailers)
        if code is None and status in _TRANSPORT:
            return cls(status, Unavailable("unavailable", f"no answer from {address}: {message}"))
        return cls(status, error_for(code or status.name.lower(), message), retry_after_s)

    @classmethod
    def silence(cls, address: Address, seconds: float) -> "Ending":
        error = Unavailable("unavailable", f"{address} was silent for {seconds:g} s")
        return cls(grpc.StatusCode.DEADLINE_EXCEEDED, error)

    @property
    def node_failed(self) -> bool:
        """Another node may do better."""
        return self.error.code == "unavailable"

    @property
    def node_silent(self) -> bool:
        """The connection looks open, and cannot be trusted."""
        return self.node_failed and self.status is grpc.StatusCode.DEADLINE_EXCEEDED


def _details(trailers: Iterable[tuple[str, Any]]) -> tuple[str | None, float | None]:
    code, retry_after_s = None, None
    for name, value in trailers:
        if name != "grpc-status-details-bin":
            continue
        info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
        try:
            for detail in status_pb2.Status.FromString(value).details:
                if detail.Unpack(info) and info.domain == "ripieno":
                    code = info.reason.lower()
                elif detail.Unpack(retry):
                    retry_after_s = retry.retry_delay.ToTimedelta().total_seconds()
        except DecodeError:
            return None, None
    return code, retry_after_s


def backoff_s(failures: int, nodes: int) -> float:
    """Grows with each round over the nodes, to at most 1 s, so that a dead node hardly delays a live one."""
    rounds = min(failures // nodes, 5)
    return min(0.05 * (1 << rounds), 1.0) * random.uniform(0.5, 1.0)


class Retries:
    """The tries of one call, from its first failure to its success or the end of `retry_for_s`.

    `remembered` says that the server knows a write that it has already made, as it does an attempt's.
    """

    def __init__(
        self,
        nodes: int,
        retry_for_s: float,
        clock: Callable[[], float] = time.monotonic,
        *,
        remembered: bool = False,
    ) -> None:
        self._remembered = remembered
        self._in_doubt = False
        self._nodes = nodes
        self._retry_for_s = retry_for_s
        self._clock = clock
        self._failures = 0
        self._silences = 0
        self._first_failure = 0.0

    @property
    def patience(self) -> int:
        """A factor for time limits. When every node seems silent, the link may only be slow."""
        return 1 << min(self._silences // self._nodes, 3)

    def succeeded(self) -> None:
        self._failures = 0

    def delay_after(self, ending: Ending) -> float:
        """Returns the seconds to wait before the next try, or raises the error if there is to be none."""
        if ending.retry_after_s is not None:
            delay = ending.retry_after_s * random.uniform(1.0, 1.25)
        elif ending.node_failed:
            delay = backoff_s(self._failures, self._nodes)
            self._in_doubt = not self._remembered
        elif ending.error.code == "conflict" and self._in_doubt:
            # The write may have met itself, and an `update` that started over would then count twice.
            raise Unavailable(
                "unavailable", "a node failed during the write, which may have been made"
            ) from None
        else:
            raise ending.error from None
        now = self._clock()
        if self._failures == 0:
            self._first_failure = now
        self._failures += 1
        self._silences += ending.node_silent
        tried_every_node = self._failures >= self._nodes
        if tried_every_node and now + delay - self._first_failure > self._retry_for_s:
            raise ending.error from None
        return delay
