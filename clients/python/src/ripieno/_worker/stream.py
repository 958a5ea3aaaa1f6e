"""One `Connect` stream, from its hello to its end.

Its connection's thread reads it. Whichever thread has news writes it, and the session's thread writes the
heartbeats, so they go on while a handler blocks the event loop.
"""

import threading
import time
from collections.abc import Callable

import grpc

from ripieno._endpoints import Address, Endpoints
from ripieno._errors import Unavailable
from ripieno._retry import Ending
from ripieno._worker.attempts import Attempts, Outbox
from ripieno._worker.connection import Call, Connection
from ripieno._worker.runner import Runner
from ripieno.v1.agent_pb2 import ConnectRequest, ConnectResponse, Hello


class Stream:
    def __init__(
        self,
        endpoints: Endpoints,
        address: Address,
        hello: Hello,
        attempts: Attempts,
        runner: Runner,
        on_welcome: Callable[[], None],
    ) -> None:
        # None until the welcome.
        self.heartbeat_s: float | None = None
        self.lease_s = 0.0
        self.frames_heard = 0
        self.drained = hello.drain
        self.ended = threading.Event()
        self._attempts = attempts
        self._runner = runner
        self._on_welcome = on_welcome
        self._outbox = Outbox(self._send_news)
        self._drain_sent = hello.drain
        self._crash: Exception | None = None
        # Held from the start of a frame's write to its end. What gathers meanwhile goes in the next.
        self._writing = threading.Lock()
        self._writing.acquire()
        self._last_write = time.monotonic()
        self._connection = Connection(endpoints, address)
        self._call = Call(self._connection, self._heard)
        self._call.start_duplex(ConnectRequest(hello=hello), endpoints.metadata, self._written)

    def tick(self) -> None:
        """Sends a heartbeat if one is due, and whatever has been held back."""
        self._outbox.flush()
        # Half the promised interval leaves room for a busy interpreter.
        if self.heartbeat_s is not None and time.monotonic() - self._last_write >= self.heartbeat_s / 2:
            self._write()

    def drain(self) -> None:
        if not self._drain_sent:
            self._drain_sent = True
            self._outbox.drain()

    def close(self) -> Ending:
        """Returns once nothing more is read, so that the next hello names every attempt received."""
        self._call.cancel()
        self.ended.wait()
        self._attempts.detach()
        self._connection.close()
        if self._crash:
            raise self._crash
        error = Unavailable("unavailable", f"{self._call.address} ended the stream")
        return self._call.ending() or Ending(grpc.StatusCode.OK, error)

    def _send_news(self) -> None:
        if self.heartbeat_s is not None and self._outbox.has_news:
            self._write()

    def _write(self) -> None:
        if self._writing.acquire(blocking=False):
            self._last_write = time.monotonic()
            self._call.send(self._outbox.take_frame(), self._written)

    def _written(self, succeeded: bool) -> None:
        if succeeded:
            self._writing.release()
            self._send_news()

    def _heard(self, frame: ConnectResponse | None) -> None:
        if frame is None:
            self.ended.set()
        elif not self._crash:
            try:
                self._handle(frame)
            except Exception as error:
                self._crash = error
                self._call.cancel()

    def _handle(self, frame: ConnectResponse) -> None:
        self.frames_heard += 1
        if frame.HasField("welcome"):
            self._runner.max_payload_bytes = frame.welcome.max_payload_bytes
            self._runner.max_log_bytes = frame.welcome.max_log_bytes
            self.lease_s = frame.welcome.lease.ToTimedelta().total_seconds()
            self.heartbeat_s = frame.welcome.heartbeat.ToTimedelta().total_seconds()
            self._attempts.attach(self._outbox)
            self._on_welcome()
        if frame.assignments:
            self._runner.start(frame.assignments)
        if frame.cancellations:
            self._runner.cancel([cancellation.attempt_id for cancellation in frame.cancellations])
        if frame.acknowledgements:
            self._attempts.acknowledge([ack.attempt_id for ack in frame.acknowledgements])
        if frame.drained:
            self.drained = True
        if frame.suspension_offers:
            self._runner.consider(list(frame.suspension_offers))
