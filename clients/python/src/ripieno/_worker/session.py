"""A worker's life: it connects, watches the stream, moves between nodes, and drains."""

import asyncio
import itertools
import logging
import math
import time
import uuid
from collections.abc import Mapping
from functools import partial

import grpc

from ripieno._endpoints import Address, Endpoints
from ripieno._retry import Ending, backoff_s
from ripieno._versions import VersionCheck
from ripieno._worker.agent import Agent
from ripieno._worker.attempts import Attempts
from ripieno._worker.link import Link
from ripieno._worker.runner import Runner
from ripieno._worker.stream import Stream
from ripieno.v1.agent_pb2 import Hello

log = logging.getLogger("ripieno")

_TICK_S = 0.05
# Short enough to pass a frozen node and reach the next within the 5 s that a closed connection allows.
_WELCOME_S = 3.0
_LONGEST_WELCOME_S = 12.0
# How long past its grace a worker stays to hand back what is unfinished.
_RELEASE_S = 1.0
_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
)


class Shutdown:
    """Asks a session to end. Neither call takes a lock, so a signal handler may make them."""

    def __init__(self) -> None:
        self.draining = False
        self.deadline = math.inf

    def drain(self, grace_s: float | None) -> None:
        if grace_s is not None:
            self.deadline = min(self.deadline, time.monotonic() + grace_s)
        self.draining = True

    @property
    def overdue(self) -> bool:
        return time.monotonic() >= self.deadline

    @property
    def must_leave(self) -> bool:
        return time.monotonic() >= self.deadline + _RELEASE_S


class Session:
    def __init__(
        self,
        endpoints: Endpoints,
        name: str,
        agents: Mapping[str, Agent],
        shutdown: Shutdown,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._endpoints = endpoints
        self._shutdown = shutdown
        self._identity = Hello(
            worker_id=str(uuid.uuid4()), worker_name=name, agents=[agent.spec for agent in agents.values()]
        )
        self._attempts = Attempts()
        self._link = Link(endpoints, loop)
        self._runner = Runner(agents, self._attempts, self._link, loop, lambda: shutdown.overdue)
        self._version = VersionCheck()
        self._failures = 0
        # When the lease of the last stream runs out.
        self._lease_end = math.inf

    def run(self) -> None:
        """Blocks until the worker has drained, or raises the server's refusal."""
        nodes = len(self._endpoints.addresses)
        try:
            for address in itertools.cycle(self._endpoints.addresses):
                if self._is_over() or (ending := self._serve(address)) is None:
                    return
                if ending.status in _REFUSALS:
                    raise ending.error
                level = logging.WARNING if self._failures < nodes else logging.DEBUG
                log.log(level, "%s; connecting again", ending.error.message)
                self._pause(max(ending.retry_after_s or 0.0, backoff_s(self._failures, nodes)))
                self._failures += 1
                self._cancel_abandoned()
        finally:
            if self._attempts:
                log.warning("stopping with %d attempts unfinished", len(self._attempts))
            self._runner.close()
            self._link.close()

    def _cancel_abandoned(self) -> None:
        """No server can tell a handler to stop now, so each gets its whole timeout and a lease."""
        if abandoned := self._attempts.running_with_timeout_under(time.monotonic() - self._lease_end):
            log.warning(
                "cancelling %d attempts, as no server was reached within their timeouts", len(abandoned)
            )
            self._runner.cancel(abandoned)

    def _is_over(self) -> bool:
        return self._shutdown.draining and (not self._attempts or self._shutdown.overdue)

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._is_over() and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _TICK_S))

    def _serve(self, address: Address) -> Ending | None:
        """Runs one stream. None means that the worker is done."""
        hello = Hello(attempt_ids=self._attempts.ids(), drain=self._shutdown.draining)
        hello.MergeFrom(self._identity)
        rounds = self._failures // len(self._endpoints.addresses)
        welcome_s = min(_WELCOME_S * (1 + rounds), _LONGEST_WELCOME_S)
        if failure := self._version.before_stream(self._endpoints, address, welcome_s):
            return failure
        welcomed = partial(self._welcomed, address)
        stream = Stream(self._endpoints, address, hello, self._attempts, self._runner, welcomed)
        try:
            # Counting ticks rather than reading the clock keeps a pause of this process from
            # passing for the node's silence.
            heard, quiet_ticks = 0, 0
            while not stream.ended.wait(_TICK_S):
                stream.tick()
                if self._shutdown.draining and self._drain(stream):
                    return None
                quiet_ticks = quiet_ticks + 1 if stream.frames_heard == heard else 0
                heard = stream.frames_heard
                limit_s = welcome_s if stream.heartbeat_s is None else 3 * stream.heartbeat_s
                if quiet_ticks * _TICK_S >= limit_s:
                    self._link.suspect(address)
                    return Ending.silence(address, limit_s)
        finally:
            ending = stream.close()
            if stream.heartbeat_s is not None:
                self._lease_end = time.monotonic() + stream.lease_s
        return ending

    def _drain(self, stream: Stream) -> bool:
        """Takes the drain a step further, and says whether it is over."""
        self._runner.prepare_drain()
        stream.drain()
        overdue = self._shutdown.overdue
        # Any sooner, the server could give this worker what it hands back.
        if stream.drained:
            self._runner.drain()
            if overdue:
                self._runner.release_all()
        if overdue and (stream.heartbeat_s is None or self._shutdown.must_leave):
            return True
        return stream.drained and not self._attempts

    def _welcomed(self, address: Address) -> None:
        self._failures = 0
        self._link.move_to(address)
        log.info("serving %s on %s", ", ".join(agent.name for agent in self._identity.agents), address)
