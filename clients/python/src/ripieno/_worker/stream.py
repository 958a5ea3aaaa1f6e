"""One `Connect` stream, from its hello to its end.

It lives on threads of its own, so heartbeats go on while a handler blocks the event loop.
"""

import threading
from collections.abc import Callable, Iterator

import grpc

from ripieno._endpoints import Address, Endpoints
from ripieno._errors import Unavailable
from ripieno._retry import Ending
from ripieno._worker.attempts import Attempts, Outbox
from ripieno._worker.runner import Runner
from ripieno.v1.agent_pb2 import ConnectRequest, ConnectResponse, Hello
from ripieno.v1.agent_pb2_grpc import AgentServiceStub


class Stream:
    def __init__(
        self, endpoints: Endpoints, address: Address, hello: Hello, attempts: Attempts, runner: Runner
    ) -> None:
        self.heartbeat_s: float | None = None
        self.lease_s = 0.0
        """None until the welcome."""
        self.frames_heard = 0
        self.drained = hello.drain
        self.ended = threading.Event()
        self._address = address
        self._attempts = attempts
        self._runner = runner
        self._outbox = Outbox()
        self._answered = threading.Event()
        self._drain_sent = hello.drain
        self._ending = Ending(grpc.StatusCode.OK, Unavailable("unavailable", f"{address} ended the stream"))
        self._crash: Exception | None = None
        self._channel = endpoints.channel(address)
        self._call = AgentServiceStub(self._channel).Connect(self._frames(hello), metadata=endpoints.metadata)

    def listen(self, on_welcome: Callable[[], None]) -> None:
        threading.Thread(target=self._read, args=(on_welcome,), name="ripieno-stream", daemon=True).start()

    def drain(self) -> None:
        if not self._drain_sent:
            self._drain_sent = True
            self._outbox.drain()

    def close(self) -> Ending:
        """Returns once nothing more is read, so that the next hello names every attempt received."""
        self._call.cancel()
        self.ended.wait()
        self._attempts.detach()
        self._outbox.close()
        self._answered.set()
        self._channel.close()
        if self._crash:
            raise self._crash
        return self._ending

    def _frames(self, hello: Hello) -> Iterator[ConnectRequest]:
        yield ConnectRequest(hello=hello)
        self._answered.wait()
        if self.heartbeat_s is not None:
            # Half the promised interval leaves room for a busy interpreter.
            yield from self._outbox.frames(self.heartbeat_s / 2)

    def _read(self, on_welcome: Callable[[], None]) -> None:
        try:
            for frame in self._call:
                self.frames_heard += 1
                if frame.HasField("welcome"):
                    self._runner.max_payload_bytes = frame.welcome.max_payload_bytes
                    self._runner.max_log_bytes = frame.welcome.max_log_bytes
                    self.lease_s = frame.welcome.lease.ToTimedelta().total_seconds()
                    self.heartbeat_s = frame.welcome.heartbeat.ToTimedelta().total_seconds()
                    self._attempts.attach(self._outbox)
                    self._answered.set()
                    on_welcome()
                self._handle(frame)
        except grpc.RpcError as error:
            self._ending = Ending.of(error, self._address)
        except Exception as error:
            self._crash = error
        finally:
            self.ended.set()

    def _handle(self, frame: ConnectResponse) -> None:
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
